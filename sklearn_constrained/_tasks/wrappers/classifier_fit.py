"""The course of `ConstrainedClassifier.fit`. It takes values, and returns the attributes."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import Bunch

from sklearn_constrained._core.estimator import new_seed
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.rules.rules import rules_of_kind
from sklearn_constrained._core.structures.valid_outputs import check_logic
from sklearn_constrained._data.columns import Columns, Context, column_types
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
    as_table,
    hidden_columns,
    without_hidden,
)
from sklearn_constrained._features.across_rows.feature import is_obeyed
from sklearn_constrained._features.across_rows.rules import Per
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._features.monotone.wrapped import set_monotone
from sklearn_constrained._features.rates.calibration import Scored, calibrate_rates
from sklearn_constrained._features.rates.rules import BuiltInRate, group_columns
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.label_head import LabelOutputs
from sklearn_constrained._tasks.tables.preprocessing import seeded
from sklearn_constrained._tasks.tables.task import some_rows
from sklearn_constrained._tasks.wrappers.wrapped import (
    Reading,
    fit_inner,
    gains_of,
    unlabelled_mark,
)
from sklearn_constrained._utils.arrays import dense, sample_weights
from sklearn_constrained._utils.frames import column_names


@dataclass
class WrapperFit:
    """`params` are the wrapper's, and `fit_params` those of the estimator's `fit`."""

    params: Bunch
    targets: TableTargets
    outputs: LabelOutputs
    X: Any
    y: Any
    fit_params: dict[str, Any]

    def run(self) -> dict[str, Any]:
        params = self.params
        outputs = self.outputs
        X = self.X
        estimator = clone(params.estimator)
        seed = new_seed(params.random_state)
        self.is_frozen = estimator is params.estimator
        columns = Columns.of_table(X)
        self.scope = Scope(outputs.labels, context=Context(columns), is_new=True)
        check_logic(
            rules := RuleSet(params.constraints, self.scope), outputs.labels, warn=True
        )
        hidden, inputs = self._hide(estimator)
        dropped = inputs.hidden if inputs else []
        self.visible = without_hidden(as_table(X), dropped, "X") if dropped else X
        if not self.is_frozen and params.random_state is not None:
            seeded(estimator, seed)
        if monotone := self._bound(MonotoneRule):
            set_monotone(
                estimator,
                monotone,
                columns,
                dropped,
                self.targets,
                is_frozen=self.is_frozen,
            )
            # This raises if another rule could undo them.
            outputs.monotone_effects(monotone, columns.position)
        unfitted = clone(estimator)
        reading = self._fit(estimator, self.visible, self.y, self.fit_params)
        prices = None
        table = dict[str, Any]()
        gets_offset = {}
        if across := self._bound(Per):
            samples = self._samples()
            gold = next(
                outputs.indicators(
                    dense(samples.targets), samples.take(samples.rows, "cpu")
                )
            )
            gets_offset = {x.names[0]: is_obeyed(x, gold) for x in across}
        if rates := self._bound(BuiltInRate):
            unread = hidden + [columns.position(x.column) for x in monotone]
            readable = (
                None
                if params.group_aware
                else [x for i, x in enumerate(columns) if i not in unread]
            )
            scored = list(self._scored(unfitted, reading, seed))
            prices, table = calibrate_rates(
                outputs,
                rates,
                scored,
                params.rate_confidence,
                readable,
                is_out_of_fold=not self.is_frozen,
            )
        return {
            "estimator_": estimator,
            "classes_": self.targets.classes_,
            "label_names_": outputs.labels.keys,
            "rates_": table,
            "gets_offset_": gets_offset,
            "_reading": tuple(reading),
            "_targets": self.targets,
            "_column_types": column_types(X),
            "_inputs": inputs,
            "_groups": rules.groups,
            "_prices": prices,
        }

    def _bound(self, kind: type) -> list[Any]:
        return RuleSet(rules_of_kind(self.params.constraints, kind), self.scope).rules

    def _hide(self, estimator: Any) -> tuple[list[int], TableInputs | None]:
        """Return the columns that only rules read, and a record of any that are dropped."""
        params = self.params
        frozen = estimator if self.is_frozen else None
        groups = (
            []
            if params.group_aware
            else group_columns(rules_of_kind(params.constraints, BuiltInRate))
        )
        groups += [x for rule in self._bound(Per) for x in rule.columns]
        if not groups and params.context_columns is None:
            return [], None
        X = as_table(self.X)
        seen = getattr(frozen, "feature_names_in_", None)
        hidden = hidden_columns(X, params.context_columns, groups)
        names = column_names(X)
        dropped = [
            i for i in hidden if names is None or seen is None or names[i] not in seen
        ]
        if not dropped or getattr(frozen, "n_features_in_", None) == X.shape[1]:
            return hidden, None
        return hidden, TableInputs(
            names, dropped, X.shape[1] - len(dropped), types=column_types(X)
        )

    def _fit(self, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Reading:
        return fit_inner(
            estimator,
            X,
            y,
            self.targets,
            Taxonomy.of(self.params.constraints),
            params,
            is_frozen=self.is_frozen,
        )

    def _samples(self) -> GivenSamples:
        codes = self.targets.encode(
            self.y, unlabelled_mark(self.params.estimator), unseen=-1
        )
        samples = GivenSamples(self.X, codes.shape[0])
        samples.set_targets(
            self.targets.completed(codes, Taxonomy.of(self.params.constraints))
        )
        if (weights := self.fit_params.get("sample_weight")) is not None:
            samples.weights = sample_weights(weights, codes.shape[0])
        return samples

    def _scored(self, unfitted: Any, reading: Reading, seed: int) -> Iterator[Scored]:
        """Score each fold by a clone that has not seen it, or all by a frozen estimator."""
        samples = self._samples()
        cv = self.params.cv
        if isinstance(cv, Integral | None):
            cv = (StratifiedKFold if samples.targets.ndim == 1 else KFold)(
                cv or 5, shuffle=True, random_state=seed
            )
        folds = (
            [(samples.rows, samples.rows)]
            if self.is_frozen
            else check_cv(cv).split(self.visible, samples.targets)
        )
        for train, test in folds:
            estimator = clone(unfitted)
            if not self.is_frozen:
                params = {
                    k: some_rows(x, train)
                    if isinstance(x, Sized) and len(x) == len(samples.rows)
                    else x
                    for k, x in self.fit_params.items()
                }
                reading = self._fit(
                    estimator,
                    some_rows(self.visible, train),
                    some_rows(self.y, train),
                    params,
                )
            gains = gains_of(
                estimator,
                reading,
                self.targets,
                self.outputs,
                some_rows(self.visible, test),
            )
            end = 0
            for batch in samples.only(test).batches(gains.shape[1], "cpu"):
                yield Scored(
                    torch.from_numpy(gains[end : (end := end + len(batch))]), batch
                )
