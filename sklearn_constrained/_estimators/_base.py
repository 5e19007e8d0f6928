"""What the neural estimators share: their parameters, their fitted state, and scoring."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from skorch.history import History
from torch import Tensor

from .._inputs import Batch, Samples
from .._losses import TaskLoss, typical_cost
from .._outputs import Choices, Outputs
from .._storage import pickled_state, restore_pickle, save_model
from .._training import DualSteps, FitRecord, PrimalDualNet
from .._utils import (
    Cost,
    Device,
    FilePath,
    LabelNames,
    ModuleMaker,
    OptimizerMaker,
    RandomSeed,
    Scoring,
    has_float64,
    to_numpy,
    without_autocast,
)
from ..constraints import Constraints, monotone_names
from ..metrics import Chunk, Predictions
from ..structures import Hinge, refuse_callables
from ._parameters import NESTED, is_nested
from ._prepared import prepared
from ._task import Task


class NeuralEstimator(BaseEstimator):
    """A subclass holds parameters and docs. Its `Task` knows its data and its network."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["X_unlabeled", "X_val", "y_val"], True
    )

    constraints: Constraints
    warmup: float | str
    d: int
    beta: float
    alpha_w: float
    alpha_lambda: float | str
    output_space: str
    self_training: float | str
    rescaling: str | None
    cost: Cost
    slack_search: str
    inference: str
    inference_time_limit: float | None
    label_names: LabelNames
    module: ModuleMaker
    module_params: dict[str, object] | None
    optimizer: OptimizerMaker
    optimizer_params: dict[str, object] | None
    average: bool | str
    early_stopping: bool
    scoring: Scoring
    validation_fraction: float
    n_iter_no_change: int
    max_epochs: int | str
    batch_size: int | str
    max_grad_norm: float | None
    warm_start: bool
    checkpoint_dir: FilePath | None
    callbacks: list[object] | None
    device: Device
    random_state: RandomSeed
    verbose: int

    net_: PrimalDualNet
    constraint_names_: list[str]
    exact_constraints_: list[str]
    n_relaxed_: int
    confidences_: dict[str, float]
    _record: FitRecord
    # The values at the first fit of the parameters that shaped the network.
    _architecture: dict[str, Any]

    @property
    def _task(self) -> "Task":
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)

    def __getstate__(self) -> dict[str, object]:
        return pickled_state(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        restore_pickle(self, state)

    def set_params(self, **params: object) -> Self:
        """Set parameters, including ``module__NAME`` and ``optimizer__NAME``.

        Those two kinds are written into a copy of ``module_params`` or
        ``optimizer_params``.

        Parameters
        ----------
        **params : dict
            The new values.

        Returns
        -------
        self : object
        """
        nested = {key: params.pop(key) for key in list(filter(is_nested, params))}
        super().set_params(**params)
        for key, value in nested.items():
            prefix, _, name = key.partition("__")
            target = NESTED[prefix]
            setattr(self, target, {**(getattr(self, target) or {}), name: value})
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
        return to_numpy(self.net_.dual_.multipliers).copy()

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
        save_model(self._twin(), path, optimizer_state=optimizer_state)

    @property
    def output_space_(self) -> str:
        """The outputs that ``predict_proba`` is over: ``"valid"`` or ``"all"``."""
        chosen = "valid" if self._record.on_valid else "all"
        return chosen if self.output_space == "auto" else self.output_space

    def _twin(self) -> Self:
        """Return an estimator with the same attributes, which a fit will not replace."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    def _fitted(self) -> Self:
        """Return one whole model, even if another thread finishes a fit meanwhile."""
        model = self._twin()
        if not model.__sklearn_is_fitted__():
            check_is_fitted(model)
        params = [
            value
            for name, value in vars(model).items()
            if "_" not in (name[0], name[-1])
            and (name != "constraints" or model.inference == "constrained")
        ]
        prepared(model.net_.prepared_, "checks", params, model._check_params)
        return model

    def _check_params(self) -> None:
        """Some parameters may change after the fit, so prediction checks them too."""
        self._validate_params()
        if self.inference == "constrained":
            advice = "Wrap it in TrainOnly(...) to use it in training alone."
            refuse_callables(self.constraints, "inference='constrained'", advice)

    def _in_units(self, costs: float | np.ndarray) -> float | np.ndarray:
        """The scale of the costs would weigh a slack loss against all other terms."""
        is_free = (
            self.rescaling in ("slack", "slack-margin") and self._record.has_unit_costs
        )
        return costs / typical_cost(costs) if is_free else costs

    def _choices(self, cost: float | np.ndarray) -> Choices:
        hinge = (
            Hinge(self.rescaling, self.slack_search == "exact")
            if self.rescaling
            else None
        )
        return Choices(
            self.constraints,
            TaskLoss(hinge, self._in_units(cost)),
            on_valid=self.output_space_ == "valid",
            unsummed=self._record.unsummed,
            enforces=self.inference != "argmax" or self.output_space == "valid",
            time_limit=self.inference_time_limit,
            may_settle=self.inference == "auto",
        )

    def _outputs(self, ready: Outputs | None = None) -> Any:
        """Return the outputs under the present parameters. A fit has its own `ready`."""

        def make() -> Outputs:
            outputs = ready or self._task.new_outputs()
            outputs.adjustments = self.net_.criterion_.adjustments
            if self.inference == "constrained":
                outputs.valid.refuse_unenforced()
            self._task.check_outputs(outputs)
            return outputs

        params = [getattr(self, name) for name in self._task.output_params]
        return prepared(self.net_.prepared_, "outputs", params, make)

    def _scores(
        self, samples: Samples, outputs: Outputs, width: int = 0
    ) -> Iterator[tuple[Any, Batch]]:
        """Yield the module's scores in chunks, with room for `width` more numbers a unit."""
        module, device = self._task.module_for_prediction()
        if not has_float64(device):
            samples.dtype = torch.float32
        for batch in samples.batches(len(outputs.labels) + width, device):
            with torch.no_grad(), without_autocast(device):
                scores = module(batch.inputs)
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
        samples, outputs = model._task.samples(X, y), model._outputs()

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
            guaranteed={*enforced, *monotone_names(model.constraints)},
            groups=model._record.groups,
            multipliers=dict(
                zip(model.constraint_names_, model.multipliers_.tolist(), strict=True)
            ),
        )
