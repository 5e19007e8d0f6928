"""What the public structures share: tensors or arrays in, and the same out."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._utils import to_numpy
from ._distribution import Distribution
from ._hinge import Hinge, error_costs, unit_cost
from ._kernels._rivals import RESCALINGS


def as_tensor(scores: object, name: str = "scores") -> Tensor:
    if not isinstance(scores, Tensor):
        array = np.array(scores)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} must be an array or a tensor of real numbers.")
        scores = torch.from_numpy(array)
    return scores if scores.is_floating_point() else scores.double()


def as_numpy(values: object) -> np.ndarray:
    return to_numpy(values) if isinstance(values, Tensor) else np.asarray(values)


def as_given(result: Tensor, scores: object) -> Tensor | np.ndarray:
    """Return a tensor for a tensor, and else an array."""
    return result if isinstance(scores, Tensor) else result.numpy()


def check_scores(scores: Tensor) -> None:
    if scores.numel() and not scores.detach().max() < torch.inf:
        row = int((~(scores < torch.inf)).flatten(1).any(1).nonzero()[0])
        raise ValueError(f"scores[{row}] holds NaN or plus infinity.")


def checked_mask(mask: object, shape: tuple[int, ...]) -> np.ndarray:
    marks = np.ones(shape, bool) if mask is None else as_numpy(mask)
    is_kept = marks == 1
    if marks.shape != shape or (marks != is_kept).any():
        raise ValueError(f"mask must hold booleans, or 0 and 1, in the shape {shape}.")
    return is_kept


def check_k(k: object) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be an integer of at least 1, got {k!r}.")


def log_prob(valid: Distribution, known: np.ndarray) -> Tensor:
    # Both totals can be large, so their difference is taken in float64.
    result = valid.rescored(valid.scores.cpu().double()).log_prob(known)
    return result.where(result > -torch.inf, -torch.inf).to(valid.scores)


def hinge_loss(
    valid: Distribution,
    known: np.ndarray,
    rescaling: str,
    cost: object,
    classes: Any = None,
) -> Tensor:
    if rescaling not in RESCALINGS:
        raise ValueError(
            f"rescaling must be one of {list(RESCALINGS)}, got {rescaling!r}."
        )
    if isinstance(cost, Real) and not 0 < float(cost) < math.inf:
        raise ValueError(f"cost must be above 0 and finite, got {cost!r}.")
    costs = error_costs(valid.structure, known, unit_cost(cost, classes))
    return Hinge(rescaling, exact=True)(valid, known, costs)
