"""The manual's table of what each estimator makes of each kind of rule is true."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression

import sklearn_constrained as library
from sklearn_constrained.constraints import RateConstraint
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import violation_report

X = pd.DataFrame({"x": np.linspace(0.1, 1.3, 24), "day": np.arange(24) % 3})
CLASSES, NUMBERS = np.where(X["x"] > 0.5, "a", "b"), X["x"].rename("a")
TASKS = {
    "Neural classifier": (
        library.ConstrainedNeuralClassifier(max_epochs=2),
        X,
        CLASSES,
        "a",
    ),
    "Any classifier": (
        library.ConstrainedClassifier(
            HistGradientBoostingClassifier(max_iter=1), constraints=None
        ),
        X,
        CLASSES,
        "a",
    ),
    "Neural regressor": (
        library.ConstrainedNeuralRegressor(max_epochs=2),
        X,
        NUMBERS,
        "a",
    ),
    "Any regressor": (
        library.ConstrainedRegressor(LinearRegression(), constraints=None),
        X,
        NUMBERS,
        "a",
    ),
    "Tagger": (
        library.ConstrainedSequenceTagger(max_epochs=1),
        [["Al", "Li", "is"]] * 4,
        [["B-PER", "I-PER", "O"]] * 4,
        "B-PER",
    ),
    "Parser": (
        library.StructuredSVMParser(max_epochs=1),
        *make_treebank(4, random_state=0),
        "nsubj",
    ),
}


class OwnRate(RateConstraint):
    names = ("own rate",)

    def __init__(self, label):
        self.label = label

    def __call__(self, p):
        return p[self.label].mean()[None] - 0.9


def column_of(label):
    return "x > 0.9" if label == "a" else 'form == "Al"'


RULES = {
    "Logic": lambda x: f"{column_of(x)} -> {x}",
    "Your function": lambda x: lambda p: p[x] - 2,
    "Built-in rate": lambda x: f"max_rate({x}, 0.9)",
    "Your rate": OwnRate,
    "Monotone": lambda x: f"increasing(x, {x})",
    "Linear": lambda x: f"{x} <= 2 * x",
    "Across rows": lambda x: f"per(day, at_most(9, {x}))",
    "Heuristic": lambda x: [
        f"usually({column_of(x)} -> {x})",
        f"usually(not {column_of(x)} -> not {x})",
    ],
    "Spans": lambda x: "valid_transitions()",
    "Trees": lambda x: f"leaf([{x}])",
}
WORDS = {
    "guaranteed": "guaranteed",
    "calibrated": "confidence",
    "only trained on": "penalised",
    "heuristic": "votes",
}


def documented():
    lines = (
        (Path(__file__).parents[1] / "docs" / "rules.md")
        .read_text("utf-8")
        .splitlines()
    )
    start = next(
        i for i, x in enumerate(lines) if x.startswith("| Rule | Neural classifier")
    )
    head, _, *rows = (
        [x.strip(" *\\") for x in line.split("|")[1:-1]]
        for line in lines[start : start + 2 + len(RULES)]
    )
    return {
        row[0].split("]")[0].strip("["): dict(zip(head[1:], row[1:], strict=True))
        for row in rows
    }


def outcome(kind, task, **params):
    model, X, y, label = TASKS[task]
    model = clone(model).set_params(**params)
    with warnings.catch_warnings(action="ignore"):
        try:
            model.set_params(constraints=RULES[kind](label)).fit(X, y)
        except ValueError:
            return "refused"
        if (kind, task) == ("Your rate", "Parser"):
            return "penalised" * len(model.multipliers_)
        (status,) = {x.status for x in violation_report(model, X, y).values()}
    return WORDS[status]


@pytest.mark.parametrize("kind", RULES)
def test_a_row_of_the_table_is_true(kind):
    assert {task: outcome(kind, task) for task in TASKS} == documented()[kind]


@pytest.mark.parametrize(
    "task", ["Neural classifier", "Neural regressor", "Tagger", "Parser"]
)
def test_a_function_is_guaranteed_on_request(task):
    assert outcome("Your function", task, inference="constrained") == "guaranteed"
