"""What a fit knows of its table, by which it reads every later one."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array
from torch import Tensor

from sklearn_constrained._data.columns import Columns, ColumnTypes
from sklearn_constrained._data.tables.encoding import Encoding, encode
from sklearn_constrained._data.tables.own_tables import Convention
from sklearn_constrained._data.tables.scaling import Scaling
from sklearn_constrained._data.tables.torch_inputs import (
    TorchInput,
    as_torch_input,
    is_keyed,
)
from sklearn_constrained._data.typed_column import TypedColumn
from sklearn_constrained._utils.arrays import object_array, to_numpy
from sklearn_constrained._utils.frames import column_names, column_of
from sklearn_constrained._utils.names import abridged, plain, unknown


@dataclass(frozen=True)
class RawColumns:
    """Columns that reach the module in their own units, past any preprocessor."""

    # Their positions in X.
    columns: list[int]
    # For those that are not hidden: where the module finds them, and their medians.
    positions: list[int] = field(default_factory=list)
    medians: list[float] = field(default_factory=list)

    def learned(self, positions: list[int], values: list[np.ndarray]) -> Self:
        """Return the record for the training values of each, none of which is missing."""
        medians = [float(np.quantile(x, 0.5, method="lower")) for x in values]
        return replace(self, positions=positions, medians=medians)


@dataclass(frozen=True)
class TableInputs:
    # The names of X's columns, if it had any, and the positions that only rules read.
    names: list[Hashable] | None
    hidden: list[int]
    # The number of the other columns.
    n_features: int = 0
    float64: bool = False
    # The typical length of a row, if the module is `SparseLinear`.
    row_norm: float | None = None
    # Whether X had one axis, as texts do, and the `preprocessor` as it is printed.
    is_series: bool = False
    preprocessor: str = "None"
    # How the columns of a frame become numbers, and how many the module then gets.
    encodings: list[Encoding] | None = None
    n_numbers: int | None = None
    scaling: Scaling | None = None
    raw: RawColumns | None = None
    # The arguments of the default module, which `module_params` override.
    module_defaults: dict[str, object] = field(default_factory=dict)
    types: ColumnTypes = field(default_factory=dict)
    # How a module of the user's is called.
    convention: Convention | None = None

    @property
    def width(self) -> int:
        """The number of features that the first weights of the network read."""
        return self.scaling.width if self.scaling else self.n_numbers or self.n_features

    @property
    def n_columns(self) -> int:
        """The number of X's columns, with the hidden ones."""
        return self.n_features + len(self.hidden)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.float64 else torch.float32

    def position(self, column: Hashable) -> int | None:
        """Locate in X a column that is known by name or by position."""
        names = self.names or range(self.n_columns)
        return Columns(names, lambda _: None).position(column)

    def absent_from(self, X: Any) -> list[int]:
        """Return the positions of the hidden columns that X comes without."""
        shape = X.shape
        if len(shape) != 2 or shape[1] >= self.n_columns:
            return []
        given = column_names(X)
        names = self.names
        hidden = self.hidden
        if names is None or given is None:
            return hidden if shape[1] == self.n_features else []
        absent = [i for i in hidden if names[i] not in given]
        others = [name for i, name in enumerate(names) if i not in absent]
        return absent if given == others else []

    def columns_of(self, X: Any, values: Any, name: str) -> tuple[Columns, list[int]]:
        """Return what rules read of X, and where its hidden columns lie in it.

        `values` is X, or the same without its names.
        """
        shape = X.shape
        names = self.names
        n_axes = len(shape)
        if self.is_series:
            if n_axes != 1:
                raise ValueError(
                    f"{name} must have one axis, as in training, but has the shape {shape}."
                )
            return Columns.of_table(X, names), []
        absent = self.absent_from(X)
        given = column_names(X)
        if given and names and not absent and given != names:
            raise ValueError(
                f"{name} has the columns {abridged(given)}, but the model was fitted on "
                f"{abridged(names)}."
            )
        width = shape[1] + len(absent) if n_axes == 2 else 0
        wanted = self.n_columns
        # Before format 5, a Dataset of dicts counted as one column without a name.
        if width not in (0, wanted) and (names or wanted > 1 or not is_keyed(X)):
            raise ValueError(
                f"{name} has {width} features, but the model takes {wanted}."
            )
        kept: Sequence[int] = range(width)
        if absent:
            kept = [i for i in kept if i not in absent]
        columns = Columns(
            names or given or range(width),
            lambda i: None if i in absent else column_of(values, kept.index(i)),
            types=self.types,
        )
        return columns, [kept.index(i) for i in self.hidden if i in kept]

    @property
    def visible_names(self) -> list[Hashable]:
        names = self.names or range(self.n_columns)
        return [name for i, name in enumerate(names) if i not in self.hidden]

    def numbers(
        self, X: Any, hidden: list[int], name: str, **options: object
    ) -> tuple[Any, np.ndarray | None]:
        """Return the module's input, and which of its columns count if it is still all of X."""
        shape = X.shape
        if isinstance(X, TorchInput):
            return X, np.delete(np.arange(shape[1]), hidden)
        encodings = self.encodings
        features, visible = _without(X, hidden, name, lazily=encodings is None)
        if encodings is None:
            return checked_numbers(features, name, **options), visible
        is_plain = isinstance(features, np.ndarray) and features.dtype.kind in "biuf"
        if len(shape) != 2 or (is_plain and all(x.kind == "number" for x in encodings)):
            return checked_numbers(features, name, ensure_all_finite="allow-nan"), None
        if not shape[0]:
            raise ValueError(f"{name} has 0 samples, while a minimum of 1 is required.")

        def column(i: int, name: Hashable) -> TypedColumn:
            return TypedColumn.of(column_of(features, i), self.types.get(name, ()))

        try:
            return encode(encodings, self.visible_names, column, shape[0]), None
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None


