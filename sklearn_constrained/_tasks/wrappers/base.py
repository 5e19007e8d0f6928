"""What the wrappers of other libraries' estimators share."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted

from sklearn_constrained._core.prepared import Prepared
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import ColumnTypes
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
    as_table,
)
from sklearn_constrained._storage.model_file import save_model
from sklearn_constrained._storage.pickling import pickled_state, restore_pickle
from sklearn_constrained._tasks.wrappers.hiding import Hiding
from sklearn_constrained._utils.frames import as_matrix_if_uniform
from sklearn_constrained._utils.types import FilePath


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    estimator: object
    estimator_: Any
    _column_types: ColumnTypes | None = None
    # Set if some columns are hidden from the estimator.
    _inputs: TableInputs | None = None
    _keeps_places = False

    @cached_property
    def _prepared(self) -> Prepared:
        """What prediction has prepared, such as compiled rules. It is never stored."""
        return Prepared()

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` to the estimator."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def _routed(self, params: dict[str, object]) -> dict[str, object]:
        if get_config()["enable_metadata_routing"]:
            return process_routing(self, "fit", **params).estimator.fit
        return params

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        inputs = self._inputs
        return self.estimator_.n_features_in_ if inputs is None else inputs.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if X had any."""
        inputs = self._inputs
        if inputs is not None and inputs.names:
            return np.array(inputs.names, object)
        return self.estimator_.feature_names_in_

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one file, which :func:`~sklearn_constrained.load` reads.

        The estimator is stored with skops. ``load`` asks you to trust those of its types
        that could run code. If skops cannot store it, this raises before it writes.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once all is written.
        """
        save_model(self._fitted(), path, optimizer_state=False)

    def __getstate__(self) -> dict[str, object]:
        return pickled_state(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        restore_pickle(self, state)

    def _fitted(self) -> Self:
        check_is_fitted(self, "estimator_")
        return self

    def _samples(self, X: object, n_rows: int) -> GivenSamples:
        try:
            names = self.feature_names_in_
        except AttributeError:
            names = None
        samples = GivenSamples(X, n_rows, names, self._column_types)
        if self._inputs is not None:
            X = as_table(X)
            samples.columns, _ = self._inputs.columns_of(
                X, as_matrix_if_uniform(X), "X"
            )
        return samples

    def _batches(self, X: object, values: np.ndarray, more: int = 0) -> Iterator[Batch]:
        """Divide X into chunks with room for their `values`, and `more` numbers a row."""
        n_rows, width = values.shape
        return self._samples(X, n_rows).batches(width + more, "cpu")

    def _visible(self, X: object) -> object:
        """Return what the estimator reads of X."""
        return Hiding(self._inputs, self._keeps_places)(X)
