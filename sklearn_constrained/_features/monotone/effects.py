"""Which scores a monotone column may move, and the rules that would undo its promise.

A label rises with its own score, and can fall with that of any label to which a softmax or a
rule couples it. So a monotone label is settled first, and the others then are free.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import BuiltInRule
from sklearn_constrained._features.monotone.agreement import (
    Locate,
    direction_of,
    labels_in,
    refuse_disagreeing,
)
from sklearn_constrained._features.monotone.audit import BoundMonotone
from sklearn_constrained._features.monotone.module import ANYTHING, NOTHING
from sklearn_constrained._features.monotone.settled_numbers import SettledNumbers
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._utils.names import abridged


def coupled_groups(
    labels: LabelIndex, together: Iterable[Sequence[int] | np.ndarray]
) -> np.ndarray:
    """Number the groups that result if each list of labels lies in one."""
    edges = [(x[0], other) for x in together for other in x[1:]]
    pairs = np.array(edges, int).reshape(-1, 2)
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (len(labels),) * 2)
    return connected_components(graph, directed=False)[1]


def _group_of(rule: BoundMonotone, groups: np.ndarray) -> list[int]:
    """List the labels that are coupled to a rule's label, with that one."""
    return np.flatnonzero(groups == groups[rule.label]).tolist()


def allowed_effects(
    rules: Sequence[BoundMonotone],
    groups: np.ndarray,
    locate: Locate,
    signs: Callable[[BoundMonotone], dict[int, int] | None],
) -> dict[Any, np.ndarray]:
    """For each monotone column, tell what it may do to each label's score.

    `signs` tells how scores must move for a label to rise. Where it gives None, as in stored
    networks that settle none, the column must move nothing else in the label's group.
    """
    effects: dict[object, np.ndarray] = {}
    first: dict[tuple[object, int], BoundMonotone] = {}
    for rule in rules:
        position = locate(rule.column)
        by_label = effects.setdefault(position, np.full(len(groups), ANYTHING))
        blind = dict.fromkeys(_group_of(rule, groups), NOTHING)
        for label, sign in (signs(rule) or blind | {rule.label: 1}).items():
            other = first.setdefault((position, label), rule)
            effect = sign * rule.sign
            if by_label[label] not in (ANYTHING, effect):
                raise _incompatible(other, rule)
            by_label[label] = effect
    return effects


def _incompatible(one: BoundMonotone, other: BoundMonotone) -> ValueError:
    return ValueError(
        f"{one.name} and {other.name} cannot both be guaranteed, since raising one of "
        "their labels can lower the other. A column may raise one class and lower another, and "
        "among labels that share a rule only one can be monotone. Keep one of them."
    )


def _statements_and_groups(head: ClassHead) -> tuple[dict[str, Statement], np.ndarray]:
    labels = head.labels
    formulas = head.valid.rules.formulas_to_enforce()
    statements = {name: x for name, x in formulas.items() if isinstance(x, Statement)}
    softmaxes = (
        [] if head.is_set else [range(x.start, x.stop) for x in labels.spans.values()]
    )
    return statements, coupled_groups(
        labels, [*softmaxes, *map(labels_in, statements.values())]
    )


def labels_to_settle(head: ClassHead, rules: Sequence[BoundMonotone]) -> list[int]:
    """List the monotone labels that others could undo. Two classes have only one score."""
    grades = next((x.grades for x in rules if x.grades), None)
    if grades:
        return grades[:-1]
    groups = _statements_and_groups(head)[1]
    if not head.is_set and head.n_parts == 2:
        return []
    coupled = [x.label for x in rules if len(_group_of(x, groups)) > 1]
    for one, other in itertools.combinations(rules, 2):
        if groups[one.label] == groups[other.label] and not _may_follow(
            head, one.label, other.label
        ):
            raise _incompatible(one, other)
    return list(dict.fromkeys(coupled))


def _may_follow(head: ClassHead, one: int, other: int) -> bool:
    """Tell whether two labels are the same or exclude each other."""
    output_of = head.labels.output_of
    is_one_output = not head.is_set and output_of(one) == output_of(other)
    return one == other or (
        is_one_output and not head.members_of([one, other]).all(0).any()
    )


def refuse_beside(rules: Sequence[BoundMonotone], others: list[str]) -> None:
    if others:
        raise ValueError(
            f"{rules[0].name} cannot be guaranteed beside {others[0]}, which could move a "
            "prediction the other way. Wrap that rule in TrainOnly(...)."
        )


