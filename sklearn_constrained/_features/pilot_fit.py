"""A pilot fit on most of the samples, which the others judge. The real fit then uses all."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms
from torch import Tensor

from sklearn_constrained._core.assembly import Machine, labels_and_votes, new_net
from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.task import Task
from sklearn_constrained._core.temperature import best_temperature
from sklearn_constrained._core.training.callbacks import Validation
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.randomness import seed_torch
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.splitting import hold_out
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._tasks.label_head import LabelOutputs

_HELD_SHARE = 0.2
_MOST_HELD = 2000
# The loss can stay level for hundreds of steps before a network finds a curved boundary.
_PATIENCE_IN_STEPS = 400


def run_pilot_fit(
    task: Task,
    data: TrainingData,
    outputs: Outputs,
    settings: Settings,
    machine: Machine,
) -> tuple[Settings, float]:
    """Return the settings with the best epochs, and the temperature that undoes a margin.

    It learns from labels and heuristics alone, so that no other rule changes its answer.
    """
    if settings.pilot_fit is None:
        return settings, 1.0
    labelled = data.labelled
    held = data.held_out
    if held is None:
        share = min(_HELD_SHARE, _MOST_HELD / len(data))
        labelled, held = map(
            labelled.only, hold_out(labelled.rows, share, task.record.seed)
        )
    finds_epochs = settings.pilot_fit == "max_epochs"
    outputs.loss.margin = settings.margin
    data = replace(data, labelled=labelled, validation=held if finds_epochs else None)
    stopping = Validation(None, max(_PATIENCE_IN_STEPS // data.steps_per_epoch, 3))
    seed_torch(machine.device, task.record.seed)
    net = new_net(task, task.new_module(None), outputs, settings, machine, [stopping])
    with task.while_training(net, labelled):
        net.partial_fit(data, objective=labels_and_votes(outputs, data)[0])
    if finds_epochs:
        return replace(
            settings, max_epochs=int(np.argmin(net.history[:, "valid_loss"])) + 1
        ), 1.0
    texts = _as_new_texts(cast(Table, held), labelled.rows)
    with torch.no_grad():
        scores = net.module_(texts.inputs_of(texts.rows, machine.device))
    batch = held.take(held.rows, machine.device)
    return settings, _matching_temperature(cast(LabelOutputs, outputs), scores, batch)


def _matching_temperature(outputs: LabelOutputs, scores: Tensor, batch: Batch) -> float:
    """Return the divisor of the scores under which confidence matches accuracy.

    The one with the least log loss would leave a model with a margin too unsure.
    """
    model = outputs.distribution(outputs.model, outputs.part_scores(scores), batch)
    # One more miss keeps a model that is always right from being certain.
    accuracy = (outputs.codes(model.argmax()) == batch.gold).sum() / (len(batch) + 1)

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
    if not sparse.issparse(features := held.features):
        return held
    rows = features[held.rows]
    n_words = features.shape[1]
    lengths = row_norms(rows)
    if not np.allclose(lengths[lengths > 0], 1) or not (
        np.bincount(features.indices, minlength=n_words).all()
    ):
        return held
    rows.data *= np.isin(rows.indices, features[trained_on].indices)
    return replace(held, features=normalize(rows), rows=np.arange(len(lengths)))
