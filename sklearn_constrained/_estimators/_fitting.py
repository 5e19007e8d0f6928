"""The course of a fit."""

import copy
import warnings
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state

from .._inputs import BatchSize, Samples
from .._outputs import Outputs
from .._storage import Checkpoint, check_all_stored
from .._training import (
    DualState,
    Peers,
    Plan,
    PrimalDualNet,
    TrainingData,
    adapted,
    borrowed_generator,
    seed_torch,
)
from .._utils import checked_device, own_device
from ..constraints import RuleSet, Scope, list_rules
from . import _fit_checks as checks
from ._arguments import optimizer_arguments, unwrap_split_guard
from ._base import NeuralEstimator

_WARMUP = 0.1


class Prepared(NamedTuple):
    """The training data, split and encoded."""

    labelled: Samples
    # Samples of X of whose targets nothing is known, and those of which only some are.
    unlabelled: Samples
    partly_labelled: Samples
    # Raw X and y of the training samples, and of any that early stopping has split off.
    raw: Any
    held_out: tuple[Any, Any] | None


class ConstrainedEstimator(NeuralEstimator):
    """Trains a `PrimalDualNet`. A subclass supplies the data, module and outputs."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["X_unlabeled", "X_val", "y_val"], True
    )
    _warmup_for_teacher: ClassVar[float] = _WARMUP

    @abstractmethod
    def _prepare(
        self, X: Any, y: Any, *, is_fresh: bool, split_seed: int | None, **weights: Any
    ) -> Prepared:
        """Check and encode the training data; if fresh, learn the schema from it."""

    @abstractmethod
    def _automatic_batch_size(self, samples: Any) -> BatchSize: ...

    @abstractmethod
    def _automatic_epochs(self, data: TrainingData) -> int: ...

    def _check_unlabelled(self, labelled: Any, unlabelled: Any) -> None:
        """Warn if `X_unlabeled` looks unlike X."""

    def _set_aside(
        self, data: TrainingData, outputs: Any, rules: RuleSet, *, partial: bool
    ) -> None:
        """Choose the samples that check rates or calibrate, and weigh the classes."""

    def _averages(self, data: TrainingData, rules: RuleSet) -> bool:
        """Resolve `average="auto"`."""
        return True

    def _optimizer_arguments(
        self, module: Any, data: TrainingData, peers: Peers
    ) -> dict[str, Any]:
        return optimizer_arguments(self.optimizer, self.optimizer_params, [], module)

    def _while_training(self, labelled: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def _fit(
        self,
        X: Any,
        y: Any,
        X_unlabeled: Any,
        X_val: Any,
        y_val: Any,
        *,
        partial: bool = False,
        **extra: Any,
    ) -> Self:
        """Train a twin, and take over its state in one step.

        So a fit that fails changes nothing, and other threads never see half a model.
        """
        self._check_for_prediction()
        device = checked_device(self.device)
        check_all_stored(self.get_params(deep=False))
        X_unlabeled, X_val, y_val = map(unwrap_split_guard, (X_unlabeled, X_val, y_val))
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass both X_val and y_val, or neither.")
        if partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        peers, checkpoint = Peers.find(device), None
        if self.checkpoint_dir is not None and not partial:
            checkpoint = Checkpoint.if_possible(
                self, [X, y, X_unlabeled, X_val, y_val, extra]
            )
        with borrowed_generator(device):
            twin = self._twin()
            is_fresh = not (
                twin.__sklearn_is_fitted__() and (self.warm_start or partial)
            )
            twin._begin(
                peers.gather(self._new_seed(checkpoint))[0] if is_fresh else None
            )
            split_seed = (
                twin._schema["seed"] if self.early_stopping and X_val is None else None
            )
            prepared = twin._prepare(
                X, y, is_fresh=is_fresh, split_seed=split_seed, **extra
            )
            data = twin._training_data(
                prepared, X_unlabeled, prepared.held_out or (X_val, y_val), peers
            )
            twin._train(data, peers, checkpoint, partial=partial)
            self.__dict__ = twin.__dict__
        return self

    def _new_seed(self, checkpoint: Checkpoint | None) -> int:
        if checkpoint is not None and checkpoint.stored is not None:
            return checkpoint.stored["seed"]
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _begin(self, seed: int | None) -> None:
        """Forget the earlier model if there is a new seed, and else copy what will change."""
        if seed is None:
            self._schema = self._schema | {"groups": dict(self._schema["groups"])}
        else:
            for name in list(vars(self)):
                if name.endswith("_") and not name.startswith("_"):
                    delattr(self, name)
            self._schema = {
                "seed": seed,
                "groups": {},
                "unsummed": None,
                "module_defaults": {},
            }
            self._architecture = {
                name: getattr(self, name) for name in self._architecture_params
            }
        self._schema["on_valid"] = self.output_space == "valid"

    def _teacher_weight(self) -> float:
        if self.self_training == "auto":
            return float(self.alpha_lambda == "auto")
        return float(self.self_training)

    def _training_data(
        self,
        prepared: Prepared,
        X_unlabeled: Any,
        validation: tuple[Any, Any],
        peers: Peers,
    ) -> TrainingData:
        labelled = prepared.labelled
        if self.batch_size == "auto":
            batch_size = self._automatic_batch_size(labelled)
        elif self.batch_size == -1:
            batch_size = BatchSize(len(labelled.rows))
        else:
            batch_size = BatchSize(int(self.batch_size) * peers.size)
        pools = [prepared.unlabelled]
        if X_unlabeled is not None:
            pools.append(self._samples(X_unlabeled, name="X_unlabeled"))
            self._check_unlabelled(labelled, pools[-1])
        if self._teacher_weight():
            pools.append(prepared.partly_labelled)
        elif not list_rules(self.constraints):
            pools = []
        data = TrainingData(labelled, batch_size, [x for x in pools if len(x.rows)])
        if validation[0] is not None:
            # Bad validation data should fail now, not after the first epoch.
            data.validation = self._samples(*validation, name="X_val")
            check_scoring(self, self.scoring)

        def score(scoring: Any, on_train: bool) -> float:
            own = prepared.raw() if on_train else validation
            return peers.gather(check_scoring(self, scoring)(self, *own))[0]

        data.score = score
        shapes = peers.gather([len(x.rows) for x in (labelled, *data.unlabelled)])
        if shapes.count(shapes[0]) < len(shapes):
            raise ValueError(
                f"The processes got {shapes} samples. Give each all of the data; the "
                "estimator shards the batches itself."
            )
        return data

    def _bind_rules(self, outputs: Outputs, samples: Samples) -> RuleSet:
        scope = Scope(
            outputs.labels,
            outputs.space.unit,
            self._schema["groups"],
            samples.whole_context(),
        )
        return RuleSet(self.constraints, scope)

    def _train(
        self, data: TrainingData, peers: Peers, checkpoint: Any, *, partial: bool
    ) -> None:
        earlier: Any = vars(self).get("net_")
        outputs = self._new_outputs()
        rules = self._bind_rules(outputs, data.labelled)
        keeps_rules = earlier is not None and rules.names == self.constraint_names_
        if not keeps_rules:
            self._schema["unsummed"] = outputs.choices.unsummed = None
            checks.check_rules(rules, outputs, data.labelled, own_device(self.device))
        elif outputs.choices.on_valid and earlier.criterion_.choices.on_valid:
            # Compiling again for each call would dwarf a `partial_fit`.
            outputs.valid = self._outputs().valid
        if self.inference == "constrained":
            # A rule that cannot be enforced should fail now, not after the fit.
            _ = outputs.valid
        is_exact = self._note_exact(rules, outputs, warn=not keeps_rules)
        if outputs.choices.on_valid:
            self.n_relaxed_ = checks.count_relaxed(
                outputs, data, own_device(self.device)
            )
        self._set_aside(data, outputs, rules, partial=partial)
        n_epochs = self._n_epochs(data, partial=partial)

        seed_torch(own_device(self.device), self._schema["seed"])
        module = (
            self._new_module(data.labelled)
            if earlier is None
            else copy.deepcopy(earlier.module_)
        )
        if not keeps_rules:
            DualState.reset(module, len(rules))
        self.net_ = net = PrimalDualNet(
            module,
            outputs,
            plan=self._plan(data, rules),
            rules=rules,
            is_exact=is_exact,
            seed=self._schema["seed"],
            peers=peers,
            lr=self.alpha_w,
            max_epochs=n_epochs,
            callbacks=adapted(self.callbacks, data),
            device=own_device(self.device),
            verbose=int(self.verbose) * (peers.rank == 0),
            **self._optimizer_arguments(module, data, peers),
        ).initialize()
        if earlier is not None:
            net.load_progress(earlier.progress(), with_dual=keeps_rules)
        self.constraint_names_ = rules.names
        self._keep_outputs(lambda: outputs)
        with self._while_training(data.labelled):
            net.partial_fit(data, checkpoint=checkpoint)
            if not partial:
                checks.check_result(net, data)
        if net.has_multipliers_ and not net.dual_.steps:
            warnings.warn(
                f"No dual step happened, so the constraints had no effect: the warm-up "
                f"lasts {net.dual_.next_step} steps, and training took "
                f"{net.dual_.primal_steps}. Lower warmup or raise max_epochs.",
                ConvergenceWarning,
                stacklevel=4,
            )
        # The monitor holds training data, which a fitted model must not keep alive.
        net.rate_monitor_ = None

    def _n_epochs(self, data: TrainingData, *, partial: bool = False) -> int:
        if partial:
            return 1
        return (
            self._automatic_epochs(data)
            if self.max_epochs == "auto"
            else int(self.max_epochs)
        )

    def _note_exact(
        self, rules: RuleSet, outputs: Outputs, *, warn: bool
    ) -> torch.Tensor:
        """Mark the constraints that the model cannot break, which need no multiplier."""
        is_exact, own = (
            torch.zeros(len(rules), dtype=torch.bool),
            outputs.exact_constraints(),
        )
        if len(own):
            is_exact[rules.is_enforceable] = torch.from_numpy(own)
        self.exact_constraints_ = [
            n for n, x in zip(rules.names, is_exact.tolist(), strict=True) if x
        ]
        if outputs.choices.on_valid:
            unsummed = [
                n for n, x in zip(outputs.valid.names, own, strict=True) if not x
            ]
            self._schema["unsummed"] = unsummed
            if warn and unsummed:
                checks.warn_of_unsummed(unsummed)
            if self.alpha_lambda == "auto":
                # `predict` enforces those too, so a penalty could only bias the model.
                return rules.is_enforceable
        return is_exact

    def _plan(self, data: TrainingData, rules: RuleSet) -> Plan:
        self_training = self._teacher_weight() if data.unlabelled else 0.0
        is_usual = self._averages(data, rules) or self_training > 0
        warmup = self.warmup
        if warmup == "auto":
            warmup = self._warmup_for_teacher if self_training else _WARMUP
        return Plan(
            warmup=(int if isinstance(warmup, Integral) else float)(warmup),
            d=int(self.d),
            beta=float(self.beta),
            alpha_lambda=self.alpha_lambda,
            self_training=self_training,
            average=bool(is_usual if self.average == "auto" else self.average),
            max_grad_norm=self.max_grad_norm,
            scoring=self.scoring,
            patience=self.n_iter_no_change if self.early_stopping else None,
        )
