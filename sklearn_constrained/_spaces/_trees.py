"""Dependency trees: heads as one structured output, and a relation for each word."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data._batches import Batch, Part
from .._training._peers import Peers
from ..constraints._labels import LabelIndex
from ..constraints._probabilities import TINY, Probabilities, safe_log
from ..decoding._tree_batches import ViolatingTrees, best_trees, search_trees
from ..modules._parsing import ParserScores
from ._classes import Classes, pick
from ._outputs import Outputs, PartProbabilities
from ._space import LossSettings, OutputSpace, Rival

# How many outputs of earlier epochs the slack search starts from.
_CACHED_TREES = 2
# Slack rescaling multiplies each arc's gradient by the rival's number of errors, which
# would drown out the relations and the rules.
_SLACK_WEIGHT = 0.25


class Heads(OutputSpace):
    """Trees with one root, scored by `arcs[b, dependent, head]`."""

    def __init__(self, cost: float, projective: bool) -> None:
        self.unit_cost, self.projective = cost, projective
        # Set before a search, and left by it, for the caller's cache and statistics.
        self.earlier: np.ndarray | None = None
        self.found: ViolatingTrees | None = None

    def log_loss(self, scores: Tensor, gold: Tensor) -> Tensor:
        return -pick(scores.log_softmax(-1), gold).sum(1)

    def score(self, scores: Tensor, output: Tensor) -> Tensor:
        return pick(scores, output).sum(1)

    def cost(self, output: Tensor, gold: Tensor) -> Tensor:
        return self.unit_cost * (output != gold).sum(1).double()

    def most_violating(self, scores: Tensor, gold: Tensor, loss: LossSettings) -> Rival:
        heads = gold.cpu().numpy()
        self.found = search_trees(
            scores.cpu().numpy(),
            heads,
            (heads >= 0).sum(1),
            str(loss.rescaling),
            self.projective,
            loss.exact,
            self.unit_cost,
            torch.get_num_threads(),
            self.earlier,
        )
        output = torch.from_numpy(np.where(heads >= 0, self.found.heads, -1))
        return Rival(
            output.to(gold.device),
            torch.from_numpy(self.found.by_slack).to(gold.device),
        )

    def best(self, scores: Tensor, lengths: np.ndarray) -> Tensor:
        heads = best_trees(
            scores.detach().cpu().numpy(),
            lengths,
            projective=self.projective,
            n_threads=torch.get_num_threads(),
        )
        return torch.from_numpy(heads).to(scores.device)


class LabelledTrees(Outputs):
    """The parser's outputs. Targets stack heads and relations on the last axis."""

    def __init__(
        self, labels: LabelIndex, settings: LossSettings, cost: float, projective: bool
    ) -> None:
        super().__init__(labels, settings)
        self.heads, self.relations = Heads(cost, projective), Classes(len(labels), cost)
        self.cache: dict[str, Any] = {
            "lengths": np.zeros(0, np.int64),
            "trees": np.zeros(0, np.int32),
        }
        self._counts = Counter[str]()
        self._changed: list[np.ndarray] = []

    def forward(self, scores: ParserScores, batch: Batch) -> Tensor:
        if not self.are_finite(scores):
            return scores.arcs.new_tensor(torch.nan)
        heads, relations = batch.targets.unbind(-1)  # type: ignore[union-attr]
        uses_slack = "slack" in str(self.settings.rescaling)
        self.heads.earlier = self._recall(batch) if uses_slack else None
        loss = self.heads.loss(scores.arcs, heads, self.settings).sum()
        loss = _SLACK_WEIGHT * loss if uses_slack else loss
        if self.heads.found is not None and not batch.is_filler:
            self._remember(batch, self.heads.found)
        if len(self.labels):
            # Each gold arc is a sample of its own, as in Kiperwasser and Goldberg.
            logits = scores.relations(heads.clamp(min=0)).flatten(0, 1)
            loss = (
                loss
                + self.relations.loss(logits, relations.flatten(), self.settings).sum()
            )
        return loss

    def _recall(self, batch: Batch) -> np.ndarray:
        """Return the trees (batch, k, word) that the search found for it earlier."""
        samples: Any = batch.source
        # Any tree of the right length is a valid start, whichever sentence it came from.
        if not np.array_equal(self.cache["lengths"], samples.lengths):
            trees = np.full((samples.lengths.sum() + 1, _CACHED_TREES), -1, np.int32)
            self.cache = {"lengths": samples.lengths, "trees": trees}
        earlier = self.cache["trees"][samples.positions(batch.rows)]
        return earlier.transpose(0, 2, 1).astype(np.int64, order="C")

    def _remember(self, batch: Batch, found: ViolatingTrees) -> None:
        self._counts.update(
            sentences=len(batch),
            oracle_calls=int(found.oracle_calls.sum()),
            limit_reached=int(found.limit_reached.sum()),
        )
        if self.heads.earlier is not None:
            positions = batch.source.positions(batch.rows)  # type: ignore[attr-defined]
            is_new = (
                (positions >= 0) & found.by_slack[:, None] & (found.loss > 0)[:, None]
            )
            trees, places = self.cache["trees"], positions[is_new]
            trees[places] = np.column_stack([found.heads[is_new], trees[places, :-1]])
            self._changed.append(places)

    def synchronise(self, peers: Peers) -> None:
        places = np.concatenate([np.zeros(0, int), *self._changed])
        shared = peers.gather((self._counts, places, self.cache["trees"][places]))
        self._counts = sum((counts for counts, _, _ in shared), Counter())
        for _, places, trees in shared:
            self.cache["trees"][places] = trees

    def state(self) -> Any:
        return self.cache | {"projective": self.heads.projective}

    def restore(self, state: Any) -> None:
        if state["projective"] == self.heads.projective:
            self.cache = {key: state[key].copy() for key in self.cache}

    def pop_statistics(self) -> dict[str, float]:
        counts, self._counts, self._changed = self._counts, Counter(), []
        if not counts:
            return {}
        return {
            "oracle_calls": counts["oracle_calls"] / counts["sentences"],
            "search_limit_reached": counts["limit_reached"],
        }

    def decode(self, scores: ParserScores, batch: Batch) -> Tensor:
        heads = self.heads.best(scores.arcs, batch.lengths)  # type: ignore[arg-type]
        if not len(self.labels):
            return torch.stack([heads, torch.full_like(heads, -1)], -1)
        return torch.stack([heads, scores.relations(heads).argmax(-1)], -1)

    def probabilities(
        self, scores: ParserScores, batch: Batch
    ) -> Iterator[Probabilities]:
        for part in batch.parts:
            yield _SoftArcs(part, self.labels, scores)

    def indicators(self, output: Tensor, batch: Batch) -> Iterator[Probabilities]:
        for part in batch.parts:
            yield _HardArcs(part, self.labels, part.of(output))

    def _required(self, targets: Tensor) -> Tensor:
        return targets if len(self.labels) else targets[..., 0]

    def are_finite(self, scores: ParserScores) -> bool:
        return bool(scores.arcs.detach().max() < torch.inf)


