"""The contract of a structure: a set of outputs that can be searched and summed over.

An output is made of parts, such as labels, tags or arcs. It is held as 0/1 values in the
shape of the scores, and scores the sum of its parts.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sklearn_constrained._core.rules.base_probabilities import safe_log
from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.cuts import Cuts, Relaxation
from sklearn_constrained._core.structures.search import best_first
from sklearn_constrained._utils.arrays import as_float64, like
from sklearn_constrained._utils.deadline import Deadline

# The step of the central difference that differentiates marginals. In float64 it leaves
# an error of about 1e-9.
_PERTURBATION = 3e-5

# Selects some parts, or some samples.
Parts = slice | np.ndarray


@dataclass(frozen=True)
class Evidence:
    """What is still possible for each sample of a batch."""

    # Shaped like the scores: 1 where a part holds, 0 where it does not, -1 where open.
    known: np.ndarray | None = None
    # The words of each sentence.
    lengths: np.ndarray | None = None
    # For each condition on the input, the samples or words for which it holds.
    facts: Mapping[Hashable, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, rows: Parts | list[int]) -> "Evidence":
        known = None if self.known is None else self.known[rows]
        lengths = None if self.lengths is None else self.lengths[rows]
        return Evidence(known, lengths, {k: v[rows] for k, v in self.facts.items()})

    def knowing(self, known: np.ndarray | None) -> "Evidence":
        """Return the same evidence with other known parts."""
        return Evidence(known, self.lengths, self.facts)

    def of_parts(self, columns: Parts) -> "Evidence":
        """Return the evidence on some columns of the scores."""
        return self if self.known is None else self.knowing(self.known[..., columns])

    def known_or_open(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return `known`, or leave all parts open if there is none."""
        return np.full(shape, -1, np.int8) if self.known is None else self.known

    def words(self, width: int) -> np.ndarray:
        """Mark, in (batch, word), what is no padding."""
        return np.arange(width) < self.lengths[:, None]  # type: ignore[index]


# The seconds that a search may take for one sample, unless its caller says otherwise.
TIME_LIMIT = 10.0


class Structure(ABC):
    """A subclass maximises and sums on arrays; tensors and gradients follow from that.

    A sample without any output has a log partition of minus infinity, marginals of 0,
    and -1 throughout its best output.
    """

    # What a label belongs to, and the kinds of formula that `restrict` takes.
    unit: ClassVar[str] = "sample"
    accepts: ClassVar[tuple[type, ...]] = ()

    @abstractmethod
    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        """Return the best outputs. A search may take `time_limit` seconds a sample."""

    def add_up(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log partitions and the marginals."""
        raise NotImplementedError(f"{type(self).__name__} can only be maximised.")

    def covariance(
        self, scores: np.ndarray, evidence: Evidence, direction: np.ndarray
    ) -> np.ndarray:
        """Differentiate the marginals along `direction`, by perturbation (Domke, 2010)."""
        axes = tuple(range(1, scores.ndim))
        step = _PERTURBATION / abs(direction).max(axes, keepdims=True, initial=1e-100)
        shift = step * direction
        _, up = self.add_up(scores + shift, evidence)
        _, down = self.add_up(scores - shift, evidence)
        return (up - down) / (2 * step)

    def enforceable(self, formulas: Sequence[Formula]) -> list[bool]:
        """Mark the formulas that `restrict` can take together."""
        return [isinstance(formula, self.accepts) for formula in formulas]

    def restrict(self, formulas: Sequence[Formula]) -> "Structure":
        """Return the outputs that satisfy the formulas."""
        raise NotImplementedError(f"{type(self).__name__} takes no rules.")

    def summable(self, time_limit: float | None) -> tuple["Structure", list[Formula]]:
        """Return a superset that can be summed over, and the formulas that it drops."""
        return self, []

    @property
    def unrestricted(self) -> "Structure":
        """The outputs without rules, which hold any gold output."""
        return self

    def independent_factors(self) -> list[tuple["Structure", Parts]]:
        """List structures, each with its columns, whose outputs combine freely."""
        return [(self, slice(None))]

    def hamming_costs(self, known: np.ndarray) -> np.ndarray:
        """Return what each part adds to the number of errors against `known`."""
        return np.subtract(known == 0, known == 1, dtype=np.float64)

    def slack_maximiser(
        self, scores: np.ndarray, gold: np.ndarray, costs: np.ndarray
    ) -> np.ndarray | None:
        """Return the outputs with the largest slack loss, if that needs no search."""
        return None

    def log_partition(self, scores: Tensor, evidence: Evidence) -> Tensor:
        return _LogPartition.apply(scores, self, evidence)

    def marginals(self, scores: Tensor, evidence: Evidence) -> Tensor:
        return _Marginals.apply(scores, self, evidence)

    def log_marginals(
        self, scores: Tensor, evidence: Evidence, *, of_not: bool
    ) -> Tensor:
        marginals = self.marginals(scores, evidence)
        return safe_log(1 - marginals if of_not else marginals)

    def log_prob(self, scores: Tensor, evidence: Evidence) -> Tensor:
        """Return the log probability of all outputs that agree with the evidence."""
        total = self.log_partition(scores, evidence.knowing(None))
        return self.log_partition(scores, evidence) - total

    def top_k(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None = None,
    ) -> np.ndarray:
        """Return (batch, k, ...): the best outputs in order."""
        return self.search(scores, evidence, k, time_limit)

    def search(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None,
        **options: Any,
    ) -> np.ndarray:
        """Return the k best outputs by `best_first`, which takes the `options`."""

        def maximise(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
            given = evidence[rows].knowing(known)
            return self.maximise(scores[rows], given, time_limit)

        known = evidence.known_or_open(scores.shape)
        return best_first(maximise, scores, known, k, time_limit, **options)

    def best_under(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        cuts: Cuts,
        groups: np.ndarray | None,
        deadline: Deadline,
    ) -> np.ndarray | None:
        """Return the best output that obeys `cuts`, if the batch's one sample has any."""

        def maximise(moved: np.ndarray, known: np.ndarray) -> np.ndarray:
            copies = [0] * len(known)
            given = evidence[copies].knowing(known)
            return self.maximise(moved[None][copies], given, deadline.limit)

        known = evidence.known_or_open(scores.shape)
        return Relaxation(maximise, scores[0], known[0], cuts, deadline).solve(groups)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, structure: Structure, evidence: Evidence
    ) -> Tensor:
        log_z, marginals = structure.add_up(as_float64(scores), evidence)
        ctx.save_for_backward(scores)
        ctx.problem = (structure, evidence)
        ctx.marginals = like(marginals, scores)
        return like(log_z, scores)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        marginals = ctx.marginals
        if torch.is_grad_enabled():
            marginals = _Marginals.apply(*ctx.saved_tensors, *ctx.problem)
        return marginals * gradient.view(-1, *[1] * (marginals.ndim - 1)), None, None


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, structure: Structure, evidence: Evidence
    ) -> Tensor:
        values = as_float64(scores)
        ctx.covariance = partial(structure.covariance, values, evidence)
        _, marginals = structure.add_up(values, evidence)
        return like(marginals.clip(0, 1), scores)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # The Jacobian is the parts' covariance, which is its own transpose.
        change = ctx.covariance(as_float64(gradient))
        return like(change, gradient), None, None
