"""Checks of logic itself: contradictions, and labels that it makes impossible."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._logic.compiler.label_tree import LabelTree
from sklearn_constrained._logic.compiler.linear_forms import build_program
from sklearn_constrained._logic.compiler.propositions import (
    Propositions,
    one_class_each,
)
from sklearn_constrained._logic.inequalities import Statement, implications_in
from sklearn_constrained._logic.kernels.label_program import Infeasible, LabelProgram
from sklearn_constrained._utils.deadline import Deadline

# Each check reports what it can prove in this many seconds.
CHECK_SECONDS = 5.0
# The most (label, consequence) pairs that the search for impossible labels holds.
_MOST_CONSEQUENCES = 2_000_000

_Item = TypeVar("_Item")


def smallest_conflict(
    items: Sequence[_Item], is_satisfiable: Callable[[list[_Item]], bool]
) -> list[_Item]:
    """Shrink items that contradict each other to a few that still do.

    It drops whole blocks, and then halves of them, while the contradiction remains.
    """
    needed = list(items)
    size = len(items)
    deadline = Deadline(CHECK_SECONDS)
    while size > 1:
        size = (size + 1) // 2
        start = 0
        while start < len(needed) and deadline.remaining > 0:
            rest = needed[:start] + needed[start + size :]
            if is_satisfiable(rest):
                start += size
            else:
                needed = rest
    return needed


def find_contradiction(
    statements: Sequence[Statement], labels: LabelIndex
) -> list[Statement]:
    """Return statements that no output satisfies together; none if there is an output."""
    axioms = one_class_each(labels)
    deadline = Deadline(CHECK_SECONDS)

    def is_satisfiable(some: list[Statement]) -> bool:
        chosen = some + axioms
        if None not in implications_in(chosen):
            return True
        logic = Propositions(chosen, len(labels))
        trees = (
            LabelTree.recognise(linked, variables)
            for variables, _, linked in logic.components()
        )
        nothing = np.zeros(logic.n_variables)
        if logic.hold_in(nothing[None])[0] or all(trees):
            return True
        program = build_program(logic.statements, logic.n_variables)
        try:
            with suppress(TimeoutError):
                program.best(nothing, max(deadline.remaining, 0.1))
        except Infeasible:
            return False
        return True

    if not statements or is_satisfiable(list(statements)):
        return []
    return smallest_conflict(statements, is_satisfiable)


def impossible_labels(statements: Sequence[Statement], labels: LabelIndex) -> list[int]:
    """Return the columns of labels that no valid output has."""
    statements = [*statements, *one_class_each(labels)]
    if None not in implications_in(statements):
        return []
    logic = Propositions(statements, len(labels))
    deadline = Deadline(CHECK_SECONDS)
    impossible = []
    for component in logic.components():
        variables, _, linked = component
        if deadline.remaining > 0 and not LabelTree.recognise(linked, variables):
            program = build_program(component.standalone(), len(variables))
            impossible += variables[_never_set(program, deadline)].tolist()
    return sorted(label for label in impossible if label < len(labels))


def _never_set(program: LabelProgram, deadline: Deadline) -> np.ndarray:
    """Mark the labels that are proved, in time, to be 0 in every solution."""
    impossible, is_open = _propagate(program, deadline)
    with suppress(TimeoutError):
        while is_open.any() and (remaining := deadline.remaining) > 0:
            witnessed = program.best(is_open.astype(float), remaining)
            if not (witnessed & is_open).any():
                return impossible | is_open
            is_open &= ~witnessed
    return impossible


def _propagate(
    program: LabelProgram, deadline: Deadline
) -> tuple[np.ndarray, np.ndarray]:
    """Follow plain implications from each label; return the refuted and the open ones."""
    matrix = program.matrix
    bounds = program.bounds
    n_labels = program.n_labels
    raising = matrix.maximum(0)
    relieving = raising - matrix
    relief = relieving.sum(1)
    is_edge = (raising.sum(1) == 1) & (relief == 1) & (bounds == 0)
    closed = sparse.eye_array(n_labels, matrix.shape[1], dtype=bool, format="csr")
    step = (raising[is_edge].T @ relieving[is_edge]) > 0
    newest = closed
    is_complete = False
    while not is_complete and deadline.remaining > CHECK_SECONDS / 2:
        if closed.nnz + (newest @ step.sum(1)).sum() > _MOST_CONSEQUENCES:
            break
        newest = (newest @ step) > closed
        closed = closed + newest
        is_complete = not newest.nnz
    others = np.flatnonzero(~is_edge)
    totals = (closed @ matrix[others].T).tocoo()
    rows = others[totals.col]
    is_broken = totals.data > bounds[rows]
    labels = totals.row[is_broken]
    every_label = np.arange(n_labels)
    refuted = np.isin(every_label, labels[relief[rows[is_broken]] == 0])
    is_doubtful = np.isin(every_label, labels) | (bounds < 0).any() | (not is_complete)
    return refuted, ~refuted & is_doubtful
