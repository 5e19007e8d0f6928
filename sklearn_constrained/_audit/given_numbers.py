"""The numbers of a regressor of another library, as rules see them."""

import numpy as np
from sklearn.utils import check_array

from sklearn_constrained._audit.predictions import Predictions, chunks_of
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._tasks.regressor.scope import (
    needs_labels,
    valid_numbers,
)
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._utils.frames import column_names


def are_numbers(predicted: object, rules: Rules) -> bool:
    """Tell by the rules, or else by fractions, that predictions are no classes."""
    if rules.count_of(_LinearRule):
        return True
    if any(map(needs_labels, rules.built_in)):
        return False
    try:
        values = np.asarray(predicted)
    except ValueError:
        return False
    return values.dtype.kind == "f" and bool((np.nan_to_num(values) % 1).any())


def number_predictions(
    predicted: object, y: object, X: object, rules: Rules, label_names: object
) -> Predictions:
    if label_names is None and column_names(predicted) is None and y is not None:
        label_names = NumberTargets.learn(y, None).names
    targets = NumberTargets.learn(predicted, label_names)
    codes = check_array(targets.encode(predicted), input_name="y_pred")
    samples = GivenSamples(X, len(codes))
    head = NumberHead(valid_numbers(targets, Rules()))
    if y is not None:
        samples.set_targets(targets.encode(y))
    return Predictions(head, samples, chunks_of(head, samples, codes), rules)
