"""Hierarchical multi-label classification: violations, and AU(PRC) beside C-HMCNN."""

from common import SEEDS, print_table, remembered, spread
from hmc_data import load, micro_auprc
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from sklearn_constrained import ConstrainedClassifier, ConstrainedNeuralClassifier
from sklearn_constrained.constraints import ExactlyOne, Hierarchy
from sklearn_constrained.metrics import violation_report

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


def run(name, split, scenario, seed):
    data = load(name, split)
    rule = Hierarchy(data.edges)
    model = ConstrainedNeuralClassifier(
        constraints=rule if scenario == "default" else None,
        label_names=data.labels,
        random_state=seed,
        **settings(name),
    ).fit(data.X, data.Y)
    p = model.predict_proba(data.X_eval)
    children, parents = (
        [data.labels.index(x) for x in own] for own in zip(*data.edges, strict=True)
    )
    return {
        "AU(PRC)": micro_auprc(data, p),
        "violations": violation_report(model, data.X_eval, constraints=rule).total,
        "children above parents": int((p[:, children] > p[:, parents]).sum()),
    }


def one_path(way, seed):
    """Predict ImCLEF07A under the rules that a sample lies on one path from top to leaf."""
    data = load("ImCLEF07A", "test")
    tops = sorted(set(data.labels) - {child for child, _ in data.edges})
    rules = [Hierarchy(data.edges, exhaustive=True, exclusive=True), ExactlyOne(tops)]
    if "linear" in way:
        inner = OneVsRestClassifier(LogisticRegression(max_iter=1000))
        model = ConstrainedClassifier(
            inner, constraints=rules, label_names=data.labels
        ).fit(data.X, data.Y)
        model = model if "enforced" in way else model.estimator_
    else:
        model = ConstrainedNeuralClassifier(
            label_names=data.labels, random_state=seed, **settings("ImCLEF07A")
        )
        model.set_params(constraints=rules if way == "default" else None)
        model.fit(data.X, data.Y).set_params(constraints=rules, inference="constrained")
    return {
        "exact match": 100 * (model.predict(data.X_eval) == data.Y_eval).all(1).mean(),
        "Brier": ((model.predict_proba(data.X_eval) - data.Y_eval) ** 2).sum(1).mean(),
    }


def paths():
    rows = []
    for way in ("linear", "linear, enforced", "no rules, enforced", "default"):
        runs = [
            remembered(one_path, way, seed)
            for seed in SEEDS[: 1 if "linear" in way else None]
        ]
        rows.append({"ImCLEF07A": way} | {key: spread(runs, key, 3) for key in runs[0]})
    print_table(rows)


def rankings():
    rows = []
    for name, published in PUBLISHED.items():
        for scenario in ("no rules", "default"):
            runs = [remembered(run, name, "test", scenario, seed) for seed in SEEDS]
            figures = {
                key: spread(runs, key, 4 * (key == "AU(PRC)")) for key in runs[0]
            }
            rows.append(
                {"": name, "scenario": scenario, **figures, "C-HMCNN": published}
            )
    print_table(rows)


if __name__ == "__main__":
    paths()
    rankings()
