"""Arc and relation scores on top of a sentence encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sklearn_constrained._core.structures.structure import Parts
from sklearn_constrained._utils.dropout import _Dropout

# The most hidden units over pairs of words that are held at once.
_MAX_HIDDEN_UNITS = 2**24
# Finite, so that a rule on the log of a forbidden relation stays finite too.
FORBIDDEN = -1e4
# Longer arcs than this share one term for their length.
_REACH = 10


def _over_pairs(
    score: Callable[[Tensor, Tensor], Tensor], dependents: Tensor, heads: Tensor
) -> Tensor:
    """Score all pairs, a few dependents at a time, and keep no hidden layer for long."""
    step = max(_MAX_HIDDEN_UNITS // heads.numel(), 1)
    batch, n, _ = dependents.shape
    if n <= step:
        return score(dependents, heads)
    if torch.is_grad_enabled():
        score = partial(checkpoint, score, use_reentrant=False)
    # One tensor is filled, since many small ones would keep the memory between them in use.
    for number, chunk in enumerate(dependents.split(step, dim=1)):
        scored = score(chunk, heads)
        if number == 0:
            results = scored.new_empty(batch, n, *scored.shape[2:])
        results.narrow(1, number * step, chunk.shape[1]).copy_(scored)
    return results


def _margins(scores: Tensor) -> Tensor:
    """Return how far each option on the last axis is ahead of the best other one."""
    scores = scores.clamp(min=FORBIDDEN)
    padded = nn.functional.pad(scores, (0, 1), value=FORBIDDEN)
    best, second = padded.topk(2).values.split(1, -1)
    return scores - torch.where(scores == best, second, best)


class MLPArcs(nn.Module):
    """`v . tanh(W_h head + W_d dependent + b)`, of Kiperwasser and Goldberg (2016)."""

    def __init__(self, n_inputs: int, width: int = 100) -> None:
        super().__init__()
        self.dependent = nn.Linear(n_inputs, width)
        self.head = nn.Linear(n_inputs, width, bias=False)
        self.output = nn.Linear(width, 1, bias=False)

    def forward(self, words: Tensor, candidates: Tensor) -> Tensor:
        return _over_pairs(self._score, self.dependent(words), self.head(candidates))

    def _score(self, dependents: Tensor, heads: Tensor) -> Tensor:
        hidden = (dependents[:, :, None] + heads[:, None]).tanh_()
        return self.output(hidden).squeeze(-1)


class BiaffineArcs(nn.Module):
    """The scorer of Dozat and Manning (2017), plus a term for the arc's length."""

    def __init__(self, n_inputs: int, dropout: float, width: int = 200) -> None:
        super().__init__()
        self.dependent, self.head = (
            nn.Sequential(
                nn.Linear(n_inputs, width), nn.LeakyReLU(0.1), _Dropout(dropout)
            )
            for _ in range(2)
        )
        self.widths = [width, 2 * _REACH + 1]
        self.query = nn.Linear(width, sum(self.widths))
        for parameter in self.query.parameters():
            nn.init.zeros_(parameter)

    def forward(self, words: Tensor, candidates: Tensor) -> Tensor:
        query, by_offset = self.query(self.dependent(words)).split(self.widths, -1)
        positions = torch.arange(candidates.shape[1], device=words.device)
        offsets = (positions - positions[1:, None]).clamp(-_REACH, _REACH)
        offsets[:, 0] = 0
        columns = (offsets + _REACH).expand(len(words), -1, -1)
        by_length = by_offset.gather(2, columns)
        return torch.baddbmm(by_length, query, self.head(candidates).mT)


