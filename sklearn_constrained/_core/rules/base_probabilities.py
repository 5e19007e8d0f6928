"""What a constraint sees."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._utils.devices import has_float64

# A finite stand-in for log 0, so that the difference of two such logs is 0, not NaN.
TINY = 1e-30


def safe_log(values: Tensor) -> Tensor:
    return values.clamp(min=TINY).log()


def on_scale(p: Tensor, scale: str) -> Tensor:
    """Return probabilities as they are ("p"), or as "log" or "log_not"."""
    if scale == "p":
        return p
    return safe_log(p if scale == "log" else 1 - p)


class BaseProbabilities:
    """What built-in rules read of the public `Probabilities`."""

    # The probability above which a label is predicted: one number, or one for each label.
    _threshold: float | np.ndarray = 0.5
    # False while a rule is enforced, which must do without the targets.
    _shows_targets = True
    # For numbers: by how much a rule may be missed, if that is stated, and their usual spread.
    _tolerance: float | None = None
    _spread: Tensor | None = None
    # The places of the samples in the user's data, if they are known.
    _rows: np.ndarray | None = None
    # Whether the user's functions get its values in one float type, whatever that of X.
    _is_typed = False
    # What an estimator has computed for the rules so far, by scale.
    _tables: Mapping[str, Tensor] = MappingProxyType({})
    # The values of rules that an audit can judge only by predicting other samples too.
    _judged: Mapping[Any, Tensor] = MappingProxyType({})

    def __init__(
        self,
        tensor: object,
        labels: Iterable[Hashable] | Mapping[Hashable, Iterable[Hashable]],
        *,
        context: Mapping[Hashable, object] | None = None,
        hard: bool = False,
        inputs: object = None,
        targets: object = None,
    ) -> None:
        values = torch.as_tensor(tensor)
        if isinstance(labels, Mapping):
            index = LabelIndex(labels, exclusive=True)
        else:
            index = LabelIndex({None: labels}, exclusive=False)
        if values.ndim < 2 or values.shape[-1] != len(index):
            raise ValueError(
                f"Expected a tensor of shape (batch, ..., {len(index)}), one "
                f"entry for each label, got {tuple(values.shape)}."
            )
        self._tensor = values if values.is_floating_point() else values.float()
        self._labels = index
        self._inputs = inputs
        self.hard = hard
        self._weights: Tensor | None = None
        self.context = Context(Columns.of_dict(context or {}), ..., values.device)
        self.targets = None if targets is None else torch.as_tensor(targets)

    @classmethod
    def _of(cls, values: Tensor, labels: LabelIndex, hard: bool = True) -> Self:
        """Wrap values whose labels are indexed already."""
        p = cls(values[..., :1], [0], hard=hard)
        p._tensor = values
        p._labels = labels
        p._is_typed = True
        return p

    @property
    def _for_functions(self) -> Self:
        """Return these values in the float type that the user's functions get."""
        tensor = self.tensor
        # Rules on rows add up prices and quantities, in which float32 loses the cents.
        is_exact = tensor.ndim == 2 and (tensor.is_cpu or has_float64(tensor.device))
        dtype = torch.float64 if is_exact else torch.float32
        if not self._is_typed or dtype == tensor.dtype:
            return self
        # This is `copy.copy`, at a fifth of its time.
        p = object.__new__(type(self))
        vars(p).update(vars(self))
        p._cast(self, dtype)
        return p

    def _cast(self, source: Self, dtype: torch.dtype) -> None:
        self._tensor = source._tensor.to(dtype)

    @property
    def tensor(self) -> Tensor:
        return self._tensor.sum(-1) if self._unit == "arc" else self._tensor

    @property
    def _unit(self) -> str:
        shape = self._tensor.shape
        if len(shape) == 4 and shape[2] == shape[1] + 1:
            return "arc"
        return "word" if len(shape) > 2 else "sample"

    def _by_word(self) -> "BaseProbabilities":
        """Give each word of a tree its relation, whichever its head is."""
        if self._unit != "arc":
            return self
        p = BaseProbabilities._of(
            self._select("p", slice(None)).sum(2), self._labels, self.hard
        )
        p.context = self.context
        return p

    @property
    def inputs(self) -> Any:
        return self._inputs

    @property
    def log(self) -> "_View":
        return _View(self, "log")

    @property
    def log_not(self) -> "_View":
        return _View(self, "log_not")

    def __getitem__(self, key: object) -> Tensor:
        return _View(self, "p")[key]

    def __len__(self) -> int:
        return len(self.tensor)

    # Or Python would iterate by asking for the labels 0, 1, 2 and so on.
    __iter__ = None

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        """Return columns as probabilities ("p"), or as "log" or "log_not"."""
        return on_scale(self._tensor[..., columns], scale)

    def _copy_of(self, scale: str, columns: int | list[int]) -> Tensor:
        """Select into a new tensor, which a rule may change in place."""
        return self._select(scale, columns).clone()

    def _contending_arcs(self, columns: list[int]) -> tuple[Tensor, Tensor]:
        """Tell how near each arc is to being predicted, without and with its relation.

        In training that is 1 plus its margin over the word's best other arc, and at
        least 0. Without scores, it is the arc's probability.
        """
        return self.tensor, self._select("p", columns)

    def _gold(self, column: int) -> Tensor | None:
        """Return 1 where gold has a label, 0 where it lacks it, and -1 where unknown."""
        targets = self.targets
        if targets is None:
            return None
        if targets.shape == self.tensor.shape:
            return targets[..., column]
        labels = self._labels
        name = labels.output_of(column)
        spans = labels.spans
        if len(spans) > 1:
            targets = targets[..., list(spans).index(name)]
        has_it = targets == column - spans[name].start
        return has_it.long().masked_fill(targets == -1, -1)


@dataclass(eq=False, repr=False)
class _View:
    """Selects labels on another scale, as `p.log` does."""

    _p: BaseProbabilities
    _scale: str

    def __getitem__(self, key: object) -> Tensor:
        p = self._p
        labels = p._labels
        columns = labels.columns_of_output(key) or labels.locate(key)
        return p._copy_of(self._scale, columns)

    @property
    def tensor(self) -> Tensor:
        p = self._p
        if p._unit == "arc":
            return on_scale(p.tensor, self._scale)
        return p._select(self._scale, slice(None)).clone()
