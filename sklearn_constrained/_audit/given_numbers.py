"""The numbers of a regressor of another library, as rules see them."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from sklearn_constrained._audit.predictions import Predictions, chunks_of
from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.protocol import BuiltInRule, Constraints
from sklearn_constrained._core.rules.rules import (
    has_rule,
    is_comparison,
    list_rules,
    unwrap,
)
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._tasks.regressor.head import NumberOutputs
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._utils.frames import column_names


def are_numbers(predicted: Any, constraints: Constraints) -> bool:
    """Tell by the rules, or else by fractions, that predictions are no classes."""
    rules = map(unwrap, list_rules(constraints))
    if has_rule(constraints, _LinearRule):
        return True
    if any(
        isinstance(x, BuiltInRule)
        and not (is_comparison(x) or isinstance(x, MonotoneRule))
        for x in rules
    ):
        return False
    try:
        values = np.asarray(predicted)
    except ValueError:
        return False
    return values.dtype.kind == "f" and bool((np.nan_to_num(values) % 1).any())


def number_predictions(
    predicted: Any, y: Any, X: Any, constraints: Constraints, label_names: Any
) -> Predictions:
    if label_names is None and column_names(predicted) is None and y is not None:
        label_names = NumberTargets.learn(y, None).names
    targets = NumberTargets.learn(predicted, label_names)
    codes = check_array(targets.encode(predicted), input_name="y_pred")
    samples = GivenSamples(X, len(codes))
    outputs = NumberOutputs(targets, Choices(None))
    if y is not None:
        samples.set_targets(targets.encode(y))
    return Predictions(
        outputs, samples, chunks_of(outputs, samples, codes), constraints
    )
