"""Logic as linear inequalities, for an integer program or for a projection."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, product

import numpy as np
from scipy import sparse

from sklearn_constrained._logic.inequalities import Statement, inequalities_in
from sklearn_constrained._logic.kernels.label_program import LabelProgram
from sklearn_constrained._logic.operands import Atom, Gate, Node

# The most clauses that one inequality over nested operands may turn into.
MAX_CLAUSES = 4096

# A variable, and whether it is meant as it is or negated.
Literal = tuple[Atom, bool]
# At most so many of the literals hold.
Row = tuple[list[Literal], int]


def as_matrix(
    rows: Sequence[Row], n_variables: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the matrix and the bounds of `matrix @ x <= bounds`."""
    n_rows = len(rows)
    row_of = np.repeat(np.arange(n_rows), [len(literals) for literals, _ in rows])
    flat = np.array([x for literals, _ in rows for x in literals], int).reshape(-1, 2)
    variables, is_positive = flat.T
    signs = 2.0 * is_positive - 1
    matrix = sparse.csr_array((signs, (row_of, variables)), (n_rows, n_variables))
    matrix.eliminate_zeros()
    n_negated = np.bincount(row_of, 1 - is_positive, n_rows)
    return matrix, np.array([most for _, most in rows], float) - n_negated


def build_program(statements: Sequence[Statement], n_variables: int) -> LabelProgram:
    """State the logic exactly, with one more variable for each AnyOf and AllOf."""
    rows: list[Row] = []
    gates: dict[Gate, int] = {}

    def literal(node: Node, is_positive: bool) -> Literal:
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

    for inequality in inequalities_in(statements):
        terms, most = inequality.as_limit()
        rows.append(([literal(*term) for term in terms], most))
    return LabelProgram(*as_matrix(rows, n_variables + len(gates)), n_variables)


def implied_rows(statements: Sequence[Statement]) -> list[Row]:
    """List inequalities over the variables alone that every valid output satisfies."""
    rows: list[Row] = []

    @cache
    def ways_to_hold(node: Node, is_positive: bool) -> list[list[Literal]]:
        """List conjunctions of literals, each of which gives the node this truth value."""
        if not isinstance(node, Gate):
            return [[(node, is_positive)]]
        if node.kind == "not":
            return ways_to_hold(node.inputs[0], not is_positive)
        inner = [ways_to_hold(x, is_positive) for x in node.inputs]
        if (node.kind == "any") == is_positive:
            return list(islice(chain(*inner), MAX_CLAUSES))
        return [list(dict.fromkeys(way)) for way in _conjunctions(inner)]

    for inequality in inequalities_in(statements):
        terms, most = inequality.as_limit()
        ways = [ways_to_hold(*term) for term in terms]
        n_terms = len(terms)
        if most == 0 and n_terms > 1:
            # No term may hold, which says more of each than their sum does.
            rows += [(way, len(way) - 1) for way in chain(*ways)]
            continue
        is_clause = most == n_terms - 1
        # With each term replaced by one sufficient conjunction, the bound still holds.
        for way in _conjunctions(ways):
            literals = list(dict.fromkeys(way) if is_clause else way)
            rows.append((literals, len(literals) - n_terms + most))
    return rows


def _conjunctions(ways: list[list[list[Literal]]]) -> Iterator[Iterable[Literal]]:
    """Yield the literals of one way from each list, for the first such choices."""
    return map(chain.from_iterable, islice(product(*ways), MAX_CLAUSES))
