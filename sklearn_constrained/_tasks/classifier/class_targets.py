"""One class for each sample, or for each of its several outputs."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._data.tables.raw_targets import RawTargets
from sklearn_constrained._data.typed_column import TypedColumn
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import SeveralClasses
from sklearn_constrained._tasks.classifier.arranging import arranged
from sklearn_constrained._tasks.classifier.head import ClassHead, TwoClassHead
from sklearn_constrained._tasks.classifier.targets import (
    TableTargets,
    read_columns,
    read_shaped,
)
from sklearn_constrained._utils.arrays import dense


@dataclass(frozen=True, kw_only=True)
class ClassTargets(TableTargets):
    classes: np.ndarray
    # What rules call the classes, where y only numbers them.
    names: list[Hashable] | None = None
    # Their positions from the lowest to the highest, if y was an ordered category.
    order: list[int] | None = None

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    @property
    def class_names(self) -> list[Hashable]:
        return self.names or self.classes.tolist()

    def _labels(self) -> LabelIndex:
        labels = LabelIndex({None: self.class_names}, exclusive=True)
        labels.order = self.order or []
        return labels

    def _space(self) -> Structure:
        return Classes(len(self.classes))

    def head(
        self, valid: ValidOutputs, choices: Choices, threshold: object = 0.5
    ) -> ClassHead:
        kind = TwoClassHead if len(self.classes) == 2 else ClassHead
        return kind(valid, choices, threshold=self.thresholds(threshold))

    def by_part(
        self, answer: object, classes: object, order: object, never: float
    ) -> np.ndarray:
        return arranged(answer, classes, self.classes.tolist(), never)

    def ordered_like(self, y: object) -> "ClassTargets":
        """Take the order of the classes from y, if that is an ordered category."""
        is_series = nw.dependencies.is_into_series(y) or hasattr(y, "ordered")
        grades = list(TypedColumn.of(y).order or ()) if is_series else []
        classes = self.classes.tolist()
        if not set(classes) <= set(grades):
            return self
        return replace(self, order=[classes.index(x) for x in grades if x in classes])

    def encode(
        self, y: object, missing_label: Hashable, *, unseen: int | None
    ) -> np.ndarray:
        return _positions(read_shaped(y, missing_label, ()), None, self.classes, unseen)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return self.classes[codes]

    def thresholds(self, threshold: object) -> float | np.ndarray:
        if len(self.classes) == 2 and isinstance(threshold, float | np.floating):
            return float(threshold)
        return super().thresholds(threshold)


@dataclass(frozen=True, kw_only=True)
class SeveralClassTargets(TableTargets):
    names: list[Hashable]
    # The names of y's columns in the order of `names`, if it had any.
    columns: list[Hashable] | None
    classes: list[np.ndarray]

    @property
    def classes_(self) -> list[np.ndarray]:
        return self.classes

    def _labels(self) -> LabelIndex:
        return LabelIndex(
            dict(zip(self.names, self.classes, strict=True)), exclusive=True
        )

    def _space(self) -> Structure:
        return SeveralClasses(self.labels)

    def by_part(
        self,
        answer: Sequence[object],
        classes: Sequence[object],
        order: Sequence[int] | None,
        never: float,
    ) -> np.ndarray:
        outputs = zip(order or itertools.count(), self.classes, strict=False)
        return np.hstack(
            [arranged(answer[i], classes[i], x.tolist(), never) for i, x in outputs]
        )

    def encode(
        self, y: object, missing_label: Hashable, *, unseen: int | None
    ) -> np.ndarray:
        raw = read_columns(dense(y), missing_label, self.names, self.columns)
        return np.column_stack(
            [
                _positions(raw, i, classes, unseen)
                for i, classes in enumerate(self.classes)
            ]
        )

    def decode(self, codes: np.ndarray) -> np.ndarray:
        columns = [classes[codes[:, i]] for i, classes in enumerate(self.classes)]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return np.stack(columns, axis=1)

    def by_output(self, values: np.ndarray) -> list[np.ndarray]:
        return [values[:, span] for span in self.labels.spans.values()]


def _positions(
    raw: RawTargets, column: int | None, classes: np.ndarray, unseen: int | None
) -> np.ndarray:
    """Return the position in `classes` of each entry of a column, and -1 where unknown."""
    position = {label: i for i, label in enumerate(classes.tolist())}
    labels, inverse = np.unique(raw.known(column), return_inverse=True)
    found = labels.tolist()
    new = [x for x in found if x not in position]
    if unseen is None and new:
        is_renumbered = found == list(range(len(classes) + 1))
        hint = RENUMBERING if is_renumbered else ""
        raise ValueError(
            f"y holds {new[0]!r}, which is not among the classes {list(position)}.{hint}"
        )
    known = np.array([position.get(x, unseen) for x in found], np.int64)[inverse]
    if raw.missing is None:
        return known
    codes = np.full(len(raw.values), -1, np.int64)
    codes[~raw.missing.reshape(len(codes), -1)[:, column or 0]] = known
    return codes


RENUMBERING = (
    " cross_val_predict, CalibratedClassifierCV(ensemble=False) and ensembles renumber y, "
    "which makes a class of the missing_label. With them, pass unlabelled rows as X_unlabeled."
)
