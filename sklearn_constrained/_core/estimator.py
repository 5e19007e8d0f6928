"""What the neural estimators share: their parameters, their fitted state, and scoring."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.utils import Bunch, check_random_state
from sklearn.utils.validation import check_is_fitted
from skorch.history import History
from torch import Tensor, nn

from sklearn_constrained._audit.predictions import Chunk, Predictions
from sklearn_constrained._core.arguments import checked_arguments
from sklearn_constrained._core.assembly import Machine
from sklearn_constrained._core.fit import Earlier, fit, public_settings
from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.parameters import (
    NESTED,
    Params,
    is_nested,
    params_of,
    refuse_skorch_name,
)
from sklearn_constrained._core.prepared import prepared, reads_the_same
from sklearn_constrained._core.record import FitRecord
from sklearn_constrained._core.rules.rules import monotone_names, rules_of_the_fit
from sklearn_constrained._core.task import FitArguments, Task
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._core.training.randomness import borrowed_generator
from sklearn_constrained._core.training.skorch_callbacks import with_callback_param
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._methods.dual_history import DualSteps
from sklearn_constrained._storage.checkpoints import Checkpoint
from sklearn_constrained._storage.model_file import check_all_stored, save_model
from sklearn_constrained._storage.pickling import pickled_state, restore_pickle
from sklearn_constrained._utils.arrays import to_numpy
from sklearn_constrained._utils.devices import (
    checked_device,
    has_float64,
    without_autocast,
)
from sklearn_constrained._utils.types import FilePath, RandomSeed


class NeuralEstimator(Params, BaseEstimator):
    """A subclass holds parameters and docs. Its `Task` knows its data and its network."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["X_unlabeled", "X_val", "y_val"], True
    )

    net_: PrimalDualNet
    constraint_names_: list[str]
    exact_constraints_: list[str]
    n_relaxed_: int
    confidences_: dict[str, float]
    _record: FitRecord
    _settings: dict[str, Any]
    _architecture: dict[str, Any]
    _inputs: Any
    _targets: Any
    _transformer: Any = None
    _task_class: ClassVar[type[Task]]

    @property
    def _task(self) -> Any:
        records = (
            self._record,
            self._architecture,
            self._inputs,
            self._targets,
            self._transformer,
        )
        return self._task_class(type(self).__name__, params_of(self), *records)

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)

    def __getattr__(self, name: str) -> Any:
        refuse_skorch_name(name, AttributeError)
        return super().__getattribute__(name)

    def __getstate__(self) -> dict[str, object]:
        return pickled_state(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        restore_pickle(self, state)

    def set_params(self, **params: object) -> Self:
        """Set parameters, including skorch's nested ones.

        ``module__NAME``, ``optimizer__NAME`` and ``callbacks__NAME__PARAMETER`` are written
        into a copy of ``module_params``, ``optimizer_params`` or ``callbacks``.

        Parameters
        ----------
        **params : dict
            The new values.

        Returns
        -------
        self : object
        """
        for key in params:
            refuse_skorch_name(key, ValueError)
        nested = {key: params.pop(key) for key in list(filter(is_nested, params))}
        super().set_params(**params)
        for key, value in nested.items():
            prefix, _, name = key.partition("__")
            if target := NESTED.get(prefix):
                setattr(self, target, {**(getattr(self, target) or {}), name: value})
            else:
                self.callbacks = with_callback_param(self.callbacks, name, value)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add nested ones, such as ``module__NAME``.

        Returns
        -------
        params : dict
        """
        params = super().get_params(deep)
        for prefix, target in NESTED.items():
            if deep and isinstance(params[target], dict):
                params |= {f"{prefix}__{k}": v for k, v in params[target].items()}
        return params

    @property
    def history_(self) -> History:
        """A skorch ``History`` with a row for each epoch."""
        return self.net_.history

    @property
    def n_iter_(self) -> int:
        """The number of epochs, with those of earlier warm-started fits."""
        return len(self.net_.history)

    @property
    def multipliers_(self) -> np.ndarray:
        """The multiplier of each of ``constraint_names_``."""
        return to_numpy(self.net_.criterion_.multipliers)

    @property
    def dual_history_(self) -> dict[str, np.ndarray]:
        """``step``, ``alpha``, ``violation`` and ``multipliers`` of the dual steps.

        The last two are matrices. ``pandas.DataFrame`` gives each constraint its columns.
        """
        return DualSteps(self.net_.dual_history_.as_arrays(), self.constraint_names_)

    def save(self, path: FilePath, *, optimizer_state: bool = True) -> None:
        """Write the fitted model to one file, which :func:`~sklearn_constrained.load` reads.

        The file holds tensors and JSON. Of your own functions and classes it keeps only
        the names.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once all is written.
        optimizer_state : bool, default=True
            False leaves out what only further training needs, which is two thirds of the
            file or more. The model predicts the same, and trains on with a new optimizer.

        Raises
        ------
        ValueError
            Before writing, if a label or a group is of a type that the file cannot hold.
        OSError
            If the write fails.
        """
        check_is_fitted(self)
        save_model(self._copy(), path, optimizer_state=optimizer_state)

    @property
    def output_space_(self) -> str:
        """The outputs that ``predict_proba`` is over: ``"valid"`` or ``"all"``."""
        return self._task.output_space

    @property
    def settings_(self) -> Bunch:
        """What each ``"auto"`` came to in the last fit, and what else that fit decided."""
        return public_settings(self._task, self._settings)

    def _copy(self) -> Self:
        """Return an estimator with the same attributes, which a fit will not replace."""
        model = object.__new__(type(self))
        model.__dict__ = self.__dict__.copy()
        return model

    def _fit(self, given: FitArguments) -> Self:
        """Fit a copy, and take over its state in one step.

        So a fit that fails changes nothing, and other threads never see half a model.
        """
        self._validate_params()
        device = checked_device(self.device)
        model = self._copy()
        check_all_stored(self.get_params(deep=False))
        given = checked_arguments(self, given)
        checkpoint = None
        check_scoring(self, self.scoring)
        if self.checkpoint_dir is not None and not given.is_partial:
            checkpoint = Checkpoint.if_possible(self, list(given))
        machine = Machine(device, ProcessGroup.find(device))

        def make_scorer(attributes: dict[str, Any]) -> Callable[..., float]:
            vars(model).update(attributes)
            model._outputs(ready=model.net_.outputs)
            return lambda scoring, X, y: check_scoring(model, scoring)(model, X, y)

        with (
            borrowed_generator(device),
            without_autocast(device),
            torch.inference_mode(False),
            _unchanged_on_failure(self.random_state),
        ):
            if self.__sklearn_is_fitted__() and (self.warm_start or given.is_partial):
                model._refuse_other_architecture()
                earlier = Earlier(model.net_, model._outputs)
            else:
                earlier = None
                stored = checkpoint and checkpoint.stored
                seed = new_seed(self.random_state)
                model._forget(
                    machine.process_group.gather(stored["seed"] if stored else seed)[0]
                )
            model._check_columns(given.X, reset=earlier is None)
            vars(model).update(
                fit(model._task, given, machine, earlier, checkpoint, make_scorer)
            )
        if checkpoint is not None and machine.process_group.rank == 0:
            checkpoint.remove()
        self.__dict__ = model.__dict__
        return self

    def _forget(self, seed: int) -> None:
        """Drop the fitted attributes, and start the records of a first fit."""
        self.__dict__ = {
            k: v for k, v in vars(self).items() if k[-1] != "_" or k[0] == "_"
        }
        self._record = FitRecord(seed)
        self._inputs = self._targets = self._transformer = None
        names = self._task_class.architecture_params
        self._architecture = {name: getattr(self, name) for name in names}

    def _refuse_other_architecture(self) -> None:
        for name, value in self._architecture.items():
            if not reads_the_same(value, getattr(self, name)):
                raise ValueError(
                    f"{name} has changed since the first fit, whose network training would go "
                    f"on with. Set it back to {value!r:.80}, or fit without warm_start."
                )

    def _check_columns(self, X: Any, *, reset: bool = False) -> None:
        """Record or check the number and the names of X's columns, if it is a table."""

    def _samples(self, X: Any, y: Any = None) -> Any:
        self._check_columns(X)
        return self._task.samples(X, y)

    def _fitted(self) -> Self:
        """Return one whole model, even if another thread finishes a fit meanwhile."""
        model = self._copy()
        if not model.__sklearn_is_fitted__():
            check_is_fitted(model)
        # Some parameters may change after the fit, so prediction checks them too.
        params = [
            x for name, x in vars(params_of(model)).items() if name != "constraints"
        ]
        prepared(model.net_.prepared_, "checks", params, model._validate_params)
        return model

    def _outputs(self, ready: Outputs | None = None) -> Any:
        """Return the outputs under the present parameters. A fit has its own `ready`."""

        def make() -> Outputs:
            outputs = ready or self._task.new_outputs()
            outputs.adjustments = self.net_.outputs.adjustments
            if self.inference == "constrained":
                outputs.valid.refuse_unenforced()
            self._task.check_outputs(outputs)
            if ready is None and outputs.choices.enforces:
                self._refuse_late_rules(outputs)
            return outputs

        params = [getattr(self, name) for name in self._task_class.output_params]
        return prepared(self.net_.prepared_, "outputs", params, make)

    def _refuse_late_rules(self, outputs: Outputs) -> None:
        """Raise for a rule that was set after the fit, and that only a fit can act on."""
        known = self._record.rules
        unenforced = getattr(outputs.valid, "unenforced", ())
        late = [x for x in unenforced if x not in self.constraint_names_]
        if known is not None and (
            late := late
            + [x for x in rules_of_the_fit(self.constraints) if x not in known]
        ):
            raise ValueError(
                f"{late[0]} was added after the fit, and cannot be enforced without one. Fit "
                "again, or wrap it in TrainOnly(...) to have it only counted."
            )

    def _module_for_prediction(self) -> tuple[nn.Module, torch.device]:
        """Return the module on `device`. Other threads may be running it, so it never moves."""

        def make() -> tuple[nn.Module, torch.device]:
            module = self.net_.module_
            device = checked_device(self.device)
            if device == torch.device(self.net_.device):
                return module, device
            module = copy.deepcopy(module)
            return (module if has_float64(device) else module.float()).to(
                device
            ), device

        return prepared(self.net_.prepared_, "module", [str(self.device)], make)

    def _scores(
        self, samples: Samples, outputs: Outputs, width: int = 0
    ) -> Iterator[tuple[Any, Batch]]:
        """Yield the module's scores in chunks, with room for `width` more numbers a unit."""
        module, device = self._module_for_prediction()
        if not has_float64(device):
            samples.dtype = torch.float32
        for batch in samples.batches(len(outputs.labels) + width, device):
            with torch.no_grad(), without_autocast(device):
                scores = batch.scored_by(module)
            # A view of a weight keeps its need for a gradient, even here.
            scores = scores.detach() if isinstance(scores, Tensor) else scores
            if not outputs.are_finite(scores):
                raise ValueError(
                    f"The module gave NaN or infinity for a sample from {batch.rows.min()} to "
                    f"{batch.rows.max()}. Check that X is on the scale of the training data."
                )
            yield outputs.adjusted(scores), batch

    def _predictions(self, X: Any, y: Any) -> Predictions:
        """Return all that the metrics need, to judge `predict` by any rules."""
        model = self._fitted()
        samples = model._samples(X, y)
        outputs = model._outputs()

        def chunks(width: int) -> Iterator[Chunk]:
            for scores, batch in model._scores(samples, outputs, width):
                codes = outputs.predict(scores, batch)
                soft = outputs.probabilities(scores, batch)
                yield from Chunk.of_batch(outputs, batch, codes, soft)

        enforced = outputs.valid.names if outputs.choices.enforces else []
        return Predictions(
            outputs,
            samples,
            chunks,
            model.constraints,
            guaranteed={
                *enforced,
                *outputs.functions.names,
                *monotone_names(model.constraints),
            },
            groups=model._record.groups,
            calibrated=getattr(model, "rates_", ()),
            multipliers=dict(
                zip(model.constraint_names_, model.multipliers_.tolist(), strict=True)
            ),
        )


@contextmanager
def _unchanged_on_failure(random_state: RandomSeed) -> Iterator[None]:
    """Rewind a generator, so that the same call draws the seed of its checkpoint."""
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
