"""Judge a monotone rule on any model, by raising its column in the given rows."""

from collections.abc import Hashable, Iterator, Sequence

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


class BoundMonotone(Described):
    needs_multiplier = False

    def __init__(
        self,
        name: str,
        column: Hashable,
        label: int,
        sign: int,
        grades: Sequence[int] = (),
    ) -> None:
        # With `grades`, from the lowest to the highest, it is about reaching each of them.
        self.grades = list(grades)
        self.names = [name]
        self.column = column
        self.label = label
        self.sign = sign

    def values(self, p: BaseProbabilities) -> Tensor:
        """One prediction cannot show it. An audit makes several, and leaves the result."""
        steps = p._judged.get(self)
        return (
            p.tensor.new_zeros(len(p), 1)
            if steps is None
            else steps.to(p.tensor)[:, None]
        )

    def judge(self, predictions: Predictions) -> np.ndarray:
        return _wrong_steps(self, predictions)

    @classmethod
    def describe(cls, findings: Findings) -> None:
        for rule in findings.judgement.rules.of_kind(cls):
            findings.set(rule, "gold", [None])


def _wrong_steps(rule: BoundMonotone, predictions: Predictions) -> np.ndarray:
    """Return for each row the furthest that its prediction goes the wrong way."""
    sources = (x for x in predictions.sources if rule.column in Columns.of_table(x[0]))
    X, predict = next(sources, (None, None))
    if predict is None or len(as_table(X).shape) != 2:
        raise ValueError(
            f"To judge {rule.names[0]}, a model must predict other rows too. Give "
            f"violation_report the model, and a table with the column {rule.column!r}."
        )
    label = [
        predictions.head.labels.keys[i] for i in rule.grades[:0:-1] or [rule.label]
    ]
    best = rule.sign * _soft(predictions, label)
    head = predictions.head
    worst = np.zeros(len(best))
    rounding = _ROUNDING * (
        head.valid.spread[rule.label] if isinstance(head, NumberHead) else 1
    )
    precision = np.finfo(
        np.float32 if (best == best.astype(np.float32)).all() else float
    )
    rounding += 8 * precision.eps * abs(best).max()
    rows = np.arange(len(best))
    for raised in _ladder(as_table(X), rule.column):
        while len(rows):
            try:
                values = rule.sign * _soft(
                    predict(_safe_indexing(raised, rows), rows), label
                )
            except NoOutput as error:
                # Other rules leave these rows no output, once the column is so high.
                rows = np.delete(rows, error.rows)
                continue
            worst[rows] = np.maximum(worst[rows], (best[rows] - values).max(1))
            best[rows] = np.maximum(best[rows], values)
            break
    return np.where(worst > rounding, worst, 0)


def _soft(predictions: Predictions, labels: list[Hashable]) -> np.ndarray:
    """Return one label's value, or the chance and the fact of reaching each of some grades."""
    columns = list(map(predictions.head.labels.column, labels))
    values = np.zeros(
        (len(predictions.samples.rows), 1 + (len(labels) > 1), len(labels))
    )
    for chunk in predictions.chunks(0):
        for i, p in enumerate([chunk.soft, chunk.hard][: values.shape[1]]):
            values[chunk.rows, i] = as_array(p._select("p", columns).cumsum(1))
    return values.reshape(len(values), -1)


def _ladder(X: object, name: Hashable) -> Iterator[object]:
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
        beyond = knots[-1] + (np.ptp(knots) or abs(knots[-1]) or 1)
        yield with_column(X, position, np.maximum(amounts, beyond))
