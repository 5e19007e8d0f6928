"""How the classifier reads y."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._core.task import Split, Task
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.tables.raw_targets import (
    known_items,
    one_column,
    unknown_counts,
)
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._methods.hinge import unit_cost
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.class_weights import class_weights
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.learn_targets import completed, learn_targets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.classifier.unlabelled_mark import refuse_mark_as_class
from sklearn_constrained._tasks.tables.task import TableParams, TableTask, check_lengths
from sklearn_constrained._utils.types import Codes, Threshold


class ClassParams(TableParams):
    class_weight: object
    threshold: Threshold
    missing_label: Hashable


class ClassTask(TableTask):
    params: ClassParams
    targets: TableTargets
    head_params = (*Task.head_params, "threshold")

    def public_attributes(self) -> dict[str, object]:
        return {
            "classes_": self.targets.classes_,
            "label_names_": self.targets.labels.keys,
        }

    def _encode(self, y: object, n_rows: int) -> Codes:
        return check_lengths(
            n_rows, self.targets.encode(y, self.params.missing_label, unseen=-1)
        )

    def _n_unknown(self, codes: Codes) -> np.ndarray:
        return unknown_counts(codes)

    def _strata(self, codes: Codes, rows: np.ndarray) -> np.ndarray | None:
        return codes[rows] if codes.ndim == 1 else None

    def completed(self, codes: Codes, rules: Rules) -> Codes:
        """Add to gold what the rules imply, if they are enforced."""
        params = self.params
        if params.inference == "argmax" and params.output_space != "valid":
            return codes
        return completed(codes, self.targets, rules)

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        # A plain classifier gains nothing for the time that averaging takes.
        return replace(super().settings(settings, data), average=False)

    def other_samples(
        self, labelled: Samples, X: object, y: object, name: str
    ) -> Table:
        table = super().other_samples(labelled, X, y, name)
        if y is not None:
            table.targets = self.completed(table.targets, self.rules)
        return table

    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[object, object]:
        params = self.params
        if self.does_without_labels and _has_no_label(given.y, params.missing_label):
            if is_fresh:
                self._learn_named_classes(
                    given.classes if params.label_names is None else params.label_names
                )
            if not isinstance(self.targets, ClassTargets):
                raise ValueError(
                    "y can be None only for a model that predicts one class."
                )
            return None, np.full(n_rows, -1)
        y = one_column(required(self.name, given.y))
        classes = given.classes if len(getattr(y, "shape", ())) < 2 else None
        if is_fresh:
            names = classes if params.label_names is None else params.label_names
            self._learn_targets(y, names)
        elif classes is not None and set(classes) - {params.missing_label} != set(
            self.targets.classes_
        ):
            raise ValueError(
                f"classes={classes!r} differs from the earlier {self.targets.classes_!r}."
            )
        codes = self.targets.encode(y, params.missing_label, unseen=None)
        return y, self.completed(check_lengths(n_rows, codes), self.rules)

    def _learn_targets(self, y: object, names: object) -> None:
        params = self.params
        self.targets = learn_targets(y, names, params.missing_label, self.rules)

    def _learn_named_classes(self, names: Any) -> None:
        named = (x for feature in self.features for x in feature.named_classes())
        classes = list(dict.fromkeys(named if names is None else names))
        if len(classes) < 2:
            raise ValueError(
                f"Without y, the classes are those that the rules name, which are only "
                f"{classes}. List all in label_names, or in class_shares."
            )
        self._learn_targets(classes, names)

    def split(self, given: FitArguments) -> Split:
        params = self.params
        is_fresh = self.inputs is None
        split = super().split(given)
        if is_fresh and params.label_names is None and given.classes is None:
            table = cast(Table, split.labelled)
            refuse_mark_as_class(
                self.targets,
                table.only(np.arange(table.targets.shape[0])),
                params.missing_label,
                given,
            )
        return split

    def fit_loss(self, head: ClassHead, labelled: Table) -> TaskLoss:
        if self.params.class_weight is None:
            return head.loss
        weights = class_weights(self.params.class_weight, labelled, self.targets)
        padding = (0, 0), (0, head.n_parts - weights.shape[1])
        return replace(
            head.loss, class_weights=np.pad(weights, padding, constant_values=1)
        )

    def scope(self) -> Scope:
        return Scope(self.targets.labels)

    def new_valid(
        self, rules: BoundRules, unsummed: list[str] | None = None
    ) -> ValidOutputs:
        return self.targets.valid(rules, unsummed)

    def head_of(self, valid: ValidOutputs, choices: Choices) -> ClassHead:
        targets = self.targets
        classes = targets.class_names if isinstance(targets, ClassTargets) else None
        loss = self._loss(unit_cost(self.params.cost, classes))
        return replace(targets.head(valid, choices, self.params.threshold), loss=loss)


def _has_no_label(y: object, missing_label: Hashable) -> bool:
    is_flat = len(getattr(y, "shape", ())) < 2
    return y is None or (is_flat and not known_items(y, missing_label)[1].any())
