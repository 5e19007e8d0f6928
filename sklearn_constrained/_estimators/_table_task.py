"""How the classifier reads X and y, divides them, and builds its network."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data
from torch import Tensor, nn

from .._inputs import (
    BatchSize,
    Samples,
    Table,
    TableInputs,
    as_table,
    hold_out,
    is_bag_of_words,
    locate_columns,
    refuse_other_scale,
    row_norm,
)
from .._outputs import LabelOutputs, Outputs, table_outputs
from .._targets import (
    ClassTargets,
    Taxonomy,
    class_weights,
    learn_targets,
    one_column,
    unknown_counts,
)
from .._training import RowAdagrad, TrainingData
from .._utils import column_names, has_float64, own_device, sample_weights
from ..constraints import RuleSet, group_columns, list_rules, unwrap
from ..modules import MLP, SparseLinear
from ._arguments import build_module, required, unit_cost
from ._fit_checks import refuse_mark_as_class
from ._task import Given, Prepared, Task

if TYPE_CHECKING:
    from ._classifier import ConstrainedNeuralClassifier

# Fewer held-out rows than this tell less about a rate than the training rows do.
_FEWEST_FOR_RATES = 50


@dataclass
class TableTask(Task):
    model: "ConstrainedNeuralClassifier"
    output_params = (*Task.output_params, "threshold")

    @property
    def _module_kind(self) -> Any:
        module = self.model._architecture["module"]
        if module is None:
            return MLP if self.model._inputs.row_norm is None else SparseLinear
        return module

    def _row_norm(self, features: object) -> float | None:
        """Return the typical length of a row, if the linear model is to read them."""
        model = self.model
        is_chosen = (
            model.module_params or model.optimizer_params or model.optimizer != "auto"
        )
        is_default = (
            model.module is None and not is_chosen and is_bag_of_words(features)
        )
        return (
            row_norm(features) if is_default or model.module is SparseLinear else None
        )

    def _to_hide(self, X: Any) -> list[int]:
        if self.model.context_columns is not None:
            return locate_columns(X, self.model.context_columns, "context_columns")
        groups = group_columns(map(unwrap, list_rules(self.model.constraints)))
        return locate_columns(X, groups, "the groups of a rate")

    def _learn_inputs(self, X: Any) -> Table:
        model = self.model
        if len(X.shape) >= 2:
            validate_data(model, X, skip_check_array=True)
        model._inputs = TableInputs(column_names(X), self._to_hide(X))
        table = self._read(X, "X")
        model._inputs = replace(
            model._inputs,
            n_features=table.n_features,
            float64=bool(table.features.dtype == np.float64)
            and has_float64(model.device),
            row_norm=self._row_norm(table.features),
        )
        table.dtype = model._inputs.dtype
        return table

    def _check_hidden(self, X: Any) -> None:
        """The network of a warm start reads the same columns as before."""
        hidden = self.model._inputs.hidden
        if self.model._inputs.absent_from(X):
            return
        wanted = self._to_hide(X)
        if wanted != hidden and (
            self.model.context_columns is not None or set(wanted) - set(hidden)
        ):
            raise ValueError(
                f"The network must not read the columns at {wanted}, by context_columns or as "
                f"the groups of a rate, but its first fit hid those at {hidden}. Fit without "
                f"warm_start, or set context_columns={hidden}."
            )

    def _table(self, X: Any, name: str) -> Table:
        model, X = self.model, as_table(X)
        has_names = model._inputs.names is not None or column_names(X) is not None
        is_as_at_fit = not has_names and X.shape[1:] == (model.n_features_in_,)
        if len(X.shape) >= 2 and not is_as_at_fit and not model._inputs.absent_from(X):
            try:
                validate_data(model, X, reset=False, skip_check_array=True)
            except ValueError as error:
                raise (
                    error if name == "X" else ValueError(f"{name}: {error}")
                ) from None
        return self._read(X, name)

    def _read(self, X: Any, name: str) -> Table:
        kind = self._module_kind
        table = self.model._inputs.read(
            X, name, allow_nd=kind not in (MLP, SparseLinear), estimator=self.model
        )
        table.keep_sparse = getattr(kind, "accepts_sparse", False)
        return table

    def _encode(self, y: Any, table: Table, *, unseen: int | None) -> Any:
        codes = self.model._targets.encode(y, self.model.missing_label, unseen=unseen)
        if codes.shape[0] != len(table.rows):
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"{len(table.rows)} and {codes.shape[0]}."
            )
        return codes

    def completed(self, codes: object) -> Any:
        """Add the ancestors that gold lacks, since no prediction can be without them."""
        model = self.model
        if model.inference == "argmax" and model.output_space != "valid":
            return codes
        return model._targets.completed(codes, Taxonomy.of(model.constraints))

    def samples(self, X: Any, y: Any = None, name: str = "X") -> Table:
        table = self._table(X, name)
        if y is not None:
            table.targets = self._encode(y, table, unseen=-1)
        return table

    def other_samples(self, labelled: Table | None, X: Any, y: Any, name: str) -> Table:
        table = self.samples(X, y, name)
        if y is not None:
            table.targets = self.completed(table.targets)
        if labelled is not None:
            refuse_other_scale(labelled, table, name)
        return table

    def _learn_targets(self, y: Any, classes: Any) -> None:
        model = self.model
        names = classes if model.label_names is None else model.label_names
        model._targets = learn_targets(y, names, model.missing_label, model.constraints)
        model.label_names_ = model._targets.labels.keys
        model.classes_ = model._targets.classes_

    def prepare(
        self, given: Given, *, is_fresh: bool, split_seed: int | None
    ) -> Prepared:
        model, X = self.model, as_table(given.X)
        table = self._learn_inputs(X) if is_fresh else self._table(X, "X")
        y = one_column(required(model, given.y))
        classes = given.classes if len(getattr(y, "shape", ())) < 2 else None
        if is_fresh:
            self._learn_targets(y, classes)
        else:
            self._check_hidden(X)
            if classes is not None and set(classes) - {model.missing_label} != set(
                model.classes_
            ):
                raise ValueError(
                    f"classes={classes!r} differs from the earlier {model.classes_!r}."
                )
        table.targets = codes = self.completed(self._encode(y, table, unseen=None))
        if is_fresh and model.label_names is None and classes is None:
            refuse_mark_as_class(model._targets, table, model.missing_label, given)

        is_used = np.ones(len(table.rows), bool)
        if given.sample_weight is not None:
            table.weights = sample_weights(given.sample_weight, len(table.rows))
            is_used = table.weights > 0
        n_unknown = unknown_counts(codes)
        is_labelled = n_unknown < math.prod(codes.shape[1:])
        rows, held_out = table.rows[is_used & is_labelled], None
        if not len(rows):
            raise ValueError(
                "No sample has both a known label and a weight above zero."
            )

        def raw(some: np.ndarray) -> tuple[Any, Any]:
            return _safe_indexing(X, some), _safe_indexing(
                y.tocsr() if sparse.issparse(y) else y, some
            )

        if split_seed is not None:
            rows, held = hold_out(
                rows, model.validation_fraction, split_seed, _strata(codes, rows)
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

    def set_aside(
        self, data: TrainingData, outputs: Outputs, rules: RuleSet, *, is_partial: bool
    ) -> None:
        model, table = self.model, cast(Table, data.labelled)
        if model.class_weight is not None:
            weights = class_weights(model.class_weight, table, model._targets)
            n_unweighted = cast(LabelOutputs, outputs).n_parts - weights.shape[1]
            outputs.loss.class_weights = np.pad(
                weights, ((0, 0), (0, n_unweighted)), constant_values=1
            )
        if not rules.has_rates or is_partial:
            return
        data.for_rates = table
        if (
            model.alpha_lambda == "auto"
            and model.rate_fraction * len(data) >= _FEWEST_FOR_RATES
        ):
            strata = _strata(table.targets, table.rows)
            kept, held = hold_out(
                table.rows, model.rate_fraction, model._record.seed + 1, strata
            )
            data.labelled, data.for_rates = table.only(kept), table.only(held)
            data.holds_out_rates = True
            data.withhold_from_teacher(held)

    def new_outputs(self) -> LabelOutputs:
        model, targets = self.model, self.model._targets
        cost = unit_cost(
            model.cost,
            targets.class_names if isinstance(targets, ClassTargets) else None,
        )
        return table_outputs(targets, model._choices(cost), model.threshold)

    def new_module(self, samples: Samples | None) -> nn.Module:
        model, n_outputs = self.model, self.new_outputs().n_scores
        module = build_module(
            self._module_kind,
            model._architecture["module_params"],
            n_features=model._inputs.n_features,
            n_outputs=n_outputs,
        )
        # Unlike `to`, these leave complex weights complex.
        module = module.double() if model._inputs.float64 else module.float()
        if samples is not None:
            batch = samples.take(samples.rows[:2], own_device(model.device))
            with torch.no_grad():
                logits = module.to(batch.device).eval()(batch.inputs)
            shape = (
                tuple(logits.shape)
                if isinstance(logits, Tensor)
                else type(logits).__name__
            )
            if shape != (len(batch), n_outputs):
                raise ValueError(
                    f"`module` must return logits of shape (batch, {n_outputs}), but "
                    f"for a batch of {len(batch)} it returned {shape}."
                )
        return module

    def optimizer_arguments(self, module: nn.Module) -> dict[str, Any]:
        model = self.model
        if (
            model._inputs.row_norm
            and model.optimizer == "auto"
            and not model.optimizer_params
        ):
            return {
                "optimizer": RowAdagrad,
                "optimizer__row_norm": model._inputs.row_norm,
            }
        return super().optimizer_arguments(module)

    @contextmanager
    def while_training(self, labelled: Samples) -> Iterator[None]:
        model, net = self.model, self.model.net_
        # Clipping, pooling over processes and callbacks expect dense gradients.
        needs_dense = model.max_grad_norm or net.peers.size > 1 or model.callbacks
        if net.optimizer is not RowAdagrad or needs_dense:
            yield
            return
        net.module_.first.sparse_gradient = True
        try:
            yield
        finally:
            net.module_.first.sparse_gradient = False

    def averages(self, rules: RuleSet) -> bool:
        return rules.has_rates

    def automatic_batch_size(self, samples: Samples) -> BatchSize:
        return BatchSize(min(max(len(samples.rows) // 50, 32), 256))

    def automatic_epochs(self, data: TrainingData) -> int:
        if self._module_kind is SparseLinear:
            n_steps = 600 if data.unlabelled else 200
            return min(max(math.ceil(n_steps / data.steps_per_epoch), 3), 200)
        # A network that has learned its samples by heart hides its rates on new ones.
        n_steps = 500 if data.for_rates else 2000
        return min(max(math.ceil(n_steps / data.steps_per_epoch), 10), 200)


def _strata(codes: Any, rows: np.ndarray) -> np.ndarray | None:
    return codes[rows] if codes.ndim == 1 else None
