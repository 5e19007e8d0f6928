"""How an estimator for tables reads X, divides its rows, and builds its network."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import HasMethods, StrOptions
from torch import nn

from sklearn_constrained._core.arguments import build_module
from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.parameters import COLUMNS, SHARED_PARAMETERS, Params
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.structures.valid_outputs import bind_enforceable
from sklearn_constrained._core.task import Split, Task
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import BatchSize, Samples
from sklearn_constrained._data.columns import column_types, name_of_series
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

TABLE_PARAMETERS = SHARED_PARAMETERS | {
    "context_columns": COLUMNS,
    "preprocessor": [
        StrOptions({"auto"}),
        HasMethods(["fit_transform", "transform"]),
        None,
    ],
}
# A sparse X counts as a bag of words with this many columns, of which few are in use.
_FEWEST_WORDS = 2000
_MOST_DENSITY = 0.05
_DEFAULT_MODULES = (MLP, SparseLinear)


class TableParams(Params):
    preprocessor: Any
    context_columns: object


class TableTask(Task):
    params: TableParams
    inputs: TableInputs
    module_defaults: ClassVar[dict[str, object]] = {}

    @abstractmethod
    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[Any, Any]:
        """Return y and its codes; if fresh, learn the targets from it."""

    @abstractmethod
    def _encode(self, y: object, n_rows: int) -> Codes:
        """Return the codes of a y that is not the training's."""

    @abstractmethod
    def _n_unknown(self, codes: Codes) -> np.ndarray: ...

    def _strata(self, codes: Codes, rows: np.ndarray) -> np.ndarray | None:
        return None

    @property
    def _module_kind(self) -> Any:
        module = self.architecture["module"]
        if module is None:
            return MLP if self.inputs.row_norm is None else SparseLinear
        return module

    @property
    def preprocessor(self) -> object:
        """The fitted one, if there is any."""
        is_automatic = self.inputs.preprocessor == "'auto'"
        return AutomaticPreprocessor(self.inputs) if is_automatic else self.transformer

    @property
    def _module_params(self) -> dict[str, object]:
        return self.inputs.module_defaults | (self.architecture["module_params"] or {})

    @property
    def _given_preprocessor(self) -> object:
        """The parameter, but None where "auto" leaves the input of an own module alone."""
        params = self.params
        is_idle = params.preprocessor == "auto" and params.module not in (
            None,
            *_DEFAULT_MODULES,
        )
        return None if is_idle else params.preprocessor

    def resolved(self) -> dict[str, object]:
        inputs = self.inputs
        return {
            "module": self._module_kind,
            "module_params": self._module_params,
            "preprocessor": self._given_preprocessor,
            "context_columns": [
                inputs.names[i] if inputs.names else i for i in inputs.hidden
            ],
            "dtype": inputs.dtype,
        } | (asdict(inputs.convention) if inputs.convention else {})

    def batch_size(self, labelled: Samples) -> BatchSize:
        return BatchSize(min(max(len(labelled.rows) // 50, 32), 256))

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        if settings.optimizer is RowAdagrad:
            # On Few-NERD, 2,000 steps take 12 times as long and lose half a point. Unlabelled
            # texts need more: on SMS, 600 steps raise the F1 from 47 to 75.
            n_epochs = data.epochs_for(600 if data.unlabelled else 200, 3, 200)
        else:
            # A law on unlabelled rows needs all steps: 200 epochs triple the robot arm's error.
            learns_law = data.unlabelled and not self.scope().is_discrete
            n_epochs = data.epochs_for(2000, 10, math.inf if learns_law else 200)
        return replace(settings, max_epochs=n_epochs)

    @property
    def optimizer(self) -> Callable[..., torch.optim.Optimizer]:
        is_linear = self.params.optimizer == "auto" and self.inputs.row_norm is not None
        return RowAdagrad if is_linear else super().optimizer

    def optimizer_params(self, settings: Settings) -> dict[str, object]:
        options = super().optimizer_params(settings)
        if settings.optimizer is not RowAdagrad:
            return options
        others = sorted(set(options) - {"weight_decay", "lr"})
        if others:
            raise ValueError(
                "The linear model for sparse X trains by AdaGrad, which does not take "
                f"{others}. Name the optimizer, as in optimizer=torch.optim.Adam."
            )
        start = settings.details.get("initial_accumulator", 0.0)
        return options | {
            "row_norm": self.inputs.row_norm,
            "initial_accumulator": start,
        }

    def _to_hide(self, X: object) -> list[int]:
        groups = [x for feature in self.features for x in feature.hidden_columns()]
        return hidden_columns(X, self.params.context_columns, groups)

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
        is_linear = not inputs.raw and self._is_linear(table.features)
        self.inputs = replace(
            inputs,
            float64=inputs.float64 and has_float64(params.device),
            row_norm=row_norm(table.features, inputs.scaling) if is_linear else None,
        )
        if self._module_kind not in _DEFAULT_MODULES:
            own = cast(OwnTable, self._for_module(table))
            convention = find_convention(
                self._module, own, self.bare_head(), own_device(params.device)
            )
            self.inputs = replace(self.inputs, convention=convention)
        return self._for_module(table)

    def _unshaped_head(self) -> Head:
        rules = bind_enforceable(self.rules, self.scope())
        return self.head_of(self.new_valid(rules), self._choices())

    def _is_linear(self, X: Any) -> bool:
        """Tell whether the module is `SparseLinear`, the default for a bag of words."""
        params = self.params
        if params.module is not None:
            return params.module is SparseLinear
        has_layers = {"hidden_layer_sizes", "activation"} & set(
            params.module_params or ()
        )
        is_wide = sparse.issparse(X) and X.shape[1] >= _FEWEST_WORDS
        return (
            is_wide
            and not has_layers
            and 0 < X.nnz <= _MOST_DENSITY * math.prod(X.shape)
        )

    def _learn_from_all(
        self, X: Any, rows: np.ndarray, X_unlabeled: object, weights: np.ndarray | None
    ) -> Table:
        """Fit the preprocessor on the unlabelled rows too, which rules will label."""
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

    def _reader(self) -> Reader:
        options = {
            "allow_nd": self._module_kind not in _DEFAULT_MODULES,
            "estimator": self.name,
        }
        return Reader(self.inputs, self.transformer, options)

    def _for_module(self, table: Table) -> Table:
        table.dtype = self.inputs.dtype
        table.scaling = self.inputs.scaling
        table.keep_sparse = getattr(self._module_kind, "accepts_sparse", False)
        if self._module_kind in _DEFAULT_MODULES:
            return table
        own = OwnTable(**vars(table))
        own.convention = self.inputs.convention or Convention()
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

    def _as_table(self, X: object, name: str) -> Any:
        params = self.params
        X = as_table(X)
        if isinstance(X, TorchInput) and (
            self.architecture["module"] in (None, *_DEFAULT_MODULES)
            or params.preprocessor not in (None, "auto")
        ):
            raise ValueError(
                f"{name} is a dict or a Dataset, which needs a module of your own and "
                f"no preprocessor. "
                "Otherwise pass an array or a DataFrame."
            )
        return X

    def _table(self, X: object, name: str) -> Table:
        return self._for_module(self._reader().table(self._as_table(X, name), name))

    def samples(self, X: object, y: object = None, name: str = "X") -> Table:
        table = self._table(X, name)
        if y is not None:
            table.targets = self._encode(y, len(table.rows))
        return table

    def other_samples(self, labelled: Any, X: object, y: object, name: str) -> Table:
        table = self.samples(X, y, name)
        refuse_other_scale(labelled, table, name)
        return table

    @property
    def does_without_labels(self) -> bool:
        return any(x.replaces_labels for x in self.features)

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
        )
        if is_fresh:
            others = np.flatnonzero(is_used & ~is_labelled)
            if not self.does_without_labels or needs_y(params.preprocessor):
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

    def new_module(self, samples: Samples | None) -> nn.Module:
        convention = self.inputs.convention
        module = self._module(
            2 if convention and convention.has_two_scores else self.bare_head().n_scores
        )
        if convention and samples is not None:
            # A lazy module makes its weights in its first pass.
            batch = samples.take(samples.rows[:2], own_device(self.params.device))
            with torch.no_grad():
                batch.scored_by(module.to(batch.device).eval())
        return module

    def _module(self, n_scores: int) -> nn.Module:
        build: Callable[[int], nn.Module] = self._inner_module
        # A stored model builds its module without reading its rules.
        for kind in self.feature_kinds:
            build = kind.wrap_module(build, self.inputs)
        # Unlike `to`, these leave complex weights complex.
        return (
            build(n_scores).double() if self.inputs.float64 else build(n_scores).float()
        )

    def _inner_module(self, n_scores: int) -> nn.Module:
        scaling = self.inputs.scaling
        module = build_module(
            self._module_kind,
            self._module_params,
            n_features=self.inputs.width,
            n_outputs=n_scores,
        )
        if scaling is not None:
            module.preparation = scaling.module()
            # These weights get no gradient, and as noise they would sway later predictions.
            module.get_parameter("first.weight").data[scaling.idle] = 0
        return module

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
