"""How an estimator for tables reads X, divides its rows, and builds its network."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data
from torch import Tensor, nn

from .._inputs import (
    Batch,
    BatchSize,
    Columns,
    Samples,
    Table,
    TableInputs,
    as_table,
    hold_out,
    locate_columns,
    name_of_series,
    refuse_other_scale,
    row_norm,
)
from .._outputs import Outputs
from .._training import PrimalDualNet, RowAdagrad, TrainingData
from .._utils import (
    Codes,
    column_names,
    has_float64,
    joined,
    sample_weights,
    stacked_rows,
)
from ..constraints import (
    ClassShares,
    RateConstraint,
    RuleSet,
    Usually,
    group_columns,
    has_rule,
    list_rules,
    unwrap,
)
from ..modules import MLP, SparseLinear
from ._base import NeuralEstimator
from ._preprocessing import (
    AutomaticPreprocessor,
    Reader,
    described,
    needs_y,
    with_effects,
)
from ._table_modules import check_monotone, check_scores, monotone_effects, table_module
from ._task import Given, Prepared, Task

# Fewer held-out rows than this tell less about a rate than the training rows do.
_FEWEST_FOR_RATES = 50
# With more rows, the automatic epochs are too few to learn much noise.
_MOST_TO_REHEARSE = 10_000
# See `RowAdagrad`. Anything from 1e-4 to 1e-2 did about as well on development data.
_CAUTION = 1e-3
_STEPS_ON_VOTES, _PASSES_ON_VOTES = 200, 3


class TableEstimator(NeuralEstimator):
    """What a `TableTask` reads of its estimator, and sets on it."""

    preprocessor: Any
    context_columns: Any
    rate_fraction: float
    label_names_: list[Hashable]
    n_features_in_: int
    _inputs: TableInputs
    # The user's preprocessor, fitted.
    _transformer: Any = None

    @property
    def preprocessor_(self) -> Any:
        """The fitted ``preprocessor``, with ``transform``. None if there is none."""
        is_automatic = self._inputs.preprocessor == "'auto'"
        return (
            AutomaticPreprocessor(self._inputs) if is_automatic else self._transformer
        )

    def _by_row(
        self, X: Any, compute: Callable[[Tensor, Batch], np.ndarray]
    ) -> np.ndarray:
        samples = self._task.samples(X)
        scored = self._scores(samples, self._outputs())
        return joined(itertools.starmap(compute, scored), len(samples.rows))


@dataclass
class TableTask(Task):
    model: TableEstimator
    module_defaults: ClassVar[dict[str, object]] = {}

    @abstractmethod
    def _training_targets(
        self, given: Given, n_rows: int, *, is_fresh: bool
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
        module = self.model._architecture["module"]
        if module is None:
            return MLP if self.model._inputs.row_norm is None else SparseLinear
        return module

    def _is_linear(self, table: Table) -> bool:
        return self.model.module is SparseLinear

    def _to_hide(self, X: Any) -> list[int]:
        if self.model.context_columns is not None:
            return locate_columns(X, self.model.context_columns, "context_columns")
        groups = group_columns(map(unwrap, list_rules(self.model.constraints)))
        return locate_columns(X, groups, "the groups of a rate")

    def _learn_columns(self, X: Any) -> None:
        model, is_own = self.model, self.model.preprocessor not in (None, "auto")
        if len(X.shape) >= 2:
            validate_data(model, X, skip_check_array=True)
        elif not X.shape or not is_own:
            if X.shape and len(X) and isinstance(next(iter(X)), str):
                raise ValueError(
                    "X holds texts. Pass preprocessor=TfidfVectorizer(), or turn them "
                    "into numbers first."
                )
            # This raises in the words that scikit-learn's checks expect.
            TableInputs(None, []).numbers(X, [], "X")
        is_series, hidden = len(X.shape) == 1, self._to_hide(X)
        is_prepared = is_own or model.module in (None, MLP, SparseLinear)
        model._transformer = None
        model._inputs = TableInputs(
            [name_of_series(X)] if is_series else column_names(X),
            hidden,
            n_features=1 if is_series else X.shape[1] - len(hidden),
            is_series=is_series,
            module_defaults=self.module_defaults if model.module is None else {},
            preprocessor=described(model.preprocessor if is_prepared else None),
        )

    def _learn_features(
        self, X: Any, y: Any, rows: np.ndarray, weights: np.ndarray | None
    ) -> Table:
        """Fit the preprocessor on `rows`, and read all of X."""
        model, reader = self.model, self._reader()
        effects = monotone_effects(model, self.new_outputs(), self._locate)
        reader.inputs = with_effects(reader.inputs, effects)
        if model.preprocessor in (None, "auto"):
            table = reader.fit_plain(
                X, rows, weights, is_automatic=model.preprocessor_ is not None
            )
        else:
            reader.transformer = model.preprocessor
            table = reader.fit_transformer(
                X, _some(y, rows), rows, weights, model._record.seed
            )
        inputs, model._transformer = reader.inputs, reader.transformer
        is_linear = not inputs.monotone and self._is_linear(table)
        model._inputs = replace(
            inputs,
            float64=bool(inputs.float64) and has_float64(model.device),
            row_norm=row_norm(table.features, inputs.scaling) if is_linear else None,
        )
        return self._for_module(table)

    def _learn_from_all(
        self, X: Any, rows: np.ndarray, X_unlabeled: Any, weights: np.ndarray | None
    ) -> Table:
        """Heuristics label the other rows too, so their words and categories count."""
        more = None if X_unlabeled is None else as_table(X_unlabeled)
        if (
            more is None
            or more.shape[1:] != X.shape[1:]
            or column_names(more) != column_names(X)
        ):
            return self._learn_features(X, None, rows, weights)
        both = stacked_rows(_some(X, rows), more)
        self._learn_features(both, None, np.arange(both.shape[0]), None)
        return self._table(X, "X")

    def _locate(self, column: Hashable) -> int | None:
        inputs = self.model._inputs
        names = inputs.names or range(inputs.n_features + len(inputs.hidden))
        return Columns(names, lambda _: None).position(column)

    def _reader(self) -> Reader:
        model = self.model
        options = {
            "allow_nd": self._module_kind not in (MLP, SparseLinear),
            "estimator": model,
        }
        return Reader(model._inputs, model._transformer, options)

    def _for_module(self, table: Table) -> Table:
        table.dtype, table.scaling = (
            self.model._inputs.dtype,
            self.model._inputs.scaling,
        )
        table.keep_sparse = getattr(self._module_kind, "accepts_sparse", False)
        return table

    def _check_same_features(self, X: Any) -> None:
        """The network of a warm start reads the same columns as before, in the same way."""
        model, inputs = self.model, self.model._inputs
        is_idle = model.preprocessor == "auto" and model.module not in (
            None,
            MLP,
            SparseLinear,
        )
        if described(None if is_idle else model.preprocessor) != inputs.preprocessor:
            raise ValueError(
                "preprocessor has changed since the first fit, whose network training would go "
                f"on with. Set it back to {inputs.preprocessor:.80}, or fit without warm_start."
            )
        if inputs.absent_from(X):
            return
        wanted, hidden = self._to_hide(X), inputs.hidden
        if wanted != hidden and (
            model.context_columns is not None or set(wanted) - set(hidden)
        ):
            raise ValueError(
                f"The network must not read the columns at {wanted}, by context_columns or as "
                f"the groups of a rate, but its first fit hid those at {hidden}. Fit without "
                f"warm_start, or set context_columns={hidden}."
            )

    def _table(self, X: Any, name: str) -> Table:
        model, X = self.model, as_table(X)
        if len(X.shape) >= 2 and not model._inputs.is_series:
            has_names = model._inputs.names is not None or column_names(X) is not None
            is_as_at_fit = not has_names and X.shape[1:] == (model.n_features_in_,)
            try:
                if not is_as_at_fit and not model._inputs.absent_from(X):
                    validate_data(model, X, reset=False, skip_check_array=True)
            except ValueError as error:
                raise (
                    error if name == "X" else ValueError(f"{name}: {error}")
                ) from None
        return self._for_module(self._reader().table(X, name))

    def samples(self, X: Any, y: Any = None, name: str = "X") -> Table:
        table = self._table(X, name)
        if y is not None:
            table.targets = self._encode(y, len(table.rows))
        return table

    def other_samples(self, labelled: Table | None, X: Any, y: Any, name: str) -> Table:
        table = self.samples(X, y, name)
        if labelled is not None:
            refuse_other_scale(labelled, table, name)
        return table

    def prepare(
        self, given: Given, *, is_fresh: bool, split_seed: int | None
    ) -> Prepared:
        model, X = self.model, as_table(given.X)
        if is_fresh:
            self._learn_columns(X)
        else:
            table = self._table(X, "X")
            self._check_same_features(X)
        y, codes = self._training_targets(given, X.shape[0], is_fresh=is_fresh)
        weights, is_used = None, np.ones(X.shape[0], bool)
        if given.sample_weight is not None:
            weights = sample_weights(given.sample_weight, X.shape[0])
            is_used = weights > 0
        n_unknown = self._n_unknown(codes)
        is_labelled = n_unknown < math.prod(codes.shape[1:])
        has_heuristics = has_rule(model.constraints, Usually)
        if has_heuristics and not is_labelled.any():
            if split_seed is not None:
                raise ValueError(
                    "Without labels, early_stopping needs X_val and y_val."
                )
            # The rows that heuristics label take the place of labelled ones.
            is_labelled = is_used
        rows, held_out = np.flatnonzero(is_used & is_labelled), None
        if not len(rows):
            raise ValueError(
                "No sample has both a known label and a weight above zero."
            )
        if split_seed is not None:
            rows, held = hold_out(
                rows, model.validation_fraction, split_seed, self._strata(codes, rows)
            )
            held_out = _some(X, held), _some(y, held)
        if is_fresh:
            kept = self._split_for_rates(rows, codes, is_partial=given.is_partial)[0]
            others = np.flatnonzero(is_used & ~is_labelled)
            if not has_heuristics or needs_y(model.preprocessor):
                table = self._learn_features(X, y, kept, weights)
            else:
                table = self._learn_from_all(
                    X, np.union1d(kept, others), given.X_unlabeled, weights
                )
        # Weights have a mean of 1, so that their scale does not act as a learning rate.
        table.targets, table.weights = (
            codes,
            None if weights is None else weights / weights[rows].mean(),
        )
        unlabelled = table.only(table.rows[is_used & ~is_labelled])
        unlabelled.targets = None
        partly = table.only(rows[n_unknown[rows] > 0])
        return Prepared(
            table.only(rows),
            unlabelled,
            partly,
            lambda: (_some(X, rows), _some(y, rows)),
            held_out,
        )

    def _split_for_rates(
        self, rows: np.ndarray, codes: Codes, *, is_partial: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that train, and those that tell the rates on new data."""
        model = self.model
        has_rates = has_rule(model.constraints, RateConstraint)
        is_wanted = has_rates and not is_partial and model.alpha_lambda == "auto"
        if not is_wanted or model.rate_fraction * len(rows) < _FEWEST_FOR_RATES:
            return rows, rows[:0]
        return hold_out(
            rows, model.rate_fraction, model._record.seed + 1, self._strata(codes, rows)
        )

    def set_aside(
        self, data: TrainingData, outputs: Outputs, rules: RuleSet, *, is_partial: bool
    ) -> None:
        if not rules.has_rates or is_partial:
            return
        data.for_rates = table = cast(Table, data.labelled)
        kept, held = self._split_for_rates(table.rows, table.targets, is_partial=False)
        if len(held):
            data.labelled, data.for_rates = table.only(kept), table.only(held)
            data.holds_out_rates = True
            data.withhold_from_teacher(held)

    def check_outputs(self, outputs: Outputs) -> None:
        check_monotone(self.model, self.model._inputs, outputs, self._locate)

    def new_module(self, samples: Samples | None) -> nn.Module:
        model, n_scores = self.model, self.new_outputs().n_scores
        module = table_module(
            self._module_kind,
            model._inputs.module_defaults
            | (model._architecture["module_params"] or {}),
            model._inputs,
            n_scores,
        )
        if samples is not None:
            check_scores(module, samples, n_scores, model.device)
        return module

    def optimizer_arguments(self, module: nn.Module) -> dict[str, object]:
        model = self.model
        if (
            model._inputs.row_norm
            and model.optimizer == "auto"
            and not model.optimizer_params
        ):
            return {
                "optimizer": RowAdagrad,
                "optimizer__row_norm": model._inputs.row_norm,
                "optimizer__caution": _CAUTION
                * has_rule(model.constraints, Usually | ClassShares),
            }
        return super().optimizer_arguments(module)

    @contextmanager
    def while_training(self, net: PrimalDualNet, labelled: Samples) -> Iterator[None]:
        model = self.model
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

    def may_learn_noise(self, data: TrainingData) -> bool:
        """Records in mixed units seldom decide their label, unlike pixels or embeddings."""
        inputs = self.model._inputs
        is_raw = inputs.monotone or (
            inputs.scaling and inputs.scaling.is_of_mixed_columns
        )
        return (
            bool(is_raw) and self._module_kind is MLP and len(data) < _MOST_TO_REHEARSE
        )

    def averages(self, rules: RuleSet) -> bool:
        is_noisy = rules.has_rates or bool(rules.is_heuristic.any())
        return is_noisy or self.model._inputs.monotone is not None

    def automatic_batch_size(self, samples: Samples) -> BatchSize:
        return BatchSize(min(max(len(samples.rows) // 50, 32), 256))

    def automatic_epochs(self, data: TrainingData) -> int:
        if data.confidences is not None:
            # Longer training learns the heuristics' mistakes by heart.
            n_rows = len(data) + sum(len(x.rows) for x in data.unlabelled)
            per_step = data.batch_size.count * (
                1 + data.labelled.taught_per_labelled * bool(data.unlabelled)
            )
            n_steps = max(_STEPS_ON_VOTES, _PASSES_ON_VOTES * n_rows / per_step)
            return math.ceil(n_steps / data.steps_per_epoch)
        if self._module_kind is SparseLinear:
            n_steps = 600 if data.unlabelled else 200
            return min(max(math.ceil(n_steps / data.steps_per_epoch), 3), 200)
        # A network that has learned its samples by heart hides its rates on new ones.
        n_steps = 500 if data.for_rates else 2000
        return min(max(math.ceil(n_steps / data.steps_per_epoch), 10), 200)


def check_lengths(n_rows: int, codes: Codes) -> Codes:
    if codes.shape[0] != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {codes.shape[0]}."
        )
    return codes


def _some(data: Any, rows: np.ndarray) -> object:
    return (
        None
        if data is None
        else _safe_indexing(data.tocsr() if sparse.issparse(data) else data, rows)
    )
