"""Judge a monotone rule on any model, by raising its column in the given rows."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from sklearn.utils import _safe_indexing
from torch import Tensor

from sklearn_constrained._audit.judgement import Described, Findings
from sklearn_constrained._audit.predictions import Predictions
from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.structures.valid_outputs import NoOutput
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._data.tables.encoding import Encoding
from sklearn_constrained._data.tables.inputs import as_table
from sklearn_constrained._data.tables.scaling import knots_of
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._utils.arrays import as_array
from sklearn_constrained._utils.frames import column_of, with_column

_RUNGS = 20
# A smaller step, as a share of the predictions' spread, may be the rounding of float32.
_ROUNDING = 1e-5


@dataclass(eq=False)
class BoundMonotone(Described):
    names: list[str]
    column: Hashable
    label: int
    sign: int
    # With `grades`, from the lowest to the highest, it is about reaching each of them.
    grades: list[int] = field(default_factory=list)
    needs_multiplier = False

    @property
    def name(self) -> str:
        return self.names[0]

    def values(self, p: BaseProbabilities) -> Tensor:
        """Return what `judge` has found, or else 0, since one prediction cannot break it."""
        steps = p._judged.get(self)
        if steps is None:
            return p.tensor.new_zeros(len(p), 1)
        return steps.to(p.tensor)[:, None]

    def judge(self, predictions: Predictions) -> np.ndarray:
        """Return for each row the furthest that its prediction goes the wrong way."""
        column = self.column
        sources = (x for x in predictions.sources if column in Columns.of_table(x[0]))
        X, predict = next(sources, (None, None))
        if predict is None or len(as_table(X).shape) != 2:
            raise ValueError(
                f"To judge {self.name}, a model must predict other rows too. Give "
                f"violation_report the model, and a table with the column {column!r}."
            )
        head = predictions.head
        labels = [head.labels.keys[i] for i in self.grades[:0:-1] or [self.label]]
        best = self.sign * _soft(predictions, labels)
        spread = head.valid.spread[self.label] if isinstance(head, NumberHead) else 1
        is_float32 = (best == best.astype(np.float32)).all()
        precision = np.finfo(np.float32 if is_float32 else float)
        rounding = _ROUNDING * spread + 8 * precision.eps * abs(best).max()
        worst = np.zeros(len(best))
        rows = np.arange(len(best))
        for raised in ladder(as_table(X), column):
            while len(rows):
                try:
                    other = predict(_safe_indexing(raised, rows), rows)
                    values = self.sign * _soft(other, labels)
                except NoOutput as error:
                    # Other rules leave these rows no output, once the column is so high.
                    rows = np.delete(rows, error.rows)
                    continue
                before = best[rows]
                worst[rows] = np.maximum(worst[rows], (before - values).max(1))
                best[rows] = np.maximum(before, values)
                break
        return np.where(worst > rounding, worst, 0)

    @classmethod
    def describe(cls, rules: Sequence[Self], findings: Findings) -> None:
        for rule in rules:
            findings.rows_of(rule)[0]["gold"] = None


def _soft(predictions: Predictions, labels: list[Hashable]) -> np.ndarray:
    """Return one label's value, or the chance and the fact of reaching each of some grades."""
    columns = list(map(predictions.head.labels.column, labels))
    n_rows = len(predictions.samples.rows)
    n_labels = len(labels)
    n_views = 2 if n_labels > 1 else 1
    values = np.zeros((n_rows, n_views, n_labels))
    for chunk in predictions.chunks(0):
        for i, p in enumerate((chunk.soft, chunk.hard)[:n_views]):
            values[chunk.rows, i] = as_array(p._select("p", columns).cumsum(1))
    return values.reshape(n_rows, -1)


def ladder(X: object, name: Hashable) -> Iterator[object]:
    """Yield X with the column raised to each of its quantiles, and then beyond them all."""
    columns = Columns.of_table(X)
    column = columns.typed(name)
    position = columns.position(name) or 0
    if column.is_missing.all():
        return
    encoding = Encoding.learn(None, column).as_amount(name)
    amounts = encoding(name, column)[0].astype(float)
    knots = knots_of(amounts[~column.is_missing], _RUNGS)
    for knot in knots[1:]:
        donors = np.where(
            amounts < knot, (amounts == knot).argmax(), np.arange(len(amounts))
        )
        yield with_column(X, position, _safe_indexing(column_of(X, position), donors))
    if encoding.kind == "number" and column.values.dtype.kind in "iuf":
        highest = knots[-1]
        beyond = highest + (np.ptp(knots) or abs(highest) or 1)
        yield with_column(X, position, np.maximum(amounts, beyond))
