"""Keep rates in a network: by multipliers, and the built-in ones by prices too."""

import copy
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any, TypeVar, cast

import numpy as np
import torch
from sklearn.utils._param_validation import Interval
from skorch.callbacks import Callback

from sklearn_constrained._core.feature import (
    Feature,
    Fit,
    Reliance,
    enforced_rules,
    features_of,
)
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.prepared import plain_value
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.skorch_callbacks import repeatable
from sklearn_constrained._core.unseen import unseen_rows
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.copies import apart
from sklearn_constrained._data.splitting import MOST_FOR_FOLDS
from sklearn_constrained._data.tables.inputs import TableInputs
from sklearn_constrained._features.rates.calibration import Scored, calibrate_rates
from sklearn_constrained._features.rates.committee import member_of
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
    "weighted_rates": ["boolean", None],
}
# Fewer held-out rows than this tell less about a user's rate than the training rows do.
_FEWEST_HELD_OUT = 50
_Samples = TypeVar("_Samples", bound=Samples)


class PriceParams:
    rate_confidence: float
    group_aware: bool
    weighted_rates: bool | None
    threshold: Threshold


class RateParams(PriceParams, Params):
    rate_fraction: float
    preprocessor: object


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

    def _weighed(self, samples: _Samples) -> _Samples:
        """Return the samples, with their weights only if those describe the population."""
        weights = samples.weights
        choice = self.params.weighted_rates
        if weights is None or choice:
            return samples
        if choice is None and np.ptp(weights[weights > 0]) > 0:
            raise ValueError(
                f"Should {self._given[0]._title()} count each row by its sample_weight? Set "
                "weighted_rates=True if the weights make the rows resemble new data, as "
                "those of a survey do. Set it to False if they only steer training, as "
                "weights that balance the classes do."
            )
        samples = copy.copy(samples)
        samples.weights = (weights > 0).astype(float)
        return samples

    def _find_prices(
        self,
        head: ClassHead,
        rules: BoundRules,
        scored: list[Scored],
        unread: Callable[[], Container[int]],
        trained_on: np.ndarray | None,
        *,
        is_out_of_fold: bool,
        warn: bool = True,
    ) -> dict[str, Any]:
        """Price the rates on some rows. No decision may read the columns at `unread`."""
        params = self.params
        readable = None
        priced = self._priced(rules)
        if not params.group_aware and any(x.column is not None for x in priced):
            left_out = unread()
            columns = scored[0].batch.source.columns
            readable = [x for i, x in enumerate(columns) if i not in left_out]
        prices, self.table = calibrate_rates(
            head,
            priced,
            scored,
            params.rate_confidence,
            readable,
            trained_on,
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
        choices = plain_value(
            [params.threshold, params.rate_confidence, params.group_aware]
        )
        return [(x, rates, others, choices) for x in rates]


def first_rate(estimator: object) -> str | None:
    """Name one of an estimator's rates that get a price, if it has any."""
    given = (x._given for x in features_of(estimator) if isinstance(x, Prices))
    return next((rate._title() for rates in given for rate in rates), None)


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
            # It would have seen the rows of each fold.
            or params.preprocessor not in (None, "auto")
        )
        if cannot_repeat or not (
            are_all_priced and share and 1 < n_rows < MOST_FOR_FOLDS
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
        n_folds = 0 if data.held_out else self._n_folds(len(data))
        if self._given:
            # This raises before any training, if the weights are ambiguous.
            self._weighed(data.labelled)
            earlier = (fit.earlier or {}).get("prices") or [{}]
            subject = self._given[0]._title()
            self.unseen, self.mark = unseen_rows(fit, earlier[0].get("mark"), subject)
        self.committee: list[Found] = []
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
        original = fit.raw.originals()
        for i in range(n_folds):
            fold = np.sort(rows[i::n_folds])
            train, fold = apart(np.setdiff1d(rows, fold), fold, original)
            rest = replace(data, labelled=labelled.only(train), validation=validation)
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
            net = fit.train(without_fold)
            self.committee.append(member_of(net))
            yield from _scored(net, self._weighed(labelled).only(fold))

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        priced = self._priced(fit.rules)
        if priced:
            data = fit.data
            held = self.unseen
            weight = 1 + len(data) / len(held.rows) if held else 1
            measured = self._weighed(held or data.labelled)
            scored = self.out_of_fold or _scored(net, measured, weight)
            if any(rule.counts_all_rows for rule in priced):
                scored = scored + [
                    x
                    for pool in data.without_targets
                    for x in _scored(net, self._weighed(pool))
                ]
            inputs: TableInputs = fit.inputs
            raw = inputs.raw
            prices = self._find_prices(
                cast(ClassHead, net.head),
                fit.rules,
                scored,
                lambda: inputs.hidden + (raw.columns if raw else []) + fit.raw.unread(),
                data.labelled.rows if held and held is data.held_out else None,
                is_out_of_fold=bool(self.out_of_fold),
                warn=is_last,
            )
            # The monitor judges the decisions under these prices.
            prices["prices"][0]["mark"] = self.mark
            net.learn({**prices, "committee": self.committee})
        return super().calibrate(fit, net, is_last=is_last)


@torch.no_grad()
def _scored(net: PrimalDualNet, samples: Samples, weight: float = 1.0) -> list[Scored]:
    head = cast(ClassHead, net.head)
    return [
        Scored(head.gains(scores), batch, weight)
        for scores, batch in net.scored(samples)
    ]
