"""The typing experiment of Nandwani et al. on Few-NERD: training labels lack their parents."""

import warnings

import numpy as np
import torch
from common import SEEDS, print_table, remembered, spread, tuned
from sklearn.metrics import label_ranking_average_precision_score
from skorch.callbacks import Callback
from typing_data import load

from sklearn_constrained import ConstrainedNeuralClassifier, Lagrangian
from sklearn_constrained.constraints import Hierarchy

# The epochs for each share of the labels.
EPOCHS = {0.05: 20, 0.1: 15, 1.0: 4}
# The shares at which each row is run.
ROWS = {
    "B": [0.05, 0.1, 1.0],
    "B+H": [0.05, 0.1, 1.0],
    "CL": [0.05, 0.1, 1.0],
    "SCL": [0.05, 0.1],
    "SCL, 20 to 1": [0.05],
    "B, parents raised": [0.05, 0.1, 1.0],
    "default": [0.05, 0.1, 1.0],
    "default, unlabelled": [0.05, 0.1],
}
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
    "SCL, 20 to 1": {"alpha_lambda": DUAL["alpha_lambda"]},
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


class TwentyToOne(Callback):
    """Algorithm 1 with 20 unlabelled mentions in a step for each labelled one.

    The estimator itself takes as many of the one as of the other.
    """

    def __init__(self, rule, X_unlabeled, alpha_lambda):
        self.rule = rule
        self.X_unlabeled = X_unlabeled
        self.alpha_lambda = alpha_lambda

    def on_train_begin(self, net, **kwargs):
        self.lagrangian_ = Lagrangian(
            self.rule, range(len(load("train").labels)), alpha_lambda=self.alpha_lambda
        )

    def on_grad_computed(self, net, batch, **kwargs):
        if len(net.history) <= 0.1 * net.max_epochs:
            return
        rows = torch.randint(len(self.X_unlabeled), (20 * len(batch),))
        inputs = torch.cat([batch.inputs, torch.from_numpy(self.X_unlabeled[rows])])
        self.lagrangian_(net.module_(inputs).sigmoid()).backward()


def run(row, share, seed, split, weight=None, **params):
    train, test, rng = load("train"), load(split), np.random.default_rng(seed)
    edges = [[train.labels.index(x) for x in edge] for edge in train.edges]
    is_labelled = rng.permutation(len(train.X)) < share * len(train.X)
    Y = train.Y[is_labelled]
    # As in TypeNet, a mention seldom comes with the ancestors of its type.
    Y[rng.random(len(Y)) > 0.1, : len(train.coarse)] = 0
    rule = Hierarchy(edges, form="linear")
    unlabelled = train.X[~is_labelled]
    callbacks = None
    if row == "B+H":
        callbacks = [HierarchyLoss(edges, weight)]
    elif row == "SCL, 20 to 1":
        callbacks = [TwentyToOne(rule, unlabelled, params.pop("alpha_lambda"))]
    model = ConstrainedNeuralClassifier(
        constraints=rule if row in ("CL", "SCL") or "default" in row else None,
        inference="auto" if "default" in row else "argmax",
        module_params={"dropout": 0.2, "input_dropout": 0.3},
        callbacks=callbacks,
        max_epochs=EPOCHS[share],
        average=True,
        random_state=seed,
        **params,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(
            train.X[is_labelled],
            Y,
            X_unlabeled=unlabelled if row in ("SCL", "default, unlabelled") else None,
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
        for row in (x for x in ROWS if share in ROWS[x]):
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
