"""What the three estimators share: the course of a fit, prediction."""

import copy
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._data._batches import Batch, BatchSize, Samples, TrainingData
from .._devices import checked_device
from .._spaces._outputs import Outputs
from .._spaces._space import LossSettings
from .._storage._checkpoints import Checkpoint
from .._storage._model_file import check_all_stored, save_model
from .._storage._pickling import PickleMixin
from .._training._dual import Dual, Schedule
from .._training._net import PrimalDualNet
from .._training._peers import Peers
from .._training._randomness import borrowed_generator, seed_torch
from ..constraints._diagnosis import check_gold, check_logic
from ..constraints._probabilities import Context
from ..constraints._protocol import Scope
from ..constraints._rule_set import RuleSet
from ._arguments import optimizer_arguments, unwrap_split_guard
from ._parameters import SharedParameters

# How many training samples the check of the gold labels reads.
_GOLD_SAMPLES = 5000

Decoder = Callable[[Any, Batch], Tensor]


class Prepared(NamedTuple):
    """The training data, split and encoded."""

    labelled: Samples
    # Samples of X of whose targets nothing is known.
    unlabelled: Samples | None
    # Raw X and y, if early stopping asked for a split.
    held_out: tuple[Any, Any] | None


class ConstrainedEstimator(PickleMixin, SharedParameters, ABC):
    """Trains a `PrimalDualNet`. A subclass supplies the data, module and outputs.

    All that a fit learns besides the net lies in `_schema`, a dict of plain data.
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["X_unlabeled", "X_val", "y_val"], True
    )

    # The parameters that shape the module. A fitted model keeps their values at `fit`.
    _architecture_params: ClassVar[tuple[str, ...]] = ("module", "module_params")
    # The axes of `p[label]`.
    _n_axes: ClassVar[int]
    constraint_names_: list[str]
    # The decoder for `inference="constrained"`.
    _enforcer: ClassVar[Callable[..., Decoder]]

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)

    # What a subclass supplies.

    @abstractmethod
    def _prepare(
        self, X: Any, y: Any, *, is_fresh: bool, split_seed: int | None, **weights: Any
    ) -> Prepared:
        """Check and encode the training data; if fresh, learn the schema from it."""

    @abstractmethod
    def _samples(self, X: Any, y: Any = None, name: str = "X") -> Samples:
        """Check and encode other data. Targets that training lacked become unknown."""

    @abstractmethod
    def _new_module(self, samples: Samples | None) -> nn.Module:
        """Build the module; with `samples`, for a fresh fit on them."""

    @abstractmethod
    def _outputs(self) -> Outputs: ...

    @abstractmethod
    def _automatic_batch_size(self, samples: Any) -> BatchSize: ...

    @abstractmethod
    def _automatic_epochs(self, steps_per_epoch: int) -> int: ...

    def _check_unlabelled(self, labelled: Any, unlabelled: Any) -> None:
        """Warn if `X_unlabeled` looks unlike X."""

    def _averages(self, rules: RuleSet) -> bool:
        """Resolve `average="auto"`."""
        return True

    def _parameter_groups(self) -> list[tuple[str, dict[str, Any]]]:
        """List patterns of weights that have optimizer settings of their own."""
        return []

    def _while_training(self, labelled: Any) -> AbstractContextManager[None]:
        return nullcontext()

    # Fitting.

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
        self._validate_params()
        checked_device(self.device)
        check_all_stored(self.get_params(deep=False))
        X_unlabeled, X_val, y_val = map(unwrap_split_guard, (X_unlabeled, X_val, y_val))
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass both X_val and y_val, or neither.")
        if partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        is_fresh = not (self.__sklearn_is_fitted__() and (self.warm_start or partial))
        peers, checkpoint = Peers.find(self.device), None
        if self.checkpoint_dir is not None and not partial:
            checkpoint = Checkpoint(self, [X, y, X_unlabeled, X_val, y_val, extra])
        with self._undo_on_failure(), borrowed_generator(self.device):
            if is_fresh:
                self._forget(peers.gather(self._new_seed(checkpoint))[0])
            split_seed = (
                self._schema["seed"] if self.early_stopping and X_val is None else None
            )
            prepared = self._prepare(
                X, y, is_fresh=is_fresh, split_seed=split_seed, **extra
            )
            data = self._training_data(
                prepared, X_unlabeled, prepared.held_out or (X_val, y_val), peers
            )
            outputs = self._outputs()
            rules = self._bind_rules(
                self.constraints, outputs, data.labelled, self._schema["groups"]
            )
            if is_fresh or rules.names != self.constraint_names_:
                self._diagnose(rules, outputs, data.labelled)
            n_epochs = 1 if partial else self.max_epochs
            if n_epochs == "auto":
                n_epochs = self._automatic_epochs(data.steps_per_epoch)
            self.net_ = self._training_net(data, outputs, rules, int(n_epochs), peers)
            self.constraint_names_ = rules.names
            with self._while_training(data.labelled):
                self.net_.partial_fit(data, checkpoint=checkpoint)
        if len(rules) and not self.net_.dual_.n_dual_steps:
            warnings.warn(
                f"No dual step happened, so the constraints had no effect: the warm-up "
                f"lasts {self.net_.dual_.next_step} steps, and training took "
                f"{self.net_.dual_.n_primal_steps}. Lower warmup or raise max_epochs.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    @contextmanager
    def _undo_on_failure(self) -> Iterator[None]:
        """Leave the earlier model, or none. A fit replaces state and never alters it."""
        before = dict(vars(self))
        if "_schema" in before:
            self._schema: dict[str, Any] = self._schema | {
                "groups": dict(self._schema["groups"])
            }
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _new_seed(self, checkpoint: Checkpoint | None) -> int:
        if checkpoint is not None and checkpoint.stored is not None:
            return checkpoint.stored["seed"]
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _forget(self, seed: int) -> None:
        for name in list(vars(self)):
            if name.endswith("_") and not name.startswith("_"):
                delattr(self, name)
        self._schema = {"seed": seed, "groups": {}}
        self._architecture = {
            name: getattr(self, name) for name in self._architecture_params
        }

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
        data = TrainingData(labelled, batch_size)
        if prepared.unlabelled is not None:
            data.unlabelled.append(prepared.unlabelled)
        if X_unlabeled is not None:
            data.unlabelled.append(self._samples(X_unlabeled, name="X_unlabeled"))
            self._check_unlabelled(labelled, data.unlabelled[-1])
        data.unlabelled = [
            x for x in data.unlabelled if self.constraints and len(x.rows)
        ]
        if validation[0] is not None:
            # Bad validation data should fail now, not after the first epoch.
            self._samples(*validation, name="X_val")
            scorer = check_scoring(self, self.scoring)
            data.validate = lambda: peers.gather(scorer(self, *validation))[0]
        shapes = peers.gather([len(x.rows) for x in (labelled, *data.unlabelled)])
        if shapes.count(shapes[0]) < len(shapes):
            raise ValueError(
                f"The processes got {shapes} samples. Give each all of the data; the "
                "estimator shards the batches itself."
            )
        return data

    def _bind_rules(
        self,
        constraints: Any,
        outputs: Outputs,
        samples: Samples,
        groups: dict[Any, Any],
        *,
        widen: bool = False,
    ) -> RuleSet:
        def read_column(name: Any) -> np.ndarray:
            return Context(
                samples.context_names,
                lambda known: samples.context(known, samples.rows),
            )[name]

        return RuleSet(
            constraints,
            Scope(outputs.labels, self._n_axes, groups, read_column, widen),
        )

    def _diagnose(self, rules: RuleSet, outputs: Outputs, samples: Samples) -> None:
        if not len(rules):
            return
        check_logic(rules, outputs.labels)
        self._decoder(outputs)
        spread = copy.copy(samples)
        spread.rows = samples.rows[:: math.ceil(len(samples.rows) / _GOLD_SAMPLES)]
        chunks = spread.split_for_prediction(len(outputs.labels) + len(rules))
        batches = (samples.take(rows, self.device) for rows in chunks)
        check_gold(rules, (pair for batch in batches for pair in outputs.gold(batch)))

    def _training_net(
        self,
        data: TrainingData,
        outputs: Outputs,
        rules: RuleSet,
        n_epochs: int,
        peers: Peers,
    ) -> PrimalDualNet:
        """Make a net with the present settings, and any earlier net's progress."""
        earlier = getattr(self, "net_", None)
        seed_torch(self.device, self._schema["seed"])
        module = (
            self._new_module(data.labelled)
            if earlier is None
            else copy.deepcopy(earlier.module_)
        )
        keeps_rules = earlier is not None and rules.names == self.constraint_names_
        if not keeps_rules:
            Dual.reset(module, len(rules))
        warmup = (int if isinstance(self.warmup, Integral) else float)(self.warmup)
        average = self._averages(rules) if self.average == "auto" else self.average
        net = PrimalDualNet(
            module,
            outputs,
            rules=rules,
            schedule=Schedule(
                warmup,
                int(self.d),
                float(self.beta),
                self.alpha_lambda,
                data.labelled_share,
            ),
            seed=self._schema["seed"],
            average=bool(average),
            patience=self.n_iter_no_change if self.early_stopping else None,
            max_grad_norm=self.max_grad_norm,
            peers=peers,
            lr=self.alpha_w,
            max_epochs=n_epochs,
            callbacks=copy.deepcopy(list(self.callbacks or [])),
            device=self.device,
            verbose=int(self.verbose) * (peers.rank == 0),
            **optimizer_arguments(
                self.optimizer, self.optimizer_params, self._parameter_groups(), module
            ),
        ).initialize()
        if earlier is not None:
            net.load_progress(earlier.progress(), with_dual=keeps_rules)
        return net

    def _loss_settings(self) -> LossSettings:
        return LossSettings(self.rescaling, self.slack_search == "exact")

    # Fitted attributes.

    @property
    def history_(self) -> Any:
        """A skorch ``History`` with a row for each epoch."""
        return self.net_.history

    @property
    def n_iter_(self) -> int:
        """The number of epochs, with those of earlier warm-started fits."""
        return len(self.net_.history)

    @property
    def multipliers_(self) -> np.ndarray:
        """The multiplier of each of ``constraint_names_``."""
        return self.net_.dual_.multipliers.cpu().numpy().copy()

    @property
    def dual_history_(self) -> dict[str, np.ndarray]:
        """``step``, ``alpha``, ``violation`` and ``multipliers`` of the dual steps."""
        return self.net_.dual_.history.as_arrays()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which :func:`~sklearn_constrained.load` reads.

        The file holds tensors and JSON. Of your own functions and classes it keeps only
        the names.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once all is written.
        """
        check_is_fitted(self)
        save_model(self, path)

    # Predicting.

    def _prediction_samples(self, X: Any, y: Any = None) -> Samples:
        check_is_fitted(self)
        # Some parameters may change after the fit.
        self._validate_params()
        return self._samples(X, y)

    def _decoder(self, outputs: Outputs) -> Decoder:
        if self.inference == "constrained":
            return type(self)._enforcer(
                self.constraints, outputs, self.inference_time_limit
            )
        return outputs.decode

    def _scores(
        self, samples: Samples, outputs: Outputs, width: int = 0
    ) -> Iterator[tuple[Any, Batch]]:
        """Yield the module's scores in chunks, with room for `width` more numbers a unit."""
        checked_device(self.device)
        module = self.net_.module_.to(self.device).eval()
        for rows in samples.split_for_prediction(len(outputs.labels) + width):
            batch = samples.take(rows, self.device)
            with torch.no_grad():
                scores = module(batch.inputs)
            # A view of a weight keeps its need for a gradient, even here.
            scores = scores.detach() if isinstance(scores, Tensor) else scores
            if not outputs.are_finite(scores):
                raise ValueError(
                    f"The module gave NaN for a sample from {rows.min()} to {rows.max()}. "
                    "Check that X is on the scale of the training data."
                )
            yield scores, batch
