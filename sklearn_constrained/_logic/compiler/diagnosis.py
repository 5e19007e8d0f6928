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
    implications_in,
    one_class_each,
    renumbered,
)
from sklearn_constrained._logic.inequalities import Statement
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
    """Drop whole blocks, then halves of them, while the contradiction remains."""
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
        if None not in implications_in([*some, *axioms]):
            return True
        logic = Propositions([*some, *axioms], len(labels))
        trees = (
            LabelTree.recognise([logic.statements[i] for i in some], variables)
            for variables, some in logic.components()
        )
        nothing = np.zeros(logic.n_variables)
        if logic.hold_in(nothing[None])[0] or all(trees):
            return True
        try:
            program = build_program(logic.statements, logic.n_variables)
            program.best(nothing, max(deadline.remaining, 0.1))
        except (Infeasible, TimeoutError) as error:
            return isinstance(error, TimeoutError)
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
    for variables, positions in logic.components():
        linked = [logic.statements[position] for position in positions]
        if deadline.remaining > 0 and not LabelTree.recognise(linked, variables):
            numbers = {variable: i for i, variable in enumerate(variables.tolist())}
            program = build_program(renumbered(linked, numbers), len(numbers))
            impossible += variables[_never_set(program, deadline)].tolist()
    return sorted(label for label in impossible if label < len(labels))


def _never_set(program: LabelProgram, deadline: Deadline) -> np.ndarray:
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
    relieving = (-matrix).maximum(0)
    is_edge = (raising.sum(1) == 1) & (relieving.sum(1) == 1) & (bounds == 0)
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
    others = matrix[~is_edge]
    every_label = np.arange(n_labels)
    totals = (closed @ others.T).tocoo()
    labels, rows = (
        axis[totals.data > bounds[~is_edge][totals.col]] for axis in totals.coords
    )
    refuted = np.isin(every_label, labels[relieving[~is_edge].sum(1)[rows] == 0])
    is_doubtful = np.isin(every_label, labels) | (bounds < 0).any() | (not is_complete)
    return refuted, ~refuted & is_doubtful
