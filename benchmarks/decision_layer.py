"""The decision layer, beside the penalty alone, enforcing and two controls.

Usage: python decision_layer.py [dev | test] [TASK ...]
"""

import sys
import time
import warnings

import functions
import hmc_data
import numpy as np
import torch
from common import SEEDS, print_table, race, remembered, spread
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score
from sklearn.neural_network import MLPClassifier

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.metrics import violation_report_from_predictions


def images(seed, split):
    return functions.labels(seed, split)[:4]


def digits(seed, split):
    def one_digit(p):
        return (p.tensor.sum(1) - 1).abs()

    X, digit = load_digits(return_X_y=True)
    Y = digit[:, None] == np.arange(10)
    new = slice(400, 800) if split == "dev" else slice(800, None)
    model = ConstrainedNeuralClassifier(max_epochs=60)
    return model, (X[:400], Y[:400]), (X[new], Y[new]), [one_digit]


def rankings(seed, split):
    """Four items are ranked by noisy features. A label says that an item has a rank."""

    def is_a_ranking(p):
        table = p.tensor.reshape(-1, 4, 4)
        return (torch.cat([table.sum(1), table.sum(2)], 1) - 1).abs()

    rng = np.random.default_rng([seed, split == "dev"])
    X = rng.normal(size=(4000, 12)).astype(np.float32)
    order = np.argsort(X[:, :4] + rng.normal(size=(4000, 4)), axis=1)
    Y = np.eye(4, dtype=int)[order].reshape(-1, 16)
    model = ConstrainedNeuralClassifier()
    return model, (X[:2000], Y[:2000]), (X[2000:], Y[2000:]), [is_a_ranking]


def hierarchy(name, split):
    data = hmc_data.load(name, "valid" if split == "dev" else split)
    children, parents = map(list, zip(*data.edges, strict=True))

    def child_implies_parent(p):
        return p[children] - p[parents]

    model = ConstrainedNeuralClassifier(label_names=data.labels)
    return model, (data.X, data.Y), (data.X_eval, data.Y_eval), [child_implies_parent]


TASKS = {
    "ImCLEF07A": images,
    "digits": digits,
    "rankings": rankings,
    "Enron": lambda seed, split: hierarchy("Enron", split),
    "eisen_FUN": lambda seed, split: hierarchy("eisen_FUN", split),
}


def seconds_to_fit(model, X, Y):
    start = time.perf_counter()
    model.fit(X, Y)
    return time.perf_counter() - start


def run(task, seed, split):
    model, (X, Y), (X_new, Y_new), rules = TASKS[task](seed, split)
    model.set_params(constraints=rules, random_state=seed)
    bare = clone(model).set_params(inference="argmax")
    # The first fit of a process also imports and compiles.
    clone(model).set_params(max_epochs=2).fit(X, Y)
    bare_seconds = seconds_to_fit(bare, X, Y)
    layer_seconds = seconds_to_fit(model, X, Y) - bare_seconds
    np.testing.assert_array_equal(model.predict_proba(X_new), bare.predict_proba(X_new))
    # An enforced function gets no penalty, so this network is another.
    enforcing = clone(model).set_params(inference="constrained").fit(X, Y)
    seen = np.unique(np.asarray(Y, int), axis=0)
    second = MLPClassifier(128, learning_rate_init=0.01, random_state=seed)
    second.fit(bare.predict_proba(X), Y)
    predictions = {
        "penalty": bare.predict(X_new),
        "layer": model.predict(X_new),
        "enforced": enforcing.predict(X_new),
        "second network": second.predict(bare.predict_proba(X_new)),
        "seen sets": seen[(bare.decision_function(X_new) @ seen.T).argmax(1)],
    }
    results = {"fit time of the layer / before it": layer_seconds / bare_seconds}
    models = {"penalty": bare, "layer": model, "enforced": enforcing}
    some = X_new[:200]
    times = race({k: lambda x=x: x.predict(some) for k, x in models.items()}, 1)
    for way, predicted in predictions.items():
        report = violation_report_from_predictions(
            predicted, constraints=rules, label_names=model.label_names_
        )
        results[way] = {
            "exact match": 100 * (predicted == Y_new).all(1).mean(),
            "% invalid": 100 * report.n_violating / len(Y_new),
            "micro F1": 100 * f1_score(Y_new, predicted, average="micro"),
            "macro F1": 100 * f1_score(Y_new, predicted, average="macro"),
        }
        if way in times:
            results[way]["µs a row"] = 1e6 * times[way] / len(some)
    return results | {"reason": model.settings_.decision_layer_reason}


def main(split="test", *tasks):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for task in tasks or TASKS:
        runs = [remembered(run, task, seed, split) for seed in SEEDS]
        rows = [
            {task: way} | {key: spread([x[way] for x in runs], key) for key in figures}
            for way, figures in runs[0].items()
            if isinstance(figures, dict)
        ]
        print_table(rows)
        key = "fit time of the layer / before it"
        print(f"{key}: {spread(runs, key, 2)}", [x["reason"] for x in runs], "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
