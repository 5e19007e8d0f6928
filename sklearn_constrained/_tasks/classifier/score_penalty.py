"""Keep a few labels from being learned by heart, where rules leave gold few alternatives."""

from dataclasses import replace

import torch
from torch import Tensor

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.training.forward_pass import ForwardPass, Term
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._logic.structures.label_sets import LabelSets, SeveralClasses
from sklearn_constrained._tasks.classifier.head import ClassHead

# Results hardly depend on this between 0.1 and 1.
_WEIGHT = 0.15


class ScorePenalty(Feature):
    """Penalises scores far from their mean, with a weight that fades as the labels grow."""

    teaches_labels = True

    def prepare(self, fit: Fit) -> Fit:
        head = fit.head
        assert isinstance(head, ClassHead)
        is_coupled = head.choices.on_valid and isinstance(
            head.space, LabelSets | SeveralClasses
        )
        self.acts = is_coupled and head.loss.hinge is None and bool(head.valid.names)
        return replace(
            fit, settings=fit.settings.noting(score_penalty=_WEIGHT if self.acts else 0)
        )

    def terms(self, fit: Fit, net: PrimalDualNet) -> list[Term]:
        return [_penalty] if self.acts else []


def _penalty(forward: ForwardPass) -> Tensor:
    batch = forward.batch
    centred = forward.scores - forward.scores.detach().mean(0)
    if not centred.sum().isfinite():
        centred = centred.nan_to_num(0, 0, 0)
    weight = _WEIGHT * batch.share / len(batch.source.rows)
    return weight * batch.total(torch.linalg.vecdot(centred, centred))
