"""Small generated files, laid out like the real data that the notebooks read."""

import gzip

import numpy as np
import pandas as pd
from examples import write_tiny_bert

from sklearn_constrained.datasets import make_treebank, write_conllu

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def write_stand_ins(folder):
    """Also write a tiny tagger, and return where it is."""
    from transformers import BertConfig, BertForTokenClassification

    rng, n = np.random.default_rng(0), 5200
    roles = rng.choice(["Husband", "Wife", "Not-in-family", "Unmarried"], n)
    is_spouse, kinds = np.isin(roles, ["Husband", "Wife"]), rng.choice(["a", "b"], n)
    numbers = ["age", "education-num", "hours-per-week"]
    cars = [
        "weight",
        "horsepower",
        "displacement",
        "cylinders",
        "model_year",
        "acceleration",
    ]
    tables = {
        "adult": pd.DataFrame(rng.integers(17, 60, (n, 3)), columns=numbers).assign(
            relationship=roles,
            sex=np.where(roles == "Husband", "Male", "Female"),
            occupation=kinds,
            workclass=kinds,
            education="Bachelors",
            income=rng.choice([">50K", "<=50K"], n),
            **{"marital-status": np.where(is_spouse, "Married-civ-spouse", "Divorced")},
        ),
        "ws_sms": pd.DataFrame(
            {
                "text": ["free prize www", "ok see me", "call home"] * 60,
                "label": ["spam", "ham", "ham"] * 60,
            }
        ),
        "mono_auto_mpg": pd.DataFrame(rng.uniform(10, 20, (30, 6)), columns=cars),
    }
    for name in (*tables, "ud_wolof_wtb", "ner_english_ewt"):
        (folder / name).mkdir()
    for name, table in tables.items():
        table.to_csv(folder / name / "train.csv.gz", index=False)
    for split in ("train", "test"):
        with gzip.open(folder / "ud_wolof_wtb" / f"{split}.conllu.gz", "wt") as file:
            write_conllu(file, *make_treebank(12, random_state=0))
    text = "Al\tPROPN\tB-PER\nis\tVERB\tO\n\n" * 20
    (folder / "ner_english_ewt" / "dev.tsv.gz").write_bytes(
        gzip.compress(text.encode())
    )
    config = BertConfig.from_pretrained(
        path := write_tiny_bert(folder),
        id2label=dict(enumerate(TAGS)),
        max_position_embeddings=64,
    )
    BertForTokenClassification(config).save_pretrained(path)
    return path
