"""The parser's outputs: a tree of heads, and for each word a relation and any tags."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .._inputs import Batch
from .._targets import FIRST_TAG, HEADS, RELATIONS, TreeTargets
from .._utils import Deadline, as_array, as_float64
from ..constraints import Probabilities
from ..modules import FORBIDDEN, ParserScores
from ..structures import (
    Classes,
    Evidence,
    Infeasible,
    LabelledTrees,
    Trees,
    as_arcs,
    compile_kernels,
    no_output,
    only_possible,
    out_of_time,
)
from ._arc_probabilities import HardArcs, SoftArcs
from ._calibration import best_temperature
from ._outputs import Choices, Outputs

# Slack rescaling multiplies each arc's gradient by the rival's number of errors, which
# would drown out the relations and the rules.
_SLACK_WEIGHT = 0.25
# What an arc loses by leaving a bracket. Only the one that must will do so.
_BRACKET_PENALTY = 1e6
# The branches after which the teacher, and `inference="auto"`, settle for a good valid tree.
_TEACHER_PATIENCE, _PATIENCE = 15, 500
# The most (word, head) pairs whose relations are scored at once.
_PAIRS_AT_ONCE = 2**16


class TreeOutputs(Outputs):
    def __init__(
        self,
        targets: TreeTargets,
        choices: Choices,
        relation_costs: np.ndarray | None = None,
    ) -> None:
        super().__init__(targets.labels, Trees(projective=targets.projective), choices)
        self.targets, self.relation_costs = targets, relation_costs
        self.tag_sizes = list(map(len, targets.task_tags.values()))
        hinge = self.loss.hinge if targets.hinge_on_relations else None
        self.relation_loss = replace(
            self.loss, hinge=hinge and type(hinge)(hinge.rescaling, hinge.exact)
        )

    def required(self, codes: np.ndarray) -> np.ndarray:
        return codes[..., : FIRST_TAG if len(self.labels) else RELATIONS]

    def _given(self, batch: Batch) -> Evidence:
        if batch.codes is None:
            return Evidence(None, batch.lengths)
        heads = batch.codes[..., HEADS]
        return Evidence(
            np.where(heads[..., None] < 0, -1, as_arcs(heads, batch.lengths)),
            batch.lengths,
        )

    def _known(self, batch: Batch) -> Evidence:
        """Like `_given`, but a known relation also tells whether its word is the root."""
        evidence = self._given(batch)
        if evidence.known is None or batch.codes is None or not len(self.labels):
            return evidence
        relations = batch.codes[..., RELATIONS]
        is_open = (relations >= 0) & (batch.codes[..., HEADS] < 0)
        never_root, only_root = self.targets.forbidden[:, relations] & is_open
        evidence.known[..., 0][never_root] = 0
        evidence.known[..., 1:][only_root] = 0
        return evidence

    def forward(self, scores: ParserScores, batch: Batch) -> Tensor:
        if not self.are_finite(scores):
            return scores.arcs.new_tensor(torch.nan)
        codes: Any = batch.codes
        hinge = self.loss.hinge
        # Outside of the valid space, the log loss lets each word choose its head alone.
        heads = (
            self.model
            if hinge or self.choices.on_valid
            else Classes(scores.arcs.shape[2])
        )
        gold_arcs: Any = self._given(batch)
        if hinge and self.relation_costs is not None:
            # The last cost is that of a word whose relation is unknown.
            costs = (
                heads.hamming_costs(gold_arcs.known)
                * self.relation_costs[codes[..., RELATIONS], None]
            )
            loss = hinge(heads, scores.arcs, gold_arcs, costs).sum()
        else:
            loss = self.loss(heads, scores.arcs, gold_arcs).sum()
        if hinge and hinge.rescaling != "margin":
            loss = _SLACK_WEIGHT * loss
        if len(self.labels) and (has_relation := codes[..., RELATIONS] >= 0).any():
            loss = loss + self._relations_loss(scores, batch, has_relation)
        for column, logits in enumerate(self._tag_logits(scores), FIRST_TAG):
            tags = batch.tensor(codes[..., column].ravel())
            loss = loss + functional.cross_entropy(
                logits.flatten(0, 1), tags, ignore_index=-1, reduction="sum"
            )
        return loss

    def _relations_loss(
        self, scores: ParserScores, batch: Batch, has_relation: np.ndarray
    ) -> Tensor:
        """Treat each gold arc as a sample of its own, as Kiperwasser and Goldberg do."""
        codes: Any = batch.codes
        heads = batch.tensor(codes[..., HEADS].copy())
        logits = scores.relations(heads.where(heads >= 0, scores.arcs.argmax(-1)))
        logits = logits[torch.from_numpy(has_relation)]
        known = codes[..., RELATIONS][has_relation, None] == np.arange(len(self.labels))
        losses = self.relation_loss(
            Classes(len(self.labels)), logits, Evidence(known.view(np.int8))
        )
        # Where the head is only a guess, the relation may not be allowed on that arc.
        return losses[logits[torch.from_numpy(known)] > FORBIDDEN].sum()

    def _tag_logits(self, scores: ParserScores) -> tuple[Tensor, ...]:
        return scores.tags.split(self.tag_sizes, -1) if self.tag_sizes else ()

    def _arcs(
        self, scores: ParserScores, batch: Batch, temperature: float = 1.0
    ) -> np.ndarray:
        if (brackets := getattr(batch.source, "brackets", None)) is None:
            return as_array(scores.arcs) / temperature
        arcs = as_float64(scores.arcs) / temperature
        for own, row in zip(arcs, batch.rows, strict=True):
            for start, end in brackets[row]:
                own[start:end, : start + 1] -= _BRACKET_PENALTY
                own[start:end, end + 1 :] -= _BRACKET_PENALTY
        return arcs

    def _refuse_unmet(self, heads: np.ndarray, batch: Batch) -> None:
        brackets = getattr(batch.source, "brackets", None)
        for own, row in zip(heads, batch.rows, strict=True):
            spans = brackets[row] if brackets else ()
            exits = (((own[a:b] <= a) | (own[a:b] > b)).sum() for a, b in spans)
            if own[0] < 0 or any(count > 1 for count in exits):
                kind = (
                    "tree without crossing arcs" if self.targets.projective else "tree"
                )
                raise ValueError(
                    f"No {kind} for X[{row}] has all of its known arcs and brackets."
                )

    def _best(self, scores: ParserScores, batch: Batch, *, given: bool) -> np.ndarray:
        """Return the best codes, with heads of -1 where no tree agrees with the targets."""
        evidence = self._known(batch) if given else Evidence(None, batch.lengths)
        chosen = self.space.maximise(self._arcs(scores, batch), evidence)
        heads = chosen.argmax(-1)
        codes = np.full((*heads.shape, FIRST_TAG + len(self.tag_sizes)), -1)
        if len(self.labels):
            codes[..., RELATIONS] = as_array(
                scores.relations(batch.tensor(heads))
            ).argmax(-1)
        for column, logits in enumerate(self._tag_logits(scores), FIRST_TAG):
            codes[..., column] = as_array(logits).argmax(-1)
        if given and batch.codes is not None:
            codes = np.where(batch.codes >= 0, batch.codes, codes)
        codes[..., HEADS] = np.where(chosen[:, :1, 0] < 0, -1, heads)
        return codes

    def decode(
        self, scores: ParserScores, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        codes = self._best(scores, batch, given=given)
        if given:
            self._refuse_unmet(codes[..., HEADS], batch)
        return codes

    @torch.no_grad()
    def enforce(
        self,
        scores: ParserScores,
        batch: Batch,
        *,
        given: bool = False,
    ) -> np.ndarray:
        codes = self.decode(scores, batch, given=given)
        time_limit = self.choices.time_limit
        patience = _PATIENCE if self.choices.may_settle else np.inf
        for i in self._invalid(codes, batch):
            compile_kernels(self._arcs(scores, batch).dtype)
            try:
                self._repair(
                    codes, scores, batch, i, Deadline(time_limit), patience, given=given
                )
            except TimeoutError:
                raise out_of_time(batch.rows[i], time_limit) from None
            except Infeasible:
                raise no_output(batch.rows[i], self.valid.names, given) from None
        if given:
            self._refuse_unmet(codes[..., HEADS], batch)
        return codes

    def _invalid(self, codes: np.ndarray, batch: Batch) -> list[int]:
        if not isinstance(trees := self.valid.structure, LabelledTrees):
            return []
        labels = np.full(len(self.labels), -1)
        labels[trees.relations] = range(len(trees.relations))
        return [
            i
            for i, (own, n) in enumerate(zip(codes, batch.lengths, strict=True))
            if own[0, HEADS] >= 0
            and trees.conflict(own[:n, HEADS], labels[own[:n, RELATIONS]])
        ]

    @torch.no_grad()
    def _repair(
        self,
        codes: np.ndarray,
        scores: ParserScores,
        batch: Batch,
        i: int,
        deadline: Deadline,
        patience: float,
        *,
        given: bool,
    ) -> None:
        """Change relations or move arcs of sentence i, whichever lowers the score less.

        A labelled arc scores as the arc, less what its relation scores below the arc's best.
        """
        trees: Any = self.valid.structure
        n, arcs = batch.lengths[i], self._arcs(scores, batch)[i]
        wanted = np.full(n, -1)
        if given and batch.codes is not None:
            arcs = only_possible(arcs, self._known(batch)[i].known)
            wanted = batch.codes[i, :n, RELATIONS]
        options = np.empty((len(trees.relations) + 1, n, n + 1), arcs.dtype)
        best_other = np.empty((n, n + 1), np.int32)
        for words in np.array_split(np.arange(n), n * n // _PAIRS_AT_ONCE + 1):
            deadline.check()
            logits = as_array(scores.all_relations(slice(i, i + 1), n, words)[0])
            logits[logits == FORBIDDEN] = -np.inf
            logits -= logits.max(-1, keepdims=True)
            for word in np.flatnonzero(wanted[words] >= 0):
                logits[word] = np.where(
                    np.arange(logits.shape[2]) == wanted[words[word]], 0, -np.inf
                )
            options[:-1, words] = logits[..., trees.relations].transpose(2, 0, 1)
            logits[..., trees.relations] = -np.inf
            options[-1, words], best_other[words] = logits.max(-1), logits.argmax(-1)
        options += arcs[:n, : n + 1]
        heads, labels = trees.best_labelled(options, deadline, patience)
        named = np.array([*trees.relations, -1])[labels]
        codes[i, :n, HEADS] = heads
        codes[i, :n, RELATIONS] = np.where(
            named < 0, best_other[np.arange(n), heads], named
        )

    def teaching_loss(
        self, student: ParserScores, teacher: ParserScores, batch: Batch, sharpen: Any
    ) -> Tensor:
        codes = self._best(teacher, batch, given=True)
        for i in self._invalid(codes, batch):
            try:
                self._repair(
                    codes,
                    teacher,
                    batch,
                    i,
                    Deadline(None),
                    _TEACHER_PATIENCE,
                    given=True,
                )
            except (TimeoutError, Infeasible):
                # A sentence without a valid tree teaches nothing.
                codes[i] = -1
        codes[
            (codes[:, :1, HEADS] < 0)
            | (np.arange(codes.shape[1]) >= batch.lengths[:, None])
        ] = -1
        return self(student, batch.with_codes(codes))

    def marginals(
        self, scores: ParserScores, batch: Batch, *, given: bool
    ) -> np.ndarray:
        if given:
            self.decode(scores, batch, given=True)
        evidence = self._known(batch) if given else Evidence(None, batch.lengths)
        arcs = self._arcs(
            scores, batch, self.adjustments.growth * self.adjustments.temperature
        )
        return self.space.add_up(arcs, evidence)[1].clip(0, 1)

    def _spread(self, scored: list[tuple[ParserScores, Batch]]) -> float:
        return super()._spread([(scores.arcs, batch) for scores, batch in scored])

    def calibrate(self, scored: list[tuple[ParserScores, Batch]]) -> None:
        super().calibrate(scored)
        problems = [
            (as_float64(scores.arcs), self._given(batch)) for scores, batch in scored
        ]

        def squared_error(temperature: float) -> float:
            """Judge each word's marginals, since those are what users read."""
            total = 0.0
            for arcs, gold in problems:
                marginals = self.space.add_up(arcs / temperature, gold.knowing(None))[1]
                total += ((marginals - gold.known)[gold.known >= 0] ** 2).sum()  # type: ignore[operator]
            return total

        self.adjustments.temperature = best_temperature(squared_error)

    def probabilities(
        self, scores: ParserScores, batch: Batch
    ) -> Iterator[Probabilities]:
        arcs, marginals = self.scale_for_rules * scores.arcs, None
        if self.choices.on_valid:
            marginals = functools.cache(
                lambda: self.space.marginals(arcs, self.evidence(batch))
            )
        for part in batch.parts:
            yield SoftArcs(part, self.labels, scores, arcs, marginals)

    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        output = batch.tensor(codes)
        for part in batch.parts:
            yield HardArcs(part, self.labels, part.of(output))

    def are_finite(self, scores: ParserScores) -> bool:
        return bool(scores.arcs.detach().max() < torch.inf)
