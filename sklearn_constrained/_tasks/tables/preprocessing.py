"""From the raw X to the module's input: `preprocessor`, and the columns that stay raw."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter

from sklearn_constrained._data.tables.encoding import Encoding
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
    as_table,
    checked_numbers,
    without_hidden,
)
from sklearn_constrained._data.tables.scaling import (
    learn_scaling,
    rows_for_statistics,
)
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._data.tables.torch_inputs import Entries
from sklearn_constrained._data.typed_column import TypedColumn
from sklearn_constrained._utils.arrays import dense
from sklearn_constrained._utils.frames import (
    as_matrix_if_uniform,
    column_of,
    is_frame,
    with_column,
)


def described(preprocessor: object) -> str:
    return re.sub(r" at 0x\w+", "", repr(preprocessor))


def needs_y(preprocessor: object) -> bool:
    if not hasattr(preprocessor, "get_params"):
        return False
    parts = (preprocessor, *preprocessor.get_params().values())
    return any(
        isinstance(x, BaseEstimator) and get_tags(x).target_tags.required for x in parts
    )


@dataclass
class Reader:
    """Reads tables as a fit has learned to. `transformer` is the user's, fitted."""

    inputs: TableInputs
    transformer: Any
    # What `check_array` needs for an X that goes to the module as it is.
    options: dict[str, object]

    def table(self, X: object, name: str) -> Table:
        inputs = self.inputs
        is_plain = self.transformer is None
        values = as_matrix_if_uniform(X) if is_plain else X
        columns, hidden = inputs.columns_of(X, values, name)
        if is_plain:
            features, visible = inputs.numbers(values, hidden, name, **self.options)
        else:
            features = self._transformed(without_hidden(X, hidden, name), name)
            visible = None
        rows = np.arange(features.shape[0])
        return Table(
            features, visible, columns, rows, inputs.dtype, scaling=inputs.scaling
        )

    def _transformed(self, X: object, name: str) -> Any:
        """Transform X with each raw column at its median, and append those columns."""
        raw = []
        record = self.inputs.raw
        medians = record.medians if record else []
        for place, median in zip(self._raw_places(), medians, strict=True):
            amounts = self._amounts(X, place)
            is_missing = np.isnan(amounts)
            X = with_column(X, place, np.where(is_missing, np.nan, median))
            raw.append(np.where(is_missing, median, amounts))
        features = self._checked(self.transformer.transform(self._as_taken(X)), name)
        return _stacked([features, np.column_stack(raw)], 1) if raw else features

    def _checked(self, features: object, name: str) -> object:
        if isinstance(features, Mapping) and not sparse.issparse(features):
            if not self.options["allow_nd"]:
                raise ValueError(
                    "The preprocessor returns a dict, which needs a module of your own."
                )
            return Entries(features)
        return checked_numbers(
            features, f"{name} after the preprocessor", **self.options
        )

    def _as_taken(self, X: Any) -> object:
        """Unwrap a lone column for a vectoriser, which would take its name for the text."""
        first = self.transformer
        while isinstance(first, Pipeline):
            first = first[0]
        if not hasattr(first, "__sklearn_tags__"):
            return X
        takes = get_tags(first).input_tags
        shape = X.shape
        if len(shape) == 2 and takes.string and not takes.two_d_array:
            if shape[1] > 1:
                raise ValueError(
                    f"{type(first).__name__} reads one column of text, but X has "
                    f"{shape[1]} that "
                    "are not in context_columns. Choose its column with a ColumnTransformer."
                )
            return column_of(X, 0)
        return X

    def _raw_places(self) -> list[int]:
        """Locate the raw columns among those that are not hidden."""
        inputs = self.inputs
        hidden = inputs.hidden
        columns = inputs.raw.columns if inputs.raw else []
        return [x - sum(i < x for i in hidden) for x in columns if x not in hidden]

    def _amounts(self, X: object, place: int) -> np.ndarray:
        name = self.inputs.visible_names[place]
        column = TypedColumn.of(column_of(X, place))
        if not column.holds_numbers:
            raise ValueError(
                f"With a preprocessor of your own, the column {name!r} must hold numbers, "
                "since a rule is built into the network by it."
            )
        return Encoding("number")(name, column)[0].astype(float)

    def _learn_raw(self, positions: list[int], columns: list[np.ndarray]) -> None:
        inputs = self.inputs
        if inputs.raw is None:
            return
        present = [x[~np.isnan(x)] for x in columns]
        values = [x if len(x) else np.zeros(1) for x in present]
        self.inputs = replace(inputs, raw=inputs.raw.learned(positions, values))

    def fit_transformer(
        self, X: Any, y: Any, rows: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> Table:
        """Fit a clone on `rows`, whose targets are `y`, and return the table of all of X."""
        self.transformer = transformer = seeded(clone(self.transformer), seed)
        columns, hidden = self.inputs.columns_of(X, X, "X")
        visible = without_hidden(X, hidden, "X")
        every = np.arange(X.shape[0])
        training = visible if len(rows) == len(every) else _safe_indexing(visible, rows)
        params = {}
        if weights is not None and has_fit_parameter(transformer, "sample_weight"):
            params["sample_weight"] = weights[rows]
        places = self._raw_places()
        taken = self._as_taken(training)
        if places:
            transformer.fit(taken, y, **params)
            amounts = [self._amounts(training, x) for x in places]
            self._learn_raw(list(range(-len(places), 0)), amounts)
            features = self._transformed(visible, "X")
        else:
            # A target encoder gives its own training rows other values than `transform` would.
            features = self._checked(transformer.fit_transform(taken, y, **params), "X")
            others = np.setdiff1d(every, rows)
            if len(others) and isinstance(features, Entries):
                # A tokenizer may pad each call to another length.
                features = self._transformed(visible, "X")
            elif len(others):
                rest = self._transformed(_safe_indexing(visible, others), "X")
                order = np.argsort(np.r_[rows, others])
                features = _stacked([features, rest], 0)[order]
        self.inputs = replace(
            self.inputs,
            n_numbers=features.shape[1],
            float64=bool(getattr(features, "dtype", None) == np.float64),
        )
        return Table(features, None, columns, every)

    def fit_plain(
        self,
        X: Any,
        rows: np.ndarray,
        weights: np.ndarray | None,
        *,
        is_automatic: bool,
    ) -> Table:
        """Learn from `rows` what "auto" and the raw columns need."""
        if is_automatic and is_frame(X) and min(X.shape):
            self._learn_encodings(X, rows)
        table = self.table(X, "X")
        encodings = self.inputs.encodings or []
        places = self._raw_places()
        codes = [x.n_codes for x in encodings]
        positions = [sum(map(len, codes[:x])) for x in places] if codes else places
        is_encoded = any(x.kind != "number" for x in encodings)
        features = table.features
        float64 = getattr(features, "dtype", None) == np.float64 and not is_encoded
        scaling = None
        if is_automatic or positions:
            some = rows_for_statistics(rows, features)
            sample = features[some]
            if table.visible is not None:
                sample = sample[:, table.visible]
            amounts = [dense(sample[:, [x]])[:, 0].astype(float) for x in positions]
            self._learn_raw(positions, amounts)
            for position, values in zip(positions, amounts, strict=True):
                sample = with_column(sample, position, values * 0)
                float64 |= bool(np.nanmax(abs(values), initial=0) > 2**24)
        n_features = table.n_features
        if is_automatic:
            n_codes = np.concatenate(codes) if codes else np.zeros(n_features, int)
            scaling = learn_scaling(
                sample,
                None if weights is None else weights[some],
                n_codes,
                may_be_missing=bool(codes),
            )
            float64 |= scaling is not None and scaling.needs_float64
        self.inputs = replace(
            self.inputs,
            n_numbers=n_features,
            scaling=scaling,
            float64=bool(float64),
        )
        return table

    def _learn_encodings(self, X: object, rows: np.ndarray) -> None:
        inputs = self.inputs
        visible = without_hidden(X, inputs.hidden, "X")
        places = self._raw_places()
        encodings = []
        for place, name in enumerate(inputs.visible_names):
            encoding = Encoding.learn(
                name, TypedColumn.of(column_of(visible, place))[rows]
            )
            encodings.append(encoding.as_amount(name) if place in places else encoding)
        self.inputs = replace(inputs, encodings=encodings)


class AutomaticPreprocessor:
    """What `preprocessor="auto"` has learned."""

    def __init__(self, inputs: TableInputs) -> None:
        self._reader = Reader(inputs, None, {})

    def encode(self, X: object) -> np.ndarray:
        """Return the input of the module: a number for each column, and more for a date."""
        table = self._reader.table(as_table(X), "X")
        return table.inputs_of(table.rows, "cpu").numpy()

    def transform(self, X: object) -> np.ndarray:
        """Return what the module's fixed first layer makes of that."""
        numbers = self.encode(X)
        scaling = self._reader.inputs.scaling
        if scaling is None:
            return numbers
        tensor = torch.from_numpy(numbers)
        return scaling.module().to(tensor.dtype)(tensor).numpy()


def seeded(transformer: Any, seed: int) -> Any:
    """Set each `random_state` that is None, so that the same seed gives the same features."""
    params = transformer.get_params()
    unset = {
        k: seed
        for k, v in params.items()
        if k.split("__")[-1] == "random_state" and v is None
    }
    return transformer.set_params(**unset) if unset else transformer


def _stacked(parts: list[Any], axis: int) -> Any:
    if not any(map(sparse.issparse, parts)):
        return np.concatenate(parts, axis)
    stack = sparse.hstack if axis else sparse.vstack
    return stack(list(map(sparse.csr_array, parts)), "csr")
