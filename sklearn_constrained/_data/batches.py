"""What the engine needs to know of the data: samples, and batches of them."""

import copy
import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._utils.arrays import as_float64
from sklearn_constrained._utils.types import Device


class BatchSize(NamedTuple):
    """A number of samples, or for sentences optionally a number of words."""

    count: int  # type: ignore[assignment]
    in_words: bool = False


@dataclass
class Batch:
    """Some samples, encoded on first use. Sentences come in order of length."""

    source: "Samples"
    rows: np.ndarray
    device: Device
    unlabelled: "Batch | None" = None
    # The size with the shards of other processes, and whether this one only stands in
    # for a shard that would be empty.
    total_size: int = 0
    is_filler: bool = False
    # The work that a hinge loss has spent on it.
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.lengths = self.source.lengths_of(self.rows)
        self.total_size = self.size

    @cached_property
    def inputs(self) -> Any:
        return self.source.inputs_of(self.rows, self.device)

    @cached_property
    def codes(self) -> np.ndarray | None:
        """The targets, with -1 for padding and unknown entries; None without any."""
        return self.source.codes_of(self.rows)

    @property
    def gold(self) -> np.ndarray:
        """The codes of a batch that is known to have some."""
        return cast(np.ndarray, self.codes)

    @property
    def share(self) -> float:
        """What turns a sum over this shard into its part of the mean over all shards."""
        return (not self.is_filler) / self.total_size

    @cached_property
    def targets(self) -> Tensor | None:
        return None if self.codes is None else self.tensor(self.codes)

    @cached_property
    def weights(self) -> Tensor | None:
        """The sample weights, which count for the loss and for the rules."""
        weights = self.source.weights
        return None if weights is None else self.tensor(weights[self.rows])

    @property
    def row_weights(self) -> np.ndarray:
        """The sample weights as an array, with ones if there are none."""
        return np.ones(len(self)) if self.weights is None else as_float64(self.weights)

    def total(self, losses: Tensor) -> Tensor:
        """Add up a value of each sample, under the sample weights."""
        return losses.sum() if self.weights is None else self.weights @ losses

    @cached_property
    def context(self) -> Context:
        return self.source.context(self.rows, self.device)

    def tensor(self, values: np.ndarray) -> Tensor:
        """Keep positions as integers, and give all else the network's float type."""
        tensor = torch.from_numpy(values)
        is_position = values.dtype == np.int64
        return (tensor if is_position else tensor.to(self.source.dtype)).to(self.device)

    def scored_by(self, module: Callable[..., Any]) -> Any:
        return self.source.scores_of(module, self.inputs)

    def with_codes(self, codes: np.ndarray) -> "Batch":
        batch = replace(self)
        batch.codes = codes
        return batch

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        """What means are taken over: the samples, or their words."""
        return self.source.size_of(self.rows)

    # A cache would make a cycle, which keeps the whole table alive until a collection.
    @property
    def parts(self) -> list["Part"]:
        """The runs of equal length, which rules see one at a time without padding."""
        lengths = self.lengths
        if lengths is None:
            return [Part(self, slice(None), None)]
        cuts = [0, *(np.flatnonzero(np.diff(lengths)) + 1).tolist(), len(self)]
        return [
            Part(self, slice(start, stop), int(lengths[start]))
            for start, stop in itertools.pairwise(cuts)
        ]


@dataclass
class Part:
    batch: Batch
    span: slice
    length: int | None

    @property
    def rows(self) -> np.ndarray:
        return self.batch.rows[self.span]

    @property
    def positions(self) -> np.ndarray:
        """Where its samples lie in the batch."""
        return np.arange(len(self.batch))[self.span]

    def of(self, values: Any) -> Any:
        """Cut this part out of something that is laid out like the batch."""
        if values is None or self.length is None:
            return values
        return values[self.span, : self.length]


class Samples(ABC):
    """Encoded samples, from which whole batches are sliced."""

    # The samples in use, as positions in the user's X.
    rows: np.ndarray
    columns: Columns
    dtype: torch.dtype = torch.float32
    targets: Any = None
    weights: np.ndarray | None = None
    # Set by a fit that has found every gold output to be whole and valid.
    is_whole_and_valid = False

    def only(self, rows: np.ndarray) -> Self:
        samples = copy.copy(self)
        samples.rows = rows
        return samples

    def at_most(self, count: int) -> Self:
        """Keep evenly spaced samples."""
        return self.only(self.rows[:: max(math.ceil(len(self.rows) / count), 1)])

    def take(self, rows: np.ndarray, device: Device) -> Batch:
        return Batch(self, rows, device)

    def batches(self, width: int, device: Device) -> Iterator[Batch]:
        return (self.take(rows, device) for rows in self.split_for_prediction(width))

    def context(self, rows: np.ndarray, device: Device = "cpu") -> Context:
        """Return the side data of some rows, laid out like their batch."""
        return Context(self.columns, rows, device)

    def flat_context(self, rows: np.ndarray) -> Context:
        """Return the side data of rows, or of all words as one long sentence."""
        return self.context(rows)

    @abstractmethod
    def split(
        self, batch_size: BatchSize, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        """Divide `rows` into batches, as many for any `rng`; None keeps their order."""

    @abstractmethod
    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        """Divide `rows` into chunks that fit in memory with `width` numbers a unit."""

    @abstractmethod
    def inputs_of(self, rows: np.ndarray, device: Device) -> Any: ...

    def scores_of(self, module: Callable[..., Any], inputs: Any) -> Any:
        return module(inputs)

    @abstractmethod
    def with_noise(self, inputs: Any) -> Any:
        """Hide some of the input, so that the network has more to learn from the rest."""

    @abstractmethod
    def codes_of(self, rows: np.ndarray) -> np.ndarray | None: ...

    def allowed_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Mark the labels that are left where a target is a set of them."""
        return None

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Return where the targets of some rows lie."""
        return rows

    def lengths_of(self, rows: np.ndarray) -> Any:
        return None

    @abstractmethod
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of some features of the inputs."""

    @abstractmethod
    def known_shares(self) -> np.ndarray:
        """Return, for each column of the targets, the share of entries that is known."""

    def size_of(self, rows: np.ndarray) -> int:
        return len(rows)
