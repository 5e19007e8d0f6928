"""The parser's head: a tree of heads, and for each word a relation and any tags."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sklearn_constrained._core.head import Found, Sharpen, StructuredHead
from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.rules.enforcing import Enforcer, some_of
from sklearn_constrained._core.rules.function_search import FunctionSearch
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._core.structures.valid_outputs import (
    NoOutput,
    no_output,
    out_of_time,
)
from sklearn_constrained._core.temperature import best_temperature
from sklearn_constrained._data.batches import Batch, Part
from sklearn_constrained._logic.kernels.label_program import Infeasible
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.parser.arc_probabilities import ChosenArcs, SoftArcs
from sklearn_constrained._tasks.parser.rules import BoundTreeRule
from sklearn_constrained._tasks.parser.scored_trees import ScoredTrees, gold_arcs
from sklearn_constrained._tasks.parser.scorers import FORBIDDEN, ParserScores
from sklearn_constrained._tasks.parser.structures.trees import RuledTrees
from sklearn_constrained._tasks.parser.targets import (
    FIRST_TAG,
    HEADS,
    RELATIONS,
    TreeTargets,
)
from sklearn_constrained._utils.arrays import as_array

# Slack rescaling multiplies each arc's gradient by the rival's number of errors, which
# would drown out the relations and the rules.
_SLACK_WEIGHT = 0.25
# The branches after which training, and `inference="auto"`, settle for a good valid tree.
_TRAINING_PATIENCE = 15
_PATIENCE = 500


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeHead(StructuredHead[ParserScores]):
    targets: TreeTargets
    # The cost of a wrong head by the word's gold relation, and last for an unknown relation.
    relation_costs: np.ndarray | None = None

    def is_known(self, codes: np.ndarray) -> np.ndarray:
        return codes[..., : FIRST_TAG if len(self.labels) else RELATIONS] >= 0

    def __call__(self, scores: ParserScores, batch: Batch) -> Tensor:
        if not self.are_finite(scores):
            return scores.arcs.new_tensor(torch.nan)
        loss = self._heads_loss(scores, batch)
        codes = batch.gold
        has_relation = codes[..., RELATIONS] >= 0
        if len(self.labels) and has_relation.any():
            loss = loss + self._relations_loss(scores, batch, has_relation)
        for column, logits in enumerate(self.targets.by_task(scores.tags), FIRST_TAG):
            tags = batch.tensor(codes[..., column].ravel())
            loss = loss + functional.cross_entropy(
                logits.flatten(0, 1), tags, ignore_index=-1, reduction="sum"
            )
        return loss

    def _heads_loss(self, scores: ParserScores, batch: Batch) -> Tensor:
        hinge = self.loss.hinge
        gold = gold_arcs(batch)
        # Outside of the valid space, the log loss lets each word choose its head alone.
        heads = self.space if hinge or self.choices.on_valid else Classes(gold.shape[2])
        model = Distribution(heads, scores.arcs, Evidence(None, batch.lengths))
        relation_costs = self.relation_costs
        if hinge is None or relation_costs is None:
            losses = self.loss(model, gold, batch.counts)
        else:
            by_word = relation_costs[batch.gold[..., RELATIONS], None]
            costs = heads.hamming_costs(gold) * by_word
            losses = hinge(model, gold, costs, batch.counts)
        loss = losses.sum()
        return _SLACK_WEIGHT * loss if hinge and hinge.rescaling != "margin" else loss

    def _relations_loss(
        self, scores: ParserScores, batch: Batch, has_relation: np.ndarray
    ) -> Tensor:
        """Return the loss of each gold arc's relation, as in Kiperwasser and Goldberg."""
        codes = batch.gold
        n_relations = len(self.labels)
        heads = batch.tensor(codes[..., HEADS].copy())
        logits = scores.relations(heads.where(heads >= 0, scores.arcs.argmax(-1)))
        logits = logits[torch.from_numpy(has_relation)]
        gold = codes[has_relation, RELATIONS, None] == np.arange(n_relations)
        loss = self.loss if self.targets.hinge_on_relations else TaskLoss()
        losses = loss(Distribution(Classes(n_relations), logits), gold.view(np.int8))
        # Where the head is only a guess, the relation may not be allowed on that arc.
        return losses[logits[torch.from_numpy(gold)] > FORBIDDEN].sum()

    def likeliest(self, scores: ParserScores, batch: Batch) -> np.ndarray:
        return ScoredTrees(self.targets, scores, batch).argmax()

    def predict(
        self, scores: ParserScores, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        trees = ScoredTrees(self.targets, scores, batch, given)
        codes = trees.argmax()
        choices = self.choices
        limit = choices.time_limit
        patience = _PATIENCE if choices.may_settle else np.inf
        if given:
            trees.refuse_unmet(codes)
        if choices.enforces:
            for part in batch.parts:
                self._repair(trees, codes, part, limit, patience)
                self._search(trees, codes, part, limit)
        if given:
            trees.refuse_unmet(codes)
        return codes

    @cached_property
    def _enforcer(self) -> Enforcer:
        built_in = (
            x for x in self.valid.rules.to_enforce if isinstance(x, BoundTreeRule)
        )
        return Enforcer([*built_in, *self.choices.functions.rules])

    def probe_functions(self, part: Part) -> None:
        def view(some: Part, places: object, values: Tensor) -> Probabilities:
            every = torch.arange(values.shape[-1], device=values.device)
            return ChosenArcs(some, self.labels, values, every)

        n = part.length
        functions = self.choices.functions
        if functions.rules and n:
            functions.probe(part, view, (n, n + 1, max(len(self.labels), 1)))

    def _repair(
        self,
        trees: ScoredTrees,
        codes: np.ndarray,
        part: Part,
        time_limit: float | None,
        patience: float,
    ) -> None:
        """Meet the built-in rules by changing relations or moving arcs, as costs least."""
        ruled = self.valid.structure
        if not isinstance(ruled, RuledTrees):
            return
        n = part.length or 0
        labels = np.full(len(self.labels), -1)
        named = ruled.relations
        labels[named] = range(len(named))
        batch = part.batch
        for i in part.positions:
            tree = codes[i, :n]
            heads = tree[:, HEADS]
            if heads[0] < 0 or not ruled.conflict(heads, labels[tree[:, RELATIONS]]):
                continue
            valid, relations = trees.labelled(np.array([i]), named)
            try:
                heads, chosen = ruled.best_labelled(
                    as_array(valid.scores[0]), time_limit, patience
                )
            except TimeoutError:
                raise out_of_time(batch.rows[i], time_limit) from None
            except Infeasible:
                raise no_output(
                    batch.rows[[i]], self.valid.names, batch.codes is not None
                ) from None
            tree[:, HEADS] = heads
            tree[:, RELATIONS] = relations[0, np.arange(n), heads, chosen]

    def _search(
        self,
        trees: ScoredTrees,
        codes: np.ndarray,
        part: Part,
        time_limit: float | None,
    ) -> None:
        """Replace the trees that break one of the user's functions."""
        if not self.choices.functions.rules:
            return
        self.probe_functions(part)
        enforcer = self._enforcer
        n = part.length or 0
        rows = part.positions
        best = self._chosen(part, codes)
        is_broken = enforcer.broken(best).any(1) & (codes[rows, 0, HEADS] >= 0)
        if not is_broken.any():
            return
        rows = rows[is_broken]
        valid, relations = trees.labelled(rows, sorted(best.read))

        def view(some: Part, places: np.ndarray, values: Tensor) -> Probabilities:
            of_labels = torch.as_tensor(relations[places], device=values.device)
            return ChosenArcs(some, self.labels, values.view_as(of_labels), of_labels)

        groups = np.broadcast_to(np.arange(n)[:, None], valid.scores.shape[1:])
        broken = some_of(part, np.flatnonzero(is_broken))
        search = FunctionSearch(enforcer, valid, broken, view, groups)
        chosen = search.top_k(1, time_limit)[:, 0]
        codes[rows, :n, HEADS] = chosen.argmax(-1) // relations.shape[-1]
        if len(self.labels):
            of_chosen = chosen * relations.reshape(chosen.shape)
            codes[rows, :n, RELATIONS] = of_chosen.sum(-1)

    def _chosen(self, part: Part, codes: np.ndarray) -> ChosenArcs:
        """Return what rules see of the trees that some codes describe."""
        words = part.of(codes)
        heads = words[..., HEADS, None, None]
        relations = words[..., RELATIONS, None, None]
        arcs = heads == np.arange(heads.shape[1] + 1)[:, None]
        batch = part.batch
        return ChosenArcs(
            part, self.labels, batch.tensor(arcs), batch.tensor(relations)
        )

    def loss_toward(
        self,
        scores: ParserScores,
        others: ParserScores,
        batch: Batch,
        sharpen: Sharpen | None,
    ) -> Tensor:
        trees = ScoredTrees(self.targets, others, batch, given=True)
        codes = trees.argmax()
        lengths = batch.lengths
        for i, length in enumerate(lengths):
            sentence = Part(batch, slice(i, i + 1), length)
            try:
                self._repair(trees, codes, sentence, None, _TRAINING_PATIENCE)
            except (NoOutput, TimeoutError):
                codes[i] = -1
        # A sentence without a valid tree teaches nothing.
        is_padding = np.arange(codes.shape[1]) >= lengths[:, None]
        codes[(codes[:, :1, HEADS] < 0) | is_padding] = -1
        return self(scores, batch.with_codes(codes))

    def marginals(
        self, scores: ParserScores, batch: Batch, *, given: bool
    ) -> np.ndarray:
        trees = ScoredTrees(self.targets, scores, batch, given)
        if given:
            trees.refuse_unmet(trees.argmax())
        arcs = trees.arcs(self.temperature)
        return arcs.rescored(arcs.scores.cpu().double()).marginals().numpy()

    def temperatures(self, scored: list[tuple[ParserScores, Batch]]) -> Found:
        """Find the temperature at which predicted arcs are as sure as they are right.

        From a few sentences, that varies less than the least squared error or log loss.
        """
        problems = []
        n_right = 0
        for scores, batch in scored:
            trees = ScoredTrees(self.targets, scores, batch)
            gold = gold_arcs(batch)
            is_judged = (trees.arcs().argmax() == 1) & (gold >= 0)
            problems.append((trees, is_judged))
            n_right += int(gold[is_judged].sum())

        def distance(temperature: float) -> float:
            expected = sum(
                as_array(trees.arcs(temperature).marginals())[is_judged].sum()
                for trees, is_judged in problems
            )
            return abs(float(expected) - n_right)

        return {"temperature": best_temperature(distance)}

    def probabilities(
        self, scores: ParserScores, batch: Batch
    ) -> Iterator[Probabilities]:
        arcs = scores.arcs / float(self.temperature)
        marginals = None
        # A hinge loss scores whole trees, so that one word's scores say little alone.
        if self.choices.on_valid or self.loss.hinge:
            marginals = functools.cache(
                self.distribution(self.space, arcs, batch).marginals
            )
        for part in batch.parts:
            yield SoftArcs(part, self.labels, scores, arcs, marginals)

    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        return (self._chosen(part, codes) for part in batch.parts)

    def are_finite(self, scores: ParserScores) -> bool:
        return bool(scores.arcs.detach().max() < torch.inf)
