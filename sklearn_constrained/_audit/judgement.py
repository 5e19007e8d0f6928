"""Apply rules to a model's predictions, a chunk at a time."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_scalar
from torch import Tensor

from sklearn_constrained._audit.predictions import Chunk, Predictions
from sklearn_constrained._core.rules.bound_rules import bind
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.probing import reading_other_rows
from sklearn_constrained._core.rules.protocol import BoundRule, Constraints
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.rules.tally import Tally
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.sentences.encoded import Sentences


class Judgement:
    """Predictions under some rules. Iterate once over its chunks, then ask for aggregates."""

    # The weight of each sample in the aggregates.
    weights: np.ndarray | None = None

    def __init__(
        self,
        predictions: Predictions,
        constraints: Constraints,
        *,
        has_targets: bool,
        tolerance: float | None = None,
    ) -> None:
        scope = predictions.head.scope
        if tolerance is not None:
            check_scalar(tolerance, "tolerance", Real, min_val=0)
            if scope.is_discrete:
                raise ValueError("tolerance is for predictions that are numbers.")
        self.tolerance = tolerance
        self.predictions = predictions
        self.samples = samples = predictions.samples
        self.has_targets = has_targets
        # Empty sentences are samples too, though they are in no chunk.
        rows = samples.rows
        self.n_samples = len(getattr(samples, "sentences", rows))
        if not len(rows):
            raise ValueError("X has no sample.")
        rules = predictions.rules if constraints is None else Rules(constraints)
        if not rules:
            raise ValueError(
                "There are no constraints to check: the estimator has none, and "
                "none were passed."
            )
        scope = replace(
            scope,
            groups=predictions.groups,
            context=self.context(rows),
            widen=True,
            is_new=False,
        )
        self.rules = bind(rules, scope)
        self.aggregates = [x for x in self.rules.rules if x.is_aggregate]
        if self.aggregates and scope.unit == "arc":
            raise ValueError(
                f"{self.aggregates[0].names[0]} cannot be audited on trees, since a rule sees "
                "only sentences of one length."
            )
        self._kept: list[tuple[np.ndarray, Tensor, Tensor | None]] = []

    def context(self, rows: np.ndarray) -> Context:
        columns = self.predictions.columns
        if columns is None:
            return self.samples.flat_context(rows)
        return Context(columns, rows)

    def __iter__(self) -> Iterator[Chunk]:
        predictions = self.predictions
        rules = self.rules
        tolerance = self.tolerance
        judged: dict[object, Tensor] = {}
        for rule in rules.rules:
            values = rule.judge(predictions) if isinstance(rule, Described) else None
            if values is not None:
                judged[rule] = torch.from_numpy(values)
        for i, chunk in enumerate(predictions.chunks(len(rules.by_sample))):
            rows, _, hard, soft, gold, *_ = chunk
            soft._judged = amounts = {rule: x[rows] for rule, x in judged.items()}
            hard._judged = (
                amounts if tolerance else {k: x > 0 for k, x in amounts.items()}
            )
            if i == 0 and len(rows) < len(self.samples.rows):
                self._refuse_reading_other_rows(chunk)
            for p in (hard, soft, gold[0]) if gold else (hard, soft):
                p._tolerance = tolerance
                if predictions.columns is not None:
                    p.context = self.context(rows)
            if self.aggregates:
                self._keep(rows, hard)
            yield chunk

    def _refuse_reading_other_rows(self, chunk: Chunk) -> None:
        predictions = self.predictions
        names = reading_other_rows(
            self.rules, predictions.head, chunk.batch, chunk.codes, predictions.columns
        )
        if names:
            raise ValueError(
                f"The value of the constraint {names[0]} for a sample depends on other "
                f"samples, but rules see only {len(chunk.rows)} at a time. Judge fewer at "
                "once, or state it as a RateConstraint, which sees all."
            )

    def _keep(self, rows: np.ndarray, p: Probabilities) -> None:
        # An aggregate needs all predictions at once. Each word of a sentence becomes a row.
        last = p.tensor.ndim - 2
        targets = None if p.targets is None else p.targets.flatten(0, last).cpu()
        values = p.tensor.flatten(0, last).cpu()
        self._kept.append(
            (rows, values.bool() if self.rules.scope.is_discrete else values, targets)
        )

    @cached_property
    def all_predictions(self) -> Probabilities:
        """The hard predictions of all chunks, for the aggregates."""
        row_chunks, indicators, targets = zip(*self._kept, strict=True)
        rows = np.concatenate(row_chunks)
        are_words = isinstance(self.samples, Sentences)
        # Words stand in one long sentence, so that a rule sees its usual axes.
        shape = (1, -1) if are_words else (-1,)
        scope = self.rules.scope
        values = torch.cat(indicators).unflatten(0, shape).double()
        p = Probabilities._of(values, scope.labels)
        p.context = self.context(rows)
        if targets[0] is not None:
            p.targets = torch.cat(targets).unflatten(0, shape)
        if self.weights is not None and not are_words:
            p._weights = torch.from_numpy(self.weights[rows])
        return p


@dataclass
class Findings:
    """What a report will say, while the rules fill it in."""

    judgement: Judgement
    predicted: Tally
    gold: Tally
    # The number of samples or words, and each sample's class if an output is one.
    size: int
    classes: np.ndarray
    # In chunks: the size, the sample and the constraint of each violation.
    broken: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    # For each constraint, the fields of its `ConstraintSummary`.
    rows: list[dict[str, Any]]
    # The report's further tables, each by the names of the rules.
    tables: defaultdict[str, dict[str, Any]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    def rows_of(self, rule: BoundRule) -> list[dict[str, object]]:
        """Return the summaries of a rule's constraints, to be filled in."""
        return self.rows[self.judgement.rules.spans[rule]]


class Described(BoundRule):
    """A rule of which a report says more than how often it is broken."""

    def judge(self, predictions: Predictions) -> np.ndarray | None:
        """Return its value for each sample, if that takes other predictions too."""
        return None

    @classmethod
    @abstractmethod
    def describe(cls, rules: Sequence[Self], findings: Findings) -> None:
        """Add to the findings what there is to say of `rules`, which are all of this kind."""
