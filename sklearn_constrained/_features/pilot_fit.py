"""A pilot fit on most of the samples, which the others judge. The real fit then uses all."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.temperature import best_temperature
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.skorch_callbacks import has_own_stopping
from sklearn_constrained._data.splitting import hold_out
from sklearn_constrained._data.tables.inputs import TableInputs
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.tables.mlp import MLP

_HELD_SHARE = 0.2
_MOST_HELD = 2000
# The loss can stay level for hundreds of steps before a network finds a curved boundary.
_PATIENCE_IN_STEPS = 400


# Fewer rows leave a pilot fit too few to judge. With more, the epochs are too few to overfit.
_FEWEST_ROWS = 100
_MOST_ROWS = 10_000
# In logits. As in an SVM, words then keep learning from texts that are barely right.
_TEXT_MARGIN = 8.0


class PilotFit(Feature):
    """Finds the epochs for a small table, or the temperature that undoes a margin on text.

    It learns from the labels alone, so that no rule changes its answer.
    """

    params: Params
    temperature: float | None = None

    def _purpose(self, fit: Fit) -> str | None:
        """Tell what a pilot fit must find out. A hinge loss is no guide to either."""
        params = self.params
        inputs: TableInputs = fit.inputs
        head = fit.head
        stops = params.early_stopping or has_own_stopping(params.callbacks)
        is_settled = stops or fit.is_partial or fit.is_warm_start or params.rescaling
        n_rows = len(fit.data)
        if (
            is_settled
            or n_rows < _FEWEST_ROWS
            or not fit.data.labelled.known_shares().any()
        ):
            return None
        if inputs.row_norm is not None:
            is_one_class = isinstance(head, ClassHead) and isinstance(
                head.space, Classes
            )
            is_plain = head.loss.class_weights is None and not fit.settings.is_noisy
            return "temperature" if is_one_class and is_plain else None
        # The network is likely to overfit a small table of mixed columns, unlike pixels.
        scaling = inputs.scaling
        is_mixed = inputs.raw or (scaling and scaling.is_of_mixed_columns)
        may_overfit = is_mixed and params.module in (None, MLP) and n_rows < _MOST_ROWS
        return "max_epochs" if may_overfit and params.max_epochs == "auto" else None

    def prepare(self, fit: Fit) -> Fit:
        purpose = self._purpose(fit)
        margin = _TEXT_MARGIN if purpose == "temperature" else 0.0
        settings = fit.settings.noting(pilot_fit=purpose, margin=margin)
        head = replace(fit.head, loss=replace(fit.head.loss, margin=margin))
        fit = replace(fit, head=head, settings=settings)
        if purpose is None:
            return fit
        data = fit.data
        labelled = data.labelled
        held = data.held_out
        if held is None:
            share = min(_HELD_SHARE, _MOST_HELD / len(data))
            parts = hold_out(labelled.rows, share, fit.seed)
            labelled, held = map(labelled.only, parts)
        data = replace(data, labelled=labelled, validation=None if margin else held)
        net = _train(fit, data)
        if margin:
            self.temperature = _matching_temperature(
                net, cast(Table, held), labelled.rows
            )
            return fit
        best_epoch = int(np.argmin(net.history[:, "valid_loss"])) + 1
        return replace(fit, settings=replace(settings, max_epochs=best_epoch))

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        if is_last and self.temperature:
            net.module_._divide(self.temperature)
        return {}


def _train(fit: Fit, data: TrainingData) -> PrimalDualNet:
    """Train on the labels alone, until the loss on any validation data stalls."""
    pilot = replace(
        fit,
        data=data,
        settings=replace(fit.settings, warmup=0, average=False),
        is_penalized=torch.zeros_like(fit.is_penalized),
        features=[x for x in fit.features if x.teaches_labels],
        callbacks=(),
        verbose=False,
        patience=max(_PATIENCE_IN_STEPS // data.steps_per_epoch, 3),
        has_scoring=False,
        needs_average=False,
    )
    return fit.train(pilot)


@torch.no_grad()
def _matching_temperature(
    net: PrimalDualNet, held: Table, trained_on: np.ndarray
) -> float:
    """Return the divisor of the scores under which confidence matches accuracy.

    The one with the least log loss would leave a model with a margin too unsure.
    """
    head = cast(ClassHead, net.head)
    texts = _as_new_texts(held, trained_on)
    scores = net.module_(texts.inputs_of(texts.rows, net.device))
    batch = held.take(held.rows, net.device)
    model = head.distribution(head.model, head.part_scores(scores), batch)
    # One more miss keeps a model that is always right from being certain.
    accuracy = (head.codes(model.argmax()) == batch.gold).sum() / (len(batch) + 1)

    def distance(temperature: float) -> float:
        p = model.rescored(model.scores / temperature).marginals()
        return abs(float(p.amax(1).mean()) - accuracy)

    return best_temperature(distance, (0.5, 20))


def _as_new_texts(held: Table, trained_on: np.ndarray) -> Table:
    """Return the held rows as a vectoriser would give them that knew only the others.

    It drops a new text's unknown words before it scales the row to length 1, so the known ones
    weigh more than in training. Any vocabulary with unused words was not learned from X.
    On Few-NERD this halves the calibration error, from 0.10 to 0.05.
    """
    features = held.features
    if not sparse.issparse(features):
        return held
    rows = features[held.rows]
    lengths = row_norms(rows)
    is_normalized = np.allclose(lengths[lengths > 0], 1)
    word_counts = np.bincount(features.indices, minlength=features.shape[1])
    if not (is_normalized and word_counts.all()):
        return held
    rows.data *= np.isin(rows.indices, features[trained_on].indices)
    return replace(held, features=normalize(rows), rows=np.arange(len(lengths)))
