"""Constrained inference for the parser."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data._batches import Batch
from ..constraints._tree_rules import BoundLeaf, BoundUnique, TreeRule
from ..decoding._labelled_tree import best_labelled_tree
from ..modules._parsing import FORBIDDEN, ParserScores
from ._enforcing import Enforcer
from ._trees import LabelledTrees


class TreeEnforcer(Enforcer):
    """A labelled arc scores as the arc, less what its relation lags behind the best.

    The unconstrained output is thus the best of all labelled trees.
    """

    enforceable, n_axes = (TreeRule,), 3

    def __init__(
        self, constraints: Any, outputs: LabelledTrees, time_limit: float | None
    ) -> None:
        super().__init__(constraints, outputs, time_limit)
        bound: list[Any] = self.rules.rules
        self.named = sorted({column for rule in bound for column in rule.columns})
        # Of the relations that no rule names, only each arc's best can win. It comes last.
        self.unique, self.leaf = (
            np.isin(
                [*self.named, -1],
                [c for r in bound if type(r) is kind for c in r.columns],
            )
            for kind in (BoundUnique, BoundLeaf)
        )

    @torch.no_grad()
    def __call__(self, scores: ParserScores, batch: Batch) -> Tensor:
        output = self.outputs.decode(scores, batch)
        for i in self._invalid(output, batch):
            n = int(batch.inputs.lengths[i])
            logits = scores.all_relations(slice(i, i + 1), n)[0].cpu().numpy()
            logits[logits == FORBIDDEN] = -np.inf
            lags = logits - logits.max(-1, keepdims=True)
            named = lags[..., self.named]
            lags[..., self.named] = -np.inf
            options = np.dstack([named, lags.max(-1)]).astype(np.float64)
            options += scores.arcs[i, :n, : n + 1, None].cpu().numpy()
            with self._solving(batch.rows[i]) as deadline:
                heads, labels = best_labelled_tree(
                    options,
                    self.unique,
                    self.leaf,
                    self.outputs.heads.projective,
                    deadline,
                )
            relations = np.array([*self.named, -1])[labels]
            relations = np.where(
                relations < 0, lags[np.arange(n), heads].argmax(-1), relations
            )
            output[i, :n] = torch.from_numpy(np.column_stack([heads, relations]))
        return output
