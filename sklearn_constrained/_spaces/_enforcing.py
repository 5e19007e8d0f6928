"""Constrained inference for classes and label sets, and what all decoders share."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data._batches import Batch
from ..constraints._diagnosis import abridged, logic_solver, rules_to_enforce
from ..constraints._inequalities import LogicRule
from ..constraints._protocol import Scope
from ..constraints._rule_set import RuleSet, name_of
from ..constraints._tally import count_broken
from ..decoding._label_program import Infeasible
from ._outputs import Outputs, SideBySide


class Enforcer:
    """Finds the best output that satisfies the rules, where argmax does not."""

    enforceable: tuple[type, ...]
    n_axes: int

    def __init__(
        self, constraints: Any, outputs: Outputs, time_limit: float | None
    ) -> None:
        self.constraints = rules_to_enforce(constraints, self.enforceable)
        self.rules = RuleSet(self.constraints, Scope(outputs.labels, self.n_axes))
        self.outputs: Any = outputs
        self.time_limit = time_limit

    def _invalid(self, output: Tensor, batch: Batch) -> np.ndarray:
        """Return the positions in the batch of the outputs that break a rule."""
        parts = self.outputs.indicators(output, batch)
        counts = torch.cat([count_broken(self.rules, p) for p in parts])
        return np.flatnonzero(counts.any(1).cpu().numpy())

    @contextmanager
    def _solving(self, row: int) -> Iterator[float]:
        """Yield the deadline for a sample, and make a failure name it."""
        try:
            yield time.monotonic() + (self.time_limit or math.inf)
        except TimeoutError:
            raise TimeoutError(
                f"Constrained inference did not finish for X[{row}] within "
                f"inference_time_limit={self.time_limit} seconds."
            ) from None
        except Infeasible:
            names = abridged(list(map(name_of, self.constraints)))
            raise ValueError(
                f"No output for X[{row}] satisfies all of {names}."
            ) from None


class LabelEnforcer(Enforcer):
    enforceable, n_axes = (LogicRule,), 1

    def __init__(
        self, constraints: Any, outputs: SideBySide, time_limit: float | None
    ) -> None:
        super().__init__(constraints, outputs, time_limit)
        self.solver = logic_solver(self.rules, outputs.labels)
        self.solver.check_consistent()

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        output = self.outputs.decode(scores, batch)
        (p,) = self.outputs.indicators(output, batch)
        chosen, gains = p.tensor.cpu().numpy(), self.outputs.gains(scores).cpu().numpy()
        for i in self._invalid(output, batch):
            with self._solving(batch.rows[i]):
                chosen[i] = self.solver.best(gains[i], self.time_limit)
        return self.outputs.from_indicators(torch.from_numpy(chosen).to(scores.device))
