"""Outputs whose parts are labels: of a sample, or of each of its words."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from .._inputs import Batch
from .._losses import cross_entropy, log_loss
from .._targets import ClassTargets, LabelTargets, TableTargets
from .._utils import as_array, like
from ..constraints import LabelIndex, Probabilities, safe_log
from ..structures import (
    Classes,
    Evidence,
    LabelSets,
    Propositions,
    SeveralClasses,
    Structure,
    ValidOutputs,
    conditions_in,
)
from ._calibration import best_temperature
from ._outputs import Choices, Outputs, PartProbabilities

# Anything from 0.1 to 1 did about as well on development data.
_PRIOR = 0.15


class LabelOutputs(Outputs):
    """The module gives a score to each label. A subclass may derive other parts."""

    def __init__(
        self,
        labels: LabelIndex,
        space: Structure,
        choices: Choices,
        threshold: Any = 0.5,
    ) -> None:
        super().__init__(labels, space, choices)
        self.threshold = threshold
        self.n_scores = len(labels)
        self.n_parts = len(labels)
        self.is_set = isinstance(space, LabelSets)
        # What a part's score must exceed to be predicted.
        self.cutoffs = special.logit(threshold) if self.is_set else 0.0
        self.spans = list(labels.spans.values())

    def part_scores(self, scores: Tensor) -> Tensor:
        return scores

    def by_label(self, by_part: Tensor) -> Tensor:
        return by_part

    def label_offsets(self, offsets: np.ndarray) -> np.ndarray:
        """Return what moves each label's score by its offset, in the module's terms."""
        return offsets

    def known(self, codes: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """Turn codes into evidence on the parts."""
        if self.is_set:
            return codes
        by_output = codes[..., None] if len(self.spans) == 1 else codes
        known = np.empty((*by_output.shape[:-1], self.n_parts), np.int8)
        for i, span in enumerate(self.spans):
            own = by_output[..., i, None]
            known[..., span] = np.where(
                own < 0, -1, own == np.arange(span.stop - span.start)
            )
        return known if allowed is None else known * allowed

    def codes(self, chosen: np.ndarray) -> np.ndarray:
        if self.is_set:
            return chosen
        codes = [chosen[..., span].argmax(-1) for span in self.spans]
        return codes[0] if len(codes) == 1 else np.stack(codes, -1)

    def gold_evidence(
        self, batch: Batch, valid: ValidOutputs | None = None
    ) -> Evidence:
        return self.evidence(batch, valid).knowing(self._known_of(batch))

    def _known_of(self, batch: Batch) -> np.ndarray | None:
        if batch.codes is None:
            return None
        return self.known(batch.codes, batch.source.allowed_of(batch.rows))

    def forward(self, scores: Tensor, batch: Batch) -> Tensor:
        problem = self.model, self.part_scores(scores), self.gold_evidence(batch)
        return _total(
            self.loss(*problem, is_one_valid_output=batch.source.is_whole_and_valid),
            batch,
        )

    def prior(self, scores: Tensor, batch: Batch) -> Tensor | float:
        """Keep scores near their mean, with a weight that fades as the labels grow.

        Rules leave gold few rivals, so a few labels are soon learned by heart.
        """
        is_coupled = self.choices.on_valid and isinstance(
            self.space, LabelSets | SeveralClasses
        )
        if not is_coupled or self.loss.hinge is not None or not self.valid.formulas:
            return 0.0
        spread = (scores - scores.mean(0)).nan_to_num(0, 0, 0).square().sum(1)
        return _PRIOR / len(batch.source.rows) * _total(spread, batch)

    def breaks_rules(self, batch: Batch) -> np.ndarray:
        evidence: Any = self.gold_evidence(batch)
        zeros = np.zeros(evidence.known.shape)
        is_empty = _is_empty(self.model.maximise(zeros, evidence))
        if is_empty.any() and self.valid.conditions:
            anything = evidence.knowing(None)
            has_none = _is_empty(self.model.maximise(zeros, anything))
            self.valid.refuse_empty(has_none, zeros, anything, batch.rows)
        return is_empty

    def gains(self, scores: Tensor) -> np.ndarray:
        """Return what each part adds to an output, where predictions are concerned."""
        parts = as_array(self.part_scores(scores))
        return parts - self.cutoffs if np.any(self.cutoffs) else parts

    def decode(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        evidence = Evidence(self._known_of(batch) if given else None, batch.lengths)
        return self.codes(self.space.maximise(self.gains(scores), evidence))

    def enforce(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        evidence = (self.gold_evidence if given else self.evidence)(batch, self.valid)
        return self.best(self.gains(scores), evidence, batch)

    def likeliest(self, scores: Tensor, batch: Batch) -> np.ndarray:
        return self.codes(self.model.maximise(self.gains(scores), self.evidence(batch)))

    def best(self, gains: np.ndarray, evidence: Evidence, batch: Batch) -> np.ndarray:
        return self.codes(
            self.valid.best(gains, evidence, batch.rows, self.choices.time_limit)
        )

    def teaching_loss(
        self, student: Tensor, teacher: Tensor, batch: Batch, sharpen: Any
    ) -> Tensor:
        valid, scores = self.valid, self.part_scores(teacher)
        evidence = self.gold_evidence(batch, valid)
        if self.loss.hinge is not None:
            # A hinge loss leaves no probabilities to sharpen, so the best output is taught.
            chosen = valid.summable.maximise(as_array(scores), evidence)
            known = np.where(
                _is_empty(chosen).reshape(-1, *[1] * (chosen.ndim - 1)), -1, chosen
            )
            losses = self.loss(
                self.model, self.part_scores(student), evidence.knowing(known)
            )
            return _total(losses, batch)
        target = sharpen(
            lambda own: valid.summable.marginals(own, evidence), scores, batch
        )
        losses = cross_entropy(
            self.model, self.part_scores(student), target, evidence.knowing(None)
        )
        if evidence.known is not None or valid.conditions:
            losses = losses.where(
                valid.summable.log_partition(scores, evidence) > -torch.inf, 0
            )
        return _total(losses, batch)

    def marginals(self, scores: Tensor, batch: Batch) -> np.ndarray:
        """Return the model's probability of each part, for prediction."""
        scores, evidence = self.tempered(self.part_scores(scores)), self.evidence(batch)
        marginals = as_array(self.model.marginals(scores, evidence))
        if not self.choices.on_valid:
            return marginals
        if self.valid.conditions:
            is_empty = as_array(self.model.log_partition(scores, evidence)) == -np.inf
            self.valid.refuse_empty(is_empty, as_array(scores), evidence, batch.rows)
        if not isinstance(self.space, LabelSets | SeveralClasses):
            return marginals
        if self.valid.is_summed.all():
            return self.valid.projection.in_order(marginals).astype(marginals.dtype)
        return self.valid.projection(marginals, evidence).astype(marginals.dtype)

    def tempered(self, scores: Tensor) -> Tensor:
        if (temperatures := self.adjustments.temperatures) is None:
            return scores
        return scores / like(self.adjustments.growth * temperatures, scores)

    def calibrate(self, scored: list[tuple[Tensor, Batch]]) -> None:
        super().calibrate(scored)
        temperatures = np.ones(self.n_parts)
        problems = [(scores, self.gold_evidence(batch)) for scores, batch in scored]
        for factor, columns in self.model.independent_factors():
            own = [
                (s[..., columns], evidence.of_parts(columns))
                for s, evidence in problems
            ]
            temperatures[columns] = best_temperature(
                lambda t, f=factor, own=own: sum(
                    float(log_loss(f, s / t, e).sum()) for s, e in own
                )  # type: ignore[misc]
            )
        self.adjustments.temperatures = temperatures

    def adjusted(self, scores: Tensor) -> Tensor:
        offsets = self.adjustments.offsets
        return (
            scores
            if offsets is None
            else scores + like(self.label_offsets(offsets), scores)
        )

    def _soft(self, scores: Tensor, batch: Batch, scale: str) -> Tensor:
        scores = self.part_scores(scores)
        if self.scale_for_rules != 1:
            cutoffs = like(np.asarray(self.cutoffs), scores)
            scores = cutoffs + self.scale_for_rules * (scores - cutoffs)
        problem = scores, self.evidence(batch)
        if scale == "p":
            return self.by_label(self.model.marginals(*problem))
        return self.model.log_marginals(*problem, of_not=scale == "log_not")

    def probabilities(self, scores: Tensor, batch: Batch) -> Iterator[Probabilities]:
        whole = functools.cache(functools.partial(self._soft, scores, batch))
        for part in batch.parts:
            yield self.view(
                part, lambda scale, part=part: part.of(whole(scale)), hard=False
            )

    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        whole = self.by_label(batch.tensor(self.known(codes) == 1))
        for part in batch.parts:
            yield self.view(part, lambda _, part=part: part.of(whole), hard=True)

    def view(self, part: Any, compute: Any, *, hard: bool) -> Probabilities:
        p = PartProbabilities(part, self.labels, compute, hard=hard)
        p._threshold = self.threshold
        return p

    def are_finite(self, scores: Tensor) -> bool:
        return bool(scores.max() < torch.inf)


