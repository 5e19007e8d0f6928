"""Which scores a monotone column may move, and the rules that would undo its promise.

A label's probability rises with its own score. It can fall with that of any label to which a
softmax or a rule couples it, so within such a group a column moves one score only.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..constraints import BoundMonotone, Condition, Constraints, LabelIndex, Statement
from ..modules import ANYTHING, NOTHING
from ..structures import bind_enforceable

# A rule on a monotone column is checked on every combination of its operands.
_MOST_OPERANDS = 12
_RISING, _FALLING = (">", ">="), ("<", "<=")
# Gives the position in X of a column that is known by name or by position.
Locate = Callable[[Hashable], int | None]


def coupled_groups(labels: LabelIndex, together: Sequence[Sequence[int]]) -> np.ndarray:
    """Number the groups that result if each list of labels lies in one."""
    pairs = np.array([(x[0], other) for x in together for other in x[1:]], int).reshape(
        -1, 2
    )
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (len(labels),) * 2)
    return connected_components(graph, directed=False)[1]


def allowed_effects(
    rules: Sequence[BoundMonotone], groups: np.ndarray, locate: Locate
) -> dict[Any, np.ndarray]:
    """For each monotone column, tell what it may do to each label's score."""
    effects: dict[object, np.ndarray] = {}
    first: dict[tuple[object, int], BoundMonotone] = {}
    for rule in rules:
        position = locate(rule.column)
        other = first.setdefault((position, groups[rule.label]), rule)
        if (other.label, other.sign) != (rule.label, rule.sign):
            raise ValueError(
                f"{other.names[0]} and {rule.names[0]} cannot both be guaranteed. Among labels "
                "that exclude each other or share a rule, a column can be monotone for one "
                "label, in one direction. Keep one of them."
            )
        by_label = effects.setdefault(position, np.full(len(groups), ANYTHING))
        by_label[groups == groups[rule.label]] = NOTHING
        by_label[rule.label] = rule.sign
    return effects


def label_effects(
    outputs: Any, rules: Sequence[BoundMonotone], locate: Locate
) -> dict[int, np.ndarray]:
    labels, members = outputs.labels, getattr(outputs, "_members", None)
    formulas = bind_enforceable(
        outputs.choices.constraints, labels, outputs.unit
    ).formulas_to_enforce()
    statements = {name: x for name, x in formulas.items() if isinstance(x, Statement)}
    softmaxes = (
        []
        if outputs.is_set
        else [range(x.start, x.stop) for x in labels.spans.values()]
    )
    groups = coupled_groups(labels, [*softmaxes, *map(labels_in, statements.values())])
    unsummed = set(outputs.valid.unsummed if outputs.choices.on_valid else ())
    for rule, (name, statement) in itertools.product(rules, statements.items()):
        if groups[rule.label] not in groups[labels_in(statement)]:
            continue
        if name in unsummed:
            raise ValueError(
                f"{rule.names[0]} cannot be guaranteed beside {name}, which is too tangled to "
                "sum over, so that probabilities are only projected onto it. Wrap that rule in "
                "TrainOnly(...)."
            )
        refuse_disagreeing(rule, statement, labels, locate, members)
    if outputs.n_scores == len(labels):
        return allowed_effects(rules, groups, locate)
    # Two classes have one score, that of the second.
    rules = [
        BoundMonotone(x.names[0], x.column, 1, x.sign if x.label else -x.sign)
        for x in rules
    ]
    return {
        column: x[1:] for column, x in allowed_effects(rules, groups, locate).items()
    }


def number_effects(
    labels: LabelIndex,
    constraints: Constraints,
    rules: Sequence[BoundMonotone],
    locate: Locate,
) -> dict[int, np.ndarray]:
    """An output rises with its own score through any projection whose limits stay put."""
    formulas: Any = (
        bind_enforceable(constraints, labels, "number").formulas_to_enforce().values()
    )
    groups = coupled_groups(labels, [x.factors.nonzero()[0] for x in formulas])
    for rule, formula in itertools.product(rules, formulas):
        is_coupled = groups[rule.label] in groups[formula.factors != 0]
        if is_coupled and locate(rule.column) in map(locate, formula.columns):
            raise ValueError(
                f"{rule.names[0]} cannot be guaranteed beside {formula.name}, which reads the "
                f"column {rule.column!r} and could move the output the other way. Wrap that "
                f"rule in TrainOnly(...)."
            )
    return allowed_effects(rules, groups, locate)


def labels_in(statement: Statement) -> list[int]:
    return [x for x in statement.leaves() if isinstance(x, int)]


def refuse_disagreeing(
    rule: BoundMonotone,
    statement: Statement,
    labels: LabelIndex,
    locate: Locate,
    implied: Any,
) -> None:
    """Raise if a logic rule in the group of `rule` could turn against it as the column grows.

    `implied` marks the labels of each class, if classes are places in a taxonomy.
    """
    leaves = list(dict.fromkeys(statement.leaves()))
    for leaf in leaves:
        if not isinstance(leaf, Condition) or locate(rule.column) not in map(
            locate, leaf.columns
        ):
            continue
        operator = getattr(leaf, "operator", None)
        if operator == "is missing":
            continue
        if len(leaves) <= _MOST_OPERANDS and operator in (*_RISING, *_FALLING):
            is_left = locate(leaf.columns[0]) == locate(rule.column)
            becomes_true = (operator in _RISING) == is_left
            if _agrees(
                rule, statement, leaf, becomes_true == (rule.sign > 0), labels, implied
            ):
                continue
        raise ValueError(
            f"{rule.names[0]} cannot be guaranteed beside {statement.name}, which reads the "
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
    implied: Any,
) -> bool:
    """Tell whether the label can only gain as `threshold` becomes `favourable`."""
    columns = sorted({rule.label, *labels_in(statement)})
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
        only_helps = np.where(has_label, before <= after, after <= before).all()
        was_impossible, is_certain = (
            not before[has_label].any(),
            not after[~has_label].any(),
        )
        if not (only_helps or was_impossible or is_certain):
            return False
    return True


def _possible_outputs(
    columns: list[int], labels: LabelIndex, implied: Any
) -> np.ndarray:
    if implied is not None:
        return implied[:, columns].toarray().astype(bool)
    outputs = np.array(list(itertools.product([False, True], repeat=len(columns))))
    for span in labels.spans.values() if labels.exclusive else ():
        inside = [span.start <= x < span.stop for x in columns]
        n_true, has_others = (
            outputs[:, inside].sum(1),
            sum(inside) < span.stop - span.start,
        )
        outputs = outputs[(n_true == 1) | (has_others & (n_true == 0))]
    return outputs
