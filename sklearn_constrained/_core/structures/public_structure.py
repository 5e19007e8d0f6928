"""What the public structures share: tensors or arrays in, and the same out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import TIME_LIMIT
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._methods.hinge import Hinge, error_costs, unit_cost
from sklearn_constrained._methods.slack_search import RESCALINGS
from sklearn_constrained._utils.arrays import to_numpy
from sklearn_constrained._utils.names import names_in_order


def as_tensor(scores: object) -> Tensor:
    """Return scores as a tensor of floats."""
    if not isinstance(scores, Tensor):
        array = np.array(scores)
        if array.dtype.kind not in "biuf":
            raise ValueError("scores must be an array or a tensor of real numbers.")
        scores = torch.from_numpy(array)
    return scores if scores.is_floating_point() else scores.double()


def as_numpy(values: object) -> np.ndarray:
    return to_numpy(values) if isinstance(values, Tensor) else np.asarray(values)


def as_given(result: Tensor | np.ndarray, scores: object) -> Tensor | np.ndarray:
    """Return the result as a tensor if the scores are one, and else as an array."""
    if isinstance(scores, Tensor):
        return torch.as_tensor(result, device=scores.device)
    return as_numpy(result)


def check_scores(scores: Tensor) -> None:
    """Raise for the first sample with a score of NaN or plus infinity."""
    if scores.numel() and not scores.detach().max() < torch.inf:
        row = int((~(scores < torch.inf)).nonzero()[0, 0])
        raise ValueError(f"scores[{row}] holds NaN or plus infinity.")


def checked_mask(mask: object, shape: tuple[int, ...]) -> np.ndarray:
    """Return the mask as booleans. None keeps every position."""
    marks = np.ones(shape, bool) if mask is None else as_numpy(mask)
    is_kept = marks == 1
    if marks.shape != shape or (marks != is_kept).any():
        raise ValueError(f"mask must hold booleans, or 0 and 1, in the shape {shape}.")
    return is_kept


def check_k(k: object) -> int:
    """Return the number of outputs that are asked for, or raise if it is no such number."""
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be an integer of at least 1, got {k!r}.")
    return int(k)


def gold_log_prob(valid: Distribution, known: np.ndarray) -> Tensor:
    """Return the log probability of the outputs that agree with `known`."""
    # Both totals can be large, so their difference is taken in float64.
    scores = valid.scores
    result = valid.rescored(scores.cpu().double()).log_prob(known)
    return result.where(result > -torch.inf, -torch.inf).to(scores)


def gold_hinge_loss(
    valid: Distribution,
    known: np.ndarray,
    rescaling: str,
    cost: object,
    classes: Sequence[Hashable] | None = None,
) -> Tensor:
    """Return the hinge loss by the exact search. With `classes`, `cost` may be a matrix."""
    costs = error_costs(valid.structure, known, unit_cost(cost, classes))
    return Hinge(rescaling, exact=True)(valid, known, costs)


def check_hinge(rescaling: str, cost: object) -> None:
    if rescaling not in RESCALINGS:
        raise ValueError(
            f"rescaling must be one of {list(RESCALINGS)}, got {rescaling!r}."
        )
    if isinstance(cost, Real) and not 0 < float(cost) < math.inf:
        raise ValueError(f"cost must be a positive, finite number, got {cost!r}.")


class RestrictedStructure(ABC):
    """A public structure under built-in rules. It is pickled as its arguments."""

    _valid: ValidOutputs

    def __init__(
        self,
        constraints: Constraints,
        label_names: Iterable[Hashable],
        time_limit: float | None = TIME_LIMIT,
    ) -> None:
        self.constraints = constraints
        self.time_limit = time_limit
        self.label_names = names_in_order(label_names)
        advice = "Give it to a Lagrangian, or state it as a Predicate."
        Rules(constraints).refuse_unenforceable(type(self).__name__, advice)
        self._restrict()

    @abstractmethod
    def _restrict(self) -> None:
        """Set `_valid`, or raise if the rules do not suit."""

    def __getstate__(self) -> tuple[object, ...]:
        return self.constraints, self.label_names, self.time_limit

    def __setstate__(
        self, state: tuple[Constraints, list[Hashable], float | None]
    ) -> None:
        RestrictedStructure.__init__(self, *state)

    def __repr__(self) -> str:
        n_rules = len(self._valid.names)
        n_labels = len(self.label_names)
        return f"{type(self).__name__}({n_rules} constraints, {n_labels} labels)"
