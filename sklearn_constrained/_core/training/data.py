"""The data of one fit, and the order of its batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from skorch import NeuralNet
from torch.utils.data import Dataset

from sklearn_constrained._data.batches import Batch, BatchSize, Samples

_ONE = BatchSize(1)


@dataclass(frozen=True)
class TrainingData(Dataset[Batch]):
    """skorch hands this to the callbacks as `dataset_train`."""

    labelled: Samples
    # Those of them of whose targets only some are known.
    partly_labelled: Samples
    # Samples that serve only the rules and the features; any targets are only evidence.
    unlabelled: list[Samples]
    validation: Samples | None
    # Labelled samples of X that the weights never train on.
    held_out: Samples | None
    batch_size: BatchSize = _ONE
    # How common each label is among all samples, if that is known better than by counting.
    frequencies: np.ndarray | None = None
    # Whether some of what the network learns from is often wrong.
    has_weak_labels: bool = False

    def __len__(self) -> int:
        return len(self.labelled.rows)

    @property
    def n_unlabelled(self) -> int:
        return sum(len(x.rows) for x in self.unlabelled)

    @property
    def unlabelled_share(self) -> float:
        return self.n_unlabelled / (self.n_unlabelled + len(self))

    @property
    def without_targets(self) -> list[Samples]:
        """The unlabelled samples that are not among the labelled ones too."""
        return [x for x in self.unlabelled if x.targets is None]

    @property
    def labelled_share(self) -> float:
        """The share of a step's entries that have a target, in a typical column."""
        shares = self.labelled.known_shares()
        known = shares[shares > 0]
        typical = np.quantile(known, 0.5, method="lower") if len(known) else 1
        n_unlabelled = sum(len(x.rows) for x in self.without_targets)
        return float(typical) / (1 + min(n_unlabelled / len(self), 1))

    @cached_property
    def steps_per_epoch(self) -> int:
        return len(self.labelled.split(self.batch_size))

    def epochs_for(self, n_steps: float, fewest: int, most: float = math.inf) -> int:
        """Return the epochs that take some number of steps, within bounds."""
        return int(min(max(math.ceil(n_steps / self.steps_per_epoch), fewest), most))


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
        labelled = data.labelled
        unlabelled = self.unlabelled
        rng = np.random.default_rng([net.seed, len(net.history)])
        for rows in labelled.split(data.batch_size, rng):
            batch = self._shard(labelled, rows)
            if unlabelled and net.criterion_.is_past_warmup:
                samples, extra_rows = unlabelled[rng.integers(len(unlabelled))]
                batch.unlabelled = self._shard(samples, extra_rows)
            yield batch

    def _shard(self, samples: Samples, rows: np.ndarray) -> Batch:
        """Return this process's share of a batch, or a filler if it has none."""
        group = self.net.process_group
        shard = rows[group.rank :: group.size]
        is_filler = not len(shard)
        batch = samples.take(rows[:1] if is_filler else shard, self.net.device)
        batch.total_size = samples.size_of(rows)
        batch.is_filler = is_filler
        return batch