class Relations(nn.Module):
    """An MLP over a word and its head."""

    def __init__(self, n_inputs: int, forbidden: Tensor, width: int = 200) -> None:
        super().__init__()
        self.dependent = nn.Linear(n_inputs, width)
        self.head = nn.Linear(n_inputs, width, bias=False)
        self.output = nn.Linear(width, forbidden.shape[1])
        # Row 0 is for arcs from the root and row 1 for the others.
        self.forbidden: Tensor
        self.register_buffer("forbidden", forbidden, persistent=False)

    def forward(self, dependents: Tensor, heads: Tensor, positions: Tensor) -> Tensor:
        logits = self.output((dependents + heads).relu_())
        return logits.masked_fill(self.forbidden[positions.clamp(max=1)], FORBIDDEN)


@dataclass
class ParserScores:
    """Arc scores, and relation scores for whichever arcs turn out to be needed."""

    # (batch, dependent, head), with minus infinity for padding and for self-loops.
    arcs: Tensor
    # The relation scorer and its inputs; None for unlabelled parsing.
    _scorer: Any = None
    _dependents: Any = None
    _heads: Any = None
    # (batch, word, tag), with the tags of all further tasks side by side.
    tags: Any = None

    def relations(self, heads: Tensor) -> Tensor:
        """Return (batch, dependent, relation) for one head of each word."""
        batch, n_candidates, _ = self._heads.shape
        starts = n_candidates * torch.arange(batch, device=heads.device)[:, None]
        chosen = nn.functional.embedding(starts + heads, self._heads.flatten(0, 1))
        return self._scorer(self._dependents, chosen, heads)

    @cached_property
    def contenders(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each word's best two heads, their margins, and those of their relations."""
        # `topk` would break ties by the width of the padding.
        arcs = self.arcs
        best, first = arcs.max(2, keepdim=True)
        next_best, second = arcs.scatter(2, first, -torch.inf).max(2, keepdim=True)
        scores = torch.cat([best, next_best], 2)
        heads = torch.cat([first, second], 2)
        logits = torch.stack([self.relations(head) for head in heads.unbind(2)], 2)
        return heads, _margins(scores), _margins(logits)

    def all_relations(
        self, rows: Parts, length: int, words: Parts = slice(None)
    ) -> Tensor:
        """Return (batch, dependent, head, relation) for sentences of one length."""
        n_heads = length + 1
        positions = torch.arange(n_heads, device=self.arcs.device)

        def score(dependents: Tensor, heads: Tensor) -> Tensor:
            return self._scorer(dependents[:, :, None], heads[:, None], positions)

        dependents = self._dependents[rows, :length][:, words]
        return _over_pairs(score, dependents, self._heads[rows, :n_heads])


class ParserHead(nn.Module):
    """Scores arcs, relations and any further tags, from the encoder's word vectors."""

    def __init__(
        self,
        width: int,
        arc_scorer: str,
        dropout: float,
        forbidden_relations: Tensor,
        n_tags: int,
    ) -> None:
        super().__init__()
        self.root = nn.Parameter(0.1 * torch.randn(width))
        self.arcs = (
            MLPArcs(width) if arc_scorer == "mlp" else BiaffineArcs(width, dropout)
        )
        self.relations = (
            Relations(width, forbidden_relations)
            if forbidden_relations.numel()
            else None
        )
        self.tags = nn.Linear(width, n_tags) if n_tags else None

    def forward(self, words: Tensor, lengths: Tensor) -> ParserScores:
        tags = None if self.tags is None else self.tags(words)
        root = self.root.to(words.dtype).expand(len(words), 1, -1)
        candidates = torch.cat([root, words], 1)
        positions = torch.arange(candidates.shape[1], device=words.device)
        is_padding = positions > lengths[:, None, None]
        is_loop = positions == positions[1:, None]
        arcs = self.arcs(words, candidates).masked_fill(
            is_padding | is_loop, -torch.inf
        )
        scorer = self.relations
        if scorer is None:
            return ParserScores(arcs, tags=tags)
        dependents = scorer.dependent(words)
        return ParserScores(arcs, scorer, dependents, scorer.head(candidates), tags)
