"""How an estimator for tables reads X, divides its rows, and builds its network."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing
from torch import nn

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.rules import has_rule, list_rules, unwrap
from sklearn_constrained._core.settings import is_linear, prepares_input
from sklearn_constrained._core.task import FitArguments, Split, Task
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.columns import Columns, column_types, name_of_series
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
    as_table,
    hidden_columns,
    row_norm,
)
from sklearn_constrained._data.tables.other_scale import refuse_other_scale
from sklearn_constrained._data.tables.own_tables import Convention, OwnTable
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._data.tables.torch_inputs import TorchInput
from sklearn_constrained._features.heuristics.rules import Usually
from sklearn_constrained._features.monotone.feature import (
    check_monotone,
    monotone_columns,
    table_module,
)
from sklearn_constrained._features.rates.rules import group_columns
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.tables.mlp import MLP, SparseLinear
from sklearn_constrained._tasks.tables.own_module import find_convention
from sklearn_constrained._tasks.tables.preprocessing import (
    AutomaticPreprocessor,
    Reader,
    described,
    needs_y,
)
from sklearn_constrained._tasks.tables.row_adagrad import RowAdagrad
from sklearn_constrained._utils.arrays import sample_weights
from sklearn_constrained._utils.devices import has_float64, own_device
from sklearn_constrained._utils.frames import column_names, stacked_rows
from sklearn_constrained._utils.types import Codes

_Outputs = TypeVar("_Outputs", bound=Outputs)


class TableTask(Task):
    inputs: TableInputs
    module_defaults: ClassVar[dict[str, object]] = {}

    @abstractmethod
    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[Any, Any]:
        """Return y and its codes; if fresh, learn the targets from it."""

    @abstractmethod
    def _encode(self, y: Any, n_rows: int) -> Codes:
        """Return the codes of a y that is not the training's."""

    @abstractmethod
    def _n_unknown(self, codes: Codes) -> np.ndarray: ...

    def _strata(self, codes: Codes, rows: np.ndarray) -> np.ndarray | None:
        return None

    @property
    def _module_kind(self) -> object:
        module = self.architecture["module"]
        if module is None:
            return MLP if self.inputs.row_norm is None else SparseLinear
        return module

    @property
    def preprocessor(self) -> Any:
        is_automatic = self.inputs.preprocessor == "'auto'"
        return AutomaticPreprocessor(self.inputs) if is_automatic else self.transformer

    def resolved(self) -> dict[str, object]:
        names = self.inputs.names
        module = self._module_kind
        return {
            "module": type(module) if isinstance(module, nn.Module) else module,
            "preprocessor": self.preprocessor,
            "context_columns": [names[i] if names else i for i in self.inputs.hidden],
        } | (asdict(self.inputs.convention) if self.inputs.convention else {})

    def facts(self) -> dict[str, Any]:
        scaling = self.inputs.scaling
        return {
            "is_monotone": self.inputs.monotone is not None,
            "has_mixed_columns": bool(scaling and scaling.is_of_mixed_columns),
            "has_one_class": isinstance(self.targets, ClassTargets),
        }

    def _with_chain(self, outputs: _Outputs) -> _Outputs:
        if monotone := self.inputs.monotone:
            outputs.chain = monotone.chain
            outputs.is_graded = monotone.is_graded
        return outputs

    def _to_hide(self, X: Any) -> list[int]:
        params = self.params
        rules = (
            [] if params.group_aware else map(unwrap, list_rules(params.constraints))
        )
        return hidden_columns(X, params.context_columns, group_columns(rules))

    def _learn_columns(self, X: Any) -> None:
        params = self.params
        is_own = self.params.preprocessor not in (None, "auto")
        if not X.shape or (len(X.shape) == 1 and not is_own):
            if X.shape and len(X) and isinstance(next(iter(X)), str):
                raise ValueError(
                    "X holds texts. Pass preprocessor=TfidfVectorizer(), or turn them "
                    "into numbers first."
                )
            # This raises in the words that scikit-learn's checks expect.
            TableInputs(None, []).numbers(X, [], "X")
        is_series = len(X.shape) == 1
        hidden = self._to_hide(X)
        self.inputs = TableInputs(
            [name_of_series(X)] if is_series else column_names(X),
            hidden,
            n_features=1 if is_series else X.shape[1] - len(hidden),
            is_series=is_series,
            types=column_types(X),
            module_defaults=self.module_defaults if params.module is None else {},
            preprocessor=described(
                params.preprocessor if prepares_input(params) else None
            ),
        )

    def _learn_features(
        self, X: Any, y: Any, rows: np.ndarray, weights: np.ndarray | None
    ) -> Table:
        """Fit the preprocessor on `rows`, and read all of X."""
        params = self.params
        reader = self._reader()
        monotone = monotone_columns(
            params.constraints, self.architecture, self.new_outputs(), self._locate
        )
        reader.inputs = replace(reader.inputs, monotone=monotone)
        if params.preprocessor in (None, "auto"):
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
        is_sparse_linear = not inputs.monotone and is_linear(params, table.features)
        self.inputs = replace(
            inputs,
            float64=bool(inputs.float64) and has_float64(params.device),
            row_norm=row_norm(table.features, inputs.scaling)
            if is_sparse_linear
            else None,
        )
        if self._module_kind not in (MLP, SparseLinear):
            own = cast(OwnTable, self._for_module(table))
            convention = find_convention(
                self._module, own, self.new_outputs(), own_device(params.device)
            )
            self.inputs = replace(self.inputs, convention=convention)
        return self._for_module(table)

    def _learn_from_all(
        self, X: Any, rows: np.ndarray, X_unlabeled: Any, weights: np.ndarray | None
    ) -> Table:
        """Fit the preprocessor on the unlabelled rows too, which heuristics will label."""
        more = None if X_unlabeled is None else as_table(X_unlabeled)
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

    def _locate(self, column: Hashable) -> int | None:
        inputs = self.inputs
        names = inputs.names or range(inputs.n_features + len(inputs.hidden))
        return Columns(names, lambda _: None).position(column)

    def _reader(self) -> Reader:
        options = {
            "allow_nd": self._module_kind not in (MLP, SparseLinear),
            "estimator": self.name,
        }
        return Reader(self.inputs, self.transformer, options)

    def _for_module(self, table: Table) -> Table:
        table.dtype = self.inputs.dtype
        table.scaling = self.inputs.scaling
        table.keep_sparse = getattr(self._module_kind, "accepts_sparse", False)
        if self._module_kind in (MLP, SparseLinear):
            return table
        own = OwnTable(**vars(table))
        own.convention = self.inputs.convention or Convention()
        return own

    def _check_same_features(self, X: Any) -> None:
        """Raise unless a warm start reads the same columns as before, in the same way."""
        params = self.params
        inputs = self.inputs
        present = described(params.preprocessor if prepares_input(params) else None)
        if present != inputs.preprocessor:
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
                f"the groups of a rate, but its first fit hid those at {hidden}. Fit without "
                f"warm_start, or set context_columns={hidden} and group_aware=True."
            )

    def _as_table(self, X: Any, name: str) -> Any:
        params = self.params
        if isinstance(X := as_table(X), TorchInput) and (
            self.architecture["module"] in (None, MLP, SparseLinear)
            or params.preprocessor not in (None, "auto")
        ):
            raise ValueError(
                f"{name} is a dict or a Dataset, which needs a module of your own and "
                f"no preprocessor. "
                "Otherwise pass an array or a DataFrame."
            )
        return X

    def _table(self, X: Any, name: str) -> Table:
        return self._for_module(self._reader().table(self._as_table(X, name), name))

    def samples(self, X: Any, y: Any = None, name: str = "X") -> Table:
        table = self._table(X, name)
        if y is not None:
            table.targets = self._encode(y, len(table.rows))
        return table

    def other_samples(self, labelled: Table, X: Any, y: Any, name: str) -> Table:
        table = self.samples(X, y, name)
        refuse_other_scale(labelled, table, name)
        return table

    def split(self, given: FitArguments) -> Split:
        params = self.params
        X = self._as_table(given.X, "X")
        is_fresh = self.inputs is None
        if is_fresh:
            self._learn_columns(X)
        else:
            table = self._table(X, "X")
            self._check_same_features(X)
        y, codes = self._training_targets(given, X.shape[0], is_fresh=is_fresh)
        weights = None
        is_used = np.ones(X.shape[0], bool)
        if given.sample_weight is not None:
            weights = sample_weights(given.sample_weight, X.shape[0])
            is_used = weights > 0
        n_unknown = self._n_unknown(codes)
        is_labelled = n_unknown < math.prod(codes.shape[1:])
        has_heuristics = has_rule(params.constraints, Usually)
        if has_heuristics and not is_labelled.any():
            if params.early_stopping and given.X_val is None:
                raise ValueError(
                    "Without labels, early_stopping needs X_val and y_val."
                )
            # The rows that heuristics label take the place of labelled ones.
            is_labelled = is_used
        if not len(rows := np.flatnonzero(is_used & is_labelled)):
            raise ValueError(
                "No sample has both a known label and a weight above zero."
            )
        rows, held = self._held_out(
            rows,
            given,
            may_calibrate=not given.is_partial,
            strata=self._strata(codes, rows),
        )
        if is_fresh:
            others = np.flatnonzero(is_used & ~is_labelled)
            if not has_heuristics or needs_y(params.preprocessor):
                table = self._learn_features(X, y, rows, weights)
            else:
                table = self._learn_from_all(
                    X, np.union1d(rows, others), given.X_unlabeled, weights
                )
        # Weights have a mean of 1, so that their scale does not act as a learning rate.
        table.targets = codes
        table.weights = None if weights is None else weights / weights[rows].mean()
        unlabelled = table.only(table.rows[is_used & ~is_labelled])
        unlabelled.targets = None
        partly = table.only(rows[n_unknown[rows] > 0])
        return Split(
            table.only(rows),
            table.only(held),
            unlabelled,
            partly,
            lambda some: (some_rows(X, some), some_rows(y, some)),
        )

    def check_outputs(self, outputs: Outputs) -> None:
        check_monotone(
            self.params.constraints,
            self.architecture,
            self.inputs,
            outputs,
            self._locate,
        )

    def new_module(self, samples: Samples | None) -> nn.Module:
        convention = self.inputs.convention
        module = self._module(
            2
            if convention and convention.has_two_scores
            else self.new_outputs().n_scores
        )
        if convention and samples is not None:
            # A lazy module makes its weights in its first pass.
            batch = samples.take(samples.rows[:2], own_device(self.params.device))
            with torch.no_grad():
                batch.scored_by(module.to(batch.device).eval())
        return module

    def _module(self, n_scores: int) -> nn.Module:
        params = self.inputs.module_defaults | (
            self.architecture["module_params"] or {}
        )
        return table_module(self._module_kind, params, self.inputs, n_scores)

    @contextmanager
    def while_training(self, net: PrimalDualNet, labelled: Samples) -> Iterator[None]:
        params = self.params
        # Clipping, pooling over processes and callbacks expect dense gradients.
        needs_dense = (
            params.max_grad_norm or net.process_group.size > 1 or params.callbacks
        )
        if net.optimizer is not RowAdagrad or needs_dense:
            yield
            return
        net.module_.first.sparse_gradient = True
        try:
            yield
        finally:
            net.module_.first.sparse_gradient = False


def check_lengths(n_rows: int, codes: Codes) -> Codes:
    if codes.shape[0] != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {codes.shape[0]}."
        )
    return codes


def some_rows(data: Any, rows: np.ndarray) -> object:
    if isinstance(data, TorchInput):
        return data.only(rows)
    return (
        None
        if data is None
        else _safe_indexing(data.tocsr() if sparse.issparse(data) else data, rows)
    )
