"""Show that a change to the source changed no model.

    python recorded_fits.py record FILE    # before the change
    python recorded_fits.py compare FILE   # after it

The fits are small and seeded, and cover each estimator and each kind of rule.
"""

import sys
import warnings
from contextlib import suppress

import joblib
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.preprocessing import StandardScaler, normalize
from torch import nn

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedRegressor,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
)
from sklearn_constrained.constraints import (
    AtMostOnce,
    Column,
    Gazetteer,
    Hierarchy,
    Leaf,
    Predicate,
    RateConstraint,
    TrainOnly,
    UniqueDependent,
    ValidTransitions,
)
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import explain_predictions, violation_report

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)).astype("float32"), columns=list("abz"))
GROUPED = X.assign(g=np.where(X.b + rng.normal(size=400) > 0, "m", "f"))
DAILY = X.assign(day=np.arange(400) // 8)
noisy = X.a.to_numpy() + 0.5 * X.b.to_numpy() + 0.4 * rng.logistic(size=400)
BINARY = (noisy > 0).astype(int)
CLASSES = np.array(["l", "m", "h"])[np.digitize(noisy, [-0.5, 0.5])]
GRADES = pd.Series(pd.Categorical(CLASSES, ["l", "m", "h"], ordered=True))
LABELS = pd.DataFrame({"p": noisy > 1, "d": noisy > 0, "c": noisy <= 0}).astype(int)
PARTLY = LABELS.where(rng.random(LABELS.shape) < 0.6, -1)
OUTPUTS = pd.DataFrame({"size": CLASSES, "sign": np.where(noisy > 0, "up", "down")})
NUMBERS = pd.DataFrame({"l": X.b.abs(), "r": X.a - X.b.abs()})
TEXTS = normalize(sparse.random_array((400, 2000), density=0.01, format="csr", rng=0))
TOPICS = (TEXTS[:, :1000].sum(1) > TEXTS[:, 1000:].sum(1)).astype(int)
WEIGHTS = 0.5 + rng.random(400)

SENTENCES, TREES = make_treebank(60, random_state=0)
TAGS = [
    ["B-N" if tag == "NOUN" else "O" for tag in sentence.field("upos")]
    for sentence in SENTENCES
]
TAGS = [["B-X", "I-X", *tags[2:]] for tags in TAGS]

LOGIC = ["p -> d", "exactly_one(d, c)", "b > 1 -> not p"]
VOTES = ["usually(a > 0.5 -> 1)", "usually(a < -0.5 -> 0)"]
TAXONOMY = Hierarchy.from_dict({"r": ["l", "m"], "h": None})
PATHS = [("r", x) if x != "h" else ("h",) for x in CLASSES]
RECALL = "min_recall(1, 0.8)"
PARITY = "demographic_parity(g, 0.15)"


def no_p_if_b(p):
    return p["p"] * p.mask("b > 0.5")


def no_l_if_b(p):
    return p["l"] * p.mask("b < -1")


def product(p):
    return (p["l"] * p["r"] - p.context["a"]).abs()


def one_name(p):
    return p["B-N"].sum(1) - 1


def subject_first(p):
    return (p["nsubj"] * (p.distance < 0)).sum(-1)


class FewPositives(RateConstraint):
    names = ("few positives",)

    def __call__(self, p):
        return p[[1]].mean(0) - 0.3


def own_module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3), nn.Softmax(1))


def net(rules=None, **params):
    params = {"max_epochs": 4, "alpha_w": 0.01, "random_state": 0} | params
    return ConstrainedNeuralClassifier(constraints=rules, **params)


def regressor(rules=None, **params):
    params = {"max_epochs": 4, "random_state": 0} | params
    return ConstrainedNeuralRegressor(constraints=rules, **params)


def on_words(kind, rules=None, **params):
    sizes = {"word_dim": 8, "character_dim": 6, "hidden_size": 8, "n_layers": 1}
    params = {"max_epochs": 3, "alpha_w": 0.02, "module_params": sizes} | params
    return kind(constraints=rules, random_state=0, **params)


def tagger(rules=None, **params):
    return on_words(ConstrainedSequenceTagger, rules, **params)


def parser(rules=None, **params):
    return on_words(StructuredSVMParser, rules, **params)


def wrapper(rules, estimator=None, **params):
    estimator = LogisticRegression() if estimator is None else estimator
    return ConstrainedClassifier(estimator, constraints=rules, random_state=0, **params)


def case(model, X, y, **arguments):
    return model, X, y, arguments


