"""What the three neural estimators share: their fitted state, and prediction."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._inputs import Batch, Samples
from .._losses import Hinge, TaskLoss
from .._outputs import Choices, Outputs
from .._storage import PickleMixin, save_model
from .._utils import checked_device
from ..metrics import Chunk, Predictions
from ..structures import refuse_callables
from ._parameters import SharedParameters
from ._prepared import prepared


class NeuralEstimator(PickleMixin, SharedParameters, ABC):
    """All that a fit learns besides the net lies in `_schema`, a dict of plain data."""

    # The parameters that shape the module. A fitted model keeps their values at `fit`.
    _architecture_params: ClassVar[tuple[str, ...]] = ("module", "module_params")
    # The parameters that `_new_outputs` reads.
    _output_params: ClassVar[tuple[str, ...]] = (
        "constraints",
        "rescaling",
        "slack_search",
        "cost",
    )
    _schema: dict[str, Any]
    _architecture: dict[str, Any]
    net_: Any
    constraint_names_: list[str]

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)

    @abstractmethod
    def _samples(self, X: Any, y: Any = None, name: str = "X") -> Samples:
        """Check and encode data. Targets that training lacked become unknown."""

    @abstractmethod
    def _new_module(self, samples: Samples | None) -> nn.Module:
        """Build the module; with `samples`, for a fresh fit on them."""

    @abstractmethod
    def _new_outputs(self) -> Outputs: ...

    def _choices(self, cost: float | np.ndarray) -> Choices:
        hinge = self.rescaling and Hinge(self.rescaling, self.slack_search == "exact")
        loss = TaskLoss(hinge, cost)
        return Choices(
            self.constraints, loss, self._schema["on_valid"], self._schema["unsummed"]
        )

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
        return self.net_.dual_history_.as_arrays()

    def save(
        self, path: str | os.PathLike[str], *, optimizer_state: bool = True
    ) -> None:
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
        ]
        prepared(model.net_.prepared_, "checks", params, model._check_for_prediction)
        return model

    def _check_for_prediction(self) -> None:
        """Some parameters may change after the fit."""
        self._validate_params()
        if self.inference == "constrained":
            advice = "Wrap it in TrainOnly(...) to use it in training alone."
            refuse_callables(self.constraints, "inference='constrained'", advice)

    def _outputs(self) -> Any:
        def make() -> Outputs:
            outputs = self._new_outputs()
            outputs.learned = self.net_.criterion_.learned
            return outputs

        return self._keep_outputs(make)

    def _keep_outputs(self, make: Any) -> Any:
        params = [getattr(self, name) for name in self._output_params]
        return prepared(self.net_.prepared_, "outputs", params, make)

    def _module(self) -> tuple[nn.Module, torch.device]:
        """Return the module on `device`. Other threads may be running it, so it never moves."""

        def make() -> tuple[nn.Module, torch.device]:
            module, device = self.net_.module_, checked_device(self.device)
            is_there = device == torch.device(self.net_.device)
            return module if is_there else copy.deepcopy(module).to(device), device

        return prepared(self.net_.prepared_, "module", str(self.device), make)

    def _scores(
        self, samples: Samples, outputs: Outputs, width: int = 0
    ) -> Iterator[tuple[Any, Batch]]:
        """Yield the module's scores in chunks, with room for `width` more numbers a unit."""
        module, device = self._module()
        for batch in samples.batches(len(outputs.labels) + width, device):
            with torch.no_grad():
                scores = module(batch.inputs)
            # A view of a weight keeps its need for a gradient, even here.
            scores = scores.detach() if isinstance(scores, Tensor) else scores
            if not outputs.are_finite(scores):
                raise ValueError(
                    f"The module gave NaN or infinity for a sample from {batch.rows.min()} to "
                    f"{batch.rows.max()}. Check that X is on the scale of the training data."
                )
            yield outputs.adjusted(scores), batch

    def _decode(
        self, outputs: Outputs, scores: Any, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        is_valid = outputs.choices.on_valid or self.output_space == "valid"
        if is_valid or self.inference == "constrained":
            return outputs.enforce(
                scores, batch, self.inference_time_limit, given=given
            )
        return outputs.decode(scores, batch, given=given)

    def _predictions(self, X: Any, y: Any) -> Predictions:
        """Return all that the metrics need, to judge `predict` by any rules."""
        model = self._fitted()
        samples, outputs = model._samples(X, y), model._outputs()

        def chunks(width: int) -> Iterator[Chunk]:
            for scores, batch in model._scores(samples, outputs, width):
                codes = model._decode(outputs, scores, batch)
                yield from Chunk.of_batch(
                    outputs, batch, codes, outputs.probabilities(scores, batch)
                )

        return Predictions(
            outputs.labels,
            outputs.space.unit,
            samples,
            chunks,
            model.constraints,
            model._schema["groups"],
            dict(
                zip(model.constraint_names_, model.multipliers_.tolist(), strict=True)
            ),
        )
