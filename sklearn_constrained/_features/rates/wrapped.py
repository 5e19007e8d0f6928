"""Keep built-in rates around the classifier of another library."""

from collections.abc import Hashable, Iterator
from numbers import Integral
from typing import Any

import torch
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from sklearn_constrained._core.head import Found
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._features.rates.calibration import Scored
from sklearn_constrained._features.rates.feature import PriceParams, Prices
from sklearn_constrained._features.rates.rules import BuiltInRate
from sklearn_constrained._tasks.tables.task import some_rows
from sklearn_constrained._tasks.wrappers.classifier_fit import (
    WrapperFeature,
    WrapperFit,
)


class WrappedRateParams(PriceParams):
    cv: Any


class WrappedRates(Prices, WrapperFeature):
    params: WrappedRateParams
    kind = BuiltInRate

    def hidden_columns(self) -> list[Hashable]:
        # A rate in `TrainOnly` is only counted here, so the estimator may read its groups.
        return [] if self.params.group_aware else Rules(self._given).group_columns

    def measure(self, fit: WrapperFit) -> Found:
        unread = [*fit.hidden, *fit.shaped_by]
        return self._find_prices(
            fit.head,
            fit.rules,
            list(self._scored(fit)),
            unread,
            is_out_of_fold=not fit.is_frozen,
        )

    def _scored(self, fit: WrapperFit) -> Iterator[Scored]:
        """Score each fold by a clone that has not seen it, or all by a frozen estimator."""
        samples = fit.samples
        targets = samples.targets
        X = fit.visible
        cv = self.params.cv
        if isinstance(cv, Integral | None):
            splitter = StratifiedKFold if targets.ndim == 1 else KFold
            cv = splitter(cv or 5, shuffle=True, random_state=fit.seed)
        folds = (
            [(None, samples.rows)] if fit.is_frozen else check_cv(cv).split(X, targets)
        )
        for train, test in folds:
            gains = fit.fitted(train).gains(fit.head, some_rows(X, test))
            start = 0
            for batch in samples.only(test).batches(gains.shape[1], "cpu"):
                end = start + len(batch)
                yield Scored(torch.from_numpy(gains[start:end]), batch)
                start = end
