"""Logic as linear inequalities, for an integer program or for a projection."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.kernels.label_program import LabelProgram
from sklearn_constrained._logic.operands import Gate

# The most clauses that one inequality over nested operands may turn into.
MAX_CLAUSES = 4096

# A variable, and whether it is meant as it is or negated.
Literal = tuple[int, bool]
# At most so many of the literals hold.
Row = tuple[list[Literal], int]


def as_matrix(
    rows: Sequence[Row], n_variables: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the matrix and the bounds of `matrix @ x <= bounds`."""
    row_of = np.repeat(np.arange(len(rows)), [len(literals) for literals, _ in rows])
    flat = np.array([x for literals, _ in rows for x in literals], int).reshape(-1, 2)
    matrix = sparse.csr_array(
        (2.0 * flat[:, 1] - 1, (row_of, flat[:, 0])), (len(rows), n_variables)
    )
    matrix.eliminate_zeros()
    n_negated = np.bincount(row_of, 1 - flat[:, 1], len(rows))
    return matrix, np.array([most for _, most in rows], float) - n_negated


def _terms(statements: Sequence[Statement]) -> Iterator[tuple[list[Any], int]]:
    """Yield each inequality as at most so many of some (node, is_positive)."""
    for statement in statements:
        for left, right, bound in statement.inequalities:
            yield (
                [(x, True) for x in left] + [(x, False) for x in right],
                bound + len(right),
            )


def build_program(statements: Sequence[Statement], n_variables: int) -> LabelProgram:
    """State the logic exactly, with one more variable for each AnyOf and AllOf."""
    rows: list[Row] = []
    gates: dict[Gate, int] = {}

    def literal(node: Any, is_positive: bool) -> Literal:
        if not isinstance(node, Gate):
            return node, is_positive
        if node.kind == "not":
            return literal(node.inputs[0], not is_positive)
        if node not in gates:
            # AllOf is AnyOf with its inputs and its result negated.
            is_any = node.kind == "any"
            inputs = [literal(inner, is_any) for inner in node.inputs]
            variable = gates[node] = n_variables + len(gates)
            rows.extend(([inner, (variable, not is_any)], 1) for inner in inputs)
            rows.append(
                ([(variable, is_any), *((v, not s) for v, s in inputs)], len(inputs))
            )
        return gates[node], is_positive

    for terms, most in _terms(statements):
        rows.append(([literal(*term) for term in terms], most))
    return LabelProgram(*as_matrix(rows, n_variables + len(gates)), n_variables)


def implied_rows(statements: Sequence[Statement]) -> list[Row]:
    """List inequalities over the variables alone that every valid output satisfies."""
    rows: list[Row] = []

    @cache
    def ways_to_hold(node: object, is_positive: bool) -> list[list[Literal]]:
        return _ways_to_hold(node, is_positive, ways_to_hold)

    for terms, most in _terms(statements):
        if most == 0 and len(terms) > 1:
            # No term may hold, which says more of each than their sum does.
            ways_of_any = (way for term in terms for way in ways_to_hold(*term))
            rows += [(way, len(way) - 1) for way in ways_of_any]
            continue
        ways = [ways_to_hold(*term) for term in terms]
        # With each term replaced by one sufficient conjunction, the bound still holds.
        for chosen in itertools.islice(itertools.product(*ways), MAX_CLAUSES):
            literals = [literal for conjunction in chosen for literal in conjunction]
            is_clause = most == len(terms) - 1
            literals = list(dict.fromkeys(literals)) if is_clause else literals
            rows.append((literals, len(literals) - len(terms) + most))
    return rows


def _ways_to_hold(
    node: Any, is_positive: bool, recurse: Callable[[Any, bool], list[list[Literal]]]
) -> list[list[Literal]]:
    """List conjunctions of literals, each of which makes the term true."""
    if not isinstance(node, Gate):
        return [[(node, is_positive)]]
    if node.kind == "not":
        return recurse(node.inputs[0], not is_positive)
    inner = [recurse(x, is_positive) for x in node.inputs]
    if (node.kind == "any") == is_positive:
        ways: Any = itertools.chain(*inner)
    else:
        ways = (
            list(dict.fromkeys(itertools.chain(*x))) for x in itertools.product(*inner)
        )
    return list(itertools.islice(ways, MAX_CLAUSES))
