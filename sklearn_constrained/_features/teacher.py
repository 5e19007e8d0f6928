"""Self-training: the averaged network labels unlabelled samples under the rules.

Tarvainen and Valpola, "Mean Teachers Are Better Role Models" (NeurIPS 2017).
"""

from dataclasses import replace
from numbers import Real
from typing import ClassVar

import numpy as np
import torch
from sklearn.utils._param_validation import Interval, StrOptions
from torch import Tensor

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.settings import Settings, is_adaptive, unless_given
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.forward_pass import ForwardPass, Term
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.tables.other_scale import two_sample_statistic
from sklearn_constrained._tasks.label_head import LabelHead
from sklearn_constrained._utils.arrays import as_array, like

# The teacher's scores are multiplied by this, so that the student grows surer than it.
_SHARPENING = 2.0
# The teacher's label frequencies are a running mean over about this many steps.
_MEMORY = 50
# Added to frequencies, so that labels that hardly occur are left alone.
_FLOOR = 1e-4
# The labelled samples that are counted.
_COUNTED = 20_000


SELF_TRAINING: dict[str, list[object]] = {
    "self_training": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")]
}


class TeacherParams(Params):
    self_training: float | str


class Teacher(Feature):
    """Adds the loss of the network on noisy samples, against the averaged one on clean ones."""

    params: TeacherParams
    # The defaults: the weight of that loss, and the share of the steps before it begins.
    default_weight: ClassVar[float] = 1.0
    warmup: ClassVar[float] = 0.1

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        default = self.default_weight if is_adaptive(self.params) else 0
        has_samples = data.unlabelled or len(data.partly_labelled.rows)
        given = unless_given(self.params.self_training, default)
        self.weight = weight = float(given) if has_samples else 0.0
        if weight:
            settings = replace(
                settings, warmup=self.warmup, average=True, is_noisy=True
            )
        return settings.noting(self_training=weight)

    def prepare(self, fit: Fit) -> Fit:
        data = fit.data
        if self.weight and len(data.partly_labelled.rows):
            data = replace(data, unlabelled=[*data.unlabelled, data.partly_labelled])
        return replace(fit, data=data, needs_average=self.weight > 0)

    def terms(self, fit: Fit, net: PrimalDualNet) -> list[Term]:
        average = net.average_
        if average is None or not self.weight:
            return []
        data = fit.data
        head = fit.head
        weight = self.weight * min(data.n_unlabelled / len(data), 1.0)
        sharpen = Sharpener(head, data, net) if isinstance(head, LabelHead) else None

        def loss(forward: ForwardPass) -> Tensor | None:
            batch = forward.batch.unlabelled
            if batch is None:
                return None
            student = forward.noisy_scores(batch)
            with torch.no_grad():
                teacher = batch.scored_by(average.as_module())
            total = forward.head.loss_toward(student, teacher, batch, sharpen)
            return total * (weight * batch.share)

        return [loss]


class NumberTeacher(Teacher):
    # Self-training is off for regression, where there is no distribution to sharpen.
    default_weight = 0.0


class TreeTeacher(Teacher):
    # An encoder learns slowly, and an early teacher would fix its first mistakes in place.
    warmup = 0.6


class TagTeacher(TreeTeacher):
    # A teacher of tags learns to miss names: at full weight it costs 2.4 F1 on English.
    default_weight = 0.3


class Sharpener:
    """Sharpens the teacher's marginals, and corrects them toward the label frequencies.

    Sharpening alone lets frequent labels crowd out rare ones. The correction holds only as far
    as the unlabelled samples look like the labelled ones, unless the frequencies are known.
    """

    def __init__(self, head: LabelHead, data: TrainingData, net: PrimalDualNet) -> None:
        self.net = net
        # It would make the student surer of the mistakes in weak labels too.
        self.factor = 1.0 if data.has_weak_labels else _SHARPENING
        n_parts = head.n_parts
        if data.frequencies is not None:
            self.frequencies = data.frequencies
            self.shrinkage: np.ndarray = np.ones(n_parts)
            return
        n_true, n_known = np.zeros((2, n_parts))
        for batch in data.labelled.at_most(_COUNTED).batches(n_parts, "cpu"):
            known = head.known(batch.gold).reshape(-1, n_parts)
            n_true += (known == 1).sum(0)
            n_known += (known >= 0).sum(0)
        self.frequencies = (n_true + 0.5) / (n_known + 1)
        # With 100 labels and other frequencies among the rest, correcting in full took the
        # accuracy on generated clusters from 0.99 to 0.86.
        least = min(
            two_sample_statistic(data.labelled, pool) for pool in data.unlabelled
        )
        self.shrinkage = least * (n_known > 0)

    def __call__(self, teacher: Distribution, batch: Batch) -> Tensor:
        net = self.net
        totals = teacher.marginals().flatten(0, -2).sum(0) * (not batch.is_filler)
        net.process_group.add_up([totals])
        predicted = net.head.found.get("frequencies", self.frequencies)
        predicted = (
            predicted + (as_array(totals) / batch.total_size - predicted) / _MEMORY
        )
        net.learn({"frequencies": predicted})
        shift = self.shrinkage * np.log(
            (self.frequencies + _FLOOR) / (predicted + _FLOOR)
        )
        shifted = teacher.scores + like(shift, teacher.scores)
        return teacher.rescored(self.factor * shifted).marginals()