def as_table(X: Any) -> Any:
    """Give X a shape, keeping the column types of a list of mixed rows."""
    if isinstance(X, Tensor):
        return to_numpy(X)
    wrapped = as_torch_input(X)
    if wrapped is not None:
        return wrapped
    if hasattr(X, "shape"):
        return X.tocsr() if sparse.issparse(X) else X
    if isinstance(X, list | tuple) and X and isinstance(X[0], str | Mapping):
        return object_array(X)
    array = np.asarray(X)
    return np.asarray(X, dtype=object) if array.dtype.kind == "U" else array


def hidden_columns(
    X: object, context_columns: object, groups: list[Hashable]
) -> list[int]:
    """Return the positions of the columns that only rules read."""
    named = []
    if context_columns is not None:
        named = _locate_columns(X, context_columns, "context_columns")
    return sorted({*named, *_locate_columns(X, groups, "the groups of a rule")})


def _locate_columns(X: Any, wanted: Any, parameter: str) -> list[int]:
    """Return the positions of columns that are given by name, by position or as a mask."""
    keys = list(map(plain, [wanted] if isinstance(wanted, str | Integral) else wanted))
    if keys and len(X.shape) != 2:
        raise ValueError(f"{parameter} needs an X with two axes, got {X.shape}.")
    columns = Columns.of_table(X)
    n_columns = len(columns)
    if any(isinstance(key, bool) for key in keys):
        if len(keys) != n_columns:
            raise ValueError(
                f"{parameter} is a mask of {len(keys)} for {n_columns} columns."
            )
        return np.flatnonzero(keys).tolist()
    positions = set()
    for key in keys:
        position = columns.position(key)
        if position is not None:
            positions.add(position)
        elif column_names(X):
            raise unknown(f"column in {parameter}:", key, columns)
        elif isinstance(key, int):
            raise ValueError(f"{parameter} has {key}, but X has {n_columns} columns.")
        else:
            raise ValueError(
                f"{parameter} names {key!r}, but X has no column names. Give its position, "
                "or in a Pipeline call set_output(transform='pandas')."
            )
    return sorted(positions)


def row_norm(X: Any, scaling: Scaling | None) -> float:
    """Return the typical length of a row."""
    is_sparse = sparse.issparse(X)
    values = X.data if is_sparse else X
    if scaling is not None:
        if not is_sparse:
            return math.sqrt(X.shape[1])
        values = values * scaling.factor[X.indices]
    return math.sqrt(np.square(values, dtype=np.float64).sum() / X.shape[0]) or 1.0


def without_hidden(X: object, hidden: list[int], name: str) -> object:
    return _without(X, hidden, name, lazily=False)[0]


def _without(
    X: Any, hidden: list[int], name: str, *, lazily: bool
) -> tuple[object, np.ndarray | None]:
    """Return the features, and which of their columns to use if they are still all of X."""
    if not hidden:
        return X, None
    visible = np.delete(np.arange(X.shape[1]), hidden)
    if not len(visible):
        raise ValueError(
            f"All columns of {name} are hidden from the network. With group_aware=True "
            "it reads the group column of a rule."
        )
    # A column that only rules read may have missing values.
    if (
        lazily
        and isinstance(X, np.ndarray)
        and X.dtype.kind in "biuf"
        and not np.isnan(X[:, hidden]).any()
    ):
        return X, visible
    return _safe_indexing(X, visible, axis=1), None


def checked_numbers(X: object, name: str, **options: object) -> object:
    try:
        return _checked_numbers(X, input_name=name, **options)
    except ValueError as error:
        if not _holds_text(X):
            raise
        raise ValueError(
            f"{name} must hold numbers: {error}. The default preprocessor encodes the "
            "categories of a DataFrame for the default network. Otherwise pass a "
            "ColumnTransformer as preprocessor, or list the column in context_columns if only "
            "rules read it."
        ) from None


def _holds_text(X: object) -> bool:
    return not sparse.issparse(X) and str in map(type, np.asarray(X, object).flat)


def _checked_numbers(X: Any, **options: object) -> object:
    # A finite sum clears a vectoriser's output in a fraction of `check_array`'s time.
    is_text = (
        sparse.issparse(X) and X.format == "csr" and X.dtype.kind == "f" and X.ndim == 2
    )
    if not (is_text and min(X.shape) and math.isfinite(X.data.sum())):
        X = check_array(X, accept_sparse="csr", **options)
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
