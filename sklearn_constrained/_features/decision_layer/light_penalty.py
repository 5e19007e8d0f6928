"""Go easy on functions that complete labels already obey.

Their penalty then has nothing to teach, and only bends the probabilities. At full strength it
costs a point behind the layer, and makes a linear module predict nothing under "exactly one".
"""

from dataclasses import replace
from itertools import compress
from typing import cast

import torch

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.rules.functions import UserRule
from sklearn_constrained._core.settings import is_adaptive
from sklearn_constrained._features.decision_layer.feature import MOST_BROKEN, MOST_ROWS
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.classifier.head import ClassHead

_SHARE = 0.1


class LightPenalty(Feature):
    """Lowers the strength that the default dual step gives to such functions."""

    def applies(self) -> bool:
        return is_adaptive(self.params)

    @torch.no_grad()
    def prepare(self, fit: Fit) -> Fit:
        data = fit.data
        rules = fit.rules
        head = cast(ClassHead, fit.head)
        is_light = rules.where(lambda x: isinstance(x, UserRule) and not x.is_aggregate)
        is_light &= fit.is_penalized
        is_open = data.unlabelled or len(data.partly_labelled.rows)
        if is_open or isinstance(head.space, Classes) or not is_light.any():
            return fit
        samples = data.labelled.at_most(MOST_ROWS)
        batches = samples.batches(len(head.labels) + len(rules), fit.device)
        n_broken = sum(rules.totals(p).cpu() for x in batches for p, _ in head.gold(x))
        is_light &= n_broken <= MOST_BROKEN * len(samples.rows)
        settings = fit.settings.noting(
            light_penalty=list(compress(rules.names, is_light))
        )
        return replace(
            fit, settings=settings, strengths=torch.where(is_light, _SHARE, 1)
        )
