"""Keep rates in a network: by multipliers, and the built-in ones by prices too."""

from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import cast

import numpy as np
import torch
from sklearn.utils._param_validation import Interval
from skorch.callbacks import Callback

from sklearn_constrained._core.feature import Feature, Fit, Reliance, enforced_rules
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.prepared import plain_value
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.skorch_callbacks import repeatable
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.tables.inputs import TableInputs
from sklearn_constrained._features.rates.calibration import Scored, calibrate_rates
from sklearn_constrained._features.rates.measures import BoundRate
from sklearn_constrained._features.rates.monitor import RateMonitor
from sklearn_constrained._features.rates.prices import price_shifts
from sklearn_constrained._features.rates.rules import BuiltInRate, RateConstraint
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.types import Threshold

RATE_FRACTION: dict[str, list[object]] = {
    "rate_fraction": [Interval(Real, 0, 1, closed="left")]
}
RATE_PARAMETERS: dict[str, list[object]] = {
    "rate_confidence": [Interval(Real, 0.5, 1, closed="left")],
    "group_aware": ["boolean"],
}
# Fewer held-out rows than this tell less about a user's rate than the training rows do.
_FEWEST_HELD_OUT = 50
# Below this, one held-out part is too small: at 6,000 rows of Adult it cannot promise a gap of
# 0.03, and folds can.
_MOST_FOR_FOLDS = 10_000


class PriceParams:
    rate_confidence: float
    group_aware: bool
    threshold: Threshold


class RateParams(PriceParams, Params):
    rate_fraction: float


class Prices(Feature):
    """What the network and the wrapper share: a price on each built-in rate."""

    params: PriceParams
    kind = RateConstraint
    finds = "prices"
    table: Mapping[str, dict[str, float]] = MappingProxyType({})

    @cached_property
    def _given(self) -> list[BuiltInRate]:
        """The rates that get a price."""
        return self.rules.of_kind(BuiltInRate)

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        return replace(head, shifters=(*head.shifters, price_shifts))

    def _priced(self, rules: BoundRules) -> list[BoundRate]:
        titles = [x._title() for x in self._given]
        return [x for x in rules.of_kind(BoundRate) if x.title in titles]

    def _find_prices(
        self,
        head: ClassHead,
        rules: BoundRules,
        scored: list[Scored],
        unread: Container[int | None],
        *,
        is_out_of_fold: bool,
        warn: bool = True,
    ) -> Found:
        """Price the rates on some rows. No decision may read the columns at `unread`."""
        params = self.params
        readable = None
        if not params.group_aware:
            columns = scored[0].batch.source.columns
            readable = [x for i, x in enumerate(columns) if i not in unread]
        prices, self.table = calibrate_rates(
            head,
            self._priced(rules),
            scored,
            params.rate_confidence,
            readable,
            is_out_of_fold=is_out_of_fold,
            warn=warn,
        )
        return {"prices": prices}

    def attributes(self) -> dict[str, object]:
        return {"rates_": dict(self.table)}

    def relies_on(self) -> list[Reliance]:
        params = self.params
        rates = sorted(map(repr, self._given))
        if not rates:
            return []
        inference = getattr(params, "inference", "constrained")
        if inference == "argmax" and getattr(params, "output_space", None) == "valid":
            inference = "auto"
        others = enforced_rules(self.rules, inference)
        return [(x, rates, others, plain_value(params.threshold)) for x in rates]


class Rates(Feature):
    """Watches on held-out rows the rates that only multipliers keep."""

    params: RateParams
    kind = RateConstraint
    monitor: RateMonitor | None = None

    def held_out_share(self, n_rows: int, *, has_validation: bool) -> float:
        share = self.params.rate_fraction
        return share if share * n_rows >= _FEWEST_HELD_OUT else 0

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        # On Adult, averaging narrows the gap under parity from 0.026 to 0.019.
        return replace(settings, average=True, is_noisy=True)

    def _priced(self, rules: BoundRules) -> list[BoundRate]:
        return []

    def prepare(self, fit: Fit) -> Fit:
        priced = self._priced(fit.rules)
        rates = [
            x
            for x in fit.rules.rules
            if x.is_aggregate and x.needs_multiplier and x not in priced
        ]
        if not rates:
            return fit
        self.monitor = RateMonitor(fit, rates)
        return replace(fit, excess=self.monitor.excess)

    def callbacks(self, fit: Fit) -> list[Callback]:
        return [self.monitor] if self.monitor else []

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        if self.monitor and is_last and not fit.is_partial:
            self.monitor.warn(net)
        return {}


