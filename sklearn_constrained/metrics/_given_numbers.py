"""The numbers of a regressor of another library, as rules see them."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._inputs import GivenSamples
from .._outputs import Choices, NumberOutputs
from .._targets import NumberTargets
from .._utils import column_names
from ..constraints import (
    BuiltInRule,
    Constraints,
    MonotoneRule,
    _LinearRule,
    has_rule,
    is_comparison,
    list_rules,
    unwrap,
)
from ._predictions import Predictions, chunks_of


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
    samples, outputs = (
        GivenSamples(X, len(codes)),
        NumberOutputs(targets, Choices(None)),
    )
    if y is not None:
        samples.set_targets(targets.encode(y))
    return Predictions(
        outputs, samples, chunks_of(outputs, samples, codes), constraints
    )
