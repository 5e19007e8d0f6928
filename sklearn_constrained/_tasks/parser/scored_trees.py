"""The trees that a parser's scores favour, given what is known and under the rules."""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np
import torch

from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.evidence import only_possible
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._tasks.parser.scorers import FORBIDDEN, ParserScores
from sklearn_constrained._tasks.parser.structures.tree_batches import as_arcs
from sklearn_constrained._tasks.parser.structures.trees import LabelledTrees, Trees
from sklearn_constrained._tasks.parser.targets import (
    FIRST_TAG,
    HEADS,
    RELATIONS,
    TreeTargets,
)
from sklearn_constrained._utils.arrays import as_array

# What an arc loses by leaving a bracket. Only the one that must will do so.
_BRACKET_PENALTY = 1e6
# The most (word, head) pairs whose relations are scored at once.
_PAIRS_AT_ONCE = 2**16


def gold_arcs(batch: Batch) -> np.ndarray:
    heads = batch.gold[..., HEADS]
    return np.where(heads[..., None] < 0, -1, as_arcs(heads, batch.lengths))


def _n_exits(heads: np.ndarray, start: int, end: int) -> int:
    """Count the words of a bracket whose head lies outside of it."""
    own = heads[start:end]
    return ((own <= start) | (own > end)).sum()


@dataclass
class ScoredTrees:
    """A distribution over labelled trees, whose relations are scored only where needed.

    If `given`, the batch's targets are certain.
    """

    targets: TreeTargets
    scores: ParserScores
    batch: Batch
    given: bool = False

    @cached_property
    def _known(self) -> np.ndarray | None:
        """The known arcs. A known relation also tells whether its word is the root."""
        batch = self.batch
        codes = batch.codes
        if not self.given or codes is None:
            return None
        known = gold_arcs(batch)
        relations = codes[..., RELATIONS]
        targets = self.targets
        if targets.relations:
            is_open = (relations >= 0) & (codes[..., HEADS] < 0)
            never_root, only_root = targets.forbidden[:, relations] & is_open
            known[..., 0][never_root] = 0
            known[..., 1:][only_root] = 0
        return known

    @property
    def _brackets(self) -> list[list[tuple[int, int]]]:
        brackets = getattr(self.batch.source, "brackets", None)
        return [brackets[row] for row in self.batch.rows] if brackets else []

    def arcs(self, temperature: float | np.ndarray = 1.0) -> Distribution:
        """Return the distribution over the heads alone."""
        scores = self.scores.arcs.detach()
        brackets = self._brackets
        if brackets:
            scores = scores.cpu().double()
        scores = scores / float(temperature)
        for arcs, spans in zip(scores, brackets, strict=False):
            for start, end in spans:
                arcs[start:end, : start + 1] -= _BRACKET_PENALTY
                arcs[start:end, end + 1 :] -= _BRACKET_PENALTY
        trees = Trees(projective=self.targets.projective)
        return Distribution(trees, scores, Evidence(self._known, self.batch.lengths))

    def argmax(self) -> np.ndarray:
        """Return the best codes, with heads of -1 where no tree agrees with the targets."""
        chosen = self.arcs().argmax()
        batch = self.batch
        heads = chosen.argmax(-1)
        targets = self.targets
        codes = np.full((*heads.shape, FIRST_TAG + len(targets.task_tags)), -1)
        if targets.relations:
            logits = self.scores.relations(batch.tensor(heads))
            codes[..., RELATIONS] = as_array(logits).argmax(-1)
        for column, logits in enumerate(targets.by_task(self.scores.tags), FIRST_TAG):
            codes[..., column] = as_array(logits).argmax(-1)
        if self._known is not None:
            codes = np.where(batch.gold >= 0, batch.gold, codes)
        codes[..., HEADS] = np.where(has_no_output(chosen)[:, None], -1, heads)
        return codes

    def refuse_unmet(self, codes: np.ndarray) -> None:
        """Raise for a sentence whose tree lacks one of its known arcs or brackets."""
        for row, heads, spans in zip_longest(
            self.batch.rows, codes[..., HEADS], self._brackets
        ):
            if heads[0] < 0 or any(_n_exits(heads, *x) > 1 for x in spans or ()):
                kind = (
                    "tree without crossing arcs" if self.targets.projective else "tree"
                )
                raise ValueError(
                    f"No {kind} for X[{row}] has all of its known arcs and brackets."
                )

    @torch.no_grad()
    def labelled(
        self, rows: np.ndarray, named: list[int]
    ) -> tuple[Distribution, np.ndarray]:
        """Return the labelled trees of sentences of one length, and the relation of each label.

        The labels are the `named` relations, and each arc's best other one. A labelled arc
        scores as the arc, less what its relation scores below the arc's best.
        """
        lengths = self.batch.lengths[rows]
        n = lengths[0]
        arcs = as_array(self.arcs().scores[rows])
        n_sentences = len(rows)
        wanted = np.full((n_sentences, n), -1)
        known = self._known
        if known is not None:
            arcs = only_possible(arcs, known[rows])
            wanted = self.batch.gold[rows, :n, RELATIONS]
        options = np.zeros((n_sentences, n, n + 1, len(named) + 1), arcs.dtype)
        relations = np.broadcast_to(
            np.array([*named, 0], np.int32), options.shape
        ).copy()
        n_chunks = n_sentences * n * n // _PAIRS_AT_ONCE + 1
        chunks = np.array_split(np.arange(n), min(n_chunks, n))
        targets = self.targets
        for words in chunks if targets.relations else ():
            logits = as_array(self.scores.all_relations(rows, n, words))
            logits[logits == FORBIDDEN] = -np.inf
            logits -= logits.max(-1, keepdims=True)
            given = wanted[:, words, None, None]
            if (given >= 0).any():
                is_given = given == np.arange(logits.shape[-1])
                logits = np.where(given < 0, logits, np.where(is_given, 0, -np.inf))
            options[:, words, :, :-1] = logits[..., named]
            logits[..., named] = -np.inf
            options[..., -1][:, words] = logits.max(-1)
            relations[..., -1][:, words] = logits.argmax(-1)
        options += arcs[:, :n, : n + 1, None]
        trees = LabelledTrees(projective=targets.projective)
        scores = torch.from_numpy(options).flatten(2)
        return Distribution(trees, scores, Evidence(None, lengths)), relations
