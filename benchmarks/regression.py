"""Numbers under rules: a law, and coherent forecasts.

Usage: python regression.py [dev | time]
"""

import itertools
import sys

import numpy as np
import pandas as pd
import torch
from common import SEEDS, data_folder, print_table, race, remembered, spread
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from skorch.callbacks import Callback

from sklearn_constrained import ConstrainedNeuralRegressor, ConstrainedRegressor
from sklearn_constrained.constraints import Column
from sklearn_constrained.metrics import violation_report


def generator(seed, split):
    """Development and test runs simulate different data."""
    return np.random.default_rng([seed, split == "test"])


def tip(shoulder, elbow, library=np):
    return (
        library.cos(shoulder) + 0.7 * library.cos(shoulder + elbow),
        library.sin(shoulder) + 0.7 * library.sin(shoulder + elbow),
    )


def reaches_the_tip(p):
    x, y = tip(p[0], p[1], torch)
    return torch.stack([x - p.context[0], y - p.context[1]], 1).norm(dim=1)


class FixedPenalty(Callback):
    def __init__(self, weight):
        self.weight = weight

    def on_train_begin(self, net, **kwargs):
        net.criterion_.dual_multipliers.fill_(self.weight)


def arm(method, n_labels, seed, split, strength=None):
    """The angles of a planar arm from the position of its tip. The elbow bends one way."""
    rng = generator(seed, split)
    angles = rng.uniform([0, 0.3], [np.pi / 2, 2.5], (4000 + n_labels, 2))
    X, params = np.column_stack(tip(*angles.T)).astype(np.float32), {}
    if method == "fixed penalty":
        params = {"alpha_lambda": 0.0, "callbacks": [FixedPenalty(strength)]}
    elif method == "Algorithm 1":
        params = {"alpha_lambda": strength}
    model = ConstrainedNeuralRegressor(
        constraints=None if method == "no rule" else reaches_the_tip,
        random_state=seed,
        **params,
    )
    noisy = angles[4000:] + 0.05 * rng.normal(size=(n_labels, 2))
    # Unlabelled rows lengthen a fit, so the baseline would only overfit with them.
    unlabelled = None if method == "no rule" else X[2000:4000]
    model.fit(X[4000:], noisy, X_unlabeled=unlabelled)
    if method == "enforced":
        model.set_params(inference="constrained")
    predicted = model.predict(X[:2000])
    return {
        "error": np.sqrt(np.mean((predicted - angles[:2000]) ** 2)),
        "distance": np.hypot(*(tip(*predicted.T) - X[:2000].T)).mean(),
    }


class Given(RegressorMixin, BaseEstimator):
    """Stands for forecasts that were made elsewhere, which it gets as X."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X


def tourism():
    """One quarter ahead, by ridge regression on each series' last eight."""
    table = pd.concat(
        pd.read_csv(data_folder("lin_tourism") / f"{x}.csv.gz")
        for x in ("train", "test")
    )
    bottom = table.pivot(
        index="quarter", columns=["state", "region", "purpose"], values="trips"
    )
    series, rules = {"/".join(x): bottom[x] for x in bottom}, []
    for levels in ([], [0], [2], [0, 2], [1]):
        key = lambda x, levels=levels: "all " + "/".join(f"{i}{x[i]}" for i in levels)  # noqa: E731
        for name, parts in itertools.groupby(sorted(bottom, key=key), key):
            series[name] = bottom[parts := list(parts)].sum(axis=1)
            rules.append(Column(name) == sum(Column("/".join(x)) for x in parts))
    Y = pd.DataFrame(series)
    past = Y.to_numpy()[:64]
    windows = np.lib.stride_tricks.sliding_window_view(
        ((Y - past.mean(0)) / past.std(0)).to_numpy(), 9, 0
    )
    fitted = np.column_stack(
        [
            Ridge().fit(x[:56, :8], x[:56, 8]).predict(x[:, :8])
            for x in windows.swapaxes(0, 1)
        ]
    )
    fitted = past.mean(0) + past.std(0) * fitted
    forecasts, truth, covariance = (
        fitted[56:],
        Y.to_numpy()[64:],
        _shrunk(past[8:] - fitted[:56]),
    )
    results = {"ridge": forecasts}
    for name, metric in {
        "euclidean": "euclidean",
        "scaled": "scaled",
        "covariance": covariance,
    }.items():
        model = ConstrainedRegressor(Given(), constraints=rules, metric=metric).fit(
            past, Y[:64]
        )
        assert violation_report(model, forecasts).total == 0
        results[name] = model.predict(forecasts)
    units = {
        "seasonal naive": np.sqrt(np.mean((past[4:] - past[:-4]) ** 2, 0)),
        "deviations": past.std(0),
    }
    print_table(
        [
            {"tourism": name}
            | {
                f"error in {k}": f"{np.sqrt(np.mean(((x - truth) / unit) ** 2)):.3f}"
                for k, unit in units.items()
            }
            for name, x in results.items()
        ]
    )


def _shrunk(errors):
    """Shrink the correlations toward 0, as far as Schaefer and Strimmer (2005) advise."""
    n, sizes = len(errors), np.sqrt(np.mean(errors**2, 0))
    z, is_pair = errors / sizes, ~np.eye(errors.shape[1], dtype=bool)
    correlation = z.T @ z / n
    variance = ((z**2).T @ z**2 / n - correlation**2) / (n - 1)
    share = min(variance[is_pair].sum() / (correlation[is_pair] ** 2).sum(), 1)
    return correlation * (1 - share * is_pair) * np.outer(sizes, sizes)


def row(name, runs, digits=3):
    return {"": name} | {key: spread(runs, key, digits) for key in runs[0]}


def accuracy(split):
    cases = [("no rule", 20, None), ("no rule", 200, None), ("default", 20, None)]
    cases.append(("enforced", 20, None))
    for method in ("Algorithm 1", "fixed penalty"):
        errors = {
            x: remembered(arm, method, 20, 0, "dev", x)["error"]
            for x in (0.01, 0.1, 1.0, 10.0)
        }
        cases.append((method, 20, min(errors, key=errors.get)))
    print_table(
        [
            row(str(x), [remembered(arm, *x[:2], seed, split, x[2]) for seed in SEEDS])
            for x in cases
        ]
    )
    tourism()


def time():
    import cvxpy

    given, shares = (
        generator(0, "dev").normal(0.1, 0.15, (100_000, 10)),
        list(map(Column, range(10))),
    )
    rules = [sum(shares) == 1, *(x >= 0 for x in shares), *(x <= 0.3 for x in shares)]
    model = ConstrainedRegressor(Given(), constraints=rules).fit(given, given)
    point, moved = cvxpy.Parameter(10), cvxpy.Variable(10)
    problem = cvxpy.Problem(
        cvxpy.Minimize(cvxpy.sum_squares(moved - point)),
        [cvxpy.sum(moved) == 1, moved >= 0, moved <= 0.3],
    )

    def by_cvxpy():
        for point.value in given[:500]:
            problem.solve()

    times = race(
        {"100,000 rows": lambda: model.predict(given), "500 rows by CVXPY": by_cvxpy}, 3
    )
    print_table([{"": name, "seconds": f"{x:.2f}"} for name, x in times.items()])


if __name__ == "__main__":
    time() if sys.argv[1:] == ["time"] else accuracy((sys.argv[1:] or ["test"])[0])
