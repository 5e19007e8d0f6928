"""Classifiers from labelling rules, beside majority vote, Snorkel and shifted votes.

Usage: python heuristics.py [dev | time]
"""

import sys

import numpy as np
import pandas as pd
from common import SEEDS, print_table, race, remembered, spread
from heuristics_data import SETS, read, vectors
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.pipeline import make_pipeline
from typing_data import read_mentions

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import ClassShares, Column, Implies, Usually

N_LABELS = 100
FEATURES = ["TF-IDF", "MiniLM"]
PEERS = ["majority vote", "Snorkel", "votes, shifted"]
OURS = [
    "rules and shares", "rules", "rules, shares a fifth off", "100 labels",
    "100 labels and shares", "100 labels and rules", "100 labels, rules and shares",
]  # fmt: skip


def features(name, kind, split):
    if kind == "MiniLM":
        return vectors(name, "train"), vectors(name, split)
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
        X = (
            sparse.hstack([X, votes + 1], "csr", X.dtype)
            if sparse.issparse(X)
            else np.c_[X, votes + 1].astype(X.dtype)
        )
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


def run(method, name, kind, seed, split, **params):
    (_, labels, votes), (_, new_labels, new_votes) = (
        read(name, "train"),
        read(name, split),
    )
    classes, y = np.unique(labels, return_inverse=True)
    X, new = features(name, kind, split)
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


def accuracy(split):
    for kind in FEATURES:
        print_table(
            [
                {kind: method}
                | {
                    x: spread(
                        [
                            remembered(run, method, x, kind, seed, split)
                            for seed in SEEDS
                        ],
                        "score",
                    )
                    for x in SETS
                }
                for method in PEERS + OURS
            ]
        )


def time():
    mentions = read_mentions("train")
    mentions = (2 * mentions)[:100_000]
    texts = pd.Series([f"{' '.join(x['tokens'])} {i}" for i, x in enumerate(mentions)])
    y = np.array([x["types"][0] for x in mentions])
    names = pd.Series([(x["tokens"][x["start"]], x["types"][0]) for x in mentions])
    common = [x for x in names.value_counts().index if len(x[0]) > 3][:200]
    rules = [
        Usually(Implies(Column("text").contains(word), label)) for word, label in common
    ]
    model = ConstrainedNeuralClassifier(
        constraints=rules, preprocessor=TfidfVectorizer()
    )
    plain = make_pipeline(TfidfVectorizer(), LogisticRegression())
    times = race(
        {
            "200 heuristics": lambda: model.fit(texts, None),
            "logistic regression": lambda: plain.fit(texts, y),
        },
        1,
    )
    print_table(
        [{"100,000 texts": name, "seconds": f"{x:.1f}"} for name, x in times.items()]
    )


if __name__ == "__main__":
    time() if sys.argv[1:] == ["time"] else accuracy((sys.argv[1:] or ["test"])[0])
