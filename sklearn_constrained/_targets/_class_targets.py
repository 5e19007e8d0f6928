"""The classifier's y: its kind, its classes, and its encoding."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._utils import abridged, find_missing, is_missing, plain
from ..constraints import LabelIndex

_BINARIZER_HINT = "For lists of labels, make 0/1 columns with MultiLabelBinarizer."


@dataclass
class RawTargets:
    """y as one column, a table or a sparse table, and which entries are unknown."""

    values: Any
    # None if all are known, and for a sparse table, whose marks stay in `values`.
    missing: np.ndarray | None
    names: list[Any] | None

    @classmethod
    def read(cls, y: Any, missing_label: Any) -> "RawTargets":
        names = list(map(plain, y.columns)) if hasattr(y, "columns") else None
        if sparse.issparse(y):
            values = sparse.csr_array(y, copy=True)
            values.sum_duplicates()
            if not (
                np.isin(values.data, (0, 1)) | _is_mark(values.data, missing_label)
            ).all():
                raise ValueError("A sparse y must be multilabel, with entries 0 and 1.")
            return cls(values, None, None)
        values = _as_array(y)
        if values.ndim == 2 and values.shape[1] == 1:
            values, names = column_or_1d(values, warn=True), None
        if values.ndim not in (1, 2) or not values.size:
            raise ValueError(
                f"y must have one or two axes and not be empty, got {values.shape}."
            )
        missing = _is_mark(values, missing_label)
        if (
            values.dtype == object
            and (unmarked := find_missing(values) & ~missing).any()
        ):
            row = np.argwhere(unmarked)[0, 0]
            raise ValueError(
                f"y[{row}] holds NaN or another missing value. If it stands for an unknown "
                "label, set missing_label=np.nan."
            )
        return cls(values, missing if missing.any() else None, names)

    def in_order(self, names: list[Any], *, is_named: bool) -> "RawTargets":
        """Match named columns to `names`. If those are no column names, others may differ."""
        if self.names is None or self.names == names:
            return self
        if set(self.names) != set(names):
            if is_named or any(isinstance(n, str) and n in names for n in self.names):
                strangers = [name for name in self.names if name not in names]
                raise ValueError(
                    f"The columns of y differ from the model's: it has {abridged(names)}, "
                    f"and lacks {abridged(strangers)}."
                )
            return self
        place = {name: i for i, name in enumerate(self.names)}
        order = [place[name] for name in names]
        missing = None if self.missing is None else self.missing[:, order]
        return RawTargets(self.values[:, order], missing, names)

    def complete_rows(self) -> np.ndarray:
        if sparse.issparse(self.values):
            is_complete = np.ones(self.values.shape[0], bool)
            is_complete[self.values.tocoo().row[~np.isin(self.values.data, (0, 1))]] = (
                False
            )
            return is_complete
        if self.missing is None:
            return np.ones(len(self.values), bool)
        return self.missing.reshape(len(self.values), -1).sum(1) == 0

    def known(self, column: int | None = None) -> np.ndarray:
        where = ... if column is None else (slice(None), column)
        values = self.values[where]
        values = (
            values.ravel() if self.missing is None else values[~self.missing[where]]
        )
        # Mixed columns of a DataFrame, or masked entries, can hide the real type.
        is_hidden = values.dtype == object and (
            self.missing is not None or self.values.ndim == 2
        )
        if is_hidden and all(isinstance(v, Real | np.bool_) for v in values):
            values = np.array(values.tolist())
        return values


def one_column(y: Any) -> Any:
    """Flatten a column vector, so that scikit-learn's warning about it comes once."""
    is_column = getattr(y, "shape", ())[1:] == (1,) and not sparse.issparse(y)
    return column_or_1d(y, warn=True) if is_column else y


def _as_array(y: Any) -> np.ndarray:
    is_sequence = isinstance(y, list | tuple)
    try:
        values = np.asarray(y)
    except ValueError:
        raise ValueError(f"The rows of y differ in length. {_BINARIZER_HINT}") from None
    if is_sequence and values.dtype.kind == "U":
        # NumPy would turn a mark such as -1 or NaN among strings into a string.
        cells = np.array(y, object)
        if not all(isinstance(cell, str) for cell in cells.flat):
            return cells
    is_table_of_text = (
        values.ndim == 2 and values.dtype.kind == "U" and values.shape[1] > 1
    )
    if is_sequence and is_table_of_text:
        shared = sorted(set(values[:, 0].tolist()) & set(values[:, 1].tolist()))
        if shared:
            warnings.warn(
                f"y is read as several multiclass outputs, though {shared[0]!r} occurs "
                f"in more than one position. {_BINARIZER_HINT}",
                stacklevel=2,
            )
    return values


def _is_mark(values: np.ndarray, missing_label: Any) -> np.ndarray:
    if missing_label is None:
        return np.zeros(values.shape, bool)
    if is_missing(missing_label):
        # An array of strings has turned NaN into text.
        return values == "nan" if values.dtype.kind == "U" else find_missing(values)
    if values.dtype == object:
        return np.where(find_missing(values), np.array(None), values) == missing_label
    if values.dtype.kind == "U":
        return values == str(missing_label)
    return values == missing_label


