"""Scores bound to a structure, for one forward pass."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from sklearn_constrained._core.structures.structure import Evidence, Parts, Structure
from sklearn_constrained._utils.arrays import as_array, as_float64


@dataclass(eq=False)
class Distribution:
    """Gives each output that agrees with `evidence` the probability `exp(score) / Z`."""

    structure: Structure
    scores: Tensor
    evidence: Evidence = field(default_factory=Evidence)

    def given(self, known: np.ndarray | None) -> "Distribution":
        """Keep the outputs that agree with `known`; None frees all parts."""
        return Distribution(self.structure, self.scores, self.evidence.knowing(known))

    def rescored(self, scores: Tensor) -> "Distribution":
        """Return the distribution that other scores give to the same outputs."""
        return Distribution(self.structure, scores, self.evidence)

    def __getitem__(self, rows: Parts | list[int]) -> "Distribution":
        return Distribution(self.structure, self.scores[rows], self.evidence[rows])

    @property
    def unrestricted(self) -> "Distribution":
        return Distribution(self.structure.unrestricted, self.scores, self.evidence)

    def factors(self) -> Iterator[tuple["Distribution", Parts]]:
        """Yield the independent distributions of which this is the product."""
        factors = self.structure.independent_factors()
        for factor, parts in factors:
            scores = self.scores if len(factors) == 1 else self.scores[..., parts]
            yield Distribution(factor, scores, self.evidence.of_parts(parts)), parts

    def log_partition(self) -> Tensor:
        return self.structure.log_partition(self.scores, self.evidence)

    def log_prob(self, known: np.ndarray) -> Tensor:
        """Return the log probability of all outputs that agree with `known`."""
        return self.structure.log_prob(self.scores, self.evidence.knowing(known))

    def marginals(self) -> Tensor:
        return self.structure.marginals(self.scores, self.evidence)

    def log_marginals(self, *, of_not: bool) -> Tensor:
        return self.structure.log_marginals(self.scores, self.evidence, of_not=of_not)

    def argmax(self, time_limit: float | None = None) -> np.ndarray:
        return self.structure.maximise(as_array(self.scores), self.evidence, time_limit)

    def top_k(self, k: int, time_limit: float | None = None) -> np.ndarray:
        return self.structure.top_k(
            as_float64(self.scores), self.evidence, k, time_limit
        )


def has_no_output(outputs: np.ndarray) -> np.ndarray:
    """Mark the samples for which `argmax` found no output."""
    return outputs.reshape(len(outputs), -1)[:, 0] < 0
