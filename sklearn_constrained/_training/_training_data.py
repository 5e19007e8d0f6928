"""The data of one fit, and the order of its batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from skorch import NeuralNet
from torch.utils.data import Dataset

from .._inputs import Batch, BatchSize, Samples


@dataclass
class TrainingData(Dataset[Batch]):
    """skorch hands this to the callbacks as `dataset_train`."""

    labelled: Samples
    batch_size: BatchSize
    # Samples that serve the rules and the teacher; any targets are only evidence.
    unlabelled: list[Samples] = field(default_factory=list)
    validation: Samples | None = None
    # Applies a `scoring` to the estimator, on the training data or else on the validation.
    # Without it, the loss judges.
    score: Callable[[Any, bool], float] | None = None
    # The samples on which rates are checked, and whether the weights never train on them.
    for_rates: Samples | None = None
    holds_out_rates: bool = False
    # The samples that set the temperatures, once training has ended.
    for_calibration: Samples | None = None
    # How often each heuristic is right, if there are any.
    confidences: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labelled.rows)

    def withhold_from_teacher(self, rows: np.ndarray) -> None:
        """Keep held-out samples of X new to the network, even if partly labelled."""
        pools = (
            x if x.targets is None else x.only(np.setdiff1d(x.rows, rows))
            for x in self.unlabelled
        )
        self.unlabelled = [x for x in pools if len(x.rows)]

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
        self.data, self.net = data, net
        rng = np.random.default_rng(net.seed)
        size = data.batch_size
        if net.plan.self_training or data.confidences is not None:
            size = size._replace(count=size.count * data.labelled.taught_per_labelled)
        self.unlabelled = [
            (samples, rows)
            for samples in data.unlabelled
            for rows in samples.split(size, rng)
        ]

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        net, data, labelled = self.net, self.data, self.data.labelled
        rng = np.random.default_rng([net.seed, len(net.history)])
        for rows in labelled.split(data.batch_size, rng):
            batch = self._shard(labelled, rows)
            if self.unlabelled and net.dual_.is_past_warmup:
                samples, extra_rows = self.unlabelled[
                    rng.integers(len(self.unlabelled))
                ]
                batch.unlabelled = self._shard(samples, extra_rows)
            yield batch

    def _shard(self, samples: Samples, rows: np.ndarray) -> Batch:
        shard = rows[self.net.peers.rank :: self.net.peers.size]
        batch = samples.take(shard if len(shard) else rows[:1], self.net.device)
        batch.total_size, batch.is_filler = samples.size_of(rows), not len(shard)
        return batch
