"""Check the rates that only multipliers keep, on samples that tell what new data will do.

A network that knows its training samples by heart meets a bound on them for free (Cotter
et al., "Training Well-Generalizing Classifiers for Fairness Metrics and Other Data-Dependent
Constraints", ICML 2019). So each bound is tightened by as much as held-out samples do worse.
"""

import warnings
from collections.abc import Container

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._utils.names import abridged

# A multiplier keeps its rate wavering about the bound, so a smaller excess is no miss.
WAVERING = 0.01
# The most samples times labels that are checked.
_MOST_CELLS = 2**22


class RateMonitor(Callback):
    """Tightens the bounds before each epoch, but for the rates that are `calibrated`."""

    def __init__(
        self, outputs: Outputs, data: TrainingData, calibrated: Container[str]
    ) -> None:
        self.outputs = outputs
        self.is_held_out = data.held_out is not None
        self.rates = [
            (rule, span)
            for rule, span in outputs.rules
            if rule.is_rate
            and rule.needs_multiplier
            and rule.names[0] not in calibrated
        ]
        self.new = (data.held_out or data.labelled).at_most(
            min(_MOST_CELLS // (len(outputs.labels) + 1), 50_000)
        )
        self.seen = data.labelled.at_most(4 * len(self.new.rows))

    @torch.no_grad()
    def _excesses(self, net: NeuralNet) -> Tensor:
        """Return the excess on training samples, and on held-out ones."""
        outputs = self.outputs
        excesses = torch.zeros(2, len(self.outputs.rules), dtype=torch.float64)
        for excess, samples in zip(excesses, (self.seen, self.new), strict=True):
            batches = samples.batches(len(outputs.labels), net.device)
            codes = [
                outputs.predict(outputs.adjusted(x.scored_by(net.module_.eval())), x)
                for x in batches
            ]
            p = next(
                outputs.indicators(
                    np.concatenate(codes), samples.take(samples.rows, net.device)
                )
            )
            for rule, span in self.rates:
                excess[span] = rule.values(p)
        return excesses

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        if self.is_held_out:
            net.objective_.meter.tightening = (
                self._excesses(net).diff(dim=0)[0].nan_to_num(0).clamp(min=0)
            )

    def excess(self, net: NeuralNet) -> dict[str, float]:
        """Return how far the predictions exceed each bound."""
        # The user's own rate may be in other units, such as percent.
        worst = (
            self._excesses(net).amax(0) / net.criterion_.dual_slopes.clamp(min=1).cpu()
        )
        return dict(zip(self.outputs.rules.names, worst.tolist(), strict=True))

    def warn(self, net: NeuralNet) -> None:
        missed = sorted(self.excess(net).items(), key=lambda item: -item[1])
        if cases := [
            f"{name} by {value:.3f}" for name, value in missed if value > WAVERING
        ]:
            warnings.warn(
                f"The model misses {abridged(cases, 3, '; ')}. Train for longer, "
                "add dropout, or loosen the bound.",
                ConvergenceWarning,
                stacklevel=3,
            )
