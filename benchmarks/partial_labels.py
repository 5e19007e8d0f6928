"""Pairs of digits with only their sum, beside a bare torch loop with the same loss.

Usage: python partial_labels.py [dev]
"""

import sys
import time

import numpy as np
import torch
from common import SEEDS, print_table, remembered, spread
from sklearn.datasets import load_digits
from torch import nn

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Column, Predicate, TrainOnly

DIGITS = list(range(10))
SUMS = torch.arange(10)[:, None] + torch.arange(10)
N_PAIRS = 3000
N_STEPS = 2000


class TwoDigits(nn.Module):
    """One reader, applied to both digits of a pair."""

    def __init__(self):
        super().__init__()
        self.read = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))

    def forward(self, pair):
        return self.read(pair)


def add_up(p):
    fits = p.context["total"][:, None, None] == SUMS
    return 1 - (p["a"][:, :, None] * p["b"][:, None] * fits).sum((1, 2))


RULES = {
    "built-in rules": [
        TrainOnly(f"a == {i} and b == {j} -> total == {i + j}")
        for i in DIGITS
        for j in DIGITS
    ],
    "Predicate": TrainOnly(
        Predicate(lambda a, b, total: a + b == total, ["a", "b", Column("total")])
    ),
    "function": add_up,
}


def bare_loop(pairs, totals, seed):
    torch.manual_seed(seed)
    net = TwoDigits()
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    for rows in torch.randint(len(pairs), (N_STEPS, 32)):
        a, b = net(pairs[rows]).log_softmax(-1).unbind(1)
        is_ruled_out = totals[rows, None, None] != SUMS
        both = (a[:, :, None] + b[:, None]).masked_fill(is_ruled_out, -torch.inf)
        optimizer.zero_grad()
        (-both.logsumexp((1, 2)).mean()).backward()
        optimizer.step()
    return lambda new: net(torch.from_numpy(new)).argmax(-1).numpy()


def ours(rules, pairs, totals, seed):
    model = ConstrainedNeuralClassifier(
        module=TwoDigits,
        constraints=rules,
        label_names={"a": DIGITS, "b": DIGITS},
        context_columns=["total"],
        random_state=seed,
    )
    model.fit({"pair": pairs, "total": totals}, None)
    return lambda new: model.predict({"pair": new})


def run(way, seed, split):
    images, digits = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    rows = np.random.default_rng(seed).integers(1000, size=(N_PAIRS, 2))
    pairs, totals = images[rows], digits[rows].sum(1)
    start = time.perf_counter()
    if way in RULES:
        predict = ours(RULES[way], pairs, totals, seed)
    else:
        predict = bare_loop(torch.from_numpy(pairs), torch.from_numpy(totals), seed)
    seconds = time.perf_counter() - start
    new = np.arange(1000, 1300) if split == "dev" else np.arange(1300, 1796)
    new = new.reshape(-1, 2)
    is_right = predict(images[new]) == digits[new]
    return {"% of digits right": 100 * is_right.mean(), "seconds": seconds}


if __name__ == "__main__":
    split = (sys.argv[1:] or ["test"])[0]
    torch.set_num_threads(1)
    table = []
    for way in ["bare loop", *RULES]:
        runs = [remembered(run, way, seed, split) for seed in SEEDS]
        table.append({"sums": way} | {key: spread(runs, key) for key in runs[0]})
    print_table(table)
