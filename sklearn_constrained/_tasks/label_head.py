"""Outputs whose parts are labels: of a sample, or of each of its words."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from sklearn_constrained._core.head import Choices, Sharpen, StructuredOutputs
from sklearn_constrained._core.log_loss import cross_entropy, log_loss
from sklearn_constrained._core.rules.enforcing import some_of
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.part_probabilities import PartProbabilities
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._core.structures.valid_outputs import no_output
from sklearn_constrained._core.temperature import best_temperature
from sklearn_constrained._data.batches import Batch, Part
from sklearn_constrained._features.monotone.effects import (
    Locate,
    label_chain,
    label_effects,
)
from sklearn_constrained._features.monotone.rules import BoundMonotone
from sklearn_constrained._features.monotone.settled_labels import by_median, split_off
from sklearn_constrained._features.rates.prices import price_shifts
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import LabelSets, SeveralClasses
from sklearn_constrained._utils.arrays import as_array, as_float64, like

# With 0.5% of Few-NERD's labels, this raises exact match from 44.2 to 46.7 on development
# data. Anything from 0.1 to 1 did about as well.
_PRIOR = 0.15
# Added to a label's score, this outweighs all others, but no rule.
_FORCING = 1e6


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
        """Return what `distribution` takes, which under a `chain` are the labels' scores."""
        return scores if self.chain else self.parts_of(scores)

    def parts_of(self, scores: Tensor) -> Tensor:
        return scores

    def members_of(self, labels: Sequence[int]) -> np.ndarray:
        """Mark, for each of some labels, the parts that make it hold."""
        return np.equal.outer(labels, np.arange(self.n_parts))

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

    def distribution(
        self,
        structure: Structure,
        scores: Tensor,
        batch: Batch,
        *,
        decides: bool = False,
    ) -> Distribution:
        """Bind scores to a structure. If they are gains, it `decides` by its best output."""
        if not self.chain:
            return super().distribution(structure, scores, batch)
        others = self.parts_of(
            scores.index_fill(1, torch.tensor(self.chain, device=scores.device), 0)
        )
        spans = [x.stop for x in self.spans] if len(self.spans) > 1 else []
        outputs = (
            np.array(self.chain)
            if self.is_set
            else np.searchsorted(spans, self.chain, "right")
        )
        rest = super().distribution(structure, others, batch)
        split = split_off(
            rest,
            scores[:, self.chain],
            self.members_of(self.chain),
            outputs,
            decides=decides and not self.is_graded,
        )
        return (
            by_median(split, self.labels.order) if decides and self.is_graded else split
        )

    def under_rules(
        self,
        scores: Tensor,
        batch: Batch,
        *,
        given: bool = False,
        decides: bool = False,
    ) -> Distribution:
        """Bind the scores of the parts to the outputs that satisfy all enforced rules."""
        valid = self.distribution(self.valid.structure, scores, batch, decides=decides)
        return (
            valid.given(self.known_of(batch))
            if given and batch.codes is not None
            else valid
        )

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        model = self.distribution(self.model, self.part_scores(scores), batch)
        is_plain = batch.source.is_whole_and_valid
        return batch.total(
            self.loss(model, self.known_of(batch), is_one_valid_output=is_plain)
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
        return weight * batch.total(torch.linalg.vecdot(centred, centred))

    def breaks_rules(self, batch: Batch) -> np.ndarray:
        known = self.known_of(batch)
        anything = super().distribution(self.model, torch.zeros(known.shape), batch)
        is_broken = has_no_output(anything.given(known).argmax())
        if is_broken.any() and self.valid.conditions:
            self.valid.refuse_empty(
                has_no_output(anything.argmax()), anything, batch.rows
            )
        return is_broken

    def logits(self, scores: Tensor) -> Tensor:
        parts = self.part_scores(scores)
        temperature = self.temperature
        if isinstance(temperature, np.ndarray):
            return parts / like(temperature, parts)
        return parts if temperature == 1 else parts / temperature

    def gains(self, scores: Tensor) -> Tensor:
        """Return what each part adds to an output, where predictions are concerned."""
        if not np.any(self.cutoffs):
            return self.part_scores(scores)
        return self.logits(scores).cpu().double() - torch.as_tensor(self.cutoffs)

    def shifted(self, gains: Tensor, labels: Sequence[int], shifts: Any) -> Tensor:
        """Add to the gains of some labels, for each row."""
        by_label = torch.zeros(len(gains), len(self.labels), dtype=torch.float64)
        by_label[:, labels] = torch.as_tensor(shifts, dtype=torch.float64)
        is_binary = self.n_scores < len(self.labels)
        return gains.cpu().double() + (
            by_label if is_binary else self.part_scores(by_label)
        )

    def priced(self, gains: Tensor, batch: Batch) -> Tensor:
        """Charge the prices of the rates."""
        for prices in self.adjustments.prices or ():
            gains = self.shifted(
                gains, [prices["label"]], price_shifts(prices, batch.context)[:, None]
            )
        return gains

    def forced(
        self, gains: Tensor, batch: Batch, labels: Sequence[int], wanted: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best output with just the `wanted` ones of some labels, and its score."""
        chosen = self.chosen(
            self.shifted(gains, labels, _FORCING * (2.0 * np.array(wanted) - 1)), batch
        )
        is_found = (
            self.by_label(torch.from_numpy(chosen).double()).numpy()[:, labels]
            == wanted
        ).all(1)
        scores = as_float64(self.deciding(gains, batch).scores)
        return chosen, np.where(
            is_found, np.where(chosen > 0, scores, 0).sum(1), -np.inf
        )

    def margins(self, gains: Tensor, batch: Batch, label: int) -> np.ndarray:
        """Return by how much the best output with a label beats the best one without it."""
        return (
            self.forced(gains, batch, [label], [True])[1]
            - self.forced(gains, batch, [label], [False])[1]
        )

    def deciding(self, gains: Tensor, batch: Batch) -> Distribution:
        """Bind gains to the outputs among which `predict` chooses."""
        return self.distribution(
            self.valid.structure if self.choices.enforces else self.space,
            gains,
            batch,
            decides=True,
        )

    def chosen(self, gains: Tensor, batch: Batch) -> np.ndarray:
        """Mark the parts of the best output, under the rules if they are enforced."""
        return (
            self.top_k(gains, batch, 1)[:, 0]
            if self.choices.enforces
            else self.deciding(gains, batch).argmax()
        )

    def likeliest(self, scores: Tensor, batch: Batch) -> np.ndarray:
        return self.codes(
            self.distribution(
                self.model, self.gains(scores), batch, decides=True
            ).argmax()
        )

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        gains = self.priced(self.gains(scores), batch)
        if self.choices.enforces:
            return self.best(gains, batch, given=given)
        bare = self.deciding(gains, batch)
        return self.codes(bare.given(self.known_of(batch) if given else None).argmax())

    def best(self, gains: Tensor, batch: Batch, *, given: bool = False) -> np.ndarray:
        return self.codes(self.top_k(gains, batch, 1, given=given)[:, 0])

    def top_k(
        self, gains: Tensor, batch: Batch, k: int, *, given: bool = False
    ) -> np.ndarray:
        """Return the k best outputs under all enforced rules, with -1 where there are fewer."""
        valid = self.under_rules(gains, batch, given=given, decides=True)
        limit = self.choices.time_limit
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
            return batch.total(self.loss(model, valid.argmax()))
        losses = cross_entropy(model, sharpen(valid, batch))
        if valid.evidence.known is not None or self.valid.conditions:
            losses = losses.where(valid.log_partition() > -torch.inf, 0)
        return batch.total(losses)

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
        return batch.total(losses * like(weights, scores))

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

    def monotone_chain(self, rules: Sequence[BoundMonotone]) -> list[int]:
        return label_chain(self, rules)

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


def _tempered_loss(
    problems: list[tuple[Distribution, np.ndarray]], temperature: float
) -> float:
    losses = (
        log_loss(x.rescored(x.scores / temperature), gold) for x, gold in problems
    )
    return sum(float(loss.sum()) for loss in losses)


def _of_part(whole: Callable[[str], Tensor], part: Part, scale: str) -> Tensor:
    return part.of(whole(scale))
