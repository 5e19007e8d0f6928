"""Give a classifier a decision layer, where one helps."""

from collections.abc import Collection
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.feature import Feature, Fit, Reliance
from sklearn_constrained._core.head import Choices, Found
from sklearn_constrained._core.log_loss import log_loss
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.rules.bound_rules import bind
from sklearn_constrained._core.rules.enforcing import Enforcer, some_of
from sklearn_constrained._core.rules.protocol import BuiltInRule
from sklearn_constrained._core.rules.rules import unwrap
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.tables.own_tables import Convention
from sklearn_constrained._features.decision_layer.layer import (
    BATCH_SIZE,
    N_ROUNDS,
    WIDTH,
    Refiner,
    refined,
    train_layer,
)
from sklearn_constrained._features.decision_layer.probes import (
    best_valid,
    breaks,
    make_probes,
)
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.arrays import like

# The training rows that probes are made from.
MOST_ROWS = 5000
_MOST_STEPS = 2400
_FEWEST_STEPS = 30
# A short training is enough if it leaves at most this share of new probes invalid.
_GOOD_ENOUGH = 0.02
_PROBES_PER_STEP = 6
# A function is left alone if the labels break it in more than this share of the rows.
MOST_BROKEN = 0.02
# A step of any network takes about as long in Python as so many multiplications do.
_OVERHEAD = 4e6