def learn_targets(
    raw: RawTargets, label_names: Any, missing_label: Any
) -> dict[str, Any]:
    """Decide what kind of task y poses. The result is part of the schema."""
    if raw.values.ndim == 1:
        return {
            "kind": "single",
            "names": [None],
            "classes": [_classes(raw.known(), label_names, "y")],
        }
    n_columns, is_sparse = raw.values.shape[1], sparse.issparse(raw.values)
    names = raw.names or list(range(n_columns))
    if label_names is not None:
        names = list(map(plain, label_names))
        if len(names) != n_columns:
            raise ValueError(
                f"label_names has {len(names)} names, but y has {n_columns} columns."
            )
        if set(raw.names or ()) & {
            name for name in names if isinstance(name, str)
        } or set(raw.names or ()) == set(names):
            raw = raw.in_order(names, is_named=False)
    known = raw.values.data if is_sparse else raw.known()
    is_numeric = known.dtype.kind in "biuf"
    has_classes = isinstance(label_names, Mapping)
    if is_sparse or (
        is_numeric and not has_classes and ((known == 0) | (known == 1)).all()
    ):
        return {
            "kind": "multilabel",
            "names": names,
            "columns": raw.names,
            "dtype": known.dtype.str,
            "sparse": is_sparse,
        }
    if is_numeric and missing_label is None and set(np.unique(known)) == {-1, 0, 1}:
        warnings.warn(
            "y holds -1, 0 and 1, and is read as several multiclass outputs. If -1 "
            "marks unknown labels, set missing_label=-1.",
            stacklevel=2,
        )
    classes = [
        _classes(
            raw.known(i),
            label_names[name] if has_classes else None,
            f"Column {name!r} of y",
        )
        for i, name in enumerate(names)
    ]
    return {
        "kind": "multioutput",
        "names": names,
        "columns": raw.names,
        "classes": classes,
    }


def _classes(known: np.ndarray, declared: Any, subject: str) -> np.ndarray:
    if not len(known):
        raise ValueError(f"{subject} has no known label.")
    if known.dtype == object and len({isinstance(v, str) for v in known}) > 1:
        stranger = next(v for v in known if not isinstance(v, str))
        raise ValueError(
            f"{subject} mixes strings with {stranger!r}. If that marks unknown labels, set "
            f"missing_label={stranger!r}."
        )
    check_array(known, ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(known)
    classes = np.unique(known if declared is None else np.asarray(list(declared)))
    if len(classes) < 2:
        raise ValueError(
            f"{subject} has only one class, {plain(classes[0])!r}. If others exist, "
            "list them in label_names."
        )
    return classes


def label_index(targets: dict[str, Any]) -> LabelIndex:
    if "taxonomy" in targets:
        return LabelIndex({None: targets["taxonomy"]["nodes"]}, exclusive=False)
    if targets["kind"] == "multilabel":
        return LabelIndex({None: targets["names"]}, exclusive=False)
    return LabelIndex(
        dict(zip(targets["names"], targets["classes"], strict=True)), exclusive=True
    )


def encode_targets(
    raw: RawTargets, targets: dict[str, Any], *, unseen: int | None
) -> Any:
    """Return class positions or 0/1 labels, with -1 for unknown entries.

    A class that training lacked becomes `unseen`; None makes it an error.
    """
    shape = () if targets["kind"] == "single" else (len(targets["names"]),)
    if raw.values.shape[1:] != shape:
        expected = f"{shape[0]} columns" if shape else "one column"
        raise ValueError(
            f"y has the shape {raw.values.shape}, but the model has {expected}."
        )
    raw = raw.in_order(
        targets.get("columns") or targets["names"],
        is_named=bool(targets.get("columns")),
    )
    if sparse.issparse(raw.values):
        codes = raw.values.copy()
        codes.data = np.where(
            np.isin(codes.data, (0, 1)), codes.data, np.int8(-1)
        ).astype(np.int8)
        return (
            codes
            if targets["kind"] == "multilabel"
            else codes.toarray().astype(np.int64)
        )
    is_known = np.ones(raw.values.shape, bool) if raw.missing is None else ~raw.missing
    if targets["kind"] == "multilabel":
        known = raw.known()
        if not ((known == 0) | (known == 1)).all():
            raise ValueError(
                "The model is multilabel, so y must hold 0, 1 or missing_label."
            )
        codes = np.full(raw.values.shape, -1, np.int8)
        codes[is_known] = known
        return codes
    codes = np.full((len(raw.values), len(targets["names"])), -1, np.int64)
    for i, classes in enumerate(targets["classes"]):
        position = {label: j for j, label in enumerate(classes.tolist())}
        labels, inverse = np.unique(
            raw.known(i if shape else None), return_inverse=True
        )
        if unseen is None and (
            new := [v for v in labels.tolist() if v not in position]
        ):
            raise ValueError(
                f"y holds {new[0]!r}, which is not among the classes {list(position)}."
            )
        positions = np.array(
            [position.get(v, unseen) for v in labels.tolist()], np.int64
        )
        codes[is_known.reshape(codes.shape)[:, i], i] = positions[inverse]
    return codes if shape else codes[:, 0]


def decode_targets(codes: Any, targets: dict[str, Any]) -> Any:
    if targets["kind"] == "multilabel":
        return codes.astype(targets["dtype"])
    if targets["kind"] == "single":
        return targets["classes"][0][codes]
    columns = [classes[codes[:, i]] for i, classes in enumerate(targets["classes"])]
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.stack(columns, axis=1)


def unknown_counts(codes: Any) -> np.ndarray:
    """Count the unknown entries of each row."""
    is_unknown = codes < 0
    return is_unknown.sum(1) if codes.ndim == 2 else is_unknown.astype(int)
