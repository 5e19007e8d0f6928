"""Enforcing hard functions, beside one integer program a row that is given the rule.

Usage: python enforcing.py [SEED]
"""

import sys
import warnings
from functools import partial

import numpy as np
import torch
from common import print_table, race
from regression import reaches_the_tip, tip
from scipy import optimize, sparse, special
from scipy.sparse.csgraph import shortest_path
from sklearn.base import BaseEstimator, ClassifierMixin

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedSequenceTagger,
)
from sklearn_constrained.constraints import ValidTransitions

N_ROWS = 100


class GivenLogits(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.arange(y.shape[1])
        return self

    def predict_proba(self, X):
        return special.expit(X)

    def predict(self, X):
        return (X > 0).astype(int)


def solved(gains, matrix, lower, upper):
    demands = optimize.LinearConstraint(matrix, lower, upper)
    options = {"mip_rel_gap": 0}
    result = optimize.milp(
        -gains, integrality=1, bounds=(0, 1), constraints=demands, options=options
    )
    return -result.fun


def within(prices, budget, rng):
    """Return two calls that give each row's best total: ours, and the integer programs."""
    logits = rng.uniform(0.1, 3, (N_ROWS, len(prices)))
    factors = torch.tensor(prices, dtype=torch.float32)
    model = ConstrainedClassifier(
        GivenLogits(), constraints=lambda p: p.tensor @ factors - budget
    ).fit(logits, np.eye(*logits.shape, dtype=int))
    return (
        lambda: (model.predict(logits) * logits).sum(1),
        lambda: [solved(x, prices[None], -np.inf, budget) for x in logits],
    )


def count(rng):
    return within(np.ones(200), 3, rng)


def budget(rng):
    prices = rng.integers(100, 5000, 50).astype(float)
    return within(prices, prices.sum() // 4, rng)


def names(rng):
    people = [f"Name{i}" for i in range(50)]

    def sentence(n_names):
        words = [y for x in rng.choice(people, n_names) for y in (str(x), "and")]
        return words, ["B-PER", "O"] * n_names

    X, y = zip(*(sentence(n) for n in rng.integers(1, 6, 100)), strict=True)
    X = [*X, ["Name0", "Junior"]]
    y = [*y, ["B-PER", "I-PER"]]
    tagger = ConstrainedSequenceTagger(max_epochs=5, random_state=0).fit(X, y)
    new = [sentence(20)[0] for _ in range(N_ROWS)]

    logs = np.log(np.stack(tagger.predict_proba(new)).astype(float))
    tagger.set_params(
        constraints=[ValidTransitions(), lambda p: p["B-PER"].sum(1) - 2],
        inference="constrained",
    )
    # The tags are B-PER, I-PER and O.
    words = sparse.eye_array(40)
    follows = sparse.kron(words, [[0, 1, 0]]) - sparse.kron(
        sparse.eye_array(40, k=-1), [[1, 1, 0]]
    )
    matrix = sparse.vstack(
        [sparse.kron(words, [[1, 1, 1]]), follows, np.tile([[1, 0, 0]], 40)], "csr"
    )
    lower = np.r_[np.ones(40), np.full(41, -np.inf)]
    upper = np.r_[np.ones(40), np.zeros(40), 2]

    def ours():
        chosen = np.searchsorted(tagger.tags_, tagger.predict(new).tolist())
        return np.take_along_axis(logs, chosen[..., None], 2).sum((1, 2))

    def peer():
        # The network is part of our time, so it is part of this one too.
        tagger.predict_proba(new)
        return [solved(x.ravel(), matrix, lower, upper) for x in logs]

    return ours, peer


def paths(size, rng):
    """Shortest paths between two random nodes, with a third of the edges removed."""
    n_nodes = size**2
    edges = [(i, i + 1) for i in range(n_nodes) if (i + 1) % size]
    edges = np.array(edges + [(i, i + size) for i in range(n_nodes - size)])
    touches = np.eye(n_nodes)[edges].sum(1)
    number = {frozenset(x): i for i, x in enumerate(edges.tolist())}
    rows = []
    labels = []
    while len(rows) < 1500 + N_ROWS:
        is_kept = rng.random(len(edges)) > 1 / 3
        start, node = rng.choice(n_nodes, 2, replace=False)
        graph = sparse.csr_array(
            (np.ones(is_kept.sum()), edges[is_kept].T), [n_nodes] * 2
        )
        _, before = shortest_path(
            graph, directed=False, return_predecessors=True, indices=start
        )
        if before[node] < 0:
            continue
        rows.append(np.r_[np.isin(range(n_nodes), [start, node]), is_kept])
        labels.append(np.zeros(len(edges), int))
        while node != start:
            labels[-1][number[frozenset([node, before[node]])]] = 1
            node = before[node]
    X = np.array(rows, np.float32)
    incidence = torch.tensor(touches, dtype=torch.float32)

    def joins_the_ends(p):
        degree = p.tensor @ incidence
        passing = torch.minimum(degree, (degree - 2).abs())
        return torch.where(p.inputs[:, :n_nodes] > 0, (degree - 1).abs(), passing)

    model = ConstrainedNeuralClassifier(max_epochs=30, random_state=0)
    new = X[1500:]
    logits = model.fit(X[:1500], labels[:1500]).decision_function(new).astype(float)
    model.set_params(constraints=joins_the_ends, inference="constrained")

    def program(gains, ends):
        # One more variable for each node says whether the path passes through it.
        matrix = np.hstack([touches.T, -2 * np.diag(1 - ends)])
        return solved(np.r_[gains, np.zeros(n_nodes)], matrix, ends, ends)

    return (
        lambda: (model.predict(new) * logits).sum(1),
        lambda: list(map(program, logits, new[:, :n_nodes])),
    )


JOBS = {
    "At most 3 of 200 likely labels": count,
    "A budget over 50 likely labels": budget,
    "At most 2 of 20 names in a sentence": names,
    "A path in a grid of 4 by 4": lambda rng: paths(4, rng),
    "A path in a grid of 6 by 6": lambda rng: paths(6, rng),
}


def arm(rng):
    """Time the robot arm of `regression.py`, beside SciPy's root finder on each row."""

    def residuals(p):
        x, y = tip(p[0], p[1], torch)
        return torch.stack([x - p.context[0], y - p.context[1]], 1).abs()

    angles = rng.uniform([0, 0.3], [np.pi / 2, 2.5], (102_020, 2))
    X = np.column_stack(tip(*angles.T))
    noisy = angles[-20:] + 0.05 * rng.normal(size=(20, 2))
    rows = []
    for law in (residuals, reaches_the_tip):
        model = ConstrainedNeuralRegressor(constraints=law, random_state=0)
        model.fit(X[-20:], noisy, X_unlabeled=X[100_000:-20])
        starts = model.predict(X[:1000])
        model.set_params(inference="constrained")

        def by_scipy(starts=starts):
            for start, wanted in zip(starts, X, strict=False):
                optimize.root(lambda v, wanted=wanted: tip(*v) - wanted, start)

        calls = {n: partial(model.predict, X[:n]) for n in (10_000, 100_000)}
        times = race(calls | {1000: by_scipy}, 1)
        predicted = model.predict(X[:100_000])
        misses = np.hypot(*(tip(*predicted.T) - X[:100_000].T))
        rows.append(
            {
                "law": law.__name__,
                "µs a row of 10,000": f"{100 * times[10_000]:.0f}",
                "of 100,000": f"{10 * times[100_000]:.0f}",
                "SciPy": f"{1000 * times[1000]:.0f}",
                "largest miss": f"{misses.max():.0e}",
                "error": f"{np.sqrt(np.mean((predicted - angles[:100_000]) ** 2)):.0e}",
            }
        )
    print_table(rows)


def main(seed=0):
    warnings.simplefilter("error", UserWarning)
    torch.set_num_threads(1)
    rows = []
    for name, job in JOBS.items():
        ours, peer = job(np.random.default_rng(int(seed)))
        n_worse = (ours() < np.array(peer()) - 1e-3).sum()
        times = race({"ours": ours, "integer program": peer}, 2)
        cells = {k: f"{1000 * x / N_ROWS:.1f}" for k, x in times.items()}
        ratio = f"{times['ours'] / times['integer program']:.2f}"
        rows.append({"ms a row": name, **cells, "ratio": ratio, "worse rows": n_worse})
    print_table(rows)
    arm(np.random.default_rng(int(seed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
