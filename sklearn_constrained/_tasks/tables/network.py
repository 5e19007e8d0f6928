"""How an estimator for tables builds its network, and by what it trains it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, TypedDict, cast

import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import nn

from sklearn_constrained._core.arguments import build_module
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.task import Task
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import BatchSize, Samples
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
)
from sklearn_constrained._tasks.tables.mlp import MLP, SparseLinear
from sklearn_constrained._tasks.tables.row_adagrad import RowAdagrad
from sklearn_constrained._utils.devices import own_device
from sklearn_constrained._utils.types import ModuleMaker

# A sparse X counts as a bag of words with this many columns, of which few are in use.
_FEWEST_WORDS = 2000
_MOST_DENSITY = 0.05
DEFAULT_MODULES = (None, MLP, SparseLinear)


class TableParams(Params):
    preprocessor: Any
    context_columns: object


class TableArchitecture(TypedDict):
    module: ModuleMaker
    module_params: dict[str, object] | None
    # Only for numbers, and absent from old model files.
    quantiles: ArrayLike | None


class TableNetworkTask(Task):
    """The part of a table's task that follows from `inputs`, without reading any X."""

    params: TableParams
    inputs: TableInputs
    module_defaults: ClassVar[dict[str, object]] = {}

    @property
    def first_params(self) -> TableArchitecture:
        """The `architecture`, with keys that a type checker knows."""
        return cast(TableArchitecture, self.architecture)

    @property
    def _has_own_module(self) -> bool:
        return self.first_params["module"] not in DEFAULT_MODULES

    @property
    def _module_kind(self) -> Any:
        module = self.first_params["module"]
        if module is None:
            return MLP if self.inputs.row_norm is None else SparseLinear
        return module

    @property
    def _module_params(self) -> dict[str, object]:
        return self.inputs.module_defaults | (self.first_params["module_params"] or {})

    def _is_linear(self, X: Any) -> bool:
        """Tell whether the module is `SparseLinear`, the default for a bag of words."""
        params = self.params
        if params.module is not None:
            return params.module is SparseLinear
        has_layers = {"hidden_layer_sizes", "activation"} & set(
            params.module_params or ()
        )
        is_wide = sparse.issparse(X) and X.shape[1] >= _FEWEST_WORDS
        if has_layers or not is_wide:
            return False
        return 0 < X.nnz <= _MOST_DENSITY * math.prod(X.shape)

    def batch_size(self, labelled: Samples) -> BatchSize:
        return BatchSize(min(max(len(labelled.rows) // 50, 32), 256))

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        if settings.optimizer is RowAdagrad:
            # A linear model gains nothing from many steps, unless there are unlabelled texts.
            n_epochs = data.epochs_for(600 if data.unlabelled else 200, 3, 200)
        else:
            # A law on unlabelled rows needs all steps, however many epochs those take.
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

    def new_module(self, samples: Samples | None) -> nn.Module:
        convention = self.inputs.convention
        has_two = convention and convention.has_two_scores
        module = self._module(2 if has_two else self.bare_head().n_scores)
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
        module = build(n_scores)
        # Unlike `to`, these leave complex weights complex.
        return module.double() if self.inputs.float64 else module.float()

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
        first = net.module_.first
        first.sparse_gradient = True
        try:
            yield
        finally:
            first.sparse_gradient = False