def label_effects(
    head: ClassHead,
    rules: Sequence[BoundMonotone],
    locate: Locate,
    settled: Sequence[int] = (),
    is_graded: bool = False,
) -> dict[int, np.ndarray]:
    """Tell what each monotone column may do to each score, or raise if nothing is safe."""
    labels = head.labels
    members = getattr(head, "members", None)
    statements, groups = _statements_and_groups(head)
    choices = head.choices
    given = choices.rules.of_kind(BuiltInRule) if is_graded else []
    moving = [x._title() for x in given if x._moves_decisions]
    refuse_beside(rules, choices.functions.names + moving)
    unsummed = set(head.valid.unsummed if choices.on_valid else ())
    for rule, (name, statement) in itertools.product(rules, statements.items()):
        if groups[rule.label] not in groups[labels_in(statement)]:
            continue
        if name in unsummed:
            raise ValueError(
                f"{rule.name} cannot be guaranteed beside {name}, which is too tangled to "
                "sum over, so that probabilities are only projected onto it. Wrap that rule in "
                "TrainOnly(...)."
            )
        refuse_disagreeing(rule, statement, labels, locate, members)

    graded = [x for x in rules if x.grades]

    def signs(rule: BoundMonotone) -> dict[int, int] | None:
        label = rule.label
        coupled = [x for x in settled if groups[x] == groups[label]]
        if rule.grades:
            return dict.fromkeys(coupled, -1) if is_graded else None
        if is_graded and graded:
            raise _incompatible(graded[0], rule)
        if label in coupled and all(_may_follow(head, x, label) for x in coupled):
            return dict.fromkeys(coupled[: coupled.index(label)], -1) | {label: 1}
        return None

    if head.n_scores == len(labels):
        return allowed_effects(rules, groups, locate, signs)
    # Two classes have one score, that of the second.
    rules = [x if x.label else replace(x, label=1, sign=-x.sign) for x in rules]
    effects = allowed_effects(rules, groups, locate, signs)
    return {column: x[1:] for column, x in effects.items()}


def numbers_to_settle(head: NumberHead, rules: Sequence[BoundMonotone]) -> list[int]:
    """List the monotone outputs, if a rule couples any of them to another output."""
    coupling = [
        x.factors for x in head.valid.formulas if np.count_nonzero(x.factors) > 1
    ]
    named = sorted({x.label for x in rules})
    return named if any(x[named].any() for x in coupling) else []


def number_effects(
    head: NumberHead,
    rules: Sequence[BoundMonotone],
    locate: Locate,
    settled: Sequence[int],
) -> dict[int, np.ndarray]:
    """Tell what each monotone column may do to each number, or raise if nothing is safe.

    An output rises with its score, with its bounds, and with outputs ordered against it.
    """
    valid = head.valid
    formulas = valid.formulas
    bounded = {x for formula in formulas for x in formula.factors.nonzero()[0]}
    is_settled = bool(settled) and all(
        x.label in settled or x.label not in bounded for x in rules
    )
    if is_settled:
        factors, uses = cast(SettledNumbers, valid).implied
    else:
        factors = np.array([x.factors for x in formulas])
        uses = np.eye(len(formulas))
    groups = coupled_groups(head.labels, [x.nonzero()[0] for x in factors])
    for rule, (row, used) in itertools.product(rules, zip(factors, uses, strict=True)):
        (terms,) = row.nonzero()
        if groups[rule.label] not in groups[terms]:
            continue
        reads = [(formulas[k], used[k]) for k in used.nonzero()[0]]
        slope = sum(
            w * x
            for formula, w in reads
            for name, x in formula.columns.items()
            if locate(name) == locate(rule.column)
        )
        by_slope = np.sign(slope) if abs(slope) > 1e-12 * abs(used).max() else 0
        # Where a condition comes to hold, a limit falls from infinity.
        by_conditions = (-direction_of(x.condition, rule, locate) for x, _ in reads)
        moves = np.array([by_slope, *by_conditions])
        if len(terms) == 1 and (is_settled or len(_group_of(rule, groups)) == 1):
            is_safe = moves * rule.sign * row[terms] >= 0
        else:
            is_order = len(terms) == 2 and row[terms].prod() < 0
            is_safe = (moves == 0) & (is_order or not is_settled)
        if not is_safe.all():
            raise ValueError(
                f"{rule.name} cannot be guaranteed beside "
                f"{abridged([x.name for x, _ in reads])}, which could move "
                "the output the other way. Wrap that rule in TrainOnly(...)."
            )

    def signs(rule: BoundMonotone) -> dict[int, int] | None:
        return dict.fromkeys(_group_of(rule, groups), 1) if is_settled else None

    return allowed_effects(rules, groups, locate, signs)
