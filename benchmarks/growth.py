"""Time and peak memory at a usual size and ten times that, each in a new process."""

import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from common import data_folder, print_table
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedRegressor,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
)
from sklearn_constrained.constraints import (
    AllOf,
    AnyOf,
    Column,
    Gazetteer,
    Hierarchy,
    Implies,
    Not,
)
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import violation_report
from sklearn_constrained.structures import ValidTagSequences

RNG = np.random.default_rng(0)


def classify(X, Y, rule, **params):
    model = ConstrainedNeuralClassifier(
        constraints=rule, max_epochs=1, batch_size=256, **params
    )
    return lambda: violation_report(model.fit(X, Y), X)


def mapped_rows(size):
    X = np.memmap(tempfile.TemporaryFile(), np.float32, shape=(size, 50))  # noqa: SIM115
    RNG.standard_normal(dtype=np.float32, out=X)
    return classify(
        X, X[:, :1] > np.linspace(2, -2, 10), [Implies(i, i + 1) for i in range(9)]
    )


def sparse_features(size):
    X = sparse.random_array(
        (5000, size), density=50 / size, dtype=np.float32, format="csr", rng=0
    )
    return classify(
        X,
        RNG.random((5000, 1)) > [0.7, 0.3],
        Implies(0, 1),
    )


def typenet_rules(size):
    with gzip.open(
        data_folder("typenet_hierarchy") / "hierarchy.tsv.gz", "rt"
    ) as lines:
        edges = [tuple(line.rstrip("\n").split("\t")[:2]) for line in lines]
    names = sorted({name for edge in edges for name in edge})
    closed = Hierarchy(edges).close(np.eye(len(names), dtype=np.int8), names)
    pairs = [
        (names[a], names[b]) for a, b in zip(*closed.nonzero(), strict=True) if a != b
    ]
    X = RNG.random((5000, 100), np.float32)
    Y = closed[RNG.integers(len(names), size=5000)]
    assert size <= len(pairs)
    return classify(X, Y, Hierarchy(pairs[:size]), label_names=names)


def sentences(size):
    X, y = make_treebank(size, random_state=0)
    return lambda: StructuredSVMParser(max_epochs=1).fit(X, y).predict(X)


def long_sentence(size):
    X, y = make_treebank(49, random_state=0)
    X = [*X, ["x" * 5000] + ["word"] * (size - 1)]
    y = [*(t.heads for t in y), list(range(size))]
    settings = [{"arc_scorer": "mlp", "decoder": "eisner"}, {"decoder": "mst"}]
    return lambda: [
        StructuredSVMParser(max_epochs=1, **s).fit(X, y).predict(X) for s in settings
    ]


def srl_percent(size):
    from tagging_data import srl_rules, srl_split

    X, y, _ = srl_split("train", size / 100)
    tagger = ConstrainedSequenceTagger(
        constraints=srl_rules(y), features=("form", "predicate"), max_epochs=1
    )
    return lambda: tagger.fit(X, y)


