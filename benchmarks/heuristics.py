"""Classifiers from labelling rules, beside majority vote, Snorkel and shifted votes.

Usage: python heuristics.py [dev]
"""

import sys

import numpy as np
import pandas as pd
from common import SEEDS, print_table, remembered, spread
from heuristics_data import SETS, read
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import ClassShares, Column, Implies, Usually

N_LABELS = 100
PEERS = ["majority vote", "Snorkel", "votes, shifted"]
OURS = [
    "rules and shares", "rules", "rules, shares a fifth off", "100 labels",
    "100 labels and shares", "100 labels, rules and shares",
]  # fmt: skip


def features(name, split):
    vectoriser = TfidfVectorizer(
        ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32
    )
    return vectoriser.fit_transform(read(name, "train")[0]), vectoriser.transform(
        read(name, split)[0]
    )


def codes_of(votes, classes):
    return np.column_stack([pd.Index(classes).get_indexer(votes[x]) for x in votes])


def fit_on_probabilities(X, p):
    rows, classes = p.nonzero()
    return LogisticRegression(C=10, max_iter=500).fit(
        X[rows], classes, p[rows, classes]
    )


def shifted(scores, shares):
    offsets = np.zeros(len(shares))
    for step in np.geomspace(2, 0.01, 500):
        predicted = np.bincount((scores + offsets).argmax(1), minlength=len(shares))
        offsets += step * (shares - predicted / len(scores))
    return offsets


def peer(method, X, new, votes, new_votes, shares, seed):
    counts, new_counts = (
        (x[..., None] == np.arange(len(shares))).sum(1) for x in (votes, new_votes)
    )
    if method == "majority vote":
        return (
            new_counts + np.random.default_rng(seed).random(new_counts.shape) / 2
        ).argmax(1)
    p = counts / counts.sum(1, keepdims=True).clip(min=1)
    if method == "Snorkel":
        from snorkel.labeling.model import LabelModel

        label_model = LabelModel(len(shares), verbose=False)
        label_model.fit(votes, n_epochs=500, seed=seed, progress_bar=False)
        p = label_model.predict_proba(votes) * counts.any(1, keepdims=True)
        return fit_on_probabilities(X, p).predict(new)
    model = fit_on_probabilities(X, p)
    return (
        model.predict_log_proba(new) + shifted(model.predict_log_proba(X), shares)
    ).argmax(1)


def ours(method, X, new, votes, y, shares, seed, **params):
    rules, rng = [], np.random.default_rng(seed)
    if "rules" in method:
        # Columns of votes follow the features, and only the rules read them.
        X = sparse.hstack([X, votes + 1], "csr", X.dtype)
        params["context_columns"] = columns = list(range(new.shape[1], X.shape[1]))
        rules = [
            Usually(Implies(Column(column) == label + 1, label))
            for column, cast in zip(columns, votes.T, strict=True)
            for label in np.unique(cast[cast >= 0])
        ]
    if "off" in method:
        shares = shares * (1 + 0.2 * rng.permutation(np.resize([1, -1], len(shares))))
    if "shares" in method:
        rules.append(ClassShares(dict(enumerate(shares / shares.sum()))))
    model = ConstrainedNeuralClassifier(
        constraints=rules,
        label_names=list(range(len(shares))),
        random_state=seed,
        **params,
    )
    if "labels" not in method:
        return model.fit(X, None).predict(new)
    few, rest = np.split(rng.permutation(len(y)), [N_LABELS])
    return model.fit(X[few], y[few], X_unlabeled=X[rest] if rules else None).predict(
        new
    )


def run(method, name, seed, split, **params):
    (_, labels, votes), (_, new_labels, new_votes) = (
        read(name, "train"),
        read(name, split),
    )
    classes, y = np.unique(labels, return_inverse=True)
    X, new = features(name, split)
    shares, votes = np.bincount(y) / len(y), codes_of(votes, classes)
    if method in PEERS:
        predicted = peer(
            method, X, new, votes, codes_of(new_votes, classes), shares, seed
        )
    else:
        predicted = ours(method, X, new, votes, y, shares, seed, **params)
    gold = np.searchsorted(classes, new_labels)
    return {
        "score": 100
        * (f1_score if name == "ws_sms" else accuracy_score)(gold, predicted)
    }


def main(split="test"):
    rows = []
    for method in PEERS + OURS:
        row = {"": method}
        for name in SETS:
            runs = [remembered(run, method, name, seed, split) for seed in SEEDS]
            row[name] = spread(runs, "score")
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
