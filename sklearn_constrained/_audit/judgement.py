"""Apply rules to a model's predictions, a chunk at a time."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar
from torch import Tensor

from sklearn_constrained._audit.predictions import Chunk, Predictions
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.probing import rules_across_rows
from sklearn_constrained._core.rules.protocol import BoundRule, Constraints, Scope
from sklearn_constrained._core.rules.rules import list_rules
from sklearn_constrained._data.columns import Context
from sklearn_constrained._features.monotone.audit import wrong_steps
from sklearn_constrained._features.monotone.rules import BoundMonotone


class Judgement:
    """Predictions under some rules. Iterate once over its chunks, then ask for `rates`."""

    def __init__(
        self,
        predictions: Predictions,
        constraints: Constraints,
        *,
        has_targets: bool,
        tolerance: float | None = None,
    ) -> None:
        if tolerance is not None:
            check_scalar(tolerance, "tolerance", Real, min_val=0)
            if predictions.outputs.unit != "number":
                raise ValueError("tolerance is for predictions that are numbers.")
        self.tolerance = tolerance
        self.predictions = predictions
        self.samples = predictions.samples
        self.has_targets = has_targets
        # Empty sentences are samples too, though they are in no chunk.
        self.n_samples = len(getattr(self.samples, "sentences", self.samples.rows))
        if not len(self.samples.rows):
            raise ValueError("X has no sample.")
        constraints = predictions.constraints if constraints is None else constraints
        if not list_rules(constraints):
            raise ValueError(
                "There are no constraints to check: the estimator has none, and "
                "none were passed."
            )
        outputs = predictions.outputs
        context = self.context(self.samples.rows)
        scope = Scope(
            outputs.labels, outputs.unit, predictions.groups, context, widen=True
        )
        self.rules = RuleSet(constraints, scope)
        if outputs.unit == "arc" and self.rules.is_rate.any():
            raise ValueError(
                "A rate on trees cannot be audited, since a rule sees only sentences of "
                "one length."
            )
        self._kept: list[tuple[np.ndarray, Tensor, Any]] = []

    def context(self, rows: np.ndarray) -> Context:
        columns = self.predictions.columns
        return (
            self.samples.flat_context(rows)
            if columns is None
            else Context(columns, rows)
        )

    def __iter__(self) -> Iterator[Chunk]:
        monotone = (x for x in self.rules.rules if isinstance(x, BoundMonotone))
        steps = {rule: wrong_steps(rule, self.predictions) for rule in monotone}
        for i, chunk in enumerate(self.predictions.chunks(len(self.rules.by_sample))):
            chunk.soft._wrong_steps = {
                k: torch.from_numpy(x[chunk.rows]) for k, x in steps.items()
            }
            chunk.hard._wrong_steps = {
                k: x if self.tolerance else x > 0
                for k, x in chunk.soft._wrong_steps.items()
            }
            if i == 0 and len(chunk.rows) < len(self.samples.rows):
                self._refuse_rules_across_rows(chunk)
            for p in (chunk.hard, chunk.soft, *(chunk.gold or ())[:1]):
                p._tolerance = self.tolerance
                if self.predictions.columns is not None:
                    p.context = self.context(chunk.rows)
            if self.rules.is_rate.any():
                self._keep(chunk.rows, chunk.hard)
            yield chunk

    def _refuse_rules_across_rows(self, chunk: Chunk) -> None:
        if names := rules_across_rows(
            self.rules,
            self.predictions.outputs,
            chunk.batch,
            chunk.codes,
            self.predictions.columns,
        ):
            raise ValueError(
                f"The value of the constraint {names[0]} for a sample depends on other "
                f"samples, but rules see only {len(chunk.rows)} at a time. Judge fewer at "
                "once, or state it as a RateConstraint, which sees all."
            )

    def _keep(self, rows: np.ndarray, p: Probabilities) -> None:
        # A rate needs all predictions at once. Each word of a sentence becomes a row.
        last = p.tensor.ndim - 2
        targets = None if p.targets is None else p.targets.flatten(0, last).cpu()
        values = p.tensor.flatten(0, last).cpu()
        self._kept.append(
            (rows, values if p._unit == "number" else values.bool(), targets)
        )

    def rates(
        self, weights: np.ndarray | None = None
    ) -> Iterator[tuple[BoundRule, slice, Probabilities]]:
        """Yield each rate rule, its place among the K, and all hard predictions."""
        if not self._kept:
            return
        row_chunks, indicators, targets = zip(*self._kept, strict=True)
        rows = np.concatenate(row_chunks)
        outputs = self.predictions.outputs
        by_sample = outputs.unit in ("sample", "number")
        # Words stand in one long sentence, so that a rule sees its usual axes.
        shape = (-1,) if by_sample else (1, -1)
        p = Probabilities._of(
            torch.cat(indicators).unflatten(0, shape).double(), outputs.labels
        )
        p.context = self.context(rows)
        p.targets = (
            None if targets[0] is None else torch.cat(targets).unflatten(0, shape)
        )
        if weights is not None and by_sample:
            p._weights = torch.from_numpy(weights[rows])
        for rule, span in self.rules:
            if rule.is_rate:
                yield rule, span, p
