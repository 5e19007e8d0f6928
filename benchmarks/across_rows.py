"""Rules across rows: record linkage, and a million pairs.

Usage: python across_rows.py [linkage | scale]
"""

import re
import resource
import subprocess
import sys
import time
from itertools import product

import numpy as np
import pandas as pd
from common import SEEDS, data_folder, print_table, spread
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_constrained import ConstrainedClassifier

IDS = ["left_id", "right_id"]
ONE_TO_ONE = "per(left_id, at_most(1, 1))\nper(right_id, at_most(1, 1))"


def similarities(pairs):
    """Give the cosine of the first field and of all text, by words, letters and codes."""
    X = pairs[IDS].copy()
    views = {
        "words": {},
        "letters": {"analyzer": "char_wb", "ngram_range": (3, 4)},
        "codes": {"token_pattern": r"\w*\d\w*"},
    }
    for field, end in (("first", 2), ("all", None)):
        texts = [
            [" ".join(re.split(r"COL \w+ VAL", x)[1:end]) for x in pairs[k]]
            for k in ("left_text", "right_text")
        ]
        for view, options in views.items():
            vectorizer = TfidfVectorizer(**options).fit(sorted({*texts[0], *texts[1]}))
            left, right = map(vectorizer.transform, texts)
            X[f"{field} {view}"] = np.ravel(left.multiply(right).sum(1))
    return X


def greedy(X, p):
    matched, taken = np.zeros(len(X), int), set()
    for i in np.argsort(-p)[: (p > 0.5).sum()]:
        if not (ends := {(k, X[k].iloc[i]) for k in IDS}) & taken:
            matched[i], taken = 1, taken | ends
    return matched


def compared(X, y, is_new, class_weight=None):
    linear = make_pipeline(
        StandardScaler(), LogisticRegression(class_weight=class_weight)
    )
    model = ConstrainedClassifier(linear, constraints=ONE_TO_ONE, random_state=0).fit(
        X[~is_new], y[~is_new]
    )
    X, y = X[is_new], y[is_new]
    p = model.estimator_.predict_proba(X.assign(left_id=0, right_id=0))[:, 1]
    return {
        "F1, no rule": 100 * f1_score(y, p > 0.5),
        "F1, greedy": 100 * f1_score(y, greedy(X, p)),
        "F1, Per": 100 * f1_score(y, model.predict(X)),
        "100 Brier, no rule": 100 * brier_score_loss(y, p),
        "100 Brier, Per": 100 * brier_score_loss(y, model.predict_proba(X)[:, 1]),
    }


def linkage():
    rows = []
    for name in ("em_abt_buy", "em_dblp_acm"):
        parts = (
            pd.read_csv(data_folder(name) / f"{x}.csv.gz").assign(part=x)
            for x in ("train", "dev", "test")
        )
        pairs = pd.concat(parts, ignore_index=True)
        X, y, lefts = (
            similarities(pairs),
            pairs["label"],
            pd.Series(pairs["left_id"].unique()),
        )
        cases = {
            "new left records": [
                pairs["left_id"].isin(lefts.sample(frac=1 / 3, random_state=s))
                for s in SEEDS
            ],
            "published test pairs": [pairs["part"] == "test"],
        }
        for (case, masks), weights in product(cases.items(), (None, "balanced")):
            runs = [compared(X, y, x, weights) for x in masks]
            rows.append(
                {"": f"{name}, {case}, {weights}"}
                | {k: spread(runs, k) for k in runs[0]}
            )
    print_table(rows)


def at_size(n_pairs, spacing):
    """Ten candidates for each left record, and a match in every `spacing` pairs."""
    rng, rows = np.random.default_rng(0), np.arange(int(n_pairs))
    y = (rows % int(spacing) == 0).astype(int)
    right = np.where(y, rows // 10, rng.integers(len(rows) // 10, size=len(rows)))
    X = pd.DataFrame(
        {"left_id": rows // 10, "right_id": right, "similarity": rng.normal(2.5 * y)}
    )
    model = ConstrainedClassifier(LogisticRegression(), constraints=ONE_TO_ONE).fit(
        X[:10_000], y[:10_000]
    )
    model.predict(X[:100])
    for method in (model.predict, model.predict_proba):
        start = time.perf_counter()
        method(X)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{len(X):,} pairs, {method.__name__}: {time.perf_counter() - start:.1f} s, "
            f"{peak:.2f} GB in all"
        )


def scale():
    for spacing in ("20", "10"):
        print(f"A match for one left record in {int(spacing) // 10}:", flush=True)
        for size in ("100000", "1000000"):
            subprocess.run(
                [sys.executable, __file__, "at_size", size, spacing], check=False
            )


if __name__ == "__main__":
    for part in sys.argv[1:2] or ["linkage", "scale"]:
        globals()[part](*sys.argv[2:])
