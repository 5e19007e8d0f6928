"""What the engine needs to know of the data: batches, and their order."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset


class BatchSize(NamedTuple):
    """A number of samples, or for sentences optionally a number of words."""

    count: int  # type: ignore[assignment]
    in_words: bool = False


@dataclass
class Batch:
    """Some samples, as tensors. Sentences come in order of length."""

    source: "Samples"
    rows: np.ndarray
    inputs: Any
    # With -1 for padding and unknown entries; None for unlabelled samples.
    targets: Tensor | None
    lengths: np.ndarray | None = None
    # Sample weights count for the loss and the rules, class weights for the loss alone.
    weights: Tensor | None = None
    loss_weights: Tensor | None = None
    unlabelled: "Batch | None" = None
    # The size with the shards of other processes, and whether this one only stands in
    # for a shard that would be empty.
    total_size: int = 0
    is_filler: bool = False

    def __post_init__(self) -> None:
        self.total_size = self.size

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        """What means are taken over: the samples, or their words."""
        return len(self.rows) if self.lengths is None else int(self.lengths.sum())

    @cached_property
    def parts(self) -> list["Part"]:
        """The runs of equal length, which rules see one at a time without padding."""
        if self.lengths is None:
            return [Part(self, slice(None), None)]
        cuts = [0, *(np.flatnonzero(np.diff(self.lengths)) + 1).tolist(), len(self)]
        return [
            Part(self, slice(start, stop), int(self.lengths[start]))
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

    def of(self, values: Any) -> Any:
        """Cut this part out of something that is laid out like the batch."""
        if values is None or self.length is None:
            return values
        return values[self.span, : self.length]


class Samples(ABC):
    """Encoded samples, from which whole batches are sliced."""

    # The samples in use, as positions in the user's X.
    rows: np.ndarray
    context_names: Iterable[Hashable]

    @abstractmethod
    def split(
        self, batch_size: BatchSize, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        """Divide `rows` into batches, as many for any `rng`; None keeps their order."""

    @abstractmethod
    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        """Divide `rows` into chunks that fit in memory with `width` numbers a unit."""

    @abstractmethod
    def take(self, rows: np.ndarray, device: torch.device | str) -> Batch: ...

    @abstractmethod
    def known_shares(self) -> np.ndarray:
        """Return, for each column of the targets, the share of entries that is known."""

    def size_of(self, rows: np.ndarray) -> int:
        return len(rows)

    @abstractmethod
    def context(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        """Return side data for rows, or for all the words of sentences, end to end."""


@dataclass
class TrainingData(Dataset[Batch]):
    """The data of one fit. skorch hands it to the callbacks as `dataset_train`."""

    labelled: Samples
    batch_size: BatchSize
    unlabelled: list[Samples] = field(default_factory=list)
    validate: Callable[[], float] | None = None

    def __len__(self) -> int:
        return len(self.labelled.rows)

    @property
    def labelled_share(self) -> float:
        """The share of a step's entries that have a target, in a typical column."""
        shares = self.labelled.known_shares()
        typical = np.quantile(shares[shares > 0], 0.5, method="lower")
        return float(typical) / (2 if self.unlabelled else 1)

    @cached_property
    def steps_per_epoch(self) -> int:
        return len(self.labelled.split(self.batch_size))


class BatchIterator:
    """Shuffled batches; after the warm-up, each brings an unlabelled one along.

    The order depends on the seed and the epoch alone, so a continued run sees the
    same batches as an unbroken one.
    """

    def __init__(self, data: TrainingData, net: Any) -> None:
        self.data, self.net = data, net
        rng = np.random.default_rng(net.seed)
        self.unlabelled = [
            (samples, rows)
            for samples in data.unlabelled
            for rows in samples.split(data.batch_size, rng)
        ]

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        net, labelled = self.net, self.data.labelled
        rng = np.random.default_rng([net.seed, len(net.history)])
        for rows in labelled.split(self.data.batch_size, rng):
            batch = self._shard(labelled, rows)
            if self.unlabelled and net.dual_.is_past_warmup:
                samples, extra_rows = self.unlabelled[
                    rng.integers(len(self.unlabelled))
                ]
                batch.unlabelled = self._shard(samples, extra_rows)
            yield batch

    def _shard(self, samples: Samples, rows: np.ndarray) -> Batch:
        own = rows[self.net.peers.rank :: self.net.peers.size]
        batch = samples.take(own if len(own) else rows[:1], self.net.device)
        batch.total_size, batch.is_filler = samples.size_of(rows), not len(own)
        return batch
