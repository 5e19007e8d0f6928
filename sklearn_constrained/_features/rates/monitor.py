"""Check the rates that only multipliers keep, on samples that tell what new data will do.

A network that knows its training samples by heart meets a bound on them for free (Cotter
et al., "Training Well-Generalizing Classifiers for Fairness Metrics and Other Data-Dependent
Constraints", ICML 2019). So each bound is tightened by as much as held-out samples do worse.
"""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor

from sklearn_constrained._core.feature import Fit
from sklearn_constrained._core.rules.protocol import BoundRule
from sklearn_constrained._utils.names import abridged

# A multiplier keeps its rate wavering about the bound, so a smaller excess is no miss.
_WAVERING = 0.01
# The most samples times labels that are checked.
_MOST_CELLS = 2**22


class RateMonitor(Callback):
    """Tightens the bounds of some rates before each epoch."""

    def __init__(self, fit: Fit, rates: list[BoundRule]) -> None:
        data = fit.data
        self.rules = fit.rules
        self.rates = rates
        held_out = data.held_out
        self.is_held_out = held_out is not None
        most = min(_MOST_CELLS // (len(fit.head.labels) + 1), 50_000)
        self.new = (held_out or data.labelled).at_most(most)
        self.seen = data.labelled.at_most(4 * len(self.new.rows))

    @torch.no_grad()
    def _excesses(self, net: NeuralNet) -> Tensor:
        """Return the excess on training samples, and on held-out ones."""
        head = net.head
        net.module_.eval()
        excesses = torch.zeros(2, len(self.rules), dtype=torch.float64)
        for excess, samples in zip(excesses, (self.seen, self.new), strict=True):
            codes = np.concatenate([head.predict(*x) for x in net.scored(samples)])
            p = next(head.indicators(codes, samples.take(samples.rows, net.device)))
            for rule in self.rates:
                excess[self.rules.spans[rule]] = rule.values(p)
        return excesses

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        if self.is_held_out:
            seen, new = self._excesses(net)
            tightening = (new - seen).nan_to_num(0).clamp(min=0)
            net.objective_.meter.tightening = tightening.numpy()

    def missed(self, net: NeuralNet) -> dict[str, float]:
        """Return how far the predictions exceed each bound that they miss, the worst first."""
        # The user's own rate may be in other units, such as percent.
        units = net.criterion_.dual_slopes.clamp(min=1)
        worst = self._excesses(net).amax(0) / units
        pairs = zip(self.rules.names, worst.tolist(), strict=True)
        ranked = sorted(pairs, key=lambda x: -x[1])
        return {name: x for name, x in ranked if x > _WAVERING}

    def excess(self, net: NeuralNet) -> float:
        return max(self.missed(net).values(), default=0)

    def warn(self, net: NeuralNet) -> None:
        cases = [f"{name} by {value:.3f}" for name, value in self.missed(net).items()]
        if cases:
            warnings.warn(
                f"The model misses {abridged(cases, 3, '; ')}. Train for longer, "
                "add dropout, or loosen the bound.",
                ConvergenceWarning,
                stacklevel=3,
            )