class PricedRates(Prices, Rates):
    """Also prices the built-in rates, on rows that the weights have not trained on."""

    params: RateParams

    def hidden_columns(self) -> list[Hashable]:
        return [] if self.params.group_aware else self.rules.group_columns

    def _n_folds(self, n_rows: int) -> int:
        """Count the further fits whose left-out rows set the prices. 0 means held-out rows."""
        params = self.params
        share = params.rate_fraction
        are_all_priced = len(self._given) == self.rules.count_of(RateConstraint)
        cannot_repeat = (
            params.early_stopping
            or params.warm_start
            or repeatable(params.callbacks) is None
        )
        if cannot_repeat or not (
            are_all_priced and share and 1 < n_rows < _MOST_FOR_FOLDS
        ):
            return 0
        return min(max(round(1 / share), 2), 10, n_rows)

    def held_out_share(self, n_rows: int, *, has_validation: bool) -> float:
        if not self._given:
            return super().held_out_share(n_rows, has_validation=has_validation)
        share = self.params.rate_fraction
        return share if share * n_rows >= 1 and not self._n_folds(n_rows) else 0

    def prepare(self, fit: Fit) -> Fit:
        fit = super().prepare(fit)
        rules = fit.rules
        settings = fit.settings
        if settings.penalize == "unenforced":
            # A price alone meets a floor or a ceiling, and leaves the probabilities true.
            spared = [x for x in self._priced(rules) if not x.compares_groups]
            is_penalized = fit.is_penalized & rules.where(lambda x: x not in spared)
            fit = replace(fit, is_penalized=is_penalized)
        data = fit.data
        n_folds = 0 if fit.is_partial or data.held_out else self._n_folds(len(data))
        self.out_of_fold = list(self._score_folds(fit, n_folds)) if n_folds else []
        return replace(fit, settings=settings.noting(rate_folds=n_folds))

    def _score_folds(self, fit: Fit, n_folds: int) -> Iterator[Scored]:
        """Run the whole fit without each fold, and score that fold."""
        data = fit.data
        labelled = data.labelled
        rows = np.random.default_rng(fit.seed).permutation(labelled.rows)
        targets = labelled.targets
        if targets.ndim == 1:
            rows = rows[np.argsort(targets[rows], kind="stable")]
        callbacks = repeatable(fit.callbacks) or []
        # Only a callback could read a fold's validation scores.
        validation = data.validation if callbacks else None
        others = [x for x in fit.features if x is not self]
        for i in range(n_folds):
            fold = np.sort(rows[i::n_folds])
            rest = replace(
                data,
                labelled=labelled.only(np.setdiff1d(rows, fold)),
                validation=validation,
            )
            # With fewer steps than the final fit, multipliers would leave a wider gap.
            n_epochs = round(
                fit.settings.max_epochs * data.steps_per_epoch / rest.steps_per_epoch
            )
            settings = replace(fit.settings, max_epochs=n_epochs)
            without_fold = replace(
                fit,
                data=rest,
                settings=settings,
                features=others,
                callbacks=callbacks,
                verbose=False,
            )
            yield from _scored(fit.train(without_fold), labelled.only(fold))

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        priced = self._priced(fit.rules)
        if priced:
            data = fit.data
            held = data.held_out
            weight = 1 + len(data) / len(held.rows) if held else 1
            scored = self.out_of_fold or _scored(net, held or data.labelled, weight)
            if any(rule.counts_all_rows for rule in priced):
                scored = scored + [
                    x for pool in data.without_targets for x in _scored(net, pool)
                ]
            inputs: TableInputs = fit.inputs
            raw = inputs.raw
            prices = self._find_prices(
                cast(ClassHead, net.head),
                fit.rules,
                scored,
                inputs.hidden + (raw.columns if raw else []),
                is_out_of_fold=bool(self.out_of_fold),
                warn=is_last and not fit.is_partial,
            )
            # The monitor judges the decisions under these prices.
            net.learn(prices)
        return super().calibrate(fit, net, is_last=is_last)


@torch.no_grad()
def _scored(net: PrimalDualNet, samples: Samples, weight: float = 1.0) -> list[Scored]:
    head = cast(ClassHead, net.head)
    return [
        Scored(head.gains(scores), batch, weight)
        for scores, batch in net.scored(samples)
    ]
