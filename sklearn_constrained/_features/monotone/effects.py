"""Which scores a monotone column may move, and the rules that would undo its promise.

A label rises with its own score, and can fall with that of any label to which a softmax or a
rule couples it. So a monotone label is settled first, in a chain, and the others then are free.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.rules import rules_of_kind
from sklearn_constrained._core.structures.valid_outputs import bind_enforceable
from sklearn_constrained._features.heuristics.class_shares import ClassShares
from sklearn_constrained._features.monotone.module import ANYTHING, NOTHING
from sklearn_constrained._features.monotone.rules import BoundMonotone
from sklearn_constrained._features.rates.rules import BuiltInRate
from sklearn_constrained._logic.conditions.arithmetic import Calculated
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.operands import Gate
from sklearn_constrained._utils.names import abridged

# A rule on a monotone column is checked on every combination of its operands.
_MOST_OPERANDS = 12
_RISING = (">", ">=")
_FALLING = ("<", "<=")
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
    rules: Sequence[BoundMonotone],
    groups: np.ndarray,
    locate: Locate,
    signs: Callable[[BoundMonotone], dict[int, int] | None],
) -> dict[Any, np.ndarray]:
    """For each monotone column, tell what it may do to each label's score.

    `signs` tells how scores must move for a label to rise. Where it gives None, as in stored
    networks without a chain, the column must move nothing else in the label's group.
    """
    effects: dict[object, np.ndarray] = {}
    first: dict[tuple[object, int], BoundMonotone] = {}
    for rule in rules:
        by_label = effects.setdefault(
            position := locate(rule.column), np.full(len(groups), ANYTHING)
        )
        blind = dict.fromkeys(
            np.flatnonzero(groups == groups[rule.label]).tolist(), NOTHING
        )
        for label, sign in (signs(rule) or blind | {rule.label: 1}).items():
            other = first.setdefault((position, label), rule)
            if by_label[label] not in (ANYTHING, sign * rule.sign):
                raise _incompatible(other, rule)
            by_label[label] = sign * rule.sign
    return effects


def _incompatible(one: BoundMonotone, other: BoundMonotone) -> ValueError:
    return ValueError(
        f"{one.names[0]} and {other.names[0]} cannot both be guaranteed, since raising one of "
        "their labels can lower the other. A column may raise one class and lower another, and "
        "among labels that share a rule only one can be monotone. Keep one of them."
    )


def _statements_and_groups(outputs: Any) -> tuple[dict[str, Statement], np.ndarray]:
    labels = outputs.labels
    formulas = bind_enforceable(
        outputs.choices.constraints, labels, outputs.unit
    ).formulas_to_enforce()
    statements = {name: x for name, x in formulas.items() if isinstance(x, Statement)}
    softmaxes = (
        []
        if outputs.is_set
        else [range(x.start, x.stop) for x in labels.spans.values()]
    )
    return statements, coupled_groups(
        labels, [*softmaxes, *map(labels_in, statements.values())]
    )


def label_chain(outputs: Any, rules: Sequence[BoundMonotone]) -> list[int]:
    """List the monotone labels that have rivals. Two classes have only one score."""
    if grades := next((x.grades for x in rules if x.grades), None):
        return grades[:-1]
    groups = _statements_and_groups(outputs)[1]
    if not outputs.is_set and outputs.n_parts == 2:
        return []
    chain = [x.label for x in rules if (groups == groups[x.label]).sum() > 1]
    for one, other in itertools.combinations(rules, 2):
        if groups[one.label] == groups[other.label] and not _may_follow(
            outputs, one.label, other.label
        ):
            raise _incompatible(one, other)
    return list(dict.fromkeys(chain))


def _may_follow(outputs: Any, one: int, other: int) -> bool:
    """Tell whether two labels are the same or exclude each other."""
    is_one_output = not outputs.is_set and outputs.labels.output_of(
        one
    ) == outputs.labels.output_of(other)
    return one == other or (
        is_one_output and not outputs.members_of([one, other]).all(0).any()
    )


def label_effects(
    outputs: Any, rules: Sequence[BoundMonotone], locate: Locate
) -> dict[int, np.ndarray]:
    labels = outputs.labels
    members = getattr(outputs, "_members", None)
    statements, groups = _statements_and_groups(outputs)
    others = [
        *outputs.functions.names,
        *(
            x._title()
            for x in rules_of_kind(
                outputs.choices.constraints, BuiltInRate | ClassShares
            )
            if outputs.is_graded
        ),
    ]
    if others:
        raise ValueError(
            f"{rules[0].names[0]} cannot be guaranteed beside {others[0]}, which could move a "
            "decision the other way. Wrap that rule in TrainOnly(...)."
        )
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

    def signs(rule: BoundMonotone) -> dict[int, int] | None:
        chain = [x for x in outputs.chain if groups[x] == groups[rule.label]]
        if rule.grades:
            return dict.fromkeys(chain, -1) if outputs.is_graded else None
        if outputs.is_graded and any(x.grades for x in rules):
            raise _incompatible(next(x for x in rules if x.grades), rule)
        if rule.label not in chain or not all(
            _may_follow(outputs, x, rule.label) for x in chain
        ):
            return None
        return dict.fromkeys(chain[: chain.index(rule.label)], -1) | {rule.label: 1}

    if outputs.n_scores == len(labels):
        return allowed_effects(rules, groups, locate, signs)
    # Two classes have one score, that of the second.
    rules = [
        BoundMonotone(x.names[0], x.column, 1, x.sign if x.label else -x.sign)
        for x in rules
    ]
    return {
        column: x[1:]
        for column, x in allowed_effects(rules, groups, locate, signs).items()
    }


def number_effects(
    outputs: Any, rules: Sequence[BoundMonotone], locate: Locate
) -> dict[int, np.ndarray]:
    """An output rises with its score, with its bounds, and with outputs ordered against it."""
    valid = outputs.valid
    formulas = outputs.valid.formulas
    bounded = {x for formula in formulas for x in formula.factors.nonzero()[0]}
    is_settled = bool(outputs.chain) and all(
        x.label in outputs.chain or x.label not in bounded for x in rules
    )
    factors, uses = (
        valid.implied
        if is_settled
        else (np.array([x.factors for x in formulas]), np.eye(len(formulas)))
    )
    groups = coupled_groups(outputs.labels, [x.nonzero()[0] for x in factors])
    for rule, (row, used) in itertools.product(rules, zip(factors, uses, strict=True)):
        if groups[rule.label] not in groups[terms := row.nonzero()[0]]:
            continue
        reads = [(formulas[k], used[k]) for k in used.nonzero()[0]]
        slope = sum(
            w * x
            for formula, w in reads
            for name, x in formula.columns.items()
            if locate(name) == locate(rule.column)
        )
        # Where a condition comes to hold, a limit falls from infinity.
        moves = np.array(
            [
                np.sign(slope) * (abs(slope) > 1e-12 * abs(used).max()),
                *(-_direction(x.condition, rule, locate) for x, _ in reads),
            ]
        )
        is_order = len(terms) == 2 and row[terms].prod() < 0
        is_bound = len(terms) == 1 and (
            is_settled or (groups == groups[rule.label]).sum() == 1
        )
        if not (
            moves * rule.sign * row[terms[0]] >= 0
            if is_bound
            else (moves == 0) & (is_order or not is_settled)
        ).all():
            raise ValueError(
                f"{rule.names[0]} cannot be guaranteed beside "
                f"{abridged([x.name for x, _ in reads])}, which could move "
                "the output the other way. Wrap that rule in TrainOnly(...)."
            )

    def signs(rule: BoundMonotone) -> dict[int, int] | None:
        return (
            dict.fromkeys(np.flatnonzero(groups == groups[rule.label]).tolist(), 1)
            if is_settled
            else None
        )

    return allowed_effects(rules, groups, locate, signs)


def _direction(node: Any, rule: BoundMonotone, locate: Locate) -> float:
    """Tell whether a condition can only become true (1) or false (-1) as a column grows.

    It is 0 if the column does not matter, and NaN if it could go both ways.
    """
    if isinstance(node, Gate):
        found = {_direction(x, rule, locate) for x in node.inputs} - {0}
        return (
            np.nan if len(found) > 1 else sum(found) * (-1 if node.kind == "not" else 1)
        )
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
        factor = node.factor_of(lambda name: locate(name) == position, rule.names[0])
    return np.sign(factor) * (
        1 if operator in _RISING else -1 if operator in _FALLING else np.nan
    )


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
        direction = _direction(leaf, rule, locate) * rule.sign
        is_threshold = abs(direction) == 1 and len(leaves) <= _MOST_OPERANDS
        if direction == 0 or (
            is_threshold
            and _agrees(rule, statement, leaf, direction > 0, labels, implied)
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
    columns = sorted({rule.label, *rule.grades, *labels_in(statement)})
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
        if rule.grades:
            rising = outputs[:, rule.grades].argmax(0)
            steps = np.diff(np.array([before[rising], after[rising]], int))
            # Either the lowest grade that is allowed rises, or the highest does.
            if (
                (before == after).all()
                or ((steps >= 0).all() and (after <= before).all())
                or ((steps <= 0).all() and (before <= after).all())
            ):
                continue
            return False
        only_helps = np.where(has_label, before <= after, after <= before).all()
        was_impossible = not before[has_label].any()
        is_certain = not after[~has_label].any()
        if not (only_helps or was_impossible or is_certain):
            return False
    return True


def _possible_outputs(
    columns: list[int], labels: LabelIndex, implied: Any
) -> np.ndarray:
    if labels.order and len(columns) == len(labels):
        return np.eye(len(labels), dtype=bool)
    if implied is not None:
        return implied[:, columns].toarray().astype(bool)
    outputs = np.array(list(itertools.product([False, True], repeat=len(columns))))
    for span in labels.spans.values() if labels.exclusive else ():
        inside = [span.start <= x < span.stop for x in columns]
        n_true = outputs[:, inside].sum(1)
        has_others = sum(inside) < span.stop - span.start
        outputs = outputs[(n_true == 1) | (has_others & (n_true == 0))]
    return outputs
