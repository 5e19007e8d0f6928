"""Constrained inference for the classifier."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._training._batches import Batch
from ..constraints._diagnosis import logic_solver, rules_to_enforce
from ..constraints._inequalities import LogicRule
from ..constraints._protocol import Setting
from ..constraints._rule_set import RuleSet
from ._outputs import SideBySide


@contextmanager
def naming_the_row(row: int, time_limit: float | None) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise TimeoutError(
            f"Constrained inference did not finish for X[{row}] within "
            f"inference_time_limit={time_limit} seconds."
        ) from None


class LogicDecoder:
    """Finds the best output that satisfies the logic rules, where argmax does not."""

    def __init__(self, constraints: Any, outputs: SideBySide, time_limit: float | None) -> None:
        rules = RuleSet(rules_to_enforce(constraints, (LogicRule,)), Setting(outputs.labels))
        self.solver = logic_solver(rules, outputs.labels)
        self.solver.check_consistent()
        self.outputs, self.time_limit = outputs, time_limit

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        (p,) = self.outputs.indicators(self.outputs.decode(scores, batch), batch)
        chosen = p.tensor.cpu().numpy()
        gains = self.outputs.gains(scores).cpu().numpy()
        for i in np.flatnonzero(~self.solver.is_valid(chosen)):
            with naming_the_row(batch.rows[i], self.time_limit):
                chosen[i] = self.solver.best(gains[i], self.time_limit)
        return self.outputs.from_indicators(torch.from_numpy(chosen).to(scores.device))
