"""The parts of speed.py on small fits: with a function, in a search, and on a busy machine."""

import os
import subprocess
import sys

import numpy as np
import torch
from common import print_table, race
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNetClassifier
from threadpoolctl import threadpool_limits

from sklearn_constrained import ConstrainedNeuralClassifier, StructuredSVMParser
from sklearn_constrained.datasets import make_treebank

BATCH_SIZE = 64
EPOCHS = 30


def digits():
    X, y = load_digits(return_X_y=True)
    return (X / 16).astype(np.float32), y


def network():
    return torch.nn.Sequential(
        torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    )


def not_one_or_seven(p):
    return p[1] + p[7] - 0.9


def violation_of(logits):
    p = logits.softmax(1)
    return (p[:, 1] + p[:, 7] - 0.9).relu().mean()


def ours(**params):
    return ConstrainedNeuralClassifier(
        constraints=not_one_or_seven,
        inference="argmax",
        batch_size=BATCH_SIZE,
        max_epochs=EPOCHS,
        **params,
    )


def bare_loop(X, y):
    net = network()
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    multiplier = 0.0
    inputs = torch.from_numpy(X)
    targets = torch.from_numpy(y)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(X)).split(BATCH_SIZE):
            logits = net(inputs[rows])
            violation = violation_of(logits)
            multiplier += 0.1 * violation.item()
            loss = torch.nn.functional.cross_entropy(logits, targets[rows])
            optimizer.zero_grad()
            (loss + multiplier * violation).backward()
            optimizer.step()


def print_ratios(times, title):
    """Print each time as a multiple of the first."""
    first = next(iter(times.values()))
    print_table(
        [
            {title: name, "seconds": f"{x:.3f}", "ratio": f"{x / first:.2f}"}
            for name, x in times.items()
        ]
    )


def function():
    X, y = digits()
    contenders = {
        "bare loop": lambda: bare_loop(X, y),
        "a number": lambda: ours(alpha_lambda=0.1).fit(X, y),
        "auto": lambda: ours().fit(X, y),
        "auto, own module": lambda: ours(module=network).fit(X, y),
    }
    print_ratios(race(contenders, 15), "fit with a function")


class FixedPenalty(NeuralNetClassifier):
    def __init__(self, *args, weight=0.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.weight = weight

    def get_loss(self, y_pred, y_true, *args, **kwargs):
        loss = super().get_loss(y_pred, y_true, *args, **kwargs)
        return loss + self.weight * violation_of(y_pred)


def search():
    X, y = digits()
    values = [0.01, 0.1, 1.0]
    peer = FixedPenalty(
        network(),
        criterion=torch.nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        optimizer__fused=True,
        lr=0.001,
        batch_size=BATCH_SIZE,
        max_epochs=EPOCHS,
        iterator_train__shuffle=True,
        train_split=None,
        verbose=0,
    )
    searches = {
        "ours": GridSearchCV(ours(), {"alpha_lambda": values}, cv=3),
        "skorch": GridSearchCV(peer, {"weight": values}, cv=3),
    }
    times = race({name: lambda x=x: x.fit(X, y) for name, x in searches.items()})
    print_ratios(times, "search")


def busy_machine():
    """Time fits at torch's default of threads and on one, with and without another process."""
    n_cores = os.cpu_count()
    X, y = digits()
    wide = np.random.default_rng(0).standard_normal((5000, 500), np.float32)
    large = ConstrainedNeuralClassifier(
        module_params={"hidden_layer_sizes": [1024, 1024]}, batch_size=256, max_epochs=1
    )
    treebank = make_treebank(300, random_state=0)
    fits = {
        "small": lambda: ours().fit(X, y),
        "large": lambda: large.fit(wide, wide[:, 0] > 0),
        "parser": lambda: StructuredSVMParser(max_epochs=1).fit(*treebank),
    }

    def on_threads(fit, n_threads):
        torch.set_num_threads(n_threads)
        with threadpool_limits(n_threads):
            return fit()

    def ratio(fit):
        times = race({n: lambda n=n: on_threads(fit, n) for n in (n_cores, 1)}, 3)
        return f"{times[n_cores] / times[1]:.2f}"

    rows = [
        {
            "fit": name,
            "threads": on_threads(fit, n_cores).settings_.n_threads,
            "idle: ratio to one thread": ratio(fit),
        }
        for name, fit in fits.items()
    ]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            for row, fit in zip(rows, fits.values(), strict=True):
                row["busy"] = ratio(fit)
        finally:
            other.kill()
    torch.set_num_threads(1)
    print_table(rows)
