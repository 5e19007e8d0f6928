"""Few-NERD from raw text with TF-IDF, beside linear models on the leaves and hiclass.

Usage: python text_taxonomy.py [dev]
"""

import sys

import numpy as np
from common import (
    SEEDS,
    calibration_error,
    data_folder,
    print_table,
    remembered,
    spread,
)
from hiclass import LocalClassifierPerParentNode
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from typing_data import read_mentions

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Hierarchy
from sklearn_constrained.datasets import read_conllu
from sklearn_constrained.metrics import hierarchical_f1_score


def text(mention, window=4):
    """Return the mention's words, marked, and `window` words on each side."""
    words, start, end = mention["tokens"], mention["start"], mention["end"]
    marked = [f"m_{word}" for word in words[start:end]]
    return " ".join(
        [*words[max(start - window, 0) : start], *marked, *words[end : end + window]]
    )


def load(split, n_rows=None, seed=0):
    mentions = read_mentions(split)
    chosen = np.random.default_rng(seed).permutation(len(mentions))[:n_rows]
    return [text(mentions[i]) for i in chosen], np.array(
        [mentions[i]["types"] for i in chosen]
    )


def contender(name, paths, seed):
    if name == "ours":
        taxonomy = Hierarchy(
            [(fine, coarse) for coarse, fine in np.unique(paths, axis=0).tolist()]
        )
        return ConstrainedNeuralClassifier(constraints=taxonomy, random_state=seed)
    if name == "hiclass":
        return LocalClassifierPerParentNode(LogisticRegression())
    return LinearSVC(random_state=seed) if name == "LinearSVC" else LogisticRegression()


def run(name, n_rows, seed, split):
    (texts, paths), (new_texts, new_paths) = (
        load("train", n_rows, seed),
        load(split),
    )
    vectoriser = TfidfVectorizer()
    X, X_new = vectoriser.fit_transform(texts), vectoriser.transform(new_texts)
    y = paths if name == "hiclass" else paths[:, 1]
    model = contender(name, paths, seed).fit(X, y)
    leaves = model.predict(X_new).reshape(len(new_paths), -1)[:, -1]
    taxonomy = Hierarchy(
        [
            (fine, coarse)
            for coarse, fine in np.unique([*paths, *new_paths], axis=0).tolist()
        ]
    )
    is_right = leaves == new_paths[:, 1]
    results = {
        "accuracy": is_right.mean(),
        "hierarchical F1": hierarchical_f1_score(
            new_paths[:, 1], leaves, hierarchy=taxonomy
        ),
    }
    if name in ("ours", "logistic regression"):
        confidence = model.predict_proba(X_new).max(1)
        results["calibration error"] = calibration_error(confidence, is_right)
    return results


def genres(split):
    """Return passages of three sentences from the English Web Treebank, and their genres."""
    sentences = read_conllu(data_folder("ud_english_ewt") / f"{split}.conllu.gz")[0]
    kinds = [own.metadata["sent_id"].partition("-")[0] for own in sentences]
    starts = [i for i in range(0, len(kinds) - 2, 3) if kinds[i] == kinds[i + 2]]
    texts = [
        " ".join(word for own in sentences[i : i + 3] for word in own.field("form"))
        for i in starts
    ]
    return texts, np.array(kinds)[starts]


def run_with_few_labels(task, seed, split):
    if task == "genres":
        (texts, y), (new_texts, new_y) = genres("train"), genres(split)
        model = ConstrainedNeuralClassifier(random_state=seed)
    else:
        (texts, paths), (new_texts, new_paths) = load("train", 8000, seed), load(split)
        model, y, new_y = contender("ours", paths, seed), paths[:, 1], new_paths[:, 1]
    vectoriser = TfidfVectorizer().fit(texts)
    X, new = vectoriser.transform(texts), (vectoriser.transform(new_texts), new_y)
    few, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [200])
    return {
        "LinearSVC": LinearSVC().fit(X[few], y[few]).score(*new),
        "ours": model.fit(X[few], y[few]).score(*new),
        "with the teacher": model.fit(X[few], y[few], X_unlabeled=X[rest]).score(*new),
    }


def few_labels(split):
    rows = []
    for task in ("genres", "mentions"):
        runs = [remembered(run_with_few_labels, task, seed, split) for seed in SEEDS]
        rows.append(
            {"200 labels": task} | {key: spread(runs, key, 3) for key in runs[0]}
        )
    print_table(rows)


def main(split="test"):
    rows = []
    for name in ("ours", "LinearSVC", "logistic regression", "hiclass"):
        runs = [remembered(run, name, 6000, seed, split) for seed in SEEDS]
        rows.append({"": name} | {key: spread(runs, key, 3) for key in runs[0]})
    print_table(rows)
    few_labels(split)


if __name__ == "__main__":
    main(*sys.argv[1:])
