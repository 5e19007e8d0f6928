"""What the classifier and the regressor share in prediction."""

import itertools
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data
from torch import Tensor

from sklearn_constrained._core.estimator import NeuralEstimator
from sklearn_constrained._core.head import Head
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._data.tables.inputs import TableInputs
from sklearn_constrained._data.tables.torch_inputs import is_keyed
from sklearn_constrained._tasks.tables.task import TableTask
from sklearn_constrained._utils.arrays import joined
from sklearn_constrained._utils.frames import column_names
from sklearn_constrained._utils.renumbering import refuse_renumbering

_Task = TypeVar("_Task", bound=TableTask)
_Head = TypeVar("_Head", bound=Head)


class TableEstimator(NeuralEstimator[_Task, _Head]):
    _inputs: TableInputs
    feature_names_in_: np.ndarray
    label_names_: list[Hashable]
    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def __sklearn_clone__(self) -> Self:
        refuse_renumbering(self)
        return super().__sklearn_clone__()

    @property
    def preprocessor_(self) -> Any:
        """The fitted ``preprocessor``, with ``transform``. None if there is none."""
        return self._task.preprocessor

    def _check_columns(self, X: object, *, reset: bool = False) -> None:
        X = self._task.as_table(X, "X")
        # The entries of a dict are checked by name when they are read.
        if len(X.shape) < 2 or (not reset and is_keyed(X)):
            return
        if not reset:
            inputs = self._inputs
            has_names = inputs.names is not None or column_names(X) is not None
            is_as_at_fit = not has_names and X.shape[1:] == (self.n_features_in_,)
            if inputs.is_series or is_as_at_fit or inputs.absent_from(X):
                return
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _samples(self, X: object, y: object = None) -> Samples:
        return super()._samples(self._task.as_table(X, "X"), y)

    def _by_row(
        self, X: object, compute: Callable[[Tensor, Batch], np.ndarray]
    ) -> np.ndarray:
        samples = self._samples(X)
        scored = self._scores(samples, self._head())
        return joined(itertools.starmap(compute, scored), len(samples.rows))
