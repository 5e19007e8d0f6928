"""The trees that a parser's scores favour, given what is known and under the rules."""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np
import torch

from .._inputs import Batch
from .._targets import FIRST_TAG, HEADS, RELATIONS, TreeTargets
from .._utils import Deadline, as_array
from ..modules import FORBIDDEN, ParserScores
from ..structures import (
    Distribution,
    Evidence,
    LabelledTrees,
    Trees,
    as_arcs,
    compile_kernels,
    has_no_output,
    only_possible,
)

# What an arc loses by leaving a bracket. Only the one that must will do so.
_BRACKET_PENALTY = 1e6
# The most (word, head) pairs whose relations are scored at once.
_PAIRS_AT_ONCE = 2**16


def gold_arcs(batch: Batch) -> np.ndarray:
    heads = batch.gold[..., HEADS]
    return np.where(heads[..., None] < 0, -1, as_arcs(heads, batch.lengths))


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
        if not self.given or (codes := self.batch.codes) is None:
            return None
        known, relations = gold_arcs(self.batch), codes[..., RELATIONS]
        if self.targets.relations:
            is_open = (relations >= 0) & (codes[..., HEADS] < 0)
            never_root, only_root = self.targets.forbidden[:, relations] & is_open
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
        scores = (scores.cpu().double() if self._brackets else scores) / float(
            temperature
        )
        for arcs, spans in zip(scores, self._brackets, strict=False):
            for start, end in spans:
                arcs[start:end, : start + 1] -= _BRACKET_PENALTY
                arcs[start:end, end + 1 :] -= _BRACKET_PENALTY
        trees = Trees(projective=self.targets.projective)
        return Distribution(trees, scores, Evidence(self._known, self.batch.lengths))

    def argmax(self) -> np.ndarray:
        """Return the best codes, with heads of -1 where no tree agrees with the targets."""
        chosen, batch = self.arcs().argmax(), self.batch
        heads = chosen.argmax(-1)
        codes = np.full((*heads.shape, FIRST_TAG + len(self.targets.task_tags)), -1)
        if self.targets.relations:
            codes[..., RELATIONS] = as_array(
                self.scores.relations(batch.tensor(heads))
            ).argmax(-1)
        for column, logits in enumerate(
            self.targets.by_task(self.scores.tags), FIRST_TAG
        ):
            codes[..., column] = as_array(logits).argmax(-1)
        if self._known is not None:
            codes = np.where(batch.gold >= 0, batch.gold, codes)
        codes[..., HEADS] = np.where(has_no_output(chosen)[:, None], -1, heads)
        return codes

    def refuse_unmet(self, codes: np.ndarray) -> None:
        for row, heads, spans in zip_longest(
            self.batch.rows, codes[..., HEADS], self._brackets
        ):
            exits = (
                ((heads[a:b] <= a) | (heads[a:b] > b)).sum() for a, b in spans or ()
            )
            if heads[0] < 0 or any(count > 1 for count in exits):
                kind = (
                    "tree without crossing arcs" if self.targets.projective else "tree"
                )
                raise ValueError(
                    f"No {kind} for X[{row}] has all of its known arcs and brackets."
                )

    def invalid(self, trees: LabelledTrees, codes: np.ndarray) -> list[int]:
        labels = np.full(len(self.targets.relations), -1)
        labels[trees.relations] = range(len(trees.relations))
        return [
            i
            for i, (words, n) in enumerate(zip(codes, self.batch.lengths, strict=True))
            if words[0, HEADS] >= 0
            and trees.conflict(words[:n, HEADS], labels[words[:n, RELATIONS]])
        ]

    @torch.no_grad()
    def repair(
        self,
        trees: LabelledTrees,
        codes: np.ndarray,
        i: int,
        time_limit: float | None,
        patience: float,
    ) -> None:
        """Change relations or move arcs of sentence i, whichever lowers the score less.

        A labelled arc scores as the arc, less what its relation scores below the arc's best.
        """
        n, arcs = self.batch.lengths[i], as_array(self.arcs().scores[i])
        compile_kernels(arcs.dtype)
        wanted, deadline = np.full(n, -1), Deadline(time_limit)
        if self._known is not None:
            arcs, wanted = (
                only_possible(arcs, self._known[i]),
                self.batch.gold[i, :n, RELATIONS],
            )
        options = np.empty((len(trees.relations) + 1, n, n + 1), arcs.dtype)
        best_other = np.empty((n, n + 1), np.int32)
        for words in np.array_split(np.arange(n), n * n // _PAIRS_AT_ONCE + 1):
            deadline.check()
            logits = as_array(self.scores.all_relations(slice(i, i + 1), n, words)[0])
            logits[logits == FORBIDDEN] = -np.inf
            logits -= logits.max(-1, keepdims=True)
            for word in np.flatnonzero(wanted[words] >= 0):
                logits[word] = -np.inf
                logits[word, :, wanted[words[word]]] = 0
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
