"""A trial fit on most of the samples, which the others judge. The real fit then uses all."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from .._inputs import Table, hold_out
from .._outputs import LabelOutputs, Outputs, best_temperature
from .._training import DualState, Plan, PrimalDualNet, TrainingData, seed_torch
from ._task import Task

# Fewer samples than these leave too few to judge.
FEWEST_TO_REHEARSE = 100
_HELD_SHARE, _MOST_HELD = 0.2, 2000
# The loss can stay level for hundreds of steps before a network finds a curved boundary.
_PATIENCE_IN_STEPS = 400


class Rehearsal:
    def __init__(
        self, task: Task, data: TrainingData, outputs: Outputs, device: torch.device
    ) -> None:
        self.task, self.outputs, self.device = task, outputs, device
        self.n_epochs, self.seed = task.n_epochs(data), task.model._record.seed + 2
        samples, share = data.labelled, min(_HELD_SHARE, _MOST_HELD / len(data))
        kept, held = hold_out(samples.rows, share, self.seed)
        self.data, self.held = (
            TrainingData(samples.only(kept), data.batch_size),
            samples.only(held),
        )

    def best_epochs(self) -> int:
        """Return the epochs after which the network begins to learn noise."""
        patience = max(_PATIENCE_IN_STEPS // self.data.steps_per_epoch, 3)
        net = self._net(Plan(patience=patience))
        net.partial_fit(replace(self.data, validation=self.held))
        return int(np.argmin(net.history[:, "valid_loss"])) + 1

    def best_temperature(self) -> float:
        """Return the divisor of the scores under which confidence matches accuracy.

        The one with the least log loss would leave a model with a margin too unsure.
        """
        net, outputs = self._net(Plan()), cast(LabelOutputs, self.outputs)
        with self.task.while_training(net, self.data.labelled):
            net.partial_fit(self.data)
        batch = self.held.take(self.held.rows, self.device)
        texts = _as_new_texts(cast(Table, self.held), self.data.labelled.rows)
        with torch.no_grad():
            inputs = texts.inputs_of(texts.rows, self.device)
            scores = outputs.part_scores(net.module_(inputs))
        model = outputs.distribution(outputs.model, scores, batch)
        # One more miss keeps a model that is always right from being certain.
        accuracy = (outputs.codes(model.argmax()) == batch.gold).sum() / (
            len(batch) + 1
        )

        def distance(temperature: float) -> float:
            p = model.rescored(scores / temperature).marginals()
            return abs(float(p.amax(1).mean()) - accuracy)

        return best_temperature(distance, (0.5, 20))

    def _net(self, plan: Plan) -> PrimalDualNet:
        seed_torch(self.device, self.seed)
        module, n_constraints = self.task.new_module(None), len(self.outputs.rules)
        DualState.reset(module, n_constraints)
        return PrimalDualNet(
            module,
            self.outputs,
            plan=plan,
            is_exact=torch.ones(n_constraints, dtype=torch.bool),
            seed=self.seed,
            lr=self.task.model.alpha_w,
            max_epochs=self.n_epochs,
            device=self.device,
            verbose=0,
            **self.task.optimizer_arguments(module),
        ).initialize()


def _as_new_texts(held: Table, trained_on: np.ndarray) -> Table:
    """Return the held rows as a vectoriser would give them that knew only the others.

    It drops a new text's unknown words before it scales the row to length 1, so the known ones
    weigh more than in training. Any vocabulary with unused words was not learned from X.
    """
    if not sparse.issparse(features := held.features):
        return held
    rows, n_words = features[held.rows], features.shape[1]
    lengths = row_norms(rows)
    if not np.allclose(lengths[lengths > 0], 1) or not (
        np.bincount(features.indices, minlength=n_words).all()
    ):
        return held
    rows.data *= np.isin(rows.indices, features[trained_on].indices)
    return replace(held, features=normalize(rows), rows=np.arange(len(lengths)))
