"""Check rates on samples that tell what new data will do.

A network that knows its training samples by heart meets a bound on them for free (Cotter
et al., "Training Well-Generalizing Classifiers for Fairness Metrics and Other Data-Dependent
Constraints", ICML 2019). So each bound is tightened by as much as held-out samples do worse,
beyond their noise. Steering by those samples alone would chase that noise.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor, nn

from .._inputs import Batch, Samples
from .._outputs import Outputs
from .._utils import abridged
from ..constraints import BoundRate, BoundRule, Probabilities
from ._training_data import TrainingData

# A rate counts as met within this much of its bound.
SLACK = 0.01
# Thresholds are moved until, 9 times in 10, new data exceed them by less than SLACK.
_STANDARD_ERRORS = 1.28
_FEWEST_IN_GROUP = 20
# The most samples times labels that are checked.
_MOST_CELLS = 2**22
# The shifts of a label's score that are tried, nearest first.
_OFFSETS = np.append(0, np.geomspace(0.02, 30, 120))

_Predicted = list[tuple[Probabilities, float]]


class _Scored(NamedTuple):
    """Some samples with their scores, and how many rows of the data each stands for."""

    batch: Batch
    weight: float
    scores: Tensor


class RateMonitor(Callback):
    """Tightens the bounds before each epoch, and measures how far they are missed.

    Unlabelled samples count toward every rate that needs no labels.
    """

    def __init__(
        self, outputs: Outputs, data: TrainingData, device: torch.device
    ) -> None:
        self.rules, self.outputs = outputs.rules, outputs
        self.is_held_out = data.held_out is not None
        most = min(_MOST_CELLS // len(outputs.labels), 50_000)
        checked = data.held_out or data.labelled
        n_labelled = len(data) + len(checked.rows) * self.is_held_out

        def some(samples: Samples, count: int, stands_for: int) -> tuple[Batch, float]:
            samples = samples.at_most(count)
            return samples.take(samples.rows, device), stands_for / len(samples.rows)

        pools = [x for x in data.unlabelled if x.targets is None]
        pools = pools if any(rule.counts_all_rows for rule in self.rules.rules) else []
        unlabelled = [some(x, most, len(x.rows)) for x in pools]
        self.new = [some(checked, most, n_labelled), *unlabelled]
        self.seen = [
            some(data.labelled, 4 * len(self.new[0][0]), n_labelled),
            *unlabelled,
        ]

    def _rates(self) -> Iterator[tuple[BoundRule, slice]]:
        return (
            (rule, span)
            for rule, span in self.rules
            if rule.is_rate and rule.needs_multiplier
        )

    def _score(
        self, module: nn.Module, parts: list[tuple[Batch, float]]
    ) -> list[_Scored]:
        def scores(whole: Batch) -> Tensor:
            batches = whole.source.batches(len(self.outputs.labels), whole.device)
            return torch.cat([batch.scored_by(module) for batch in batches])

        return [_Scored(batch, weight, scores(batch)) for batch, weight in parts]

    def _predict(self, scored: list[_Scored], *, as_final: bool = True) -> _Predicted:
        def view(batch: Batch, scores: Tensor) -> Probabilities:
            scores = self.outputs.adjusted(scores) if as_final else scores
            return next(
                self.outputs.indicators(self.outputs.predict(scores, batch), batch)
            )

        return [(view(batch, scores), weight) for batch, weight, scores in scored]

    @torch.no_grad()
    def _excesses(self, module: nn.Module, *, as_final: bool) -> tuple[Tensor, Tensor]:
        """Return the excess on training samples, and on held-out ones less its noise."""
        seen, new = torch.zeros(2, len(self.rules), dtype=torch.float64)
        on_seen, on_new = (
            self._predict(self._score(module, x), as_final=as_final)
            for x in (self.seen, self.new)
        )
        for rule, span in self._rates():
            if not isinstance(rule, BoundRate):
                seen[span] = rule.values(on_seen[0][0])
                new[span] = rule.values(on_new[0][0])
                continue
            seen[span] = rule.excess(*_pooled(rule, on_seen)).nan_to_num(0)
            measured = _pooled(rule, on_new)
            new[span] = rule.excess(*measured).nan_to_num(0) - rule.standard_errors(
                *measured
            )
        return seen, new

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        if self.is_held_out:
            seen, new = self._excesses(net.module_.eval(), as_final=False)
            net.objective_.meter.tightening = (new - seen).nan_to_num(0).clamp(min=0)

    @torch.no_grad()
    def correct_thresholds(self, module: nn.Module) -> None:
        """Shift the score of each label that has a floor or a ceiling, as little as needed.

        A gap between groups is left alone, since predicting nothing would close it.
        """
        bounded: dict[int, list[BoundRate]] = {}
        for rule, _ in self._rates():
            if isinstance(rule, BoundRate) and not rule.compares_groups:
                bounded.setdefault(rule.label, []).append(rule)
        if not bounded:
            return
        scored = self._score(module, self.new)
        offsets: Any = self.outputs.adjustments.offsets
        for label, rules in bounded.items():
            signs = sorted({1 if x.rates[0][0] == "recall" else -1 for x in rules})
            least, best = np.inf, 0.0
            tried = offsets[label] + np.outer(_OFFSETS, signs).ravel()
            for offsets[label] in tried:
                predicted = self._predict(scored)
                measured = [(rule, *_pooled(rule, predicted)) for rule in rules]
                excess = torch.cat(
                    [x[0].excess(*x[1:]) + _tightening(*x) for x in measured]
                )
                if (worst := float(excess.nan_to_num(1).max())) < least:
                    least, best = worst, offsets[label]
                if least <= 0:
                    break
            offsets[label] = best

    @torch.no_grad()
    def excess(self, net: NeuralNet) -> dict[str, float]:
        """Return how far the predictions exceed each bound, where that can be measured."""
        # The user's own rate may be in other units, such as percent.
        module, units = net.module_, net.criterion_.dual_slopes.clamp(min=1).cpu()
        worst = (torch.fmax(*self._excesses(module, as_final=True)) / units).tolist()
        return {
            name: value
            for _, span in self._rates()
            for name, value in zip(self.rules.names[span], worst[span], strict=True)
        }

    @torch.no_grad()
    def warn(self, net: NeuralNet) -> None:
        kind = "held-out" if self.is_held_out else "training"
        where = f"{len(self.new[0][0]):,} {kind} samples"
        missed = sorted(self.excess(net).items(), key=lambda item: -item[1])
        if cases := [
            f"{name} by {value:.3f}" for name, value in missed if value > SLACK
        ]:
            warnings.warn(
                f"The model misses {abridged(cases, 3, '; ')}. Train for longer, "
                "add dropout, or loosen the bound.",
                ConvergenceWarning,
                stacklevel=3,
            )
        predicted = self._predict(self._score(net.module_, self.new))
        for rule, _ in self._rates():
            if not isinstance(rule, BoundRate):
                continue
            rates, sizes = _pooled(rule, predicted)
            is_noisy = (
                rule.compares_groups
                and (rule.standard_errors(rates, sizes) > rule.bounds + SLACK).any()
            )
            if is_noisy or sizes.min() < _FEWEST_IN_GROUP:
                measure, group = rule.rates[sizes.argmin()]
                warnings.warn(
                    f"A group is too small to tell whether {rule.title} will hold on new data: "
                    f"the {measure} of {group!r} rests on {sizes.min():.0f} of {where}. Merge "
                    "small groups, loosen the bound, or add data.",
                    stacklevel=3,
                )


def _pooled(rule: BoundRate, predicted: _Predicted) -> tuple[Tensor, Tensor]:
    """Return the rates over all rows, and the sizes of plain samples that are as sure."""
    measured = [torch.stack(rule.measure(p)).cpu().double() for p, _ in predicted]
    rates, sizes = torch.stack(measured, 1)
    weights = torch.tensor([[weight] for _, weight in predicted], dtype=torch.float64)
    total = (weights * sizes).sum(0)
    pooled = (
        (weights * sizes * rates).sum(0) / total,
        total**2 / (weights**2 * sizes).sum(0),
    )
    return pooled[0].nan_to_num(0), pooled[1].nan_to_num(0)


def _tightening(rule: BoundRate, rates: Tensor, sizes: Tensor) -> Tensor:
    errors = rule.standard_errors(rates, sizes)
    # A ceiling keeps half of its height, and a floor half of its distance from 1.
    room = rule.bounds.where(rule.bounds >= 0, 1 + rule.bounds) / 2
    return (_STANDARD_ERRORS * errors - SLACK).clamp(min=0).minimum(room)
