"""How the classifier reads X and y, and divides them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_sample_weight, validate_data

from .._inputs import (
    Columns,
    Table,
    as_table,
    hold_out,
    locate_context,
    warn_of_other_scale,
)
from .._targets import Targets, class_weights, one_column, unknown_counts
from .._training import Peers, RowAdagrad, TrainingData
from .._utils import has_float64
from ..constraints import RuleSet
from ..modules import MLP
from ._fitting import ConstrainedEstimator, Prepared
from ._prepared import prepared

# Fewer held-out rows than this tell less about a rate than the training rows do.
_FEWEST_FOR_RATES = 50
# A sparse X counts as a bag of words with this many columns, of which few are in use.
_FEWEST_WORDS, _MOST_DENSITY = 2000, 0.05


class TableEstimator(ConstrainedEstimator):
    """An estimator that predicts classes or labels for each row."""

    @property
    def _module_kind(self) -> Any:
        module = self._architecture["module"]
        return MLP if module is None else module

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float64 if self._schema["float64"] else torch.float32

    def _has_default_network(self) -> bool:
        chosen = self.module is not None or self.module_params or self.optimizer_params
        return self.optimizer == "auto" and not chosen

    @property
    def _is_sparse_linear(self) -> bool:
        """Whether the defaults chose a linear model, which suits a bag of words best."""
        return self._schema.get("row_norm") is not None

    def _optimizer_arguments(
        self, module: Any, data: TrainingData, peers: Peers
    ) -> dict[str, Any]:
        if self._is_sparse_linear and self._has_default_network():
            return {
                "optimizer": RowAdagrad,
                "optimizer__row_norm": self._schema["row_norm"],
            }
        return super()._optimizer_arguments(module, data, peers)

    @contextmanager
    def _while_training(self, labelled: Any) -> Iterator[None]:
        net = self.net_
        # Clipping, pooling over processes and callbacks expect dense gradients.
        needs_dense = self.max_grad_norm or net.peers.size > 1 or self.callbacks
        if net.optimizer is not RowAdagrad or needs_dense:
            yield
            return
        net.module_.first.sparse_gradient = True
        try:
            yield
        finally:
            net.module_.first.sparse_gradient = False

    def _targets(self) -> Targets:
        cache = self.net_.prepared_ if self.__sklearn_is_fitted__() else {}
        return prepared(
            cache, "targets", None, lambda: Targets(self._schema["targets"])
        )

    def _absent_context(self, X: Any) -> list[int]:
        """Return the positions of the context columns that X comes without."""
        positions = sorted(set(self._schema["context"].values()))
        if len(X.shape) != 2 or not positions or X.shape[1] >= self.n_features_in_:
            return []
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            names = self.feature_names_in_.tolist()
            absent = [i for i in positions if names[i] not in X.columns]
            return (
                absent if list(X.columns) == np.delete(names, absent).tolist() else []
            )
        return positions if X.shape[1] == self._schema["n_features"] else []

    def _table(self, X: Any, name: str, *, reset: bool) -> Table:
        X = as_table(X)
        if reset:
            self._schema["context"] = locate_context(X, self.context_columns)
        absent = [] if reset else self._absent_context(X)
        is_as_at_fit = not (
            reset or hasattr(X, "columns") or hasattr(self, "feature_names_in_")
        ) and X.shape[1:] == (self.n_features_in_,)
        if len(X.shape) >= 2 and not absent and not is_as_at_fit:
            try:
                validate_data(self, X, reset=reset, skip_check_array=True)
            except ValueError as error:
                raise (
                    error if name == "X" else ValueError(f"{name}: {error}")
                ) from None
        context = set(self._schema["context"].values() if len(X.shape) == 2 else ())
        hidden = [i - sum(j < i for j in absent) for i in context - set(absent)]
        raw = Columns(X, getattr(self, "feature_names_in_", None), absent)
        table = Table.read(
            raw,
            hidden,
            allow_nd=self._module_kind is not MLP,
            name=name,
            estimator=self,
        )
        if reset:
            self._schema["n_features"] = table.n_features
            self._schema["row_norm"] = (
                _row_norm_of_text(table.features)
                if self._has_default_network()
                else None
            )
            self._schema["float64"] = bool(
                table.features.dtype == np.float64
            ) and has_float64(self.device)
        table.dtype = self._dtype
        table.keep_sparse = getattr(self._module_kind, "accepts_sparse", False)
        return table

    def _encode(self, y: Any, table: Table, *, unseen: int | None) -> Any:
        codes = self._targets().encode(
            self._required(y), self.missing_label, unseen=unseen
        )
        if codes.shape[0] != table.features.shape[0]:
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"{table.features.shape[0]} and {codes.shape[0]}."
            )
        return codes

    def _required(self, y: Any) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return y

    def _samples(self, X: Any, y: Any = None, name: str = "X") -> Table:
        table = self._table(X, name, reset=False)
        if y is not None:
            table.targets = self._encode(y, table, unseen=-1)
        return table

    def _prepare(
        self, X: Any, y: Any, *, is_fresh: bool, split_seed: int | None, **extra: Any
    ) -> Prepared:
        table, y = self._table(X, "X", reset=is_fresh), one_column(self._required(y))
        classes = extra.get("classes") if len(getattr(y, "shape", ())) < 2 else None
        if is_fresh:
            names = self.label_names if classes is None else classes
            targets = Targets.learn(y, names, self.missing_label, self.constraints)
            self._schema["targets"] = targets.schema
            self.label_names_, self.classes_ = targets.labels.keys, targets.classes
        elif classes is not None and set(classes) != set(self.classes_):
            raise ValueError(
                f"classes={classes!r} differs from the earlier {self.classes_!r}."
            )
        table.targets = codes = self._encode(y, table, unseen=None)

        is_used = np.ones(len(table.rows), bool)
        if extra["sample_weight"] is not None:
            table.weights = _check_sample_weight(
                extra["sample_weight"],
                table.rows,
                dtype=np.float64,
                ensure_non_negative=True,
            )
            is_used = table.weights > 0
        n_unknown = unknown_counts(codes)
        is_labelled = n_unknown < math.prod(codes.shape[1:])
        rows, held_out = table.rows[is_used & is_labelled], None
        if not len(rows):
            raise ValueError(
                "No sample has both a known label and a weight above zero."
            )

        def raw(own: np.ndarray) -> tuple[Any, Any]:
            tables = as_table(X), y.tocsr() if sparse.issparse(y) else y
            return _safe_indexing(tables[0], own), _safe_indexing(tables[1], own)

        if split_seed is not None:
            rows, held = hold_out(
                rows, self.validation_fraction, split_seed, _strata(codes, rows)
            )
            held_out = raw(held)
        if table.weights is not None:
            # Weights have a mean of 1, so that their scale does not act as a learning rate.
            table.weights = table.weights / table.weights[rows].mean()
        unlabelled = table.only(table.rows[is_used & ~is_labelled])
        unlabelled.targets = None
        partly = table.only(rows[n_unknown[rows] > 0])
        return Prepared(
            table.only(rows), unlabelled, partly, lambda: raw(rows), held_out
        )

    def _set_aside(
        self, data: TrainingData, outputs: Any, rules: RuleSet, *, partial: bool
    ) -> None:
        table: Any = data.labelled
        if self.class_weight is not None:
            weights = class_weights(self.class_weight, table, self._targets())
            n_unweighted = outputs.n_parts - weights.shape[1]
            outputs.loss.class_weights = np.pad(
                weights, ((0, 0), (0, n_unweighted)), constant_values=1
            )
        if not rules.has_rates or partial:
            return
        data.for_rates = table
        if (
            self.alpha_lambda == "auto"
            and self.rate_fraction * len(data) >= _FEWEST_FOR_RATES
        ):
            strata = _strata(table.targets, table.rows)
            kept, held = hold_out(
                table.rows, self.rate_fraction, self._schema["seed"] + 1, strata
            )
            data.labelled, data.for_rates, data.holds_out_rates = (
                table.only(kept),
                table.only(held),
                True,
            )
            data.withhold_from_teacher(held)

    def _check_unlabelled(self, labelled: Table, unlabelled: Table) -> None:
        warn_of_other_scale(labelled, unlabelled)


def _row_norm_of_text(X: Any) -> float | None:
    """Return the typical length of a row if X is wide and sparse, and otherwise None."""
    if (
        not sparse.issparse(X)
        or X.shape[1] < _FEWEST_WORDS
        or X.nnz > _MOST_DENSITY * math.prod(X.shape)
    ):
        return None
    return math.sqrt(np.square(X.data, dtype=np.float64).sum() / X.shape[0]) or None


def _strata(codes: Any, rows: np.ndarray) -> np.ndarray | None:
    return codes[rows] if codes.ndim == 1 else None
