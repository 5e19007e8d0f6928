"""Logic rules as an integer program: enforce them, and find what they rule out."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from ..decoding._label_program import Infeasible, LabelProgram
from ._inequalities import BoundLogic, Statement
from ._labels import LabelIndex
from ._operands import Node
from ._probabilities import Probabilities

# Up to this many combinations of classes, trying them all beats an integer program.
MAX_COMBINATIONS = 20_000
# The checks at the start of a fit report what they can prove in this many seconds.
_CHECK_SECONDS = 5.0

# A linear expression maps variables to coefficients; this key holds the constant.
_ONE = -1
_Linear = dict[int, int]


def _combine(
    plus: Iterable[_Linear], minus: Iterable[_Linear] = (), constant: int = 0
) -> _Linear:
    total = Counter({_ONE: constant})
    for term in plus:
        total.update(term)
    for term in minus:
        total.subtract(term)
    return total


def build_program(statements: Sequence[Statement], labels: LabelIndex) -> LabelProgram:
    rows: list[_Linear] = []  # Each must be at most 0.
    gates: dict[Node, _Linear] = {}

    def express(node: Node) -> _Linear:
        if isinstance(node, int):
            return {node: 1}
        inputs = [express(inner) for inner in node.inputs]
        if node.kind == "not":
            return _combine([], inputs, 1)
        if node not in gates:
            gate = gates[node] = {len(labels) + len(gates): 1}
            if node.kind == "any":
                rows.extend(_combine([inner], [gate]) for inner in inputs)
                rows.append(_combine([gate], inputs))
            else:
                rows.extend(_combine([gate], [inner]) for inner in inputs)
                rows.append(_combine(inputs, [gate], 1 - len(inputs)))
        return gates[node]

    for statement in statements:
        for left, right, bound in statement.inequalities:
            rows.append(_combine(map(express, left), map(express, right), -bound))
    if labels.exclusive:
        for span in labels.spans.values():
            classes = [{column: 1} for column in range(span.start, span.stop)]
            rows += [_combine(classes, [], -1), _combine([], classes, 1)]

    entries = [
        (i, j, c)
        for i, row in enumerate(rows)
        for j, c in row.items()
        if c and j != _ONE
    ]
    i, j, coefficients = np.array(entries, int).reshape(-1, 3).T
    shape = len(rows), len(labels) + len(gates)
    matrix = sparse.csr_array((coefficients.astype(float), (i, j)), shape=shape)
    return LabelProgram(
        matrix, np.array([-row[_ONE] for row in rows], float), len(labels)
    )


class LogicSolver:
    """Answers questions about the outputs that satisfy some logic constraints."""

    def __init__(self, statements: list[Statement], labels: LabelIndex) -> None:
        self.statements, self.labels = statements, labels

    @cached_property
    def program(self) -> LabelProgram:
        return build_program(self.statements, self.labels)

    @cached_property
    def _rule(self) -> BoundLogic:
        return BoundLogic(self.statements, self.labels, "linear")

    def is_valid(self, indicators: np.ndarray) -> np.ndarray:
        """Test 0/1 rows of shape (n, n_labels)."""
        if not self.statements:
            return np.ones(len(indicators), bool)
        p = Probabilities._of(torch.as_tensor(indicators).float(), self.labels)
        return (self._rule.values(p).amax(-1) <= 0).numpy()

    @cached_property
    def combinations(self) -> np.ndarray | None:
        """The valid choices of a column for each output, if there are few to try."""
        options = [range(span.start, span.stop) for span in self.labels.spans.values()]
        if not self.labels.exclusive or math.prod(map(len, options)) > MAX_COMBINATIONS:
            return None
        return self.valid_choices(np.array(list(itertools.product(*options))))

    def valid_choices(self, choices: np.ndarray) -> np.ndarray:
        """Keep the rows of columns that satisfy the constraints."""
        chunks = np.array_split(choices, len(choices) // 1000 + 1)
        return np.concatenate([c[self.is_valid(self._indicate(c))] for c in chunks])

    def _indicate(self, columns: np.ndarray) -> np.ndarray:
        indicators = np.zeros((len(columns), len(self.labels)), bool)
        np.put_along_axis(indicators, columns, True, axis=1)
        return indicators

    def best(self, gains: np.ndarray, time_limit: float | None) -> np.ndarray:
        """Return the valid 0/1 row with the largest total gain."""
        if self.combinations is None:
            return self.program.best(gains, time_limit)
        if not len(self.combinations):
            raise Infeasible
        return self._indicate(
            self.combinations[[gains[self.combinations].sum(1).argmax()]]
        )[0]

    def _is_satisfiable(self) -> bool:
        if (
            not self.labels.exclusive
            and self.is_valid(np.zeros((1, len(self.labels))))[0]
        ):
            return True
        try:
            self.best(np.zeros(len(self.labels)), _CHECK_SECONDS)
        except Infeasible:
            return False
        except TimeoutError:
            pass
        return True

    def check_consistent(self) -> None:
        """Raise if no output is valid, naming constraints that cannot hold together."""
        if self._is_satisfiable():
            return
        # Drop whole blocks, then halves of them, while the contradiction remains.
        needed, size = self.statements, len(self.statements)
        while size > 1:
            size, start = (size + 1) // 2, 0
            while start < len(needed):
                rest = needed[:start] + needed[start + size :]
                if LogicSolver(rest, self.labels)._is_satisfiable():
                    start += size
                else:
                    needed = rest
        names = "; ".join(statement.name for statement in needed)
        raise ValueError(
            f"These constraints are contradictory, as no output satisfies them: {names}."
        )

    def impossible_labels(self) -> list[int]:
        """Return the columns of labels that no valid output has."""
        if self.combinations is not None:
            return np.setdiff1d(np.arange(len(self.labels)), self.combinations).tolist()
        if self.program.forest is not None or not self.statements:
            return []
        impossible, open_labels = self._propagate()
        deadline = time.monotonic() + _CHECK_SECONDS
        while open_labels.any() and (remaining := deadline - time.monotonic()) > 0:
            try:
                witnessed = self.program.best(open_labels.astype(float), remaining)
            except TimeoutError:
                break
            if not (witnessed & open_labels).any():
                impossible |= open_labels
                break
            open_labels &= ~witnessed
        return np.flatnonzero(impossible).tolist()

    def _propagate(self) -> tuple[np.ndarray, np.ndarray]:
        """Follow plain implications from each label; return the refuted and the open."""
        matrix = self.program.matrix
        bounds = self.program.bounds
        n_labels = len(self.labels)
        raising, relieving = matrix.maximum(0), (-matrix).maximum(0)
        is_edge = (raising.sum(1) == 1) & (relieving.sum(1) == 1) & (bounds == 0)
        implies = (raising[is_edge].T @ relieving[is_edge]) > 0
        closed = newest = sparse.eye_array(
            n_labels, matrix.shape[1], dtype=bool, format="csr"
        )
        while (newest := (newest @ implies) > closed).nnz:
            closed = closed + newest
        totals = (closed @ matrix.T).tocoo()
        labels, rows = (
            axis[totals.data > bounds[totals.col]] for axis in totals.coords
        )
        every_label = np.arange(n_labels)
        refuted = np.isin(every_label, labels[relieving.sum(1)[rows] == 0])
        return refuted, ~refuted & (np.isin(every_label, labels) | (bounds < 0).any())
