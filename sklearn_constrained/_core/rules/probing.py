"""Try the user's own rules on a batch and on a part of it."""

import numpy as np
import torch

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.functions import UserRule, reads_other_rows
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import Columns, Context


@torch.no_grad()
def reading_other_rows(
    rules: BoundRules,
    head: Head,
    batch: Batch,
    codes: np.ndarray,
    columns: Columns | None = None,
) -> list[str]:
    """Name the rules whose value for a row needs other rows. One that pairs all raises."""
    part = max(batch.parts, key=lambda x: len(x.rows))
    rows = part.rows
    if len(rows) < 2:
        return []
    views = []
    # Rows that belong together often lie at a regular distance.
    half = np.random.default_rng(0).permutation(len(rows))[::2]
    for kept in (slice(None), half):
        some = batch.source.take(rows[kept], batch.device)
        view = next(head.indicators(part.of(codes)[kept].copy(), some))
        if columns is not None:
            view.context = Context(columns, some.rows, batch.device)
        views.append(view)
    of_whole, of_half = views
    by_sample = (x for x in rules.of_kind(UserRule) if not x.is_aggregate)
    return [
        rule.names[0]
        for rule in by_sample
        if reads_other_rows(rule, of_whole, of_half, half)
    ]
