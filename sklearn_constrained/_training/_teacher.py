"""Self-training: the averaged network labels unlabelled samples under the rules.

Tarvainen and Valpola, "Mean Teachers Are Better Role Models" (NeurIPS 2017).
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data._batches import Batch, Samples
from .._outputs._label_outputs import LabelOutputs
from .._outputs._outputs import Outputs
from ..structures._structure import like
from ._averaging import WeightAverage
from ._peers import Peers

# The teacher's scores are multiplied by this, so that the student grows surer than it.
_SHARPENING = float(os.environ.get("SHARP", 2))
# The running means of the frequencies span about this many steps.
_MEMORY = 50
_FLOOR = 1e-4


class Teacher:
    def __init__(
        self,
        average: WeightAverage,
        outputs: Outputs,
        labelled: Samples,
        weight: float,
        peers: Peers,
    ) -> None:
        self.module, self.outputs, self.weight = average.as_module(), outputs, weight
        self.balance = None
        if isinstance(outputs, LabelOutputs):
            self.balance = Balance(outputs, labelled, peers)

    def loss(self, student_scores: Any, batch: Batch) -> Tensor:
        with torch.no_grad():
            scores = self.module(batch.inputs)
        loss = self.outputs.teaching_loss(student_scores, scores, batch, self.balance)
        return loss * (self.weight * (not batch.is_filler) / batch.total_size)


class Balance:
    """Keeps the teacher's labels at their frequencies, where sharpening would drift."""

    def __init__(self, outputs: LabelOutputs, labelled: Samples, peers: Peers) -> None:
        self.learned, self.peers, self.is_set = outputs.learned, peers, outputs.is_set
        has, seen = np.zeros(outputs.n_parts), np.zeros(outputs.n_parts)
        for batch in labelled.at_most(20_000).batches(outputs.n_parts, "cpu"):
            known = outputs.known(batch.codes).reshape(-1, outputs.n_parts)  # type: ignore[arg-type]
            has, seen = has + (known == 1).sum(0), seen + (known >= 0).sum(0)
        self.labelled, self.seen = (has + 0.5) / (seen + 1), seen

    def targets(
        self, marginals: Callable[[Tensor], Tensor], scores: Tensor, batch: Batch
    ) -> Tensor:
        mode = os.environ.get("BAL", "lab")
        plain = marginals(scores)
        mean = plain.flatten(0, -2).sum(0).double().cpu().numpy() / batch.size
        old = self.learned.get("frequencies", mean if mode != "lab" else self.labelled)
        q = self.learned["frequencies"] = old + (mean - old) / _MEMORY
        shift = np.log((self.labelled + _FLOOR) / (q + _FLOOR)) * float(
            os.environ.get("POW", 1)
        )
        if mode == "none":
            shift = 0 * shift
        if mode == "keep":
            s = self.learned.get("sharp", q)
            shift = np.log((q + _FLOOR) / (s + _FLOOR))
        target = marginals(_SHARPENING * (scores + like(shift, scores)))
        if mode == "keep":
            m = (
                marginals(_SHARPENING * scores)
                .flatten(0, -2)
                .sum(0)
                .double()
                .cpu()
                .numpy()
                / batch.size
            )
            self.learned["sharp"] = s + (m - s) / _MEMORY
        return target