def valid_tree(size):
    rule = Hierarchy([(i, (i - 1) // 5) for i in range(1, size)])
    Y = rule.close(np.eye(1000, size, size - 1000, dtype=np.int8), range(size))
    return classify(RNG.random((1000, 20), np.float32), Y, rule, output_space="valid")


def circuit_rules(size):
    rules = [
        Implies(AllOf([i, i + 1]), AnyOf([i + 2, Not(i + 3)])) for i in range(size)
    ]
    Y = np.arange(1000)[:, None].repeat(size + 3, 1) % 2
    return classify(RNG.random((1000, 20), np.float32), Y, rules, output_space="valid")


def wrapped_rows(size):
    X, rules = RNG.normal(size=(size, 10)), [Implies(i, i + 1) for i in range(9)]
    inner = OneVsRestClassifier(LogisticRegression())
    model = ConstrainedClassifier(inner, constraints=rules).fit(X[:500], X[:500] > 0)
    return lambda: (model.predict(X), model.predict_proba(X))


def taught_rows(size):
    X = RNG.random((size, 50), np.float32)
    model = ConstrainedNeuralClassifier(constraints=Implies(0, 1), max_epochs=30)
    return lambda: model.fit(X[:500], X[:500, :1] > [0.7, 0.3], X_unlabeled=X)


def checked_implications(size):
    rules = [Implies(i, i + 1) for i in range(size)]
    return classify(np.eye(4), np.tile([[0], [1]], (2, size + 1)), rules)


def raw_rows(size):
    numbers = {f"x{i}": RNG.lognormal(i / 2, size=size) for i in range(20)}
    kinds = {f"kind{i}": pd.Categorical(RNG.integers(20, size=size)) for i in range(10)}
    X = pd.DataFrame(numbers | kinds)
    return classify(X, X.x0 > 1, "x1 > 50 -> true")


def heuristic_rows(size):
    words = np.char.add("w", RNG.integers(3000, size=(size, 8)).astype(str))
    texts = pd.Series([" ".join(x) for x in words])
    rules = [f'usually(text contains "w{i} " -> class{i % 4})' for i in range(200)]
    return classify(texts, None, rules, preprocessor=TfidfVectorizer())


def listed_names(size):
    X = [[f"w{i}" for i in RNG.integers(1000, size=12)] for _ in range(1000)]
    names = {f"w{i % 1000} w{i // 1000}": "X" for i in range(size)}
    valid, scores = (
        (Gazetteer(names), ["O", "B-X", "I-X"]),
        RNG.normal(size=(1000, 12, 3)),
    )
    return lambda: ValidTagSequences(*valid).argmax(scores, words=X)


def balanced_rows(size):
    X, shares = RNG.normal(0.1, 0.15, (size, 10)), list(map(Column, range(10)))
    model = ConstrainedRegressor(
        LinearRegression(), constraints=[sum(shares) == 1, *(x >= 0 for x in shares)]
    )
    return lambda: model.fit(X[:100], X[:100]).predict(X)


def balanced_outputs(size):
    X, shares = RNG.normal(size=(100, size)), list(map(Column, range(size)))
    rules = [sum(shares[i : i + 5]) == 0 for i in range(0, size, 5)]
    return lambda: (
        ConstrainedRegressor(LinearRegression(), constraints=rules).fit(X, X).predict(X)
    )


CASES = {
    "raw_rows": (100_000, 1_000_000),
    "heuristic_rows": (10_000, 100_000),
    "listed_names": (10_000, 100_000),
    "balanced_rows": (10_000, 100_000),
    "balanced_outputs": (200, 2000),
    "checked_implications": (5000, 50_000),
    "valid_tree": (1000, 10_000),
    "circuit_rules": (100, 1000),
    "wrapped_rows": (10_000, 100_000),
    "taught_rows": (100_000, 1_000_000),
    "mapped_rows": (100_000, 1_000_000),
    "sparse_features": (50_000, 500_000),
    "typenet_rules": (1687, 16_867),
    "sentences": (500, 5000),
    "long_sentence": (120, 1200),
    "srl_percent": (10, 100),
}


def measure(case, size):
    run = globals()[case](size)
    # The first fit in a process imports much of torch and loads the kernels.
    StructuredSVMParser(max_epochs=1).fit([["a"]], [[0]]).predict([["a"]])
    start = time.process_time()
    run()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "CPU seconds": f"{time.process_time() - start:.1f}",
        "peak MB": f"{peak:.0f}",
    }


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    else:
        rows = []
        for case in sys.argv[1:] or CASES:
            for size in CASES[case]:
                output = subprocess.check_output(
                    [sys.executable, __file__, "--one", case, str(size)]
                )
                rows.append({"": case, "size": f"{size:,}", **json.loads(output)})
        print_table(rows)