class _SoftArcs(PartProbabilities):
    """P(head) * P(relation | head), the latter computed only if a rule asks."""

    def __init__(self, part: Part, labels: LabelIndex, scores: ParserScores) -> None:
        def compute(name: str) -> Tensor:
            arcs = part.of(scores.arcs)[..., : part.length + 1]  # type: ignore[operator]
            if name == "relations":
                return scores.all_relations(part.span, arcs.shape[1]).log_softmax(-1)
            return arcs.softmax(-1) if name == "p" else arcs.log_softmax(-1)

        super().__init__(part, labels, compute, hard=False)
        self.targets = None if self.targets is None else self.targets[..., 0]
        self._scores = scores

    def _contending_arcs(self, columns: list[int]) -> tuple[Tensor, Tensor]:
        heads, arcs, relations = map(self._part.of, self._scores.contenders)
        labelled = arcs[..., None].minimum(relations[..., columns])
        positions = torch.arange(heads.shape[1] + 1, device=heads.device)
        places = (heads[..., None] == positions).transpose(2, 3).to(arcs)
        threats = places @ (1 + torch.cat([arcs[..., None], labelled], -1)).relu()
        return threats[..., 0], threats[..., 1:]

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        arcs, relations = self._table("log"), self._table("relations")[..., columns]
        # The floor keeps the log of an impossible arc finite, as on hard values.
        log_p = relations + (arcs if isinstance(columns, int) else arcs[..., None])
        log_p = log_p.clamp(min=np.log(TINY))
        if scale == "log":
            return log_p
        return log_p.exp() if scale == "p" else safe_log(-log_p.expm1())


class _HardArcs(PartProbabilities):
    def __init__(self, part: Part, labels: LabelIndex, output: Tensor) -> None:
        heads, self._relations = output.unbind(-1)
        arcs = heads[..., None] == torch.arange(heads.shape[1] + 1, device=heads.device)
        super().__init__(part, labels, lambda _: arcs.float(), hard=True)
        self.targets = None if self.targets is None else self.targets[..., 0]

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        wanted = torch.arange(len(self._labels), device=self.tensor.device)[columns]
        if isinstance(columns, int):
            values = self.tensor * (self._relations == wanted)[..., None]
        else:
            values = self.tensor[..., None] * (
                self._relations[..., None, None] == wanted
            )
        return (
            values
            if scale == "p"
            else safe_log(values if scale == "log" else 1 - values)
        )
