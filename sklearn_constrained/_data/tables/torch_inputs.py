"""Inputs that only a module of the user's can read: dicts of arrays, and Datasets."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from skorch.helper import SliceDataset
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    default_collate,
)

from sklearn_constrained._utils.arrays import to_numpy

_ITEMS_AT_ONCE = 256


class Entries:
    """A dict of arrays, as a table whose columns are its entries."""

    def __init__(self, X: Mapping[str, object]) -> None:
        self.columns = sorted(X)
        self.arrays = {key: _entry(key, X[key]) for key in self.columns}
        lengths = {key: len(array) for key, array in self.arrays.items()}
        distinct = set(lengths.values())
        if len(distinct) != 1:
            raise ValueError(
                f"The entries of a dict must be equally long, but have the lengths {lengths}."
            )
        self.shape = (distinct.pop(), len(lengths))

    def __getitem__(self, key: tuple[slice, int]) -> np.ndarray:
        _, position = key
        name = self.columns[position]
        array = self.arrays[name]
        if array.ndim > 1:
            raise ValueError(
                f"The entry {name!r} has the shape {array.shape}, so it is no column. A "
                f"function can read it as p.inputs[{name!r}]."
            )
        return array

    def only(self, rows: np.ndarray) -> "Entries":
        return Entries(self.read(rows, None))

    def read(
        self, rows: np.ndarray, visible: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        names = self.columns if visible is None else [self.columns[i] for i in visible]
        return {name: self.arrays[name][rows] for name in names}


def _entry(key: str, values: object) -> np.ndarray:
    if isinstance(values, Tensor):
        values = to_numpy(values)
    try:
        return np.atleast_1d(np.asarray(values))
    except ValueError:
        raise ValueError(
            f"The rows of the entry {key!r} differ in length. Pad them."
        ) from None


def _as_array(value: object) -> object:
    """torch would collate the lists of JSON rows by position, and not stack them."""
    return np.asarray(value) if isinstance(value, list) else value


class Items:
    """A map-style Dataset, which is read a batch at a time. An item is x, or a pair (x, y)."""

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, IterableDataset):
            raise ValueError(
                "An iterable Dataset can be neither shuffled nor split. Pass a Dataset with "
                "__len__ and __getitem__, or give its batches to partial_fit."
            )
        if not len(dataset):
            raise ValueError(
                "The Dataset has 0 samples, while a minimum of 1 is required."
            )
        # An item may draw its augmentation, and a look at it must not move the caller's seed.
        with torch.random.fork_rng([]):
            first = dataset[0]
        self.dataset = dataset
        self.rows = np.arange(len(dataset))
        n_parts = len(first) if isinstance(first, tuple | list) else 0
        if n_parts > 2:
            raise ValueError(
                f"An item of the Dataset has {n_parts} parts. It must be x or (x, y), "
                "where x is an array, or a dict of several inputs."
            )
        self.n_parts = n_parts
        x = first[0] if n_parts else first
        self.columns = sorted(x) if isinstance(x, Mapping) else None
        self._item_shape = [len(x)] if self.columns else getattr(x, "shape", ())

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *(self._item_shape or [1])

    def __getitem__(self, key: tuple[slice, int]) -> np.ndarray:
        if not self.columns:
            raise ValueError(
                "This Dataset has no columns. Read p.inputs, or make its items dicts."
            )
        _, position = key
        visible = np.array([position])
        chunks = (Entries(self.read(x, visible)) for x in self._chunks())
        return np.concatenate([x[:, 0] for x in chunks])

    def _chunks(self) -> list[np.ndarray]:
        rows = np.arange(len(self.rows))
        return np.split(rows, rows[_ITEMS_AT_ONCE::_ITEMS_AT_ONCE])

    def whole(self, part: int = 0) -> np.ndarray:
        """Return the first or the second part of all items."""
        chunks = [np.asarray(self.read(x, part=part)) for x in self._chunks()]
        return np.concatenate(chunks)

    def only(self, rows: np.ndarray) -> Self:
        items = copy.copy(self)
        items.rows = self.rows[rows]
        return items

    def read(
        self, rows: np.ndarray, visible: np.ndarray | None = None, part: int = 0
    ) -> Any:
        items = [self.dataset[i] for i in self.rows[rows].tolist()]
        if self.n_parts:
            items = [x[part] for x in items]
        if self.columns and visible is not None:
            names = [self.columns[i] for i in visible]
            for row, item in zip(self.rows[rows], items, strict=True):
                for name in names:
                    if name not in item:
                        raise ValueError(f"X[{row}] lacks the entry {name!r}.")
            items = [{name: _as_array(x[name]) for name in names} for x in items]
        try:
            return default_collate(items)
        except RuntimeError as error:
            raise ValueError(
                f"Items of the Dataset from {rows.min()} to {rows.max()} do not make a "
                f"batch: {error}"
            ) from None


TorchInput = Entries | Items


def is_keyed(X: object) -> bool:
    """Tell a dict of arrays, or a Dataset of dicts."""
    return isinstance(X, TorchInput) and bool(X.columns)


def _dataset_of(loader: DataLoader[object]) -> object:
    sampler = getattr(loader.batch_sampler, "sampler", None)
    takes_all = type(sampler) in (SequentialSampler, RandomSampler)
    if not takes_all or loader.collate_fn is not default_collate:
        raise ValueError(
            "This DataLoader has a sampler or a collate_fn of its own, but the estimator "
            "makes its own batches. Pass a Dataset or a Subset whose items have one shape."
        )
    return loader.dataset


def as_torch_input(X: object) -> TorchInput | None:
    """Wrap a dict or a Dataset, or the list of items that a search makes of a Dataset."""
    if isinstance(X, DataLoader):
        return Items(_dataset_of(X))
    if isinstance(X, TorchInput):
        return X
    if isinstance(X, Mapping) and not sparse.issparse(X):
        return Entries(X)
    first = X[0] if isinstance(X, list) and X else None
    x = first[0] if isinstance(first, tuple) and first else first
    has_tensors = isinstance(x, Mapping) and any(map(torch.is_tensor, x.values()))
    is_pair = x is not first and isinstance(x, Tensor | np.ndarray | Mapping)
    if has_tensors or is_pair or isinstance(X, Dataset | SliceDataset):
        return Items(X)
    return None


@torch.random.fork_rng([])
def with_targets(X: object, y: object) -> Any:
    """Return y, or without it the second parts of a Dataset's pairs."""
    if isinstance(y, SliceDataset):
        return np.asarray(y)
    if y is not None or isinstance(X, Mapping):
        return y
    items = as_torch_input(X)
    if not isinstance(items, Items) or items.n_parts < 2:
        return None
    return items.whole(1)
