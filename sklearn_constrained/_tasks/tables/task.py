"""How an estimator for tables reads X and divides its rows."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import HasMethods, StrOptions

from sklearn_constrained._core.feature import FitArguments, RawRows
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.parameters import COLUMNS, SHARED_PARAMETERS
from sklearn_constrained._core.structures.valid_outputs import bind_enforceable
from sklearn_constrained._core.task import Split
from sklearn_constrained._core.training.randomness import seed_torch
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.columns import column_types, name_of_series
from sklearn_constrained._data.tables.forms import as_fitted
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
    hidden_columns,
    row_norm,
)
from sklearn_constrained._data.tables.other_scale import refuse_other_scale
from sklearn_constrained._data.tables.own_tables import Convention, OwnTable
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._data.tables.torch_inputs import TorchInput
from sklearn_constrained._data.tables.unread import unread_columns
from sklearn_constrained._tasks.tables.network import DEFAULT_MODULES, TableNetworkTask
from sklearn_constrained._tasks.tables.own_module import find_convention
from sklearn_constrained._tasks.tables.preprocessing import (
    AutomaticPreprocessor,
    Reader,
    described,
    needs_y,
)
from sklearn_constrained._utils.arrays import sample_weights
from sklearn_constrained._utils.devices import has_float64, own_device
from sklearn_constrained._utils.frames import column_names, stacked_rows
from sklearn_constrained._utils.types import Codes

TABLE_PARAMETERS = SHARED_PARAMETERS | {
    "context_columns": COLUMNS,
    "preprocessor": [
        StrOptions({"auto"}),
        HasMethods(["fit_transform", "transform"]),
        None,
    ],
}

# What `settings_` shows of how a module of the user's is called.
_SHOWN = "keeps_integers", "returns", "has_two_scores", "heads"


class TableTask(TableNetworkTask):
    """Something is predicted for each row."""

    @abstractmethod
    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[Any, Any]:
        """Return y and its codes; if fresh, learn the targets from it."""

    @abstractmethod
    def _encode(self, y: object) -> Codes:
        """Return the codes of a y that is not the training's."""

    @abstractmethod
    def _n_unknown(self, codes: Codes) -> np.ndarray: ...

    def _strata(self, codes: Codes, rows: np.ndarray) -> np.ndarray | None:
        return None

    @property
    def _has_own_preprocessor(self) -> bool:
        return self.params.preprocessor not in (None, "auto")

    @property
    def preprocessor(self) -> object:
        """The fitted one, if there is any."""
        is_automatic = self.inputs.preprocessor == "'auto'"
        return AutomaticPreprocessor(self.inputs) if is_automatic else self.transformer

    @property
    def _given_preprocessor(self) -> object:
        """The parameter, but None where "auto" leaves the input of an own module alone."""
        params = self.params
        is_own = params.module not in DEFAULT_MODULES
        return None if is_own and params.preprocessor == "auto" else params.preprocessor

    def resolved(self) -> dict[str, object]:
        inputs = self.inputs
        names = inputs.names
        resolved = {
            "module": self._module_kind,
            "module_params": self._module_params,
            "preprocessor": self._given_preprocessor,
            "context_columns": [names[i] if names else i for i in inputs.hidden],
            "dtype": inputs.dtype,
        }
        if inputs.convention:
            resolved |= {x: getattr(inputs.convention, x) for x in _SHOWN}
        return resolved

    def _to_hide(self, X: object) -> list[int]:
        groups = [x for feature in self.features for x in feature.hidden_columns()]
        return hidden_columns(X, self.params.context_columns, groups)

    def _learn_columns(self, X: Any) -> None:
        params = self.params
        shape = X.shape
        n_axes = len(shape)
        is_series = n_axes == 1
        if not n_axes or (is_series and not self._has_own_preprocessor):
            if is_series and len(X) and isinstance(next(iter(X)), str):
                raise ValueError(
                    "X holds texts. Pass preprocessor=TfidfVectorizer(), or turn them "
                    "into numbers first."
                )
            # This raises in the words that scikit-learn's checks expect.
            TableInputs(None, []).numbers(X, [], "X")
        hidden = self._to_hide(X)
        self.inputs = TableInputs(
            [name_of_series(X)] if is_series else column_names(X),
            hidden,
            n_features=1 if is_series else shape[1] - len(hidden),
            is_series=is_series,
            types=column_types(X),
            module_defaults=self.module_defaults if params.module is None else {},
            preprocessor=described(self._given_preprocessor),
        )

    def _learn_features(
        self, X: object, y: object, rows: np.ndarray, weights: np.ndarray | None
    ) -> Table:
        """Fit the preprocessor on `rows`, and read all of X."""
        params = self.params
        for feature in self.features:
            self.inputs = feature.plan_inputs(self.inputs, self._unshaped_head)
        reader = self._reader()
        if not self._has_own_preprocessor:
            table = reader.fit_plain(
                X, rows, weights, is_automatic=self.preprocessor is not None
            )
        else:
            reader.transformer = params.preprocessor
            table = reader.fit_transformer(
                X, some_rows(y, rows), rows, weights, self.record.seed
            )
        inputs = reader.inputs
        self.transformer = reader.transformer
        is_linear = not inputs.raw and self._is_linear(table.features)
        self.inputs = replace(
            inputs,
            float64=inputs.float64 and has_float64(params.device),
            row_norm=row_norm(table.features, inputs.scaling) if is_linear else None,
        )
        table = self._for_module(table)
        if isinstance(table, OwnTable):
            device = own_device(params.device)
            seed_torch(device, self.record.seed)
            table.convention = find_convention(
                self._module, table, self.bare_head(), device
            )
            self.inputs = replace(self.inputs, convention=table.convention)
        return table

    def _unshaped_head(self) -> Head:
        rules = bind_enforceable(self.rules, self.scope())
        return self.head_of(self.new_valid(rules), self._choices())

    def _learn_from_all(
        self, X: Any, rows: np.ndarray, X_unlabeled: object, weights: np.ndarray | None
    ) -> Table:
        """Fit the preprocessor on the unlabelled rows too, which rules will label."""
        more = (
            None if X_unlabeled is None else self.as_table(X_unlabeled, "X_unlabeled")
        )
        if (
            more is None
            or isinstance(X, TorchInput)
            or more.shape[1:] != X.shape[1:]
            or column_names(more) != column_names(X)
        ):
            return self._learn_features(X, None, rows, weights)
        both = stacked_rows(some_rows(X, rows), more)
        self._learn_features(both, None, np.arange(both.shape[0]), None)
        return self._table(X, "X")

    def _reader(self) -> Reader:
        options = {
            "allow_nd": self._has_own_module,
            "estimator": self.name,
        }
        return Reader(self.inputs, self.transformer, options)

    def _for_module(self, table: Table) -> Table:
        inputs = self.inputs
        table.dtype = inputs.dtype
        table.scaling = inputs.scaling
        table.keep_sparse = getattr(self._module_kind, "accepts_sparse", False)
        if not self._has_own_module:
            return table
        own = OwnTable(**vars(table))
        own.convention = inputs.convention or Convention()
        return own

    def _check_same_features(self, X: object) -> None:
        """Raise unless a warm start reads the same columns as before, in the same way."""
        params = self.params
        inputs = self.inputs
        if described(self._given_preprocessor) != inputs.preprocessor:
            raise ValueError(
                "preprocessor has changed since the first fit, whose network training would go "
                f"on with. Set it back to {inputs.preprocessor:.80}, or fit without warm_start."
            )
        if inputs.absent_from(X):
            return
        wanted = self._to_hide(X)
        hidden = inputs.hidden
        if wanted != hidden and (
            params.context_columns is not None or set(wanted) - set(hidden)
        ):
            raise ValueError(
                f"The network must not read the columns at {wanted}, by context_columns or as "
                f"the groups of a rule, but its first fit hid those at {hidden}. Fit without "
                f"warm_start, or set context_columns={hidden} and group_aware=True."
            )

    def as_table(self, X: object, name: str) -> Any:
        """Give X the form that the module or the preprocessor reads."""
        is_direct = self._has_own_module and not self._has_own_preprocessor
        return as_fitted(
            X,
            name,
            self.inputs,
            is_direct=is_direct,
            takes_anything=self._has_own_preprocessor,
        )

    def _table(self, X: object, name: str) -> Table:
        return self._for_module(self._reader().table(self.as_table(X, name), name))

    def samples(self, X: object, y: object = None, name: str = "X") -> Table:
        table = self._table(X, name)
        if y is not None:
            table.targets = check_lengths(len(table.rows), self._encode(y))
        return table

    def other_samples(self, labelled: Any, X: object, y: object, name: str) -> Table:
        table = self.samples(X, y, name)
        refuse_other_scale(labelled, table, name)
        return table

    def raw_rows(self, X: object, labelled: Samples) -> RawRows:
        raw = super().raw_rows(X, labelled)
        if not self._has_own_preprocessor:
            return raw
        return raw._replace(
            unread=lambda: unread_columns(
                self.as_table(X, "X"), lambda x: self.samples(x).features
            )
        )

    @property
    def does_without_labels(self) -> bool:
        has_names = self.params.label_names is not None
        return any(
            x.replaces_labels or (has_names and x.may_replace_labels)
            for x in self.features
        )

    def split(self, given: FitArguments) -> Split:
        params = self.params
        X = self.as_table(given.X, "X")
        is_fresh = self.inputs is None
        if is_fresh:
            self._learn_columns(X)
        else:
            table = self._table(X, "X")
            self._check_same_features(X)
        n_rows = X.shape[0]
        y, codes = self._training_targets(given, n_rows, is_fresh=is_fresh)
        weights = None
        is_used = np.ones(n_rows, bool)
        if given.sample_weight is not None:
            weights = sample_weights(given.sample_weight, n_rows)
            is_used = weights > 0
        n_unknown = self._n_unknown(codes)
        is_labelled = n_unknown < math.prod(codes.shape[1:])
        if self.does_without_labels and not is_labelled.any():
            if params.early_stopping and given.X_val is None:
                raise ValueError(
                    "Without labels, early_stopping needs X_val and y_val."
                )
            # The rows that rules label take the place of labelled ones.
            is_labelled = is_used
        rows = np.flatnonzero(is_used & is_labelled)
        if not len(rows):
            raise ValueError(
                "No sample has both a known label and a weight above zero."
            )
        rows, held = self._held_out(
            rows,
            given,
            may_calibrate=not given.is_partial,
            strata=self._strata(codes, rows),
            codes=codes,
        )
        others = np.flatnonzero(is_used & ~is_labelled)
        if is_fresh:
            has_weak_labels = any(x.replaces_labels for x in self.features)
            if not has_weak_labels or needs_y(params.preprocessor):
                table = self._learn_features(X, y, rows, weights)
            else:
                table = self._learn_from_all(
                    X, np.union1d(rows, others), given.X_unlabeled, weights
                )
        table.targets = codes
        # Weights have a mean of 1, so that their scale does not act as a learning rate.
        table.weights = None if weights is None else weights / weights[rows].mean()
        unlabelled = table.only(others)
        unlabelled.targets = None
        partly = table.only(rows[n_unknown[rows] > 0])
        return Split(
            table.only(rows),
            table.only(held),
            unlabelled,
            partly,
            lambda some: (some_rows(X, some), some_rows(y, some)),
        )


def check_lengths(n_rows: int, codes: Codes) -> Codes:
    n_targets = codes.shape[0]
    if n_targets != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {n_targets}."
        )
    return codes


def some_rows(data: Any, rows: np.ndarray) -> object:
    if data is None:
        return None
    if isinstance(data, TorchInput):
        return data.only(rows)
    # scikit-learn cannot index the array of a pandas column that Arrow holds.
    if hasattr(data, "factorize") and not hasattr(data, "iloc"):
        return data[rows]
    return _safe_indexing(data.tocsr() if sparse.issparse(data) else data, rows)
