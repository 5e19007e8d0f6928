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
}


def run(scenario, case, seed, split, **params):
    train, test = load("train"), load(split)
    share, settings = CASES[case]
    rules = [
        Hierarchy(train.edges, exhaustive=True, exclusive=True),
        ExactlyOne(train.coarse),
    ]
    rng = np.random.default_rng(seed)
    is_labelled = rng.permutation(len(train.X)) < share * len(train.X)
    unlabelled = train.X[~is_labelled]
    model = ConstrainedNeuralClassifier(
        label_names=train.labels,
        average=True,
        module_params=NETWORK,
        random_state=seed,
    ).set_params(**settings | params)
    if not use_scenario(model, scenario, rules):
        model.set_params(self_training=0)
        unlabelled = None
    model.fit(train.X[is_labelled], train.Y[is_labelled], X_unlabeled=unlabelled)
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


if __name__ == "__main__":
    main()
