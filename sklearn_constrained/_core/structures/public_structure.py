"""The one base of the public structures: tensors or arrays in, and the same out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import TIME_LIMIT
from sklearn_constrained._core.structures.valid_outputs import (
    ValidOutputs,
    refuse_unenforceable,
)
from sklearn_constrained._methods.hinge import Hinge, error_costs, unit_cost
from sklearn_constrained._methods.most_violating import RESCALINGS
from sklearn_constrained._utils.arrays import like, to_numpy
from sklearn_constrained._utils.names import names_in_order


def as_tensor(scores: object, name: str = "scores") -> Tensor:
    if not isinstance(scores, Tensor):
        array = np.array(scores)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} must be an array or a tensor of real numbers.")
        scores = torch.from_numpy(array)
    return scores if scores.is_floating_point() else scores.double()


def as_numpy(values: object) -> np.ndarray:
    return to_numpy(values) if isinstance(values, Tensor) else np.asarray(values)


def as_given(result: Tensor | np.ndarray, scores: object) -> Tensor | np.ndarray:
    """Return a tensor for a tensor, and else an array."""
    if isinstance(scores, Tensor):
        return torch.as_tensor(result, device=scores.device)
    return as_numpy(result)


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


@dataclass
class BoundScores:
    """The user's scores as a distribution, with any gold outputs as evidence on its parts."""

    valid: Distribution
    # What an output is called.
    noun: str
    known: Any = None

    def per_sample(self, method: Callable[[Distribution], Tensor]) -> Tensor:
        return method(self.valid)

    def marginals(self) -> Tensor:
        return self.valid.marginals()

    def argmax(self, time_limit: float | None) -> Tensor | np.ndarray:
        return self._found(self.valid.argmax(time_limit), 1)

    def top_k(self, k: int, time_limit: float | None) -> Tensor | np.ndarray:
        return self._found(self.valid.top_k(k, time_limit), k)

    def _found(self, outputs: np.ndarray, k: int) -> Tensor:
        if len(faults := np.argwhere(outputs < 0)):
            raise ValueError(f"scores[{faults[0, 0]}] has fewer than {k} {self.noun}s.")
        return like(outputs, self.valid.scores)


class PublicStructure(ABC):
    """A subclass gives `_bind`, which also takes each method's further arguments."""

    time_limit: float | None = None

    @abstractmethod
    def _bind(
        self, scores: object, y: object, *args: Any, **kwargs: Any
    ) -> BoundScores: ...

    def _check_summable(self) -> None:  # noqa: B027
        """Raise if the outputs can only be searched."""

    def _checked_cost(self, cost: object, bound: Any) -> float | np.ndarray:
        """Return the cost of an error, or raise if gold can have no hinge loss."""
        return unit_cost(cost, None)

    def log_partition(self, scores: object, *args: Any, **kwargs: Any) -> Any:
        """Return ``log Z`` for each sample."""
        self._check_summable()
        bound = self._bind(scores, None, *args, **kwargs)
        return as_given(bound.per_sample(Distribution.log_partition), scores)

    def marginals(self, scores: object, *args: Any, **kwargs: Any) -> Any:
        """Return the probability of each label, tag or arc, in the shape of the scores."""
        self._check_summable()
        return as_given(self._bind(scores, None, *args, **kwargs).marginals(), scores)

    def argmax(self, scores: object, *args: Any, **kwargs: Any) -> Any:
        """Return the best output of each sample, in the form of `y`."""
        bound = self._bind(scores, None, *args, **kwargs)
        return as_given(bound.argmax(self.time_limit), scores)

    def top_k(self, scores: object, k: int, *args: Any, **kwargs: Any) -> Any:
        """Return the `k` best outputs of each sample on a second axis, best first."""
        check_k(k)
        bound = self._bind(scores, None, *args, **kwargs)
        return as_given(bound.top_k(int(k), self.time_limit), scores)

    def log_prob(self, scores: object, y: object, *args: Any, **kwargs: Any) -> Any:
        """Return the log probability of each gold output, summed over unknown entries.

        Gold that agrees with no valid output gives minus infinity, and no gradient.
        """
        self._check_summable()
        bound = self._bind(scores, y, *args, **kwargs)

        def log_prob(valid: Distribution) -> Tensor:
            # Both totals can be large, so their difference is taken in float64.
            result = valid.rescored(valid.scores.cpu().double()).log_prob(bound.known)
            return result.where(result > -torch.inf, -torch.inf).to(valid.scores)

        return as_given(bound.per_sample(log_prob), scores)

    def hinge_loss(
        self,
        scores: object,
        y: object,
        *args: Any,
        rescaling: str = "margin",
        cost: object = None,
        **kwargs: Any,
    ) -> Any:
        """Return each sample's structured hinge loss against the valid outputs.

        `rescaling` is "margin", "slack" or "slack-margin". `cost` is that of a wrong label,
        tag or head, and None means 1. For tags it may be a matrix ``cost[true, predicted]``.
        Where `y` is unknown, gold is the best valid output that agrees with the rest.
        """
        check_hinge(rescaling, cost)
        bound = self._bind(scores, y, *args, **kwargs)

        def losses(valid: Distribution) -> Tensor:
            costs = error_costs(
                valid.structure, bound.known, self._checked_cost(cost, bound)
            )
            return Hinge(rescaling, exact=True)(valid, bound.known, costs)

        return as_given(bound.per_sample(losses), scores)


def check_hinge(rescaling: str, cost: object) -> None:
    if rescaling not in RESCALINGS:
        raise ValueError(
            f"rescaling must be one of {list(RESCALINGS)}, got {rescaling!r}."
        )
    if isinstance(cost, Real) and not 0 < float(cost) < math.inf:
        raise ValueError(f"cost must be a positive, finite number, got {cost!r}.")


class RestrictedStructure(PublicStructure):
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
        refuse_unenforceable(constraints, type(self).__name__, advice)
        self._restrict()

    @abstractmethod
    def _restrict(self) -> None:
        """Set `_valid`, or raise if the rules do not suit."""

    def __getstate__(self) -> tuple[object, ...]:
        return self.constraints, self.label_names, self.time_limit

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        RestrictedStructure.__init__(self, *state)

    def __repr__(self) -> str:
        n_rules = len(self._valid.names)
        n_labels = len(self.label_names)
        return f"{type(self).__name__}({n_rules} constraints, {n_labels} labels)"
