"""Settle monotone labels one after another, so that all other labels may read their columns.

The first label has the probability `sigmoid(m)` of its own score m, and is predicted where
m > 0. The next does the same with what is left. All other outputs share the rest.
"""

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._utils.arrays import like


def split_off(
    rest: Distribution,
    scores: Tensor,
    members: np.ndarray,
    outputs: np.ndarray,
    *,
    decides: bool,
) -> Distribution:
    """Give each label of a chain the score under which its own decides, whatever `rest` says.

    `members` marks the parts of each label, and labels with equal `outputs` exclude each other.
    A rule that leaves no choice still prevails.
    """
    weigh = _best_score if decides else Distribution.log_partition
    is_one_class = isinstance(rest.structure.unrestricted, Classes)
    for k in reversed(range(len(members))):
        without = members[: k + 1][outputs[: k + 1] == outputs[k]].any(0) - 1
        with_it = (
            -members[k].astype(int)
            if is_one_class
            else np.where(members[k], 1, without)
        )
        lacking, having = (
            weigh(rest.given(np.tile(np.int8(x), (len(scores), 1))))
            for x in (without, with_it)
        )
        shift = scores[:, k] + (lacking - having).where(
            (lacking - having).isfinite(), 0
        )
        rest = rest.rescored(rest.scores + shift[:, None] * like(members[k], scores))
    return rest


def by_median(grades: Distribution, order: list[int]) -> Distribution:
    """Score each grade by its expected distance from the truth, which the median minimises."""
    ranks = np.argsort(order)
    return grades.rescored(
        -grades.marginals() @ like(abs(ranks - ranks[:, None]), grades.scores)
    )


def _best_score(distribution: Distribution) -> Tensor:
    best = distribution.argmax()
    total = (distribution.scores * like(best > 0, distribution.scores)).sum(1)
    return total.masked_fill(
        torch.from_numpy(has_no_output(best)).to(total.device), -torch.inf
    )