by_label = MultiOutputClassifier(LogisticRegression())
boosting = HistGradientBoostingClassifier(max_iter=10)
below = Predicate(lambda p, b: not p or b < 1, ["p", Column("b")])
stopping = {"early_stopping": True, "n_iter_no_change": 2, "max_epochs": 8}
CASES = {
    "binary": case(net(threshold=0.3), X, BINARY, sample_weight=WEIGHTS),
    "pilot fit": case(net(max_epochs="auto", batch_size=-1), GROUPED, BINARY),
    "classes": case(net(class_weight="balanced"), X, CLASSES),
    "outputs": case(net('size == "h" -> sign == "up"'), X, OUTPUTS),
    "own module": case(net(no_l_if_b, module=own_module()), X, CLASSES),
    "preprocessor": case(net(preprocessor=StandardScaler()), X, BINARY),
    "text": case(net(max_epochs="auto", alpha_w=0.001), TEXTS, TOPICS),
    "logic": case(net(LOGIC), X, LABELS),
    "logic, teacher": case(net(LOGIC), X, LABELS, X_unlabeled=X[::-1]),
    "logic, partly": case(net(LOGIC, missing_label=-1), X, PARTLY),
    "logic, argmax": case(net(LOGIC, inference="argmax"), X, LABELS),
    "logic, paper": case(net(LOGIC, alpha_lambda=0.5, d=1, beta=0.1), X, LABELS),
    "logic, stopped": case(net([*LOGIC, no_p_if_b], **stopping), X, LABELS),
    "predicate": case(net(below), X, LABELS),
    "function": case(net(no_p_if_b), X, LABELS, X_unlabeled=X[::-1]),
    "function, enforced": case(net(no_p_if_b, inference="constrained"), X, LABELS),
    "function on classes": case(net(no_l_if_b, inference="constrained"), X, CLASSES),
    "slack": case(net([no_p_if_b, "p -> d"], rescaling="slack"), X, LABELS),
    "slack-margin": case(net(rescaling="slack-margin", cost=2.0), X, CLASSES),
    "recall": case(net(RECALL), X, BINARY),
    "recall, validated": case(net(RECALL), X, BINARY, X_val=X, y_val=BINARY),
    "recall, logic": case(net(["min_recall(d, 0.8)", *LOGIC]), X, LABELS),
    "parity": case(net(PARITY), GROUPED, BINARY, X_unlabeled=GROUPED),
    "odds, stopped": case(
        net(["equalized_odds(g, 0.3)", "b > 1 -> 1"], group_aware=True, **stopping),
        GROUPED,
        BINARY,
    ),
    "rate, train only": case(net(TrainOnly(PARITY)), GROUPED, BINARY),
    "own rate": case(net(FewPositives(), **stopping), X, BINARY),
    "monotone": case(net("increasing(a, h)"), GROUPED, CLASSES),
    "monotone, pilot": case(
        net("increasing(a)", max_epochs="auto", batch_size=-1), X, BINARY
    ),
    "monotone, rate": case(net(["increasing(a)", "max_rate(1, 0.4)"]), X, BINARY),
    "monotone, preprocessor": case(
        net("increasing(a)", preprocessor=StandardScaler()), X, BINARY
    ),
    "grades": case(net("increasing(a)"), X, GRADES),
    "taxonomy": case(net(TAXONOMY), X, CLASSES),
    "taxonomy, paths": case(net(TAXONOMY, inference="argmax"), X, PATHS),
    "taxonomy, sets": case(net(TAXONOMY), X, [{x} for x in CLASSES]),
    "taxonomy, leaves": case(net(TAXONOMY), X, pd.get_dummies(CLASSES)),
    "heuristics": case(net(VOTES, max_epochs="auto"), X, None),
    "heuristics, labels": case(
        net(VOTES, max_epochs="auto"), GROUPED[:150], BINARY[:150], X_unlabeled=GROUPED
    ),
    "heuristics, shares": case(
        net([*VOTES, "class_shares({0: 0.4, 1: 0.6})"]), X, None, X_unlabeled=X[::-1]
    ),
    "heuristics, sets": case(net("usually(a > 0.5 -> d)"), X, LABELS, X_unlabeled=X),
    "shares on text": case(
        net("class_shares({0: 0.5, 1: 0.5})", alpha_w=0.001),
        TEXTS,
        TOPICS,
        X_unlabeled=TEXTS,
    ),
    "linear": case(regressor(["l + r == a", "l >= 0"]), X, NUMBERS),
    "linear, paper": case(regressor("l + r == a", alpha_lambda=0.1), X, NUMBERS),
    "linear, monotone": case(
        regressor(["increasing(z, l)", "l + r <= 3", "l >= 0"]), X, NUMBERS
    ),
    "quantiles": case(
        regressor(["increasing(z)", "l >= 0"], quantiles=[0.1, 0.9]), X, NUMBERS.l
    ),
    "law": case(regressor(product, self_training=0.5), X, NUMBERS, X_unlabeled=X),
    "tagger": case(tagger(ValidTransitions()), SENTENCES, TAGS, X_unlabeled=SENTENCES),
    "tagger, paper": case(
        tagger([ValidTransitions(), "max_rate(O, 0.5)"], alpha_lambda=0.1),
        SENTENCES,
        TAGS,
    ),
    "tagger, names": case(
        tagger([AtMostOnce(["X"]), Gazetteer({"dog": "N"})], rescaling="slack"),
        SENTENCES,
        TAGS,
    ),
    "tagger, function": case(
        tagger([ValidTransitions(), one_name], inference="constrained"), SENTENCES, TAGS
    ),
    "parser": case(parser(tasks=("upos",)), SENTENCES, TREES),
    "parser, rules": case(
        parser([UniqueDependent(["nsubj"]), Leaf(["det"])], rescaling=None),
        SENTENCES,
        TREES,
        X_unlabeled=SENTENCES,
    ),
    "parser, function": case(
        parser(subject_first, rescaling="slack-margin", slack_search="exact"),
        SENTENCES,
        TREES,
    ),
    "parser, enforced": case(
        parser(subject_first, inference="constrained", cost={"det": 0.5}),
        SENTENCES,
        TREES,
    ),
    "wrapper, logic": case(wrapper([*LOGIC, no_p_if_b], by_label), X, LABELS),
    "wrapper, threshold": case(wrapper("b > 1 -> 1", threshold=0.3), X, BINARY),
    "wrapper, rates": case(wrapper([RECALL, PARITY]), GROUPED, BINARY),
    "wrapper, monotone": case(wrapper(["increasing(a)", RECALL], boosting), X, BINARY),
    "wrapper, across rows": case(wrapper("per(day, at_most(4, 1))"), DAILY, BINARY),
    "wrapper, taxonomy": case(wrapper(TAXONOMY), X, PATHS),
    "wrapper, numbers": case(
        ConstrainedRegressor(LinearRegression(), constraints=["l + r == a", "l >= 0"]),
        X,
        NUMBERS,
    ),
}
METHODS = (
    "predict", "predict_proba", "decision_function", "predict_quantiles", "predict_spans",
    "predict_deepest",
)  # fmt: skip
ATTRIBUTES = ("multipliers_", "rates_", "confidences_", "exact_constraints_", "n_iter_")


