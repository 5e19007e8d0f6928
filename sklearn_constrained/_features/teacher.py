"""Self-training: the averaged network labels unlabelled samples under the rules.

Tarvainen and Valpola, "Mean Teachers Are Better Role Models" (NeurIPS 2017).
"""

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.training.averaging import WeightAverage
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.forward_pass import ForwardPass
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.tables.other_scale import two_sample_statistic
from sklearn_constrained._tasks.label_head import LabelOutputs
from sklearn_constrained._utils.arrays import as_array, like

# The teacher's scores are multiplied by this, so that the student grows surer than it.
_SHARPENING = 2.0
# The teacher's label frequencies are a running mean over about this many steps.
_MEMORY = 50
# Added to frequencies, so that labels that hardly occur are left alone.
_FLOOR = 1e-4
# The labelled samples that are counted.
_COUNTED = 20_000


class Teacher:
    """The loss of the network on noisy samples, against the averaged one on clean samples."""

    def __init__(
        self,
        average: WeightAverage,
        outputs: Outputs,
        data: TrainingData,
        weight: float,
        process_group: ProcessGroup,
        frequencies: np.ndarray | None,
    ) -> None:
        self.average = average
        self.outputs = outputs
        self.weight = weight * data.unlabelled_ratio
        self.sharpener = (
            Sharpener(outputs, data, process_group, frequencies)
            if isinstance(outputs, LabelOutputs)
            else None
        )

    def __call__(self, forward: ForwardPass) -> Tensor | None:
        if (batch := forward.batch.unlabelled) is None:
            return None
        student = forward.noisy_scores(batch)
        with torch.no_grad():
            teacher = batch.scored_by(self.average.as_module())
        loss = self.outputs.teaching_loss(student, teacher, batch, self.sharpener)
        return loss * (self.weight * batch.share)


class Sharpener:
    """Sharpens the teacher's marginals, and corrects them toward the label frequencies.

    Sharpening alone lets frequent labels crowd out rare ones. The correction holds only as
    far as the unlabelled samples look like the labelled ones, unless `frequencies` are stated.
    """

    def __init__(
        self,
        outputs: LabelOutputs,
        data: TrainingData,
        process_group: ProcessGroup,
        frequencies: np.ndarray | None,
    ) -> None:
        self.adjustments = outputs.adjustments
        self.process_group = process_group
        # It would make the student surer of the heuristics' mistakes too.
        self.factor = _SHARPENING if data.confidences is None else 1.0
        if frequencies is not None:
            self.frequencies = frequencies
            self.shrinkage: np.ndarray = np.ones(outputs.n_parts)
            return
        n_true, n_known = np.zeros((2, outputs.n_parts))
        for batch in data.labelled.at_most(_COUNTED).batches(outputs.n_parts, "cpu"):
            known = outputs.known(batch.gold).reshape(-1, outputs.n_parts)
            n_true = n_true + (known == 1).sum(0)
            n_known = n_known + (known >= 0).sum(0)
        self.frequencies = (n_true + 0.5) / (n_known + 1)
        # With 100 labels and other class shares among the rest, correcting in full took the
        # accuracy on generated clusters from 0.99 to 0.86.
        least = min(
            two_sample_statistic(data.labelled, pool) for pool in data.unlabelled
        )
        self.shrinkage = least * (n_known > 0)

    def __call__(self, teacher: Distribution, batch: Batch) -> Tensor:
        totals = teacher.marginals().flatten(0, -2).sum(0) * (not batch.is_filler)
        self.process_group.add_up([totals])
        predicted = self.adjustments.frequencies
        predicted = self.frequencies if predicted is None else predicted
        predicted = (
            predicted + (as_array(totals) / batch.total_size - predicted) / _MEMORY
        )
        self.adjustments.frequencies = predicted
        shift = self.shrinkage * np.log(
            (self.frequencies + _FLOOR) / (predicted + _FLOOR)
        )
        shifted = teacher.scores + like(shift, teacher.scores)
        return teacher.rescored(self.factor * shifted).marginals()
