"""Outputs whose parts are labels: of a sample, or of each of its words."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from .._inputs import Batch, Part
from .._losses import cross_entropy, log_loss
from .._targets import ClassTargets, LabelTargets, TableTargets
from .._utils import as_array, like
from ..constraints import BoundMonotone, LabelIndex, Probabilities, safe_log
from ..structures import (
    Classes,
    Distribution,
    Evidence,
    LabelSets,
    Propositions,
    SeveralClasses,
    Structure,
    conditions_in,
    has_no_output,
    no_output,
)
from ._calibration import best_temperature
from ._enforcing import some_of
from ._monotone import Locate, label_effects
from ._outputs import Choices, Sharpen, StructuredOutputs
from ._part_probabilities import PartProbabilities

# With 0.5% of Few-NERD's labels, this raises exact match from 44.2 to 46.7 on development
# data. Anything from 0.1 to 1 did about as well.
_PRIOR = 0.15


class LabelOutputs(StructuredOutputs[Tensor]):
    """The module gives a score to each label. A subclass may derive other parts."""

    def __init__(
        self,
        labels: LabelIndex,
        space: Structure,
        choices: Choices,
        threshold: object = 0.5,
    ) -> None:
        super().__init__(labels, space, choices)
        self.threshold = threshold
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
            chosen = by_output[..., i, None]
            known[..., span] = np.where(
                chosen < 0, -1, chosen == np.arange(span.stop - span.start)
            )
        return known if allowed is None else known * allowed

    def codes(self, chosen: np.ndarray) -> np.ndarray:
        if self.is_set:
            return chosen
        codes = [chosen[..., span].argmax(-1) for span in self.spans]
        return codes[0] if len(codes) == 1 else np.stack(codes, -1)

    def known_of(self, batch: Batch) -> np.ndarray:
        return self.known(batch.gold, batch.source.allowed_of(batch.rows))

    def under_rules(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> Distribution:
        """Bind the scores of the parts to the outputs that satisfy all enforced rules."""
        valid = self.distribution(self.valid.structure, scores, batch)
        return (
            valid.given(self.known_of(batch))
            if given and batch.codes is not None
            else valid
        )

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        model = self.distribution(self.model, self.part_scores(scores), batch)
        is_plain = batch.source.is_whole_and_valid
        return _total(
            self.loss(model, self.known_of(batch), is_one_valid_output=is_plain), batch
        )

    def prior(self, scores: Tensor, batch: Batch) -> Tensor | None:
        """Penalise scores far from their mean, with a weight that fades as the labels grow.

        Rules leave gold few rivals, so a few labels are soon learned by heart.
        """
        is_coupled = self.choices.on_valid and isinstance(
            self.space, LabelSets | SeveralClasses
        )
        if not is_coupled or self.loss.hinge is not None or not self.valid.formulas:
            return None
        centred = scores - scores.detach().mean(0)
        if not centred.sum().isfinite():
            centred = centred.nan_to_num(0, 0, 0)
        weight = _PRIOR * batch.share / len(batch.source.rows)
        return weight * _total(torch.linalg.vecdot(centred, centred), batch)

    def breaks_rules(self, batch: Batch) -> np.ndarray:
        known = self.known_of(batch)
        anything = self.distribution(self.model, torch.zeros(known.shape), batch)
        is_broken = has_no_output(anything.given(known).argmax())
        if is_broken.any() and self.valid.conditions:
            self.valid.refuse_empty(
                has_no_output(anything.argmax()), anything, batch.rows
            )
        return is_broken

    def logits(self, scores: Tensor) -> Tensor:
        parts, temperature = self.part_scores(scores), self.temperature
        if isinstance(temperature, np.ndarray):
            return parts / like(temperature, parts)
        return parts if temperature == 1 else parts / temperature

    def gains(self, scores: Tensor) -> Tensor:
        """Return what each part adds to an output, where predictions are concerned."""
        if not np.any(self.cutoffs):
            return self.part_scores(scores)
        return self.logits(scores).cpu().double() - torch.as_tensor(self.cutoffs)

    def likeliest(self, scores: Tensor, batch: Batch) -> np.ndarray:
        return self.codes(
            self.distribution(self.model, self.gains(scores), batch).argmax()
        )

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        if self.choices.enforces:
            return self.best(self.gains(scores), batch, given=given)
        bare = self.distribution(self.space, self.gains(scores), batch)
        return self.codes(bare.given(self.known_of(batch) if given else None).argmax())

    def best(self, gains: Tensor, batch: Batch, *, given: bool = False) -> np.ndarray:
        return self.codes(self.top_k(gains, batch, 1, given=given)[:, 0])

    def top_k(
        self, gains: Tensor, batch: Batch, k: int, *, given: bool = False
    ) -> np.ndarray:
        """Return the k best outputs under all enforced rules, with -1 where there are fewer."""
        valid, limit = (
            self.under_rules(gains, batch, given=given),
            self.choices.time_limit,
        )
        chosen = self.valid.top_k(valid, k, batch.rows, limit)
        if not self.functions.rules:
            return chosen
        if (known := self.allowed_classes(batch)) is not None:
            chosen = valid.given(known).top_k(k)
            if (has_none := has_no_output(chosen)).any():
                raise no_output(
                    batch.rows[has_none], self.functions.names + self.valid.names, False
                )
            return chosen
        groups = np.repeat(
            range(len(self.spans)), [x.stop - x.start for x in self.spans]
        )
        if gains.ndim == 3:
            groups = groups + len(self.spans) * np.arange(gains.shape[1])[:, None]
        for part in batch.parts:
            self.probe_functions(part)
            best = self._candidates(part, None, batch.tensor(chosen[part.span, 0]))
            if len(
                broken := np.flatnonzero(self.functions.broken(best).any(1) | (k > 1))
            ):
                rows = np.arange(len(batch))[part.span][broken]
                chosen[rows] = self.functions.search(
                    valid[rows],
                    some_of(part, broken),
                    self._candidates,
                    k,
                    limit,
                    None if self.is_set else groups,
                )
        return chosen

    def _candidates(self, part: Part, places: object, values: Tensor) -> Probabilities:
        whole = self.by_label(
            values if part.length is None else values[:, : part.length]
        )
        return LabelOutputs.view(self, part, lambda _: whole, hard=True)

    def probe_functions(self, part: Part) -> None:
        shape = (self.n_parts,) if part.length is None else (part.length, self.n_parts)
        self.functions.probe(part, self._candidates, shape)

    def allowed_classes(self, batch: Batch) -> np.ndarray | None:
        """Return what the functions say of each class as evidence, if an output is one."""
        if not (self.functions.rules and isinstance(self.space, Classes)):
            return None
        self.probe_functions(part := batch.parts[0])
        tried = (
            batch.tensor(np.eye(1, self.n_parts, i).repeat(len(batch), 0))
            for i in range(self.n_parts)
        )
        is_broken = [
            self.functions.broken(self._candidates(part, None, x)).any(1) for x in tried
        ]
        return np.column_stack(is_broken).astype(np.int8) - 1

    def teaching_loss(
        self, student: Tensor, teacher: Tensor, batch: Batch, sharpen: Sharpen | None
    ) -> Tensor:
        valid = self.under_rules(self.part_scores(teacher), batch, given=True)
        valid = replace(valid, structure=self.valid.summable)
        model = self.distribution(self.model, self.part_scores(student), batch)
        if self.loss.hinge is not None or sharpen is None:
            # A hinge loss leaves no probabilities to sharpen, so the best output is taught.
            return _total(self.loss(model, valid.argmax()), batch)
        losses = cross_entropy(model, sharpen(valid, batch))
        if valid.evidence.known is not None or self.valid.conditions:
            losses = losses.where(valid.log_partition() > -torch.inf, 0)
        return _total(losses, batch)

    @property
    def class_members(self) -> np.ndarray | None:
        if not isinstance(self.space, Classes) or self.unit != "sample":
            return None
        return self.by_label(torch.eye(self.n_parts)).numpy() > 0

    def voting_loss(
        self, scores: Tensor, votes: np.ndarray, weights: np.ndarray, batch: Batch
    ) -> Tensor:
        model = self.distribution(self.model, self.logits(scores), batch)
        wanted = model.rescored(like(np.log(votes + 1e-9), scores))
        losses = cross_entropy(model, wanted.marginals())
        if self.valid.conditions:
            losses = losses.where(wanted.log_partition() > -torch.inf, 0)
        return _total(losses * like(weights, scores), batch)

    def marginals(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        """Return the model's probability of each part, for prediction."""
        model = self.distribution(self.model, self.logits(scores), batch)
        if given := given and batch.codes is not None:
            model = model.given(self.known_of(batch))
        if (allowed := self.allowed_classes(batch)) is not None:
            model = model.given(allowed)
            # This raises for a sample without any class.
            self.best(self.gains(scores), batch)
        marginals = as_array(model.marginals())
        if not self.choices.on_valid:
            return marginals
        if self.valid.conditions or given:
            self.valid.refuse_empty(
                as_array(model.log_partition()) == -np.inf, model, batch.rows
            )
        if not isinstance(self.space, LabelSets | SeveralClasses):
            return marginals
        if self.valid.is_summed.all():
            return self.valid.projection.in_order(marginals).astype(marginals.dtype)
        facts = self.valid.facts(batch.context)
        return self.valid.projection(marginals, Evidence(facts=facts)).astype(
            marginals.dtype
        )

    def calibrate(self, scored: list[tuple[Tensor, Batch]]) -> None:
        """Give each independent output a temperature of its own."""
        by_factor = defaultdict(list)
        for scores, batch in scored:
            model = self.distribution(self.model, self.part_scores(scores), batch)
            for i, (factor, parts) in enumerate(model.factors()):
                by_factor[i].append((factor, self.known_of(batch)[..., parts]))
        self.adjustments.temperature = temperatures = np.ones(self.n_parts)
        for i, (_, parts) in enumerate(self.model.independent_factors()):
            temperatures[parts] = best_temperature(
                functools.partial(_tempered_loss, by_factor[i])
            )

    def monotone_effects(
        self, rules: Sequence[BoundMonotone], locate: Locate
    ) -> dict[int, np.ndarray]:
        return label_effects(self, rules, locate)

    def adjusted(self, scores: Tensor) -> Tensor:
        offsets = self.adjustments.offsets
        return (
            scores
            if offsets is None
            else scores + like(self.label_offsets(offsets), scores)
        )

    def _soft(self, scores: Tensor, batch: Batch, scale: str) -> Tensor:
        model = self.distribution(self.model, self.logits(scores), batch)
        if scale == "p":
            return self.by_label(model.marginals())
        return model.log_marginals(of_not=scale == "log_not")

    def probabilities(self, scores: Tensor, batch: Batch) -> Iterator[Probabilities]:
        whole = functools.cache(functools.partial(self._soft, scores, batch))
        for part in batch.parts:
            yield self.view(part, functools.partial(_of_part, whole, part), hard=False)

    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        whole = self.by_label(batch.tensor(self.known(codes) == 1))
        for part in batch.parts:
            yield self.view(
                part, functools.partial(_of_part, lambda _: whole, part), hard=True
            )

    def view(
        self, part: Part, compute: Callable[[str], Tensor], *, hard: bool
    ) -> Probabilities:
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

    def __init__(
        self, targets: ClassTargets, choices: Choices, threshold: object
    ) -> None:
        members: Any = targets.members
        super().__init__(targets.labels, Classes(members.shape[0], members), choices)
        self._members, self.n_parts = members, members.shape[0]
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

    def exact_constraints(self) -> list[str]:
        """Without a sum over rules, those that every class obeys are still exact."""
        if self.choices.on_valid:
            return super().exact_constraints()
        pairs = zip(self.valid.names, self.valid.statements, strict=True)
        plain = {name: x for name, x in pairs if not conditions_in([x])}
        logic = Propositions(list(plain.values()), len(self.labels))
        return list(
            itertools.compress(
                plain, logic.broken_in(self._members.toarray()).sum(0) == 0
            )
        )

    def _soft(self, scores: Tensor, batch: Batch, scale: str) -> Tensor:
        p = super()._soft(scores, batch, "p")
        return p if scale == "p" else safe_log(p if scale == "log" else 1 - p)

    def view(
        self, part: Part, compute: Callable[[str], Tensor], *, hard: bool
    ) -> Probabilities:
        p = super().view(part, compute, hard=hard)
        if (codes := part.batch.codes) is not None:
            nodes = self.by_label(part.batch.tensor(self.known(codes) == 1))
            p.targets = nodes.masked_fill(part.batch.tensor(codes)[:, None] < 0, -1)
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


def _tempered_loss(
    problems: list[tuple[Distribution, np.ndarray]], temperature: float
) -> float:
    losses = (
        log_loss(x.rescored(x.scores / temperature), gold) for x, gold in problems
    )
    return sum(float(loss.sum()) for loss in losses)


def _of_part(whole: Callable[[str], Tensor], part: Part, scale: str) -> Tensor:
    return part.of(whole(scale))


def _total(losses: Tensor, batch: Batch) -> Tensor:
    return losses.sum() if batch.weights is None else batch.weights @ losses
