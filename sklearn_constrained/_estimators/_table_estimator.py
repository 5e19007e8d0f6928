"""How the classifier reads X and y."""

import copy
import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_sample_weight, validate_data

from .._data import _class_targets as class_targets
from .._data._splitting import class_weights, hold_out
from .._data._tables import Table, as_table, locate_context, warn_of_other_scale
from ..modules import MLP
from ._base import ConstrainedEstimator, Prepared


class TableEstimator(ConstrainedEstimator):
    """An estimator that predicts classes or labels for each row."""

    def _prediction_samples(self, X: Any, y: Any = None) -> Table:
        return super()._prediction_samples(X, y)  # type: ignore[return-value]

    def _table(self, X: Any, name: str, *, reset: bool) -> Table:
        X = as_table(X)
        if reset:
            self._schema["context"] = locate_context(X, self.context_columns)
        if len(X.shape) >= 2:
            try:
                validate_data(self, X, reset=reset, skip_check_array=True)
            except ValueError as error:
                raise (
                    error if name == "X" else ValueError(f"{name}: {error}")
                ) from None
        is_custom = self._architecture["module"] not in (None, MLP)
        context = self._schema["context"] if len(X.shape) == 2 else {}
        table = Table.read(X, context, allow_nd=is_custom, name=name, estimator=self)
        if reset:
            self._schema["n_features"] = table.n_features
            self._schema["float64"] = bool(table.features.dtype == np.float64)
        table.dtype = self._dtype
        table.keep_sparse = getattr(
            self._architecture["module"] or MLP, "accepts_sparse", False
        )
        return table

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float64 if self._schema["float64"] else torch.float32

    def _encode(self, y: Any, table: Table, *, unseen: int | None) -> Any:
        raw = y if isinstance(y, class_targets.RawTargets) else self._read(y)
        if raw.values.shape[0] != table.features.shape[0]:
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"{table.features.shape[0]} and {raw.values.shape[0]}."
            )
        return class_targets.encode_targets(raw, self._schema["targets"], unseen=unseen)

    def _read(self, y: Any) -> class_targets.RawTargets:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return class_targets.RawTargets.read(y, self.missing_label)

    def _samples(self, X: Any, y: Any = None, name: str = "X") -> Table:
        table = self._table(X, name, reset=False)
        if y is not None:
            table.targets = self._encode(y, table, unseen=-1)
        return table

    def _prepare(
        self, X: Any, y: Any, *, is_fresh: bool, split_seed: int | None, **extra: Any
    ) -> Prepared:
        table, raw = self._table(X, "X", reset=is_fresh), self._read(y)
        classes = extra.get("classes") if raw.values.ndim == 1 else None
        if is_fresh:
            self._learn_targets(raw, self.label_names if classes is None else classes)
        elif classes is not None and set(classes) != set(self.classes_):
            raise ValueError(
                f"classes={classes!r} differs from the earlier {self.classes_!r}."
            )
        table.targets = codes = self._encode(raw, table, unseen=None)

        is_used = np.ones(len(table.rows), bool)
        if extra["sample_weight"] is not None:
            table.weights = _check_sample_weight(
                extra["sample_weight"],
                table.rows,
                dtype=np.float64,
                ensure_non_negative=True,
            )
            is_used = table.weights > 0
        is_labelled = class_targets.unknown_counts(codes) < math.prod(codes.shape[1:])
        unlabelled = copy.copy(table)
        unlabelled.rows, unlabelled.targets = table.rows[is_used & ~is_labelled], None
        table.rows = table.rows[is_used & is_labelled]
        if not len(table.rows):
            raise ValueError(
                "No sample has both a known label and a weight above zero."
            )
        held_out = None
        if split_seed is not None:
            strata = codes[table.rows] if codes.ndim == 1 else None
            table.rows, rows = hold_out(
                table.rows, self.validation_fraction, split_seed, strata
            )
            X, y = (x.tocsr() if sparse.issparse(x) else x for x in (as_table(X), y))
            held_out = _safe_indexing(X, rows), _safe_indexing(y, rows)

        # Weights have a mean of 1, so that their scale does not act as a learning rate.
        if table.weights is not None:
            mean = table.weights[table.rows].mean()
            table.weights = unlabelled.weights = table.loss_weights = (
                table.weights / mean
            )
        if self.class_weight is not None:
            weights = class_weights(self.class_weight, table, self._schema["targets"])
            table.loss_weights = (
                weights if table.weights is None else weights * table.weights
            )
        return Prepared(table, unlabelled if len(unlabelled.rows) else None, held_out)

    def _learn_targets(self, raw: class_targets.RawTargets, names: Any) -> None:
        targets = class_targets.learn_targets(raw, names, self.missing_label)
        self._schema["targets"] = targets
        self.label_names_ = class_targets.label_index(targets).keys
        if targets["kind"] == "multilabel":
            self.classes_ = np.arange(len(targets["names"]))
        else:
            self.classes_ = (
                targets["classes"][0]
                if targets["kind"] == "single"
                else targets["classes"]
            )

    def _check_unlabelled(self, labelled: Table, unlabelled: Table) -> None:
        warn_of_other_scale(labelled, unlabelled)
