"""The typing experiment of Nandwani et al. on Few-NERD: training labels lack their parents."""

import warnings

import numpy as np
import torch
from common import SEEDS, print_table, remembered, spread, tuned
from sklearn.metrics import label_ranking_average_precision_score
from skorch.callbacks import Callback
from typing_data import load

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Hierarchy

# The epochs for each share of the labels.
EPOCHS = {0.05: 20, 0.1: 15, 1.0: 4}
ROWS = ["B", "B+H", "CL", "SCL", "B, parents raised", "labels completed (default)"]
STEP_SIZES = {"alpha_w": [3e-4, 1e-3, 3e-3]}
DUAL = {
    "alpha_lambda": [1.0, 10.0, 100.0, 1000.0],
    "warmup": [0.1, 0.0, 0.5],
    "d": [0, 1, 10],
    "beta": [0.0, 0.01, 1.0],
}
GRIDS = {
    "B+H": {"weight": [0.01, 0.1, 1.0]},
    "CL": DUAL,
    "SCL": {"alpha_lambda": DUAL["alpha_lambda"]},
}


class HierarchyLoss(Callback):
    """A bilinear score of two types' vectors must tell which pairs are edges (Murty et al.)."""

    def __init__(self, edges, weight):
        self.edges, self.weight = edges, weight

    def on_train_begin(self, net, **kwargs):
        layers = [x for x in net.module_.modules() if isinstance(x, torch.nn.Linear)]
        self.vectors_ = layers[-1].weight
        self.form_ = torch.eye(self.vectors_.shape[1], requires_grad=True)
        self.optimizer_ = torch.optim.Adam([self.form_], net.lr)

    def on_grad_computed(self, net, **kwargs):
        children, parents = torch.tensor(self.edges).T
        scores = self.vectors_[children] @ self.form_ @ self.vectors_.T
        (self.weight * torch.nn.functional.cross_entropy(scores, parents)).backward()
        self.optimizer_.step()
        self.optimizer_.zero_grad()


def run(row, share, seed, split, weight=None, **params):
    train, test, rng = load("train"), load(split), np.random.default_rng(seed)
    edges = [[train.labels.index(x) for x in edge] for edge in train.edges]
    is_labelled = rng.permutation(len(train.X)) < share * len(train.X)
    Y = train.Y[is_labelled]
    # As in TypeNet, a mention seldom comes with the ancestors of its type.
    Y[rng.random(len(Y)) > 0.1, : len(train.coarse)] = 0
    model = ConstrainedNeuralClassifier(
        constraints=Hierarchy(edges, form="linear")
        if "CL" in row or "default" in row
        else None,
        inference="auto" if "default" in row else "argmax",
        module_params={"dropout": 0.2, "input_dropout": 0.3},
        callbacks=[HierarchyLoss(edges, weight)] if row == "B+H" else None,
        max_epochs=EPOCHS[share],
        average=True,
        random_state=seed,
        **params,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(
            train.X[is_labelled],
            Y,
            X_unlabeled=train.X[~is_labelled] if row == "SCL" else None,
        )
    p = model.predict_proba(test.X)
    for child, parent in edges if "raised" in row else ():
        p[:, parent] = np.maximum(p[:, parent], p[:, child])
    children, parents = np.transpose(edges)
    return {
        "MAP": 100 * label_ranking_average_precision_score(test.Y, p),
        "violations": int(((p[:, children] > 0.5) & (p[:, parents] <= 0.5)).sum()),
    }


def main():
    # Settings are chosen at 5%, on dev data with the first seed.
    settings = {
        row: tuned(
            run,
            (row, 0.05, 0, "dev"),
            GRIDS.get(row, {}) | STEP_SIZES,
            "MAP",
            start={"alpha_w": 1e-3},
        )
        for row in ROWS
    }
    for share in EPOCHS:
        rows = []
        for row in (x for x in ROWS if x != "SCL" or share < 1):
            runs = [
                remembered(run, row, share, seed, "test", **settings[row])
                for seed in SEEDS
            ]
            rows.append(
                {
                    f"{share:.0%}": row,
                    "MAP": spread(runs, "MAP"),
                    "violations": spread(runs, "violations", 0),
                }
            )
        print_table(rows)


if __name__ == "__main__":
    main()
