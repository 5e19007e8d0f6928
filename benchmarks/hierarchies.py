"""Hierarchical multi-label classification: violations, and AU(PRC) beside C-HMCNN."""

from hmc_data import load, micro_auprc

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Hierarchy
from sklearn_constrained.metrics import violation_report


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