class DecisionLayer(Feature):
    """Trains the layer after the network, and lets it act under `inference="auto"`."""

    params: Params
    finds = "decision_layer"
    needs_fit = False
    # Why there is no layer. It is empty if there is one.
    reason = 'It needs a function, and inference="auto".'

    def applies(self) -> bool:
        return self.params.inference == "auto" and bool(self.rules.functions)

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        return replace(head, refine=_refine)

    def relies_on(self) -> list[Reliance]:
        # Two functions may share a name and differ, so these are compared as objects.
        return [(self.finds, unwrap(x)) for x in self.rules.functions if self.applies()]

    def is_outdated(self, fitted_under: Collection[object]) -> bool:
        present = self.relies_on()
        learned = (
            x for x in fitted_under if isinstance(x, tuple) and x[0] == self.finds
        )
        return not all(x in present for x in learned)

    def outcomes(self) -> dict[str, object]:
        return {"decision_layer": not self.reason, "decision_layer_reason": self.reason}

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        if not is_last:
            return {}
        n_steps = _affordable_steps(fit, net)
        if n_steps < _FEWEST_STEPS:
            # A layer reads only scores, so that of an earlier fit still serves.
            has_one = net.head.found.get("decision_layer")
            self.reason = "" if has_one else "The fit is too short to pay for one."
            return {}
        try:
            layer = self._train(fit, net, n_steps)
        except _NoLayer as error:
            self.reason = str(error)
            return {"decision_layer": None}
        self.reason = ""
        return {"decision_layer": layer}

    def _train(self, fit: Fit, net: PrimalDualNet, n_steps: int) -> Found:
        head = cast(ClassHead, net.head)
        if isinstance(head.space, Classes):
            raise _NoLayer("It is for label sets and several outputs.")
        if head.promised or any(
            x._moves_decisions for x in self.rules.of_kind(BuiltInRule)
        ):
            raise _NoLayer("It could undo what another rule promises.")
        samples = fit.data.labelled.at_most(MOST_ROWS)
        known = head.known_of(samples.take(samples.rows, "cpu"))
        gold = known[(known >= 0).all(1)]
        functions = self._learnable(
            head, gold, samples.take(samples.rows[:8], fit.device)
        )
        head = replace(head, choices=head.choices._replace(functions=functions))

        rng = np.random.default_rng(fit.seed)
        logits = torch.cat(
            [head.in_logits(head.gains(x)).cpu() for x, _ in net.scored(samples)]
        )
        probes, places = make_probes(
            logits.float().nan_to_num(0, 30, -30), _PROBES_PER_STEP * n_steps, rng
        )
        batch = samples.take(samples.rows[places], fit.device)
        own = head.deciding(probes, batch).argmax()
        is_broken = breaks(functions, head, own, batch)
        if not is_broken.any():
            raise _NoLayer("No probe breaks the functions.")
        pool = np.unique(np.concatenate([gold, own[~is_broken]]), axis=0)
        pool = pool[~breaks(functions, head, pool, batch)]
        if not len(pool):
            raise _NoLayer("No valid output is known.")
        broken = np.flatnonzero(is_broken)
        best = best_valid(
            head, probes[broken], some_of(batch.parts[0], broken).batch, pool, n_steps
        )
        targets = own.copy()
        targets[broken[: len(best)]] = best
        n_probes = broken[len(best)] if len(best) < len(broken) else len(probes)

        def loss(refined: Tensor, places: np.ndarray) -> Tensor:
            some = samples.take(batch.rows[places], "cpu")
            return log_loss(
                head.distribution(head.model, refined, some), targets[places]
            ).mean()

        # The last tenth of the probes judges it.
        n_trained = int(0.9 * n_probes)
        new = np.arange(n_trained, n_probes)
        new_rows = some_of(batch.parts[0], new).batch
        for share in (1 / 6, 5 / 6):
            weights = train_layer(probes[:n_trained], loss, int(share * n_steps), rng)
            decided = head.deciding(Refiner(weights)(probes[new]), new_rows).argmax()
            if breaks(functions, head, decided, batch).mean() <= _GOOD_ENOUGH:
                break
        n_right = (decided == targets[new]).all(1).sum()
        n_right_before = (own[new] == targets[new]).all(1).sum()
        if n_right <= n_right_before:
            raise _NoLayer("It did no better on new probes than the network alone.")
        return {"weights": weights}

    def _learnable(self, head: ClassHead, gold: np.ndarray, batch: Batch) -> Enforcer:
        """Keep the functions that read nothing but one output, and that the labels obey."""
        kept = []
        reason = "A function reads more than the outputs of its own row."
        part = batch.parts[0]
        for rule in bind(self.rules.functions, head.scope).rules:
            alone = Enforcer([rule])
            try:
                replace(head, choices=Choices(functions=alone)).probe_functions(part)
                tried = np.concatenate([np.zeros((1, head.n_parts), gold.dtype), gold])
                is_broken = breaks(alone, head, tried, batch)[1:]
            # It fails in its own way, for want of the columns or the input.
            except Exception:
                continue
            if is_broken.sum() > MOST_BROKEN * len(gold):
                reason = "The labels often break the functions."
            else:
                kept.append(rule)
        if not kept:
            raise _NoLayer(reason)
        return Enforcer(kept)


class _NoLayer(Exception):
    """Tells why a model gets no layer."""


def _affordable_steps(fit: Fit, net: PrimalDualNet) -> int:
    """Return the steps that take about as long as the training before them."""
    n_weights = sum(x.numel() for x in net.module_.parameters())
    network_step = _OVERHEAD + n_weights * min(fit.settings.batch_size, len(fit.data))
    layer_step = 3 * _OVERHEAD + 2 * N_ROUNDS * WIDTH * fit.head.n_scores * BATCH_SIZE
    n_trained = (
        min(len(net.history), fit.settings.max_epochs) * fit.data.steps_per_epoch
    )
    return min(int(2.5 * n_trained * network_step / layer_step), _MOST_STEPS)


def _refine(head: ClassHead, gains: Tensor) -> Tensor:
    layer = head.found.get("decision_layer")
    if layer is None:
        return gains
    logits = head.in_logits(gains).float()
    return refined(
        {name: like(x, logits) for name, x in layer["weights"].items()}, logits
    )


def layer_of(head: ClassHead, convention: Convention | None) -> Refiner | None:
    """Return the layer that a fit has found, as a torch module."""
    layer = head.found.get("decision_layer")
    return (
        layer and Refiner(layer["weights"], float(head.temperature), convention).eval()
    )
