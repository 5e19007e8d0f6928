"""The paper's typing table, on Few-NERD."""

import numpy as np
from common import SEEDS, print_table, remembered, spread
from sklearn.metrics import label_ranking_average_precision_score
from skorch.callbacks import Callback
from typing_data import load

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import ExactlyOne, Hierarchy
from sklearn_constrained.metrics import violation_report

NETWORK = {"hidden_layer_sizes": [256, 256], "dropout": 0.2, "input_dropout": 0.3}


class FixedMultipliers(Callback):
    """With `alpha_lambda=0`, turns the Lagrangian into a penalty of constant weight."""

    def __init__(self, weight):
        self.weight = weight

    def on_train_begin(self, net, **kwargs):
        net.module_.dual_multipliers.fill_(self.weight)


def run(scenario, share, seed, split, coarse_only=False, weight=1.0, **params):
    train, test = load("train"), load(split)
    rules = [
        Hierarchy(train.edges, exhaustive=True, exclusive=True),
        ExactlyOne(train.coarse),
    ]
    is_labelled = np.random.default_rng(seed).permutation(len(train.X)) < share * len(
        train.X
    )
    X, Y, unlabelled = train.X[is_labelled], train.Y[is_labelled], None
    if coarse_only:
        X, Y = train.X, train.Y.copy()
        Y[~is_labelled, len(train.coarse) :] = -1
    elif scenario == "SCL":
        unlabelled = train.X[~is_labelled]
    model = ConstrainedNeuralClassifier(
        constraints=None if scenario == "B" else rules,
        label_names=train.labels,
        missing_label=-1,
        average=True,
        random_state=seed,
        **params,
    )
    if scenario == "penalty":
        model.set_params(alpha_lambda=0, warmup=0, callbacks=[FixedMultipliers(weight)])
    model.fit(X, Y, X_unlabeled=unlabelled)
    average_precision = label_ranking_average_precision_score(
        test.Y, model.decision_function(test.X)
    )
    results = {}
    for inference in ("argmax", "constrained"):
        model.set_params(constraints=rules, inference=inference)
        results[inference] = {
            "MAP": 100 * average_precision,
            "exact match": 100 * model.score(test.X, test.Y),
            "violations": violation_report(model, test.X).total,
        }
    return results


def table(share, scenarios, **params):
    params |= {"module_params": NETWORK}
    runs = {
        scenario: [
            remembered(run, scenario, share, seed, "test", **params) for seed in SEEDS
        ]
        for scenario in scenarios
    }
    rows = []
    for inference, suffix in (("argmax", ""), ("constrained", "+CI")):
        for scenario, results in runs.items():
            own = [result[inference] for result in results]
            figures = {
                key: spread(own, key, int(key != "violations")) for key in own[0]
            }
            if not suffix or scenario in ("B", scenarios[-1]):
                rows.append({f"{share:.0%} labelled": scenario + suffix, **figures})
    print_table(rows)


def main():
    # With all labels, SCL is CL.
    table(0.05, ["B", "penalty", "CL", "SCL"], max_epochs=60)
    table(0.05, ["B", "SCL"], coarse_only=True, max_epochs=8)
    table(0.1, ["B", "penalty", "CL", "SCL"], max_epochs=30, batch_size=66)
    table(1.0, ["B", "penalty", "CL"], max_epochs=8)


if __name__ == "__main__":
    main()
