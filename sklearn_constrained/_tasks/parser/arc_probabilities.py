"""What rules see of a parser."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import TINY, on_scale, safe_log
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.part_probabilities import PartProbabilities
from sklearn_constrained._data.batches import Part
from sklearn_constrained._tasks.parser.scorers import ParserScores


class _Arcs(PartProbabilities):
    _unit = "arc"

    def _targets(self) -> Tensor | None:
        codes = super()._targets()
        return None if codes is None else codes[..., 0]


class SoftArcs(_Arcs):
    """P(head) * P(relation | head), the latter computed only if a rule asks.

    `marginals` gives P(head) over trees. Without it, each word chooses its head alone.
    """

    def __init__(
        self,
        part: Part,
        labels: LabelIndex,
        scores: ParserScores,
        arc_logits: Tensor,
        marginals: Callable[[], Tensor] | None,
    ) -> None:
        def compute(name: str) -> Tensor:
            n = part.length or 0
            if name == "relations":
                return scores.all_relations(part.span, n).log_softmax(-1)
            whole = arc_logits if marginals is None else marginals()
            arcs = part.of(whole)[..., : n + 1]
            if marginals is not None:
                return arcs if name == "p" else safe_log(arcs)
            return arcs.softmax(-1) if name == "p" else arcs.log_softmax(-1)

        super().__init__(part, labels, compute, hard=False)
        self._scores = scores

    def _contending_arcs(self, columns: list[int]) -> tuple[Tensor, Tensor]:
        heads, arcs, relations = map(self._part.of, self._scores.contenders)
        bare = arcs[..., None]
        labelled = bare.minimum(relations[..., columns])
        positions = torch.arange(heads.shape[1] + 1, device=heads.device)
        places = (heads[..., None] == positions).transpose(2, 3).to(arcs)
        nearness = places @ (1 + torch.cat([bare, labelled], -1)).relu()
        return nearness[..., 0], nearness[..., 1:]

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        arcs = self._table("log")
        relations = self._table("relations")[..., columns]
        # The floor keeps the log of an impossible arc finite, as on hard values.
        log_p = relations + (arcs if isinstance(columns, int) else arcs[..., None])
        log_p = log_p.clamp(min=np.log(TINY))
        if scale == "log":
            return log_p
        return log_p.exp() if scale == "p" else safe_log(-log_p.expm1())


class ChosenArcs(_Arcs):
    """`values[sentence, word, head, label]` are arcs, and `relations` those of their labels.

    `read` collects the relations that rules ask for.
    """

    def __init__(
        self, part: Part, labels: LabelIndex, values: Tensor, relations: Tensor
    ) -> None:
        super().__init__(part, labels, lambda _: values.sum(-1), hard=True)
        self._values = values
        self._relations = relations
        self.read: set[int] = set()

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        wanted = torch.arange(len(self._labels), device=self._values.device)[columns]
        self.read.update(wanted.view(-1).tolist())
        is_wanted = self._relations[..., None] == wanted
        values = (self._values[..., None] * is_wanted).sum(3)
        return on_scale(values[..., 0] if isinstance(columns, int) else values, scale)
