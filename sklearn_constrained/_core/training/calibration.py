"""The one step after training, which adjusts the scores and leaves the weights alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback

from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._features.heuristics.offsets import ShareMatcher
from sklearn_constrained._features.rates.monitor import RateMonitor


@dataclass(eq=False)
class Calibration(Callback):
    """Moves thresholds until shares and rates hold, and fits temperatures on `samples`.

    As a callback it moves the thresholds before each validation, which then judges them too.
    """

    rates: RateMonitor | None
    shares: ShareMatcher | None
    samples: Samples | None
    # Sets the prices of the built-in rates, and is told whether training has ended.
    set_prices: Callable[[NeuralNet, bool], None] | None = None

    def _move_thresholds(self, net: NeuralNet, *, is_last: bool = False) -> None:
        if self.shares:
            net.outputs.adjustments.offsets = np.zeros(len(net.outputs.labels))
            # A chain answers an offset otherwise than a softmax does, so it takes several.
            for _ in range(5 if net.outputs.chain else 1):
                self.shares.shift(net.module_, net.device)
        # Rates come last, so that the shares cannot undo a floor.
        if self.set_prices:
            self.set_prices(net, is_last)

    def on_epoch_end(
        self, net: NeuralNet, dataset_train: TrainingData, **kwargs: object
    ) -> None:
        if dataset_train.validation is not None:
            self._move_thresholds(net)

    @torch.no_grad()
    def run(self, net: NeuralNet) -> None:
        self._move_thresholds(net, is_last=True)
        if self.samples is not None:
            batches = self.samples.batches(len(net.outputs.labels), net.device)
            net.outputs.calibrate([(x.scored_by(net.module_), x) for x in batches])
