"""Entity typing on Few-NERD: each way to use rules, beside only enforcing them."""

import numpy as np
from common import SEEDS, print_table, remembered, spread
from scenarios import use_scenario
from typing_data import load

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import ExactlyOne, Hierarchy
from sklearn_constrained.metrics import violation_report

NETWORK = {"hidden_layer_sizes": [256, 256], "dropout": 0.2, "input_dropout": 0.3}
# The share of the labels, and the settings that all scenarios have there.
CASES = {
    "0.5%": (0.005, {"max_epochs": 200}),
    "5%": (0.05, {"max_epochs": 60}),
    "5%, and all coarse types": (0.05, {"max_epochs": 8}),
}


def run(scenario, case, seed, split, **params):
    train, test = load("train"), load(split)
    (share, settings), n_coarse = CASES[case], len(train.coarse)
    rules = [
        Hierarchy(train.edges, exhaustive=True, exclusive=True),
        ExactlyOne(train.coarse),
    ]
    rng = np.random.default_rng(seed)
    is_labelled = rng.permutation(len(train.X)) < share * len(train.X)
    X, Y, is_unlabelled = train.X[is_labelled], train.Y[is_labelled], ~is_labelled
    if "coarse" in case:
        X, Y, is_unlabelled = train.X, train.Y.copy(), None
        Y[~is_labelled, n_coarse:] = -1
    model = ConstrainedNeuralClassifier(
        label_names=train.labels,
        missing_label=-1,
        average=True,
        module_params=NETWORK,
        random_state=seed,
    ).set_params(**settings | params)
    if not use_scenario(model, scenario, rules):
        model.set_params(self_training=0)
        is_unlabelled = None
    model.fit(
        X, Y, X_unlabeled=None if is_unlabelled is None else train.X[is_unlabelled]
    )
    results = {}
    if model.inference == "argmax":
        results["violations"] = violation_report(model, test.X, constraints=rules).total
        results["exact match"] = 100 * model.score(test.X, test.Y)
    model.set_params(constraints=rules, inference="constrained")
    return results | {"enforced": 100 * model.score(test.X, test.Y)}


def table(case, scenarios):
    rows = []
    for scenario in scenarios:
        runs = [remembered(run, scenario, case, seed, "test") for seed in SEEDS]
        figures = {key: spread(runs, key, int(key != "violations")) for key in runs[0]}
        rows.append({case: scenario, **figures})
    print_table(rows)


def main():
    usual = ["no rules", "default", "default + unlabelled"]
    table(
        "0.5%",
        [*usual, "teacher without rules"],
    )
    table("5%", usual)
    table("5%, and all coarse types", usual[:2])


if __name__ == "__main__":
    main()
