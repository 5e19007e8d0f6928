"""A head whose parts are labels: of a sample, or of each of its words."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from scipy import special
from torch import Tensor

from sklearn_constrained._core.head import Sharpen, StructuredHead
from sklearn_constrained._core.log_loss import cross_entropy
from sklearn_constrained._core.rules.enforcing import some_of
from sklearn_constrained._core.rules.function_search import FunctionSearch
from sklearn_constrained._core.rules.part_probabilities import PartProbabilities
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._core.structures.valid_outputs import no_output
from sklearn_constrained._data.batches import Batch, Part
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import LabelSets, SeveralClasses
from sklearn_constrained._utils.arrays import as_array, like


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelHead(StructuredHead[Tensor]):
    """The module gives a score to each label. A subclass may derive other parts."""

    # The probability above which a label, or the second of two classes, is predicted.
    threshold: float | np.ndarray = 0.5

    @cached_property
    def n_parts(self) -> int:
        return len(self.labels)

    @cached_property
    def is_set(self) -> bool:
        return isinstance(self.space, LabelSets)

    @cached_property
    def spans(self) -> list[slice]:
        """The parts of each output."""
        return list(self.labels.spans.values())

    @cached_property
    def cutoffs(self) -> np.ndarray | None:
        """What a part's logit must exceed to be predicted, unless that is 0 for all."""
        logits = special.logit(self.threshold)
        if not np.any(logits):
            return None
        return np.asarray(logits if self.is_set else [0, logits])

    def part_scores(self, scores: Tensor) -> Tensor:
        """Turn the module's scores into what `distribution` takes."""
        return scores

    def by_label(self, by_part: Tensor) -> Tensor:
        """Add up, for each label, the values of the parts that make it hold."""
        return by_part

    def known(self, codes: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """Turn codes into evidence on the parts."""
        if self.is_set:
            return codes
        spans = self.spans
        by_output = codes[..., None] if len(spans) == 1 else codes
        known = np.empty((*by_output.shape[:-1], self.n_parts), np.int8)
        for i, span in enumerate(spans):
            chosen = by_output[..., i, None]
            known[..., span] = np.where(
                chosen < 0, -1, chosen == np.arange(span.stop - span.start)
            )
        return known if allowed is None else known * allowed

    def codes(self, chosen: np.ndarray) -> np.ndarray:
        """Turn the parts that hold into codes."""
        if self.is_set:
            return chosen
        codes = [chosen[..., span].argmax(-1) for span in self.spans]
        return codes[0] if len(codes) == 1 else np.stack(codes, -1)

    def known_of(self, batch: Batch) -> np.ndarray:
        return self.known(batch.gold, batch.source.allowed_of(batch.rows))

    def _given(self, distribution: Distribution, batch: Batch) -> Distribution:
        """Keep the outputs that agree with the batch's targets, if it has any."""
        if batch.codes is None:
            return distribution
        return distribution.given(self.known_of(batch))

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        model = self.distribution(self.model, self.part_scores(scores), batch)
        is_plain = batch.source.is_whole_and_valid
        return batch.total(
            self.loss(
                model, self.known_of(batch), batch.counts, is_one_valid_output=is_plain
            )
        )

    def loss_toward(
        self, scores: Tensor, others: Tensor, batch: Batch, sharpen: Sharpen | None
    ) -> Tensor:
        valid = self.valid
        wanted = self.distribution(valid.structure, self.part_scores(others), batch)
        wanted = replace(self._given(wanted, batch), structure=valid.summable)
        model = self.distribution(self.model, self.part_scores(scores), batch)
        if self.loss.hinge is not None or sharpen is None:
            # A hinge loss leaves no probabilities to sharpen, so the best output is taught.
            return batch.total(self.loss(model, wanted.argmax(), batch.counts))
        losses = cross_entropy(model, sharpen(wanted, batch))
        if wanted.evidence.known is not None or valid.conditions:
            losses = losses.where(wanted.log_partition() > -torch.inf, 0)
        return batch.total(losses)

    def breaks_rules(self, batch: Batch) -> np.ndarray:
        known = self.known_of(batch)
        anything = StructuredHead.distribution(
            self, self.model, torch.zeros(known.shape), batch
        )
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
        if self.cutoffs is None:
            return self.part_scores(scores)
        return self.logits(scores).cpu().double() - torch.as_tensor(self.cutoffs)

    def choosing(
        self, structure: Structure, gains: Tensor, batch: Batch
    ) -> Distribution:
        """Bind gains to a structure, such that its best output is the decision."""
        return self.distribution(structure, gains, batch)

    def deciding(self, gains: Tensor, batch: Batch) -> Distribution:
        """Bind gains to the outputs among which `predict` chooses."""
        return self.choosing(
            self.valid.structure if self.choices.enforces else self.space, gains, batch
        )

    def likeliest(self, scores: Tensor, batch: Batch) -> np.ndarray:
        return self.codes(self.choosing(self.model, self.gains(scores), batch).argmax())

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        return self.codes(self.chosen(self.gains(scores), batch, given=given))

    def chosen(self, gains: Tensor, batch: Batch, *, given: bool = False) -> np.ndarray:
        """Mark the parts of the best output, under the rules if they are enforced."""
        if self.choices.enforces:
            return self.top_k(gains, batch, 1, given=given)[:, 0]
        bare = self.deciding(gains, batch)
        return (self._given(bare, batch) if given else bare).argmax()

    def top_k(
        self, gains: Tensor, batch: Batch, k: int, *, given: bool = False
    ) -> np.ndarray:
        """Return the k best outputs under all enforced rules, with -1 where there are fewer."""
        outputs = self.valid
        valid = self.choosing(outputs.structure, gains, batch)
        if given:
            valid = self._given(valid, batch)
        functions = self.choices.functions
        limit = self.choices.time_limit
        chosen = outputs.top_k(valid, k, batch.rows, limit)
        if not functions.rules:
            return chosen
        allowed = self.allowed_classes(batch)
        if allowed is not None:
            chosen = valid.given(allowed).top_k(k)
            has_none = has_no_output(chosen)
            if has_none.any():
                raise no_output(
                    batch.rows[has_none], functions.names + outputs.names, False
                )
            return chosen
        for part in batch.parts:
            self.probe_functions(part)
            best = self._candidates(part, None, batch.tensor(chosen[part.span, 0]))
            broken = np.flatnonzero(functions.broken(best).any(1) | (k > 1))
            if len(broken):
                rows = part.positions[broken]
                chosen[rows] = self.search(valid[rows], some_of(part, broken)).top_k(
                    k, limit
                )
        return chosen

    def search(self, valid: Distribution, part: Part) -> FunctionSearch:
        """Return the search for the outputs of `valid` that break no function."""
        sizes = [x.stop - x.start for x in self.spans]
        groups = np.repeat(range(len(sizes)), sizes)
        if valid.scores.ndim == 3:
            groups = groups + len(sizes) * np.arange(valid.scores.shape[1])[:, None]
        functions = self.choices.functions
        return FunctionSearch(
            functions, valid, part, self._candidates, None if self.is_set else groups
        )

    def _candidates(self, part: Part, places: object, values: Tensor) -> Probabilities:
        """Show a search's outputs to the functions."""
        if part.length is not None:
            values = values[:, : part.length]
        whole = self.by_label(values)
        return LabelHead.view(self, part, lambda _: whole, hard=True)

    def probe_functions(self, part: Part) -> None:
        shape = (self.n_parts,) if part.length is None else (part.length, self.n_parts)
        self.choices.functions.probe(part, self._candidates, shape)

    def allowed_classes(self, batch: Batch) -> np.ndarray | None:
        """Return what the functions say of each class as evidence, if an output is one."""
        functions = self.choices.functions
        if not (functions.rules and isinstance(self.space, Classes)):
            return None
        (part,) = batch.parts
        self.probe_functions(part)
        is_broken = []
        n_classes = self.n_parts
        for i in range(n_classes):
            tried = batch.tensor(np.eye(1, n_classes, i).repeat(len(batch), 0))
            is_broken.append(
                functions.broken(self._candidates(part, None, tried)).any(1)
            )
        return np.column_stack(is_broken).astype(np.int8) - 1

    def marginals(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        """Return the model's probability of each part, for prediction."""
        valid = self.valid
        model = self.distribution(self.model, self.logits(scores), batch)
        model = self._given(model, batch) if given else model
        allowed = self.allowed_classes(batch)
        if allowed is not None:
            model = model.given(allowed)
            # This raises for a sample without any class.
            self.top_k(self.gains(scores), batch, 1)
        marginals = as_array(model.marginals())
        if not self.choices.on_valid:
            return marginals
        if valid.conditions or given:
            valid.refuse_empty(
                as_array(model.log_partition()) == -np.inf, model, batch.rows
            )
        if not isinstance(self.space, LabelSets | SeveralClasses):
            return marginals
        if valid.is_summed.all():
            nearest = valid.projection.in_order(marginals)
        else:
            nearest = valid.projection(
                marginals, Evidence(facts=valid.facts(batch.context))
            )
        return nearest.astype(marginals.dtype)

    def _soft(self, scores: Tensor, batch: Batch, scale: str) -> Tensor:
        model = self.distribution(self.model, self.logits(scores), batch)
        if scale == "p":
            return self.by_label(model.marginals())
        return model.log_marginals(of_not=scale == "log_not")

    def probabilities(self, scores: Tensor, batch: Batch) -> Iterator[Probabilities]:
        whole: Callable[[str], Tensor] = partial(self._soft, scores, batch)
        parts = batch.parts
        if len(parts) > 1:
            whole = functools.cache(whole)
        for part in parts:
            yield self.view(part, partial(_of_part, whole, part), hard=False)

    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        whole = self.by_label(batch.tensor(self.known(codes) == 1))
        for part in batch.parts:
            yield self.view(part, partial(_of_part, lambda _: whole, part), hard=True)

    def view(
        self, part: Part, compute: Callable[[str], Tensor], *, hard: bool
    ) -> Probabilities:
        """Return what rules see of a part, whose values on each scale `compute` gives."""
        p = PartProbabilities(part, self.labels, compute, hard=hard)
        if self.is_set:
            p._threshold = self.threshold
        return p

    def are_finite(self, scores: Tensor) -> bool:
        return bool(scores.max() < torch.inf)


def _of_part(whole: Callable[[str], Tensor], part: Part, scale: str) -> Tensor:
    return part.of(whole(scale))
