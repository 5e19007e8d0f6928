"""What all targets of a classifier have in common. They own the labels and their order."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.bound_rules import BoundRules, bind
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._data.tables.raw_targets import RawTargets
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.types import Codes


@dataclass(frozen=True, kw_only=True)
class TableTargets(ABC):
    """Codes are positions of classes, or 0/1 for labels, with -1 for an unknown entry."""

    # Whether the classifiers of other libraries take y as it came.
    is_plain: ClassVar[bool] = True

    @cached_property
    def labels(self) -> LabelIndex:
        """The names by which rules know the network's scores."""
        return self._labels()

    @abstractmethod
    def _labels(self) -> LabelIndex: ...

    @abstractmethod
    def _space(self) -> Structure: ...

    def valid(
        self, rules: BoundRules | None = None, unsummed: list[str] | None = None
    ) -> ValidOutputs:
        """Return the outputs that obey some rules."""
        rules = bind((), Scope(self.labels)) if rules is None else rules
        return ValidOutputs(self._space(), rules, unsummed)

    def head(
        self, valid: ValidOutputs, choices: Choices, threshold: object = 0.5
    ) -> ClassHead:
        return ClassHead(valid, choices, threshold=self.thresholds(threshold))

    @abstractmethod
    def by_part(
        self, answer: Any, classes: Any, order: Sequence[int] | None, never: float
    ) -> np.ndarray:
        """Lay out the answer of another library's classifier, with a column for each part.

        `classes` are its own, and `order` lists its output for each of ours. A class that it
        has never seen gets the value `never`.
        """

    @property
    @abstractmethod
    def classes_(self) -> Any:
        """What scikit-learn expects of a classifier's attribute of this name."""

    @abstractmethod
    def encode(
        self, y: object, missing_label: Hashable, *, unseen: int | None
    ) -> Codes:
        """Return the codes of y. A new class becomes `unseen`, or raises if that is None."""

    @abstractmethod
    def decode(self, codes: np.ndarray) -> object:
        """Return codes in the form of the y of the fit."""

    def shown(self, codes: np.ndarray) -> np.ndarray:
        """Keep of a prediction's codes what `decode` shows."""
        return codes

    def by_output(self, values: np.ndarray) -> object:
        """Lay out a value for each class or label as `predict_proba` does."""
        return values[:, : len(self.classes_)]

    def thresholds(self, threshold: object) -> float | np.ndarray:
        if not np.isscalar(threshold):
            raise ValueError("threshold can differ by label only for a multilabel y.")
        if threshold != 0.5:
            raise ValueError(
                f"threshold={threshold!r} needs two classes, or a multilabel y. Among more, "
                "the likeliest class is predicted; class_weight can favour one."
            )
        return 0.5


def read_shaped(
    y: object, missing_label: Hashable, shape: tuple[int, ...]
) -> RawTargets:
    """Read y, or raise if a row of it has another shape."""
    raw = RawTargets.read(y, missing_label)
    found = raw.values.shape
    if found[1:] != shape:
        expected = f"{shape[0]} columns" if shape else "one column"
        raise ValueError(f"y has the shape {found}, but the model has {expected}.")
    return raw


def read_columns(
    y: object,
    missing_label: Hashable,
    names: list[Hashable],
    columns: list[Hashable] | None,
) -> RawTargets:
    """Read a column of y for each of `names`, which the y of the fit called `columns`."""
    raw = read_shaped(y, missing_label, (len(names),))
    return raw.in_order(columns or names, is_named=bool(columns))


def join_chunks(chunks: list[Any]) -> object:
    if sparse.issparse(chunks[0]):
        return sparse.vstack(chunks, "csr")
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
