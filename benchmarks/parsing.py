"""The parser by the official scorer: treebanks, losses, partial trees and rules."""

import copy
import io
import sys
import time

import numpy as np
from common import (
    SEEDS,
    calibration_error,
    data_folder,
    print_table,
    remembered,
    spread,
)
from scenarios import use_scenario
from sklearn.metrics import roc_auc_score
from udtools import udeval

from sklearn_constrained import StructuredSVMParser, constraints
from sklearn_constrained.datasets import Tree, read_conllu, write_conllu
from sklearn_constrained.metrics import violation_report

EWT, WOLOF = "ud_english_ewt", "ud_wolof_wtb"
WITH_UPOS = {"features": ["form", "upos"]}
VIETNAMESE, LATIN = "ud_vietnamese_vtb", "ud_latin_circse"
WITH_TAGGING = {"tasks": ["upos"]}
BERT = {"encoder": "google-bert/bert-base-cased", "max_epochs": 12}
LOSSES = {
    "margin": {},
    "slack-margin": {"rescaling": "slack-margin"},
    "log loss": {"rescaling": None},
}
UNEVEN_COSTS = {"nsubj": 10, "obj": 10, "root": 10}


def read(treebank, split):
    return read_conllu(data_folder(treebank) / f"{split}.conllu.gz")


def official_scores(sentences, gold, predicted):
    def load(trees):
        file = io.StringIO()
        write_conllu(file, sentences, trees)
        file.seek(0)
        return udeval.load_conllu(file, "memory", {})

    scores = udeval.evaluate(load(gold), load(predicted))
    return {name: 100 * scores[name].f1 for name in ("LAS", "UAS")}


def evaluate(parser, treebank, split):
    sentences, gold = read(treebank, split)
    predicted = parser.predict(sentences)
    scores = official_scores(sentences, gold, predicted)
    tables = parser.predict_proba(sentences)
    confidence = np.concatenate(
        [
            p[range(len(p)), tree.heads]
            for p, tree in zip(tables, predicted, strict=True)
        ]
    )
    is_right = np.concatenate(
        [np.equal(a.heads, b.heads) for a, b in zip(gold, predicted, strict=True)]
    )
    is_costly = np.concatenate(
        [np.isin(tree.relations, list(UNEVEN_COSTS)) for tree in gold]
    )
    scores["UAS of costly words"] = 100 * is_right[is_costly].mean()
    scores["calibration error"] = 100 * calibration_error(confidence, is_right)
    scores["AUC"] = 100 * roc_auc_score(is_right, confidence)
    if not parser.encoder:
        rounded = copy.copy(parser).set_params(inference_precision="bfloat16")
        scores["LAS, bfloat16"] = 100 * rounded.score(sentences, gold)
    if parser.tasks:
        pairs = zip(sentences, predicted, strict=True)
        scores["UPOS"] = (
            100
            * np.concatenate(
                [np.equal(own.field("upos"), tree.tags["upos"]) for own, tree in pairs]
            ).mean()
        )
    return scores


def hide_heads(trees, seed):
    """Forget the head and the relation of half of the words."""
    rng = np.random.default_rng(seed)
    for tree in trees:
        is_kept = rng.random(len(tree)) < 0.5
        yield Tree(
            *(
                np.where(is_kept, own, None).tolist()
                for own in (tree.heads, tree.relations)
            )
        )


def train(treebank, seed, n_sentences=None, hides_heads=False, **params):
    sentences, trees = (own[:n_sentences] for own in read(treebank, "train"))
    trees = list(hide_heads(trees, seed)) if hides_heads else trees
    start, cpu_start = time.perf_counter(), time.process_time()
    parser = StructuredSVMParser(random_state=seed, **params).fit(sentences, trees)
    return {
        "seconds": time.perf_counter() - start,
        "CPU seconds": time.process_time() - cpu_start,
        **{split: evaluate(parser, treebank, split) for split in ("dev", "test")},
    }


def train_with_rules(scenario, seed, split="test", **params):
    rules = [
        constraints.UniqueDependent(["nsubj", "obj", "iobj", "csubj", "ccomp"]),
        constraints.Leaf(["punct"]),
    ]
    sentences, trees = read(EWT, "train")
    parser = StructuredSVMParser(max_epochs=20, random_state=seed, **WITH_UPOS | params)
    unlabelled = sentences[500:] if use_scenario(parser, scenario, rules) else None
    parser.fit(sentences[:500], trees[:500], X_unlabeled=unlabelled)
    test, results = read(EWT, split), {}
    if parser.inference == "argmax":
        violations = violation_report(parser, test[0], constraints=rules).total
        results = {"violations": violations, "LAS": 100 * parser.score(*test)}
    parser.set_params(constraints=rules, inference="constrained")
    return results | {"LAS enforced": 100 * parser.score(*test)}


def table(split, cases):
    rows = []
    for name, treebank, params in cases:
        run = remembered(train, treebank, 0, **params)
        figures = run[split] | {"CPU seconds": run["CPU seconds"]}
        rows.append(
            {split: f"{treebank}, {name}"} | {k: f"{v:.2f}" for k, v in figures.items()}
        )
    print_table(rows)


def treebanks():
    cases = [("gold UPOS", own, WITH_UPOS) for own in (EWT, WOLOF, VIETNAMESE, LATIN)]
    cases += [
        ("words, tagging task", own, WITH_TAGGING) for own in (EWT, WOLOF, VIETNAMESE)
    ]
    cases += [("words", own, {}) for own in (WOLOF, VIETNAMESE)]
    table(
        "test",
        [*cases, ("half of the heads", WOLOF, WITH_UPOS | {"hides_heads": True})],
    )


def losses():
    table(
        "dev",
        [
            (name, own, WITH_UPOS | loss)
            for own in (WOLOF, VIETNAMESE, LATIN)
            for name, loss in LOSSES.items()
        ],
    )


def pretrained():
    table("test", [("BERT", EWT, BERT)])


def tree_rules():
    rows = []
    for name in "no rules", "default", "default + unlabelled":
        runs = [remembered(train_with_rules, name, seed) for seed in SEEDS]
        rows.append({"": name} | {key: spread(runs, key) for key in runs[0]})
    print_table(rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["treebanks", "losses", "tree_rules"]:
        globals()[name]()
