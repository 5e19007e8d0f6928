"""Run a fitted estimator and its rules over a data set, in chunks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..constraints._probabilities import Context, Probabilities
from ..constraints._protocol import BoundRule
from ..constraints._rule_set import list_rules


def innermost(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the estimator inside pipelines and searches, and X as it reaches it."""
    while not hasattr(estimator, "_bind_rules"):
        if isinstance(estimator, Pipeline):
            if len(estimator) > 1 and X is not None:
                X = estimator[:-1].transform(X)
            estimator = estimator[-1]
        elif isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif hasattr(estimator, "refit"):
            check_is_fitted(
                estimator, "best_estimator_", msg="Fit this %(name)s with `refit` set."
            )
            estimator = estimator.best_estimator_
        else:
            raise TypeError(
                "Expected an estimator of sklearn-constrained, alone or in a Pipeline "
                f"or a search, got {type(estimator).__name__}."
            )
    return estimator, X


class Chunk(NamedTuple):
    """Samples of equal length. `gold` pairs the targets with which rows are complete."""

    rows: np.ndarray
    size: int
    hard: Probabilities
    soft: Probabilities
    gold: tuple[Probabilities, Tensor] | None


class Predictions:
    """Iterates once over the chunks; afterwards `rates` gives the rate rules."""

    def __init__(self, estimator: Any, X: Any, y: Any, constraints: Any) -> None:
        self.estimator, X = innermost(estimator, X)
        self.samples = self.estimator._prediction_samples(X, y)
        if not len(self.samples.rows):
            raise ValueError("X has no sample.")
        self.outputs = self.estimator._outputs()
        constraints = self.estimator.constraints if constraints is None else constraints
        if not list_rules(constraints):
            raise ValueError(
                "There are no constraints to check: the estimator has none, and "
                "none were passed."
            )
        groups = self.estimator._schema["groups"]
        self.rules = self.estimator._bind_rules(
            constraints, self.outputs, self.samples, groups, widen=True
        )
        for rule in self.rules.rules:
            if y is None and getattr(rule, "needs_targets", False):
                raise ValueError(f"The constraint {rule.names[0]} needs y.")
        self._kept: list[tuple[np.ndarray, Tensor, Any]] = []

    def __iter__(self) -> Iterator[Chunk]:
        outputs, decode = self.outputs, self.estimator._decoder(self.outputs)
        for scores, batch in self.estimator._scores(
            self.samples, outputs, len(self.rules)
        ):
            views = zip(
                outputs.indicators(decode(scores, batch), batch),
                outputs.probabilities(scores, batch),
                [None] * len(batch.parts)
                if batch.targets is None
                else outputs.gold(batch),
                strict=True,
            )
            for part, (hard, soft, gold) in zip(batch.parts, views, strict=True):
                if self.rules.has_rates:
                    self._keep(part.rows, hard)
                yield Chunk(
                    part.rows, len(part.rows) * (part.length or 1), hard, soft, gold
                )

    def _keep(self, rows: np.ndarray, p: Probabilities) -> None:
        # A rate needs all predictions at once. Each word of a sentence becomes a row.
        last = p.tensor.ndim - 2
        targets = None if p.targets is None else p.targets.flatten(0, last).cpu()
        self._kept.append((rows, p.tensor.flatten(0, last).bool().cpu(), targets))

    def rates(
        self, weights: np.ndarray | None = None
    ) -> Iterator[tuple[BoundRule, slice, Probabilities]]:
        """Yield each rate rule, its place among the K, and all hard predictions."""
        if not self._kept:
            return
        row_chunks, indicators, targets = zip(*self._kept, strict=True)
        rows = np.concatenate(row_chunks)
        # Words stand in one long sentence, so that a rule sees its usual axes.
        shape = (-1,) if self.estimator._n_axes == 1 else (1, -1)

        def fetch(name: Any) -> Any:
            values = self.samples.context(name, rows).reshape(shape)
            return torch.from_numpy(values) if values.dtype.kind in "biuf" else values

        p = Probabilities._of(
            torch.cat(indicators).unflatten(0, shape).double(), self.outputs.labels
        )
        p.context = Context(self.samples.context_names, fetch)
        p.targets = (
            None if targets[0] is None else torch.cat(targets).unflatten(0, shape)
        )
        if weights is not None and self.estimator._n_axes == 1:
            p._weights = torch.from_numpy(weights[rows])
        for rule, span in zip(self.rules.rules, self.rules.spans, strict=True):
            if rule.is_rate:
                yield rule, span, p
