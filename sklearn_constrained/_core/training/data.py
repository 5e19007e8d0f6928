"""The data of one fit, and the order of its batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from skorch import NeuralNet
from torch.utils.data import Dataset

from sklearn_constrained._data.batches import Batch, BatchSize, Samples

_ONE = BatchSize(1)


@dataclass
class TrainingData(Dataset[Batch]):
    """skorch hands this to the callbacks as `dataset_train`."""

    labelled: Samples
    batch_size: BatchSize = _ONE
    # Samples that serve the rules and the teacher; any targets are only evidence.
    unlabelled: list[Samples] = field(default_factory=list)
    validation: Samples | None = None
    # Applies a `scoring` to the estimator, on the training data or else on the validation.
    # Without it, the loss judges.
    score: Callable[[Any, bool], float] | None = None
    # Labelled samples of X that the weights never train on.
    held_out: Samples | None = None
    # How often each heuristic is right, if there are any.
    confidences: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labelled.rows)

    @cached_property
    def unlabelled_ratio(self) -> float:
        """The samples that the teacher has for each labelled one, up to 1."""
        return min(sum(len(x.rows) for x in self.unlabelled) / len(self), 1.0)

    @property
    def unlabelled_share(self) -> float:
        n_unlabelled = sum(len(x.rows) for x in self.unlabelled)
        return n_unlabelled / (n_unlabelled + len(self))

    @property
    def labelled_share(self) -> float:
        """The share of a step's entries that have a target, in a typical column."""
        shares = self.labelled.known_shares()
        typical = (
            np.quantile(shares[shares > 0], 0.5, method="lower") if shares.any() else 1
        )
        n_unlabelled = sum(len(x.rows) for x in self.unlabelled if x.targets is None)
        return float(typical) / (1 + min(n_unlabelled / len(self), 1))

    @cached_property
    def steps_per_epoch(self) -> int:
        return len(self.labelled.split(self.batch_size))


class BatchIterator:
    """Shuffled batches; after the warm-up, each brings an unlabelled one along.

    The order depends on the seed and the epoch alone, so a continued run sees the
    same batches as an unbroken one.
    """

    def __init__(self, data: TrainingData, net: NeuralNet) -> None:
        self.data = data
        self.net = net
        rng = np.random.default_rng(net.seed)
        self.unlabelled = [
            (samples, rows)
            for samples in data.unlabelled
            for rows in samples.split(data.batch_size, rng)
        ]

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        net = self.net
        data = self.data
        labelled = self.data.labelled
        rng = np.random.default_rng([net.seed, len(net.history)])
        for rows in labelled.split(data.batch_size, rng):
            batch = self._shard(labelled, rows)
            if self.unlabelled and net.criterion_.is_past_warmup:
                samples, extra_rows = self.unlabelled[
                    rng.integers(len(self.unlabelled))
                ]
                batch.unlabelled = self._shard(samples, extra_rows)
            yield batch

    def _shard(self, samples: Samples, rows: np.ndarray) -> Batch:
        shard = rows[self.net.process_group.rank :: self.net.process_group.size]
        batch = samples.take(shard if len(shard) else rows[:1], self.net.device)
        batch.total_size = samples.size_of(rows)
        batch.is_filler = not len(shard)
        return batch