def as_text(value):
    """Write a result in full, with every digit."""
    if isinstance(value, np.ndarray | pd.DataFrame):
        value = np.asarray(value).tolist()
    if isinstance(value, set):
        value = sorted(value)
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    return repr(value)


def results(model, X, y, arguments):
    model = clone(model).fit(X, y, **arguments)
    found = {name: getattr(model, name, None) for name in ATTRIBUTES}
    for name in METHODS:
        try:
            found[name] = getattr(model, name)(X)
        except (AttributeError, ValueError) as error:
            found[name] = type(error)
    if model.constraints is not None:
        report = violation_report(model, X, y)
        found["report"] = dict(report), report.rates, report.heuristics
        if isinstance(X, pd.DataFrame):
            found["explanation"] = explain_predictions(model, X)
    if hasattr(model, "history_"):
        unstable = ("dur", "batches")
        found["history"] = [
            sorted(x for x in row.items() if x[0] not in unstable)
            for row in model.history_
        ]
        # A rate refuses a warm start that has no new rows.
        with suppress(ValueError):
            model.set_params(warm_start=True, max_epochs=1).fit(X, y, **arguments)
            found["warm start"] = getattr(model, "predict_proba", model.predict)(X)
    return {name: as_text(value) for name, value in found.items()}


def main(action, path, *names):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if action == "record":
        joblib.dump({name: results(*x) for name, x in CASES.items()}, path)
        return
    recorded = joblib.load(path)
    n_changed = 0
    for name in names or CASES:
        found = results(*CASES[name])
        changed = [key for key, text in recorded[name].items() if found[key] != text]
        if changed:
            print(f"{name}: {', '.join(changed)}")
            n_changed += 1
    print(f"{n_changed} of {len(names or CASES)} fits changed.")
    sys.exit(bool(n_changed))


if __name__ == "__main__":
    main(*sys.argv[1:])
