"""The course of a fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from numbers import Integral

import numpy as np
import torch
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state
from torch import Tensor

from .._inputs import BatchSize, Samples
from .._outputs import Outputs
from .._storage import Checkpoint, check_all_stored
from .._training import (
    DualState,
    FitRecord,
    Peers,
    Plan,
    PrimalDualNet,
    TrainingData,
    adapted,
    borrowed_generator,
    corrected_confidences,
    seed_torch,
)
from .._utils import RandomSeed, Scoring, checked_device, without_autocast
from ..constraints import RuleSet, list_rules, monotone_names
from ._arguments import unwrap_split_guard
from ._base import NeuralEstimator
from ._fit_checks import check_result, check_rules, count_relaxed, warn_of_unsummed
from ._prepared import reads_the_same
from ._rehearsal import FEWEST_TO_REHEARSE, Rehearsal
from ._task import WARMUP, Given


def fit_estimator(estimator: NeuralEstimator, given: Given) -> None:
    """Train a twin, and take over its state in one step.

    So a fit that fails changes nothing, and other threads never see half a model.
    """
    estimator._check_params()
    device = checked_device(estimator.device)
    check_all_stored(estimator.get_params(deep=False))
    given = _checked(estimator, given)
    checkpoint = None
    if estimator.checkpoint_dir is not None and not given.is_partial:
        checkpoint = Checkpoint.if_possible(estimator, list(given))
    with (
        borrowed_generator(device),
        without_autocast(device),
        torch.inference_mode(False),
        _unchanged_on_failure(estimator.random_state),
    ):
        twin = estimator._twin()
        _Fit(twin, given, device, checkpoint).run()
        estimator.__dict__ = twin.__dict__


def _checked(estimator: NeuralEstimator, given: Given) -> Given:
    data = [*given[:2], *map(unwrap_split_guard, given[2:5])]
    given = Given._make(
        [*(list(x) if isinstance(x, Iterator) else x for x in data), *given[5:]]
    )
    if (given.X_val is None) != (given.y_val is None):
        raise ValueError("Pass both X_val and y_val, or neither.")
    if given.is_partial and estimator.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True.")
    is_plain = estimator.cost is None or (
        np.isscalar(estimator.cost) and estimator.cost == 1
    )
    if estimator.rescaling is None and not is_plain:
        raise ValueError(
            "cost needs a hinge loss, so set rescaling too. The log loss has no cost."
        )
    return given


@contextmanager
def _unchanged_on_failure(random_state: RandomSeed) -> Iterator[None]:
    """Let the same call draw the same seed, and so find its checkpoint."""
    generator = (
        random_state if isinstance(random_state, np.random.RandomState) else None
    )
    state = generator and generator.get_state(legacy=False)
    try:
        yield
    except BaseException:
        if generator and state:
            generator.set_state(state)
        raise


def new_seed(random_state: RandomSeed) -> int:
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


class _Fit:
    def __init__(
        self,
        model: NeuralEstimator,
        given: Given,
        device: torch.device,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.model, self.task, self.given = model, model._task, given
        self.device = device
        self.checkpoint = checkpoint
        self.peers = Peers.find(device)
        goes_on = model.__sklearn_is_fitted__() and (
            model.warm_start or given.is_partial
        )
        self.earlier = model.net_ if goes_on else None
        is_automatic = model.self_training == "auto"
        has_teacher = model.alpha_lambda == "auto" and self.task.has_teacher
        self.teacher_weight = float(
            has_teacher if is_automatic else model.self_training
        )

    def run(self) -> None:
        if self.earlier is None:
            self._forget()
        else:
            self._go_on()
        data = self._training_data()
        outputs, rules, keeps_rules = self._outputs_and_rules(data)
        is_spared = self._spare_multipliers(rules, outputs, warn=not keeps_rules)
        if outputs.choices.on_valid:
            is_chosen = self.model.output_space == "valid"
            self.model.n_relaxed_ = count_relaxed(
                outputs, data, self.device, warn=is_chosen
            )
        self.task.set_aside(data, outputs, rules, is_partial=self.given.is_partial)
        self._weigh_heuristics(data, outputs)
        n_epochs, temperature = self._rehearse(data, outputs, is_spared)
        net = self._new_net(
            data, outputs, rules, is_spared, n_epochs, keeps_rules=keeps_rules
        )
        self.model.net_, self.model.constraint_names_ = net, rules.names
        self.model._outputs(ready=outputs)
        with self.task.while_training(net, data.labelled):
            net.partial_fit(data, checkpoint=self.checkpoint)
            check_result(net, data, is_partial=self.given.is_partial)
        if outputs.loss.margin:
            outputs.loss.margin = 0.0
            net.module_._divide(temperature)
        # The monitor holds training data, which a fitted model must not keep alive.
        net.rate_monitor_ = None

    def _forget(self) -> None:
        model, seed = self.model, new_seed(self.model.random_state)
        if self.checkpoint is not None and self.checkpoint.stored is not None:
            seed = self.checkpoint.stored["seed"]
        for name in [
            x for x in vars(model) if x.endswith("_") and not x.startswith("_")
        ]:
            delattr(model, name)
        model._record = FitRecord(self.peers.gather(seed)[0])
        model._architecture = {
            x: getattr(model, x) for x in self.task.architecture_params
        }

    def _go_on(self) -> None:
        model = self.model
        for name, value in model._architecture.items():
            if not reads_the_same(value, getattr(model, name)):
                raise ValueError(
                    f"{name} has changed since the first fit, whose network training would go "
                    f"on with. Set it back to {value!r:.80}, or fit without warm_start."
                )

    def _training_data(self) -> TrainingData:
        model, task, given, peers = self.model, self.task, self.given, self.peers
        splits = model.early_stopping and given.X_val is None
        split = task.prepare(
            given,
            is_fresh=self.earlier is None,
            split_seed=model._record.seed if splits else None,
        )
        labelled, pools = split.labelled, [split.unlabelled]
        if given.X_unlabeled is not None:
            pools.append(
                task.other_samples(labelled, given.X_unlabeled, None, "X_unlabeled")
            )
        if self.teacher_weight:
            pools.append(split.partly_labelled)
        elif not list_rules(model.constraints):
            pools = []
        data = TrainingData(
            labelled, self._batch_size(labelled), [x for x in pools if len(x.rows)]
        )
        validation = split.held_out or (given.X_val, given.y_val)
        if validation[0] is not None:
            # Bad validation data should fail now, not after the first epoch.
            data.validation = task.other_samples(
                None if splits else labelled, *validation, "X_val"
            )
            check_scoring(model, model.scoring)

        def score(scoring: Scoring, on_train: bool) -> float:
            samples = split.raw() if on_train else validation
            return peers.gather(check_scoring(model, scoring)(model, *samples))[0]

        data.score = score
        shapes = peers.gather([len(x.rows) for x in (labelled, *data.unlabelled)])
        if shapes.count(shapes[0]) < len(shapes):
            raise ValueError(
                f"The processes got {shapes} samples. Give each all of the data; the "
                "estimator shards the batches itself."
            )
        return data

    def _batch_size(self, labelled: Samples) -> BatchSize:
        if self.model.batch_size == "auto":
            return self.task.automatic_batch_size(labelled)
        if self.model.batch_size == -1:
            return BatchSize(len(labelled.rows))
        return BatchSize(int(self.model.batch_size) * self.peers.size)

    @property
    def _only_enforces(self) -> bool:
        """Whether guaranteed rules are left to the valid space and to `predict`.

        A penalty could only bias the model. A numeric rate asks for Algorithm 1 as it is.
        """
        model = self.model
        is_default = model.output_space == "auto" and model.inference != "argmax"
        return model.alpha_lambda == "auto" and (
            is_default or model.output_space == "valid"
        )

    def _outputs_and_rules(self, data: TrainingData) -> tuple[Outputs, RuleSet, bool]:
        """Also tell whether the rules are those of the earlier fit."""
        model, earlier, outputs = self.model, self.earlier, self.task.new_outputs()
        outputs.rules = rules = self.task.bind_rules(outputs, data.labelled)
        keeps_rules = earlier is not None and rules.names == model.constraint_names_
        if not keeps_rules:
            outputs.choices.unsummed = None
            check_rules(rules, outputs, data.labelled, self.device)
        elif outputs.choices.enforces:
            # Compiling again for each call would dwarf a `partial_fit`.
            vars(outputs)["valid"] = model._outputs().valid
        if model.output_space == "auto":
            outputs.choices.on_valid = self._only_enforces and len(
                outputs.valid.unsummed
            ) < len(outputs.valid.names)
        if model.inference == "constrained" or model.output_space == "valid":
            outputs.valid.refuse_unenforced()
        unsummed = outputs.valid.unsummed if outputs.choices.on_valid else None
        model._record = replace(
            model._record,
            groups=rules.groups,
            on_valid=outputs.choices.on_valid,
            unsummed=unsummed,
        )
        return outputs, rules, keeps_rules

    def _spare_multipliers(
        self, rules: RuleSet, outputs: Outputs, *, warn: bool
    ) -> Tensor:
        """Mark the constraints that need no multiplier."""
        model = self.model
        model.exact_constraints_ = outputs.exact_constraints() + monotone_names(
            model.constraints
        )
        if warn and model.output_space == "valid" and model._record.unsummed:
            warn_of_unsummed(model._record.unsummed)
        spared = set(
            outputs.valid.names if self._only_enforces else model.exact_constraints_
        )
        is_spared = torch.tensor(
            [name in spared for name in rules.names], dtype=torch.bool
        )
        return is_spared | ~rules.needs_multiplier

    def _weigh_heuristics(self, data: TrainingData, outputs: Outputs) -> None:
        names = list(compress(outputs.rules.names, outputs.rules.is_heuristic))
        self.model.confidences_ = {}
        if names:
            data.confidences = corrected_confidences(outputs, data.labelled)
            self.model.confidences_ = dict(
                zip(names, data.confidences.tolist(), strict=True)
            )

    def _rehearse(
        self, data: TrainingData, outputs: Outputs, is_spared: Tensor
    ) -> tuple[int, float]:
        """Return the epochs, and the temperature that undoes a margin."""
        model, task = self.model, self.task
        n_epochs = 1 if self.given.is_partial else task.n_epochs(data)
        is_open = model.max_epochs == "auto" and not (
            model.early_stopping or self.given.is_partial
        )
        # A rehearsal knows only the labels, and a hinge loss is no guide to when to stop.
        has_only_labels = (
            is_spared.all() and not data.unlabelled and data.confidences is None
        )
        is_plain = has_only_labels and model.rescaling is None
        if self.earlier or not (is_open and is_plain) or len(data) < FEWEST_TO_REHEARSE:
            return n_epochs, 1.0
        if task.may_learn_noise(data):
            return Rehearsal(task, data, outputs, self.device).best_epochs(), 1.0
        outputs.loss.margin = task.training_margin(outputs)
        if outputs.loss.margin:
            return n_epochs, Rehearsal(
                task, data, outputs, self.device
            ).best_temperature()
        return n_epochs, 1.0

    def _new_net(
        self,
        data: TrainingData,
        outputs: Outputs,
        rules: RuleSet,
        is_spared: Tensor,
        n_epochs: int,
        *,
        keeps_rules: bool,
    ) -> PrimalDualNet:
        model, task, earlier = self.model, self.task, self.earlier
        seed_torch(self.device, model._record.seed)
        module = (
            task.new_module(data.labelled)
            if earlier is None
            else task.continued_module(earlier.module_)
        )
        if not keeps_rules:
            DualState.reset(module, len(rules))
        net = PrimalDualNet(
            module,
            outputs,
            plan=self._plan(data, rules),
            is_exact=is_spared,
            seed=model._record.seed,
            peers=self.peers,
            lr=model.alpha_w,
            max_epochs=n_epochs,
            callbacks=adapted(model.callbacks, data),
            device=self.device,
            verbose=int(model.verbose) * (self.peers.rank == 0),
            **task.optimizer_arguments(module),
        ).initialize()
        if earlier is not None:
            net.load_progress(earlier.progress(), with_dual=keeps_rules)
        if earlier is None:
            outputs.adjustments.temperature = outputs.loss.temperature
        if not keeps_rules:
            outputs.adjustments.offsets = None
        return net

    def _plan(self, data: TrainingData, rules: RuleSet) -> Plan:
        model, warmup = self.model, self.model.warmup
        self_training = self.teacher_weight if data.unlabelled else 0.0
        is_usual = self.task.averages(rules) or self_training > 0
        if warmup == "auto":
            warmup = self.task.warmup_for_teacher if self_training else WARMUP
        return Plan(
            warmup=int(warmup) if isinstance(warmup, Integral) else float(warmup),
            d=int(model.d),
            beta=float(model.beta),
            alpha_lambda=model.alpha_lambda,
            self_training=self_training,
            average=bool(is_usual if model.average == "auto" else model.average),
            max_grad_norm=model.max_grad_norm,
            scoring=model.scoring,
            patience=model.n_iter_no_change if model.early_stopping else None,
        )
