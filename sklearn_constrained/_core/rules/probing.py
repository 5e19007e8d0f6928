"""Try the user's own rules on a batch and on a part of it."""

import numpy as np
import torch

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.functions import UserRule, reads_other_rows
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import Columns, Context


@torch.no_grad()
def rules_across_rows(
    rules: RuleSet,
    outputs: Outputs,
    batch: Batch,
    codes: np.ndarray,
    columns: Columns | None = None,
) -> list[str]:
    """Name the rules whose value for a row needs other rows. One that pairs all raises."""
    part = max(batch.parts, key=lambda x: len(x.rows))
    if len(part.rows) < 2:
        return []
    views = []
    # Rows that belong together often lie at a regular distance.
    half = np.random.default_rng(0).permutation(len(part.rows))[::2]
    for kept in (slice(None), half):
        some = batch.source.take(part.rows[kept], batch.device)
        views.append(next(outputs.indicators(part.of(codes)[kept].copy(), some)))
        if columns is not None:
            views[-1].context = Context(columns, some.rows, batch.device)
    by_sample = (x for x in rules.rules if isinstance(x, UserRule) and not x.is_rate)
    return [
        rule.names[0]
        for rule in by_sample
        if reads_other_rows(rule, views[0], views[1], half)
    ]
