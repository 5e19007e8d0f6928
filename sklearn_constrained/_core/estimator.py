"""What the neural estimators share: their parameters, their fitted state, and scoring."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted
from skorch.history import History
from torch import Tensor, nn

from sklearn_constrained._audit.predictions import Chunk, Predictions
from sklearn_constrained._core.arguments import checked_arguments
from sklearn_constrained._core.feature import (
    Feature,
    FitArguments,
    still_valid,
    without_outdated,
)
from sklearn_constrained._core.fit import Earlier, run_fit
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.parameters import (
    NESTED,
    Params,
    is_nested,
    refuse_skorch_name,
)
from sklearn_constrained._core.prepared import reads_the_same
from sklearn_constrained._core.record import FitRecord
from sklearn_constrained._core.structures.valid_outputs import bind_enforceable
from sklearn_constrained._core.task import Task
from sklearn_constrained._core.trainer import Surroundings
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._core.training.randomness import (
    as_number,
    borrowed_generator,
    new_seed,
)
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
from sklearn_constrained._utils.types import FilePath, RandomSeed, Scoring

_Task = TypeVar("_Task", bound=Task)
_Head = TypeVar("_Head", bound=Head)


class NeuralEstimator(Params, BaseEstimator, Generic[_Task, _Head]):
    """A subclass holds parameters and docs. Its `Task` knows its data and its network."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["X_unlabeled", "X_val", "y_val"], True
    )

    _parameter_constraints: ClassVar[dict[str, list[object]]]
    net_: PrimalDualNet
    constraint_names_: list[str]
    exact_constraints_: list[str]
    n_relaxed_: int
    _record: FitRecord
    _settings: dict[str, object]
    # What the features relied on in the fit. See `still_valid`.
    _fitted_under: list[object]
    _architecture: dict[str, object]
    _inputs: object
    _targets: object
    _transformer: object = None
    _task_class: type[_Task]
    _features: ClassVar[tuple[type[Feature], ...]]

    @property
    def _task(self) -> _Task:
        return self._task_class(
            self,
            self._features,
            self._record,
            self._architecture,
            self._inputs,
            self._targets,
            self._transformer,
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)

    # With this method in sight, a type checker would accept any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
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
            target = NESTED.get(prefix)
            if target:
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
        """What each ``"auto"`` came to in the last fit, and what else that fit decided.

        Passing its parameters back to ``set_params`` repeats that fit.
        """
        return self._task.shown_settings(self._settings)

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
        processes = ProcessGroup.find(device)

        def score(
            attributes: dict[str, object], scoring: Scoring, X: object, y: object
        ) -> float:
            scored = model._copy()
            scored._take_over(attributes)
            return check_scoring(scored, scoring)(scored, X, y)

        with (
            borrowed_generator(device),
            without_autocast(device),
            torch.inference_mode(False),
            _unchanged_on_failure(self.random_state),
        ):
            earlier = None
            if self.__sklearn_is_fitted__() and (self.warm_start or given.is_partial):
                model._refuse_other_architecture()
                head = self.net_.prepared_.current("head", self._head_params)
                found = without_outdated(
                    self.net_.head.found, self._task.all_features, self._fitted_under
                )
                earlier = Earlier(self.net_, head and head.valid, found)
            else:
                random_state = as_number(self.random_state)
                if checkpoint is not None and checkpoint.stored:
                    random_state = checkpoint.stored["random_state"]
                model._forget(processes.gather(random_state)[0])
            if checkpoint is not None:
                checkpoint.random_state = model._record.random_state
            model._check_columns(given.X, reset=earlier is None)
            surroundings = Surroundings(device, processes, checkpoint, score)
            model._take_over(run_fit(model._task, given, surroundings, earlier))
        if checkpoint is not None and processes.rank == 0:
            checkpoint.remove()
        self.__dict__ = model.__dict__
        return self

    def _forget(self, random_state: int) -> None:
        """Drop the fitted attributes, and start the records of a first fit."""
        self.__dict__ = {
            k: v for k, v in vars(self).items() if k[-1] != "_" or k[0] == "_"
        }
        self._record = FitRecord(new_seed(random_state), random_state)
        self._inputs = self._targets = self._transformer = None
        names = self._task_class.architecture_params
        self._architecture = {name: getattr(self, name) for name in names}

    def _take_over(self, attributes: dict[str, object]) -> None:
        """Set the attributes of a fit, and predict by its head, whose rules are compiled."""
        vars(self).update(attributes)
        self.net_.prepared_.keep("head", self._head_params, self.net_.head)

    def _refuse_other_architecture(self) -> None:
        for name, value in self._architecture.items():
            if not reads_the_same(value, getattr(self, name)):
                raise ValueError(
                    f"{name} has changed since the first fit, whose network training would go "
                    f"on with. Set it back to {value!r:.80}, or fit without warm_start."
                )

    def _check_columns(self, X: object, *, reset: bool = False) -> None:
        """Record or check the number and the names of X's columns, if it is a table."""

    def _samples(self, X: object, y: object = None) -> Samples:
        self._check_columns(X)
        return self._task.samples(X, y)

    def _fitted(self) -> Self:
        """Return one whole model, even if another thread finishes a fit meanwhile."""
        model = self._copy()
        if not model.__sklearn_is_fitted__():
            check_is_fitted(model)
        # Some parameters may change after the fit, so prediction checks them too.
        params = [
            value
            for name, value in vars(model).items()
            if name in model._parameter_constraints and name != "constraints"
        ]
        prepared = model.net_.prepared_
        if not prepared.current("checks", params):
            model._validate_params()
            prepared.keep("checks", params, True)
        return model

    @property
    def _head_params(self) -> list[object]:
        return [getattr(self, name) for name in self._task_class.head_params]

    def _head(self) -> _Head:
        """Return the head under the present parameters."""
        return cast(
            _Head, self.net_.prepared_.made("head", self._head_params, self._new_head)
        )

    def _new_head(self) -> Head:
        task = self._task
        rules = bind_enforceable(task.rules, task.scope())
        head = task.new_head(task.new_valid(rules, task.record.unsummed))
        enforces = head.choices.enforces
        for name in head.valid.unenforced:
            if enforces and name not in self.constraint_names_:
                raise ValueError(
                    f"{name} was added after the fit, and cannot be enforced without one. Fit "
                    "again, or wrap it in TrainOnly(...) to have it only counted."
                )
        found = still_valid(
            self.net_.head.found,
            task.all_features,
            self._fitted_under,
            is_strict=enforces,
        )
        return replace(head, found=found)

    def _module_for_prediction(self) -> tuple[nn.Module, torch.device]:
        """Return the module on `device`. Other threads may be running it, so it never moves."""

        def make() -> tuple[nn.Module, torch.device]:
            module = self.net_.module_
            device = checked_device(self.device)
            if device == torch.device(self.net_.device):
                return module, device
            module = copy.deepcopy(module)
            if not has_float64(device):
                module.float()
            return module.to(device), device

        return self.net_.prepared_.made("module", [str(self.device)], make)

    def _scores(
        self, samples: Samples, head: Head, width: int = 0
    ) -> Iterator[tuple[Any, Batch]]:
        """Yield the module's scores in chunks, with room for `width` more numbers a unit."""
        module, device = self._module_for_prediction()
        if not has_float64(device):
            samples.dtype = torch.float32
        for batch in samples.batches(len(head.labels) + width, device):
            with torch.no_grad(), without_autocast(device):
                scores = batch.scored_by(module)
            # A view of a weight keeps its need for a gradient, even here.
            scores = scores.detach() if isinstance(scores, Tensor) else scores
            if not head.are_finite(scores):
                raise ValueError(
                    f"The module gave NaN or infinity for a sample from {batch.rows.min()} to "
                    f"{batch.rows.max()}. Check that X is on the scale of the training data."
                )
            yield head.adjusted(scores), batch

    def _deciding_scores(
        self, samples: Samples, head: Head, width: int = 0
    ) -> Iterator[tuple[Any, Batch]]:
        """Yield the scores from which `predict` chooses."""
        return self._scores(samples, head, width)

    def _predictions(self, X: object, y: object) -> Predictions:
        """Return all that the metrics need, to judge `predict` by any rules."""
        model = self._fitted()
        samples = model._samples(X, y)
        head = model._head()

        def chunks(width: int) -> Iterator[Chunk]:
            for scores, batch in model._deciding_scores(samples, head, width):
                codes = head.predict(scores, batch)
                yield from Chunk.of_batch(
                    head, batch, codes, head.probabilities(scores, batch)
                )

        multipliers = zip(
            model.constraint_names_, model.multipliers_.tolist(), strict=True
        )
        return Predictions(
            head,
            samples,
            chunks,
            head.choices.rules,
            model._record.groups,
            dict(multipliers),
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
