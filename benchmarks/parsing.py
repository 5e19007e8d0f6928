"""The parser by the official scorer, on four treebanks."""

import io
import time

import numpy as np
from common import (
    calibration_error,
    data_folder,
    print_table,
    remembered,
)
from sklearn.metrics import roc_auc_score
from udtools import udeval

from sklearn_constrained import StructuredSVMParser
from sklearn_constrained.datasets import read_conllu, write_conllu

EWT, WOLOF = "ud_english_ewt", "ud_wolof_wtb"
WITH_UPOS = {"features": ["form", "upos"]}
VIETNAMESE, LATIN = "ud_vietnamese_vtb", "ud_latin_circse"
WITH_TAGGING = {"tasks": ["upos"]}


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
    scores["calibration error"] = 100 * calibration_error(confidence, is_right)
    scores["AUC"] = 100 * roc_auc_score(is_right, confidence)
    if parser.tasks:
        pairs = zip(sentences, predicted, strict=True)
        scores["UPOS"] = (
            100
            * np.concatenate(
                [np.equal(own.field("upos"), tree.tags["upos"]) for own, tree in pairs]
            ).mean()
        )
    return scores


def run(treebank, **params):
    sentences, trees = read(treebank, "train")
    start = time.process_time()
    parser = StructuredSVMParser(random_state=0, **params).fit(sentences, trees)
    minutes = (time.process_time() - start) / 60
    return evaluate(parser, treebank, "test") | {"CPU minutes": minutes}


def main():
    cases = [(x, WITH_UPOS) for x in (EWT, WOLOF, VIETNAMESE, LATIN)]
    cases += [(x, WITH_TAGGING) for x in (EWT, WOLOF, VIETNAMESE)]
    rows = []
    for treebank, params in cases:
        figures = remembered(run, treebank, **params)
        rows.append(
            {"": f"{treebank}, {params}"} | {k: f"{x:.1f}" for k, x in figures.items()}
        )
    print_table(rows)


if __name__ == "__main__":
    main()
