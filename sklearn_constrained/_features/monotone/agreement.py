"""Tell whether a rule on a monotone column can only move its label the same way."""

import itertools
from collections.abc import Callable, Hashable

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._features.monotone.audit import BoundMonotone
from sklearn_constrained._logic.conditions.arithmetic import Calculated
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.operands import Gate

# A rule on a monotone column is checked on every combination of its operands.
_MOST_OPERANDS = 12

_DIRECTIONS: dict[str | None, int] = {">": 1, ">=": 1, "<": -1, "<=": -1}

# Gives the position in X of a column that is known by name or by position.
Locate = Callable[[Hashable], int | None]


def direction_of(node: object, rule: BoundMonotone, locate: Locate) -> float:
    """Tell whether a condition can only become true (1) or false (-1) as a column grows.

    It is 0 if the column does not matter, and NaN if it could go both ways.
    """
    if isinstance(node, Gate):
        found = {direction_of(x, rule, locate) for x in node.inputs} - {0}
        if len(found) > 1:
            return np.nan
        return -sum(found) if node.kind == "not" else sum(found)
    operator = getattr(node, "operator", None)
    position = locate(rule.column)
    if (
        not isinstance(node, Condition)
        or operator == "is missing"
        or position not in map(locate, node.columns)
    ):
        return 0
    factor = 1.0 if locate(node.columns[0]) == position else -1.0
    if isinstance(node, Calculated):
        factor = node.factor_of(lambda name: locate(name) == position, rule.name)
    return np.sign(factor) * _DIRECTIONS.get(operator, np.nan)


def labels_in(statement: Statement) -> list[int]:
    return [x for x in statement.leaves() if isinstance(x, int)]


def refuse_disagreeing(
    rule: BoundMonotone,
    statement: Statement,
    labels: LabelIndex,
    locate: Locate,
    implied: sparse.csr_array | None,
) -> None:
    """Raise if a logic rule in the group of `rule` could turn against it as the column grows.

    `implied` marks the labels of each class, if a class has several.
    """
    leaves = list(dict.fromkeys(statement.leaves()))
    for leaf in leaves:
        direction = direction_of(leaf, rule, locate) * rule.sign
        is_threshold = abs(direction) == 1 and len(leaves) <= _MOST_OPERANDS
        if direction == 0 or (
            is_threshold
            and _agrees(rule, statement, leaf, direction > 0, labels, implied)
        ):
            continue
        raise ValueError(
            f"{rule.name} cannot be guaranteed beside {statement.name}, which reads the "
            f"column {rule.column!r} and could move the label the other way. Such a rule must "
            "be a threshold in the same direction, as `income < 1000 -> not approve` is for "
            "increasing(income, approve). Change it, or wrap it in TrainOnly(...)."
        )


def _agrees(
    rule: BoundMonotone,
    statement: Statement,
    threshold: Condition,
    favourable: bool,
    labels: LabelIndex,
    implied: sparse.csr_array | None,
) -> bool:
    """Tell whether the label can only gain as `threshold` becomes `favourable`."""
    grades = rule.grades
    columns = sorted({rule.label, *grades, *labels_in(statement)})
    outputs = _possible_outputs(columns, labels, implied)
    has_label = outputs[:, columns.index(rule.label)]
    others = [
        x
        for x in dict.fromkeys(statement.leaves())
        if isinstance(x, Condition) and x != threshold
    ]
    for facts in itertools.product([False, True], repeat=len(others)):
        values: dict[object, object] = dict(
            zip([*columns, *others], [*outputs.T, *facts], strict=True)
        )
        before, after = (
            np.broadcast_to(statement.holds(values | {threshold: x}), len(outputs))
            for x in (not favourable, favourable)
        )
        if grades:
            agrees = _helps_grades(before, after, outputs[:, grades].argmax(0))
        else:
            agrees = _helps_label(before, after, has_label)
        if not agrees:
            return False
    return True


def _helps_grades(before: np.ndarray, after: np.ndarray, rising: np.ndarray) -> bool:
    """Tell whether the lowest allowed grade can only rise, or the highest can."""
    steps = np.diff(np.array([before[rising], after[rising]], int))
    only_forbids = (after <= before).all()
    only_allows = (before <= after).all()
    if only_forbids and only_allows:
        return True
    lowest_rises = only_forbids and steps.min() >= 0
    highest_rises = only_allows and steps.max() <= 0
    return bool(lowest_rises or highest_rises)


def _helps_label(before: np.ndarray, after: np.ndarray, has_label: np.ndarray) -> bool:
    """Tell whether a change of the allowed outputs can only make a label likelier."""
    only_helps = np.where(has_label, before <= after, after <= before).all()
    was_impossible = not before[has_label].any()
    is_certain = not after[~has_label].any()
    return bool(only_helps or was_impossible or is_certain)


def _possible_outputs(
    columns: list[int], labels: LabelIndex, implied: sparse.csr_array | None
) -> np.ndarray:
    if labels.order and len(columns) == len(labels):
        return np.eye(len(labels), dtype=bool)
    if implied is not None:
        return implied[:, columns].toarray().astype(bool)
    outputs = np.array(list(itertools.product([False, True], repeat=len(columns))))
    for span in labels.spans.values() if labels.exclusive else ():
        classes = range(span.start, span.stop)
        inside = [x in classes for x in columns]
        n_true = outputs[:, inside].sum(1)
        has_others = sum(inside) < len(classes)
        outputs = outputs[(n_true == 1) | (has_others & (n_true == 0))]
    return outputs
