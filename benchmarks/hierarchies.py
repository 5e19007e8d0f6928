"""Hierarchical multi-label classification: violations, and AU(PRC) beside C-HMCNN."""

from common import SEEDS, print_table, remembered, spread
from hmc_data import load, micro_auprc
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Hierarchy
from sklearn_constrained.metrics import make_violation_scorer, violation_report
from sklearn_constrained.model_selection import best_feasible

PUBLISHED = {
    "cellcycle_FUN": 0.255,
    "eisen_FUN": 0.306,
    "cellcycle_GO": 0.413,
    "Enron": 0.756,
    "ImCLEF07A": 0.956,
}
# Chosen on validation data: layers, dropout, input dropout, epochs, batch size, alpha_w.
TUNED = {
    "cellcycle_FUN": ([512, 512, 512], 0.6, 0.1, 120, 64, 0.001),
    "eisen_FUN": ([512, 512], 0.7, 0.15, 120, 64, 0.001),
    "cellcycle_GO": ([384, 384, 192], 0.5, 0.15, 70, 64, 0.002),
    "Enron": ([512], 0.7, 0.3, 30, 32, 0.001),
    "ImCLEF07A": ([512, 512], 0.3, 0.05, 40, 128, 0.002),
}


def settings(name):
    layers, dropout, input_dropout, epochs, batch_size, alpha_w = TUNED[name]
    network = {
        "hidden_layer_sizes": layers,
        "dropout": dropout,
        "input_dropout": input_dropout,
    }
    return {
        "module_params": network,
        "max_epochs": epochs,
        "batch_size": batch_size,
        "alpha_w": alpha_w,
        "average": True,
    }


def measure(model, data):
    rule = Hierarchy(data.edges)
    return {
        "AU(PRC)": micro_auprc(data, model.predict_proba(data.X_eval)),
        "violations": violation_report(model, data.X_eval, constraints=rule).total,
    }


def run(name, split, use_rules, seed, **params):
    data = load(name, split)
    rule = Hierarchy(data.edges)
    model = ConstrainedNeuralClassifier(
        constraints=rule if use_rules else None,
        label_names=data.labels,
        random_state=seed,
        **params,
    )
    results = measure(model.fit(data.X, data.Y), data)
    model.set_params(constraints=rule, inference="constrained")
    return results | {"under CI": violation_report(model, data.X_eval).total}


def search_with_a_callable():
    data = load("ImCLEF07A", "test")
    children, parents = map(list, zip(*data.edges, strict=True))

    def child_implies_parent(p):
        return p[children] - p[parents]

    model = ConstrainedNeuralClassifier(label_names=data.labels, random_state=0)
    plain = measure(model.fit(data.X, data.Y), data)
    search = GridSearchCV(
        model.set_params(constraints=child_implies_parent),
        {"alpha_lambda": ["auto", 1.0, 10.0, 100.0], "alpha_w": [0.001, 0.005]},
        scoring={"f1": "f1_micro", "violations": make_violation_scorer()},
        refit=best_feasible("f1", violations="violations", tolerance=0.002),
        cv=ShuffleSplit(1, test_size=0.2, random_state=0),
    ).fit(data.X, data.Y)
    return {"without": plain, "with": measure(search, data), **search.best_params_}


def main():
    rows = []
    for name, published in PUBLISHED.items():
        for use_rules in (False, True):
            runs = [
                remembered(run, name, "test", use_rules, seed, **settings(name))
                for seed in SEEDS
            ]
            figures = {
                key: spread(runs, key, 4 if key == "AU(PRC)" else 1) for key in runs[0]
            }
            rows.append({"": name, "rules": use_rules, **figures, "C-HMCNN": published})
    print_table(rows)
    print(remembered(search_with_a_callable))


if __name__ == "__main__":
    main()
