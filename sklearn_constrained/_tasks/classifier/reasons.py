"""Find what a classifier would say without its rules, and what its decisions need."""

import numpy as np
from torch import Tensor

from sklearn_constrained._audit.predictions import Unruled
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.arrays import as_float64


def unruled(head: ClassHead, gains: Tensor, logits: Tensor, batch: Batch) -> Unruled:
    bare = head.choosing(head.space, gains, batch).argmax()
    log_p = head.distribution(head.space, logits.to(batch.device), batch).log_prob(bare)
    shifted = head.shifted(gains, batch)
    final = head.chosen(shifted, batch)
    changed = _needed_shifts(head, gains, batch, final)
    if head.refine and not changed:
        changed["decision layer"] = (head.chosen(gains, batch) != final).any(1)
    scores = as_float64(head.deciding(shifted, batch).scores)
    blocked = _better_outputs(head, scores, final)
    chance = np.exp(as_float64(log_p))
    return Unruled(batch, head.codes(bare), head.codes(final), changed, chance, blocked)


def _needed_shifts(
    head: ClassHead, gains: Tensor, batch: Batch, final: np.ndarray
) -> dict[str, np.ndarray]:
    """Leave out each row's shifts, the weakest first, as long as its decision stays."""
    shifts = head.shifts(batch)
    if not shifts:
        return {}
    rows = np.arange(len(batch))
    values = np.array([np.broadcast_to(x.values, len(rows)) for x in shifts])
    is_kept = np.ones(values.shape, bool)
    for weakest in abs(values).argsort(0):
        is_kept[weakest, rows] = False
        moved = gains
        for shift, own in zip(shifts, values * is_kept, strict=True):
            moved = head.raised(moved, [shift.label], own[:, None])
        is_kept[weakest, rows] = (head.chosen(moved, batch) != final).any(1)
    return {x.name: kept for x, kept in zip(shifts, is_kept, strict=True)}


def _better_outputs(
    head: ClassHead, scores: np.ndarray, final: np.ndarray
) -> list[np.ndarray]:
    """For each part, give the decisions with that one change wherever it would gain."""
    spans = (
        [slice(i, i + 1) for i in range(head.n_parts)] if head.is_set else head.spans
    )
    outputs = []
    for span in spans:
        own = final[:, span]
        reached = np.where(own, scores[:, span], 0).sum(1)
        for part in range(span.start, span.stop):
            other = (
                1 - own
                if head.is_set
                else np.arange(span.start, span.stop)[None] == part
            )
            gains = np.where(other, scores[:, span], 0).sum(1) > reached
            if gains.any():
                changed = final.copy()
                changed[:, span] = np.where(gains[:, None], other, own)
                outputs.append(head.codes(changed))
    return outputs