class TwoClassOutputs(LabelOutputs):
    """The module gives one logit, that of the second class against the first."""

    def __init__(self, labels: LabelIndex, choices: Choices, threshold: float) -> None:
        super().__init__(labels, Classes(2), choices)
        self.n_scores, self.cutoffs = 1, np.array([0, special.logit(threshold)])

    def part_scores(self, scores: Tensor) -> Tensor:
        return functional.pad(scores, (1, 0))

    def label_offsets(self, offsets: np.ndarray) -> np.ndarray:
        return offsets[1:] - offsets[:1]


class PathOutputs(LabelOutputs):
    """A class is a place in a taxonomy, and scores the sum of the nodes on its path."""

    def __init__(self, targets: ClassTargets, choices: Choices, threshold: Any) -> None:
        members: Any = targets.members
        super().__init__(targets.labels, Classes(members.shape[0], members), choices)
        self.n_parts = members.shape[0]
        if threshold != 0.5:
            self.cutoffs = np.array([0, special.logit(threshold)])
        self.spans = [slice(0, self.n_parts)]
        self._classes, self._nodes = (
            torch.from_numpy(x.astype(np.int64)) for x in members.nonzero()
        )

    def _add_up(
        self, values: Tensor, sources: Tensor, targets: Tensor, width: int
    ) -> Tensor:
        chosen = values.index_select(1, sources.to(values.device))
        return values.new_zeros(len(values), width).index_add(
            1, targets.to(values.device), chosen
        )

    def part_scores(self, scores: Tensor) -> Tensor:
        return self._add_up(scores, self._nodes, self._classes, self.n_parts)

    def by_label(self, by_part: Tensor) -> Tensor:
        return self._add_up(by_part, self._classes, self._nodes, len(self.labels))

    def exact_constraints(self) -> np.ndarray:
        """Without a sum over rules, those that every class obeys are still exact."""
        if self.choices.on_valid:
            return super().exact_constraints()
        is_plain = np.array(
            [not conditions_in([x]) for x in self.valid.statements], bool
        )
        own = [
            x for x, plain in zip(self.valid.statements, is_plain, strict=True) if plain
        ]
        members = self.space.members.toarray()  # type: ignore[attr-defined]
        is_plain[is_plain] = ~Propositions(own, len(self.labels)).broken_in(
            members
        ).any(0)
        return is_plain

    def _soft(self, scores: Tensor, batch: Batch, scale: str) -> Tensor:
        p = super()._soft(scores, batch, "p")
        return p if scale == "p" else safe_log(p if scale == "log" else 1 - p)

    def view(self, part: Any, compute: Any, *, hard: bool) -> Probabilities:
        p = super().view(part, compute, hard=hard)
        if (codes := part.batch.codes) is not None:
            nodes = self.by_label(part.batch.tensor(self.known(codes) == 1))
            p.targets = nodes.masked_fill(part.batch.targets[:, None] < 0, -1)
        return p


def table_outputs(
    targets: TableTargets, choices: Choices, threshold: Any = 0.5
) -> LabelOutputs:
    labels, threshold = targets.labels, targets.thresholds(threshold)
    if isinstance(targets, LabelTargets):
        return LabelOutputs(labels, LabelSets(len(labels)), choices, threshold)
    if not isinstance(targets, ClassTargets):
        return LabelOutputs(labels, SeveralClasses(labels), choices)
    if targets.members is not None:
        return PathOutputs(targets, choices, threshold)
    if len(labels) == 2:
        return TwoClassOutputs(labels, choices, threshold)
    return LabelOutputs(labels, Classes(len(labels)), choices)


def _is_empty(chosen: np.ndarray) -> np.ndarray:
    return chosen.reshape(len(chosen), -1)[:, 0] < 0


def _total(losses: Tensor, batch: Batch) -> Tensor:
    return losses.sum() if batch.weights is None else batch.weights @ losses
