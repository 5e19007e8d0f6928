"""Settle monotone labels one after another, so that all other labels may read their columns.

The first label has the probability `sigmoid(m)` of its own score m, and is predicted where
m > 0. The next does the same with what is left. All other outputs share the rest.
"""

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import StructuredHead
from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.arrays import like


def settled_first(
    settled: list[int],
    is_graded: bool,
    is_tempered: bool,
    head: ClassHead,
    structure: Structure,
    scores: Tensor,
    batch: Batch,
    decides: bool,
) -> Distribution:
    """Bind the module's scores to a structure, with some labels settled before all others."""
    if decides and is_graded and is_tempered:
        # Unlike the best class, a median depends on the scale of the scores.
        scores = head.in_logits(scores)
    others = head.parts_of(
        scores.index_fill(1, torch.tensor(settled, device=scores.device), 0)
    )
    rest = StructuredHead.distribution(head, structure, others, batch)
    ends = [x.stop for x in head.spans] if len(head.spans) > 1 else []
    outputs = (
        np.array(settled) if head.is_set else np.searchsorted(ends, settled, "right")
    )
    members = head.members_of(settled)
    split = _split_off(
        rest, scores[:, settled], members, outputs, decides=decides and not is_graded
    )
    return _by_median(split, head.labels.order) if decides and is_graded else split


def _split_off(
    rest: Distribution,
    scores: Tensor,
    members: np.ndarray,
    outputs: np.ndarray,
    *,
    decides: bool,
) -> Distribution:
    """Give each settled label the score under which its own decides, whatever `rest` says.

    `members` marks the parts of each label, and labels with equal `outputs` exclude each other.
    A rule that leaves no choice still prevails.
    """
    weigh = _best_score if decides else Distribution.log_partition
    is_one_class = isinstance(rest.structure.unrestricted, Classes)
    for k in reversed(range(len(members))):
        own = members[k]
        without = members[: k + 1][outputs[: k + 1] == outputs[k]].any(0) - 1
        with_it = -own.astype(int) if is_one_class else np.where(own, 1, without)
        lacking, having = (
            weigh(rest.given(np.tile(np.int8(x), (len(scores), 1))))
            for x in (without, with_it)
        )
        lead = lacking - having
        shift = scores[:, k] + lead.where(lead.isfinite(), 0)
        rest = rest.rescored(rest.scores + shift[:, None] * like(own, scores))
    return rest


def _by_median(grades: Distribution, order: list[int]) -> Distribution:
    """Score each grade by its expected distance from the truth, which the median minimises."""
    ranks = np.argsort(order)
    return grades.rescored(
        -grades.marginals() @ like(abs(ranks - ranks[:, None]), grades.scores)
    )


def _best_score(distribution: Distribution) -> Tensor:
    best = distribution.argmax()
    scores = distribution.scores
    total = (scores * like(best > 0, scores)).sum(1)
    return total.masked_fill(
        torch.from_numpy(has_no_output(best)).to(total.device), -torch.inf
    )
