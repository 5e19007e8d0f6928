"""Keep built-in rates around the classifier of another library."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from sklearn_constrained._audit.any_model import innermost, transformed_by
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._data.tables.inputs import as_table
from sklearn_constrained._data.tables.unread import unread_columns
from sklearn_constrained._features.rates.calibration import Scored
from sklearn_constrained._features.rates.feature import PriceParams, Prices
from sklearn_constrained._features.rates.rules import BuiltInRate
from sklearn_constrained._tasks.tables.task import some_rows
from sklearn_constrained._tasks.wrappers.classifier_fit import (
    WrapperFeature,
    WrapperFit,
)
from sklearn_constrained._tasks.wrappers.wrapped import Wrapped, median_gains

# The least error on seen rows, as a share of that on unseen ones, without overfitting.
_UNSWAYED = 0.8


class WrappedRateParams(PriceParams):
    cv: Any


class WrappedRates(Prices, WrapperFeature):
    """Prices the rates on each fold's scores. The folds' models then decide."""

    params: WrappedRateParams
    kind = BuiltInRate

    def hidden_columns(self) -> list[Hashable]:
        # A rate in `TrainOnly` is only counted here, so the estimator may read its groups.
        return [] if self.params.group_aware else self.read_columns()

    def read_columns(self) -> list[Hashable]:
        return Rules(self._given).group_columns

    def measure(self, fit: WrapperFit) -> Found:
        fit = replace(fit, samples=self._weighed(fit.samples))
        committee = fit.committee
        tests = []
        for train, test in fit.folds(self.params.cv):
            committee.append(fit.fitted(train)._replace(keeps_ranking=True))
            tests.append(test)
        head = fit.head
        # Most estimators predict their likeliest class, and asking them would double the time.
        first = some_rows(fit.visible, tests[0])
        plain = committee[0]._replace(keeps_choices=False).gains(head, first)
        asks = not np.allclose(plain, committee[0].gains(head, first), 0, 1e-4)
        committee[:] = [x._replace(keeps_choices=asks) for x in committee]
        pairs = zip(committee, tests, strict=True)
        gains = np.vstack(
            [x.gains(head, some_rows(fit.visible, rows)) for x, rows in pairs]
        )
        rows = np.concatenate(tests)
        scored = _scored(fit, gains, rows)
        is_held_out = len(committee) == 1
        if not is_held_out:
            # The median of shallow trees gives a label far more or less often than each does.
            # If the labels that they saw have hardly swayed them, it can be measured itself.
            decisive = median_gains(committee, head, some_rows(fit.visible, rows))
            least_error = _UNSWAYED * _error(fit, gains, rows)
            weight = float(_error(fit, decisive, rows) > least_error)
            scored += [
                x._replace(weight=weight, is_median=True)
                for x in _scored(fit, decisive, rows)
            ]
        return {"asks_estimator": asks} | self._find_prices(
            head,
            fit.rules,
            scored,
            lambda: [*fit.hidden, *fit.shaped_by, *_unread(fit, committee[0])],
            train if is_held_out else None,
            is_out_of_fold=not is_held_out,
        )


def _scored(fit: WrapperFit, gains: np.ndarray, rows: np.ndarray) -> list[Scored]:
    batches = list(fit.samples.only(rows).batches(gains.shape[1], "cpu"))
    parts = torch.from_numpy(gains).split(list(map(len, batches)))
    return list(map(Scored, parts, batches))


def _error(fit: WrapperFit, gains: np.ndarray, rows: np.ndarray) -> float:
    """Return the squared error of the probabilities that some gains stand for."""
    head = fit.head
    batch = fit.samples.take(rows, "cpu")
    p = (
        head.distribution(head.space, torch.from_numpy(gains), batch)
        .marginals()
        .numpy()
    )
    known = head.known_of(batch)
    return float(np.square(p - known)[known >= 0].sum())


def _unread(fit: WrapperFit, model: Wrapped) -> list[int]:
    """List the columns that the estimator's own steps drop."""
    inner, steps = innermost(model.estimator)
    has_inner_steps = any(hasattr(x, "transform") for x in inner.get_params().values())
    if not (steps or has_inner_steps):
        return []
    read = (
        partial(model.gains, fit.head)
        if has_inner_steps
        else partial(transformed_by, steps)
    )
    return unread_columns(as_table(fit.X), lambda X: read(fit.hiding(X)))
