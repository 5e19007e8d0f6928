"""How the classifier reads y."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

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
from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.class_weights import class_weights
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.learn_targets import completed, learn_targets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.classifier.unlabelled_mark import refuse_mark_as_class
from sklearn_constrained._tasks.tables.network import TableParams
from sklearn_constrained._tasks.tables.task import TableTask, check_lengths
from sklearn_constrained._utils.names import abridged
from sklearn_constrained._utils.types import Codes, Threshold

_WITHOUT_Y = (
    " To learn from the rules alone, give label_names, and neither rescaling nor a number "
    "as alpha_lambda."
)


class ClassParams(TableParams):
    class_weight: object
    threshold: Threshold
    missing_label: Hashable


class ClassTask(TableTask):
    params: ClassParams
    targets: TableTargets
    head_params = (*Task.head_params, "threshold", "rate_confidence", "group_aware")
    _n_unknown = staticmethod(unknown_counts)

    def public_attributes(self) -> dict[str, object]:
        return {
            "classes_": self.targets.classes_,
            "label_names_": self.targets.labels.keys,
        }

    def _encode(self, y: object) -> Codes:
        return self.targets.encode(y, self.params.missing_label, unseen=-1)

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
            if not table.known_shares().any():
                known = abridged(list(self.targets.labels.keys))
                raise ValueError(
                    f"y_val has none of the classes of y, which are {known}."
                )
        return table

    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[object, object]:
        params = self.params
        mark = params.missing_label
        classes: Any = given.classes
        if self.does_without_labels and _has_no_label(given.y, mark):
            if is_fresh:
                self.targets = self._targets_without_y(classes)
            return None, self._unknown_codes(n_rows)
        hint = _WITHOUT_Y * bool(self.rules)
        y = one_column(required(self.name, given.y, hint))
        classes = classes if _is_flat(y) else None
        if is_fresh:
            names = classes if params.label_names is None else params.label_names
            self.targets = learn_targets(y, names, mark, self.rules)
        targets = self.targets
        is_repeated = not is_fresh and classes is not None
        if is_repeated and set(classes) - {mark} != set(targets.classes_):
            raise ValueError(
                f"classes={classes!r} differs from the earlier {targets.classes_!r}."
            )
        codes = targets.encode(y, mark, unseen=None)
        return y, self.completed(check_lengths(n_rows, codes), self.rules)

    def _targets_without_y(self, given_classes: object) -> TableTargets:
        """Take the classes from `label_names`, or else those that the rules name."""
        params = self.params
        names: Any = given_classes if params.label_names is None else params.label_names
        if isinstance(names, Mapping) and any(map(np.ndim, names.values())):
            by_output = [np.unique(list(x)) for x in names.values()]
            if not all(map(len, by_output)):
                raise ValueError(
                    f"Each output needs its classes, got label_names={names!r}."
                )
            return SeveralClassTargets(
                names=list(names), columns=None, classes=by_output
            )
        named = (x for feature in self.features for x in feature.named_classes())
        classes = list(dict.fromkeys(named if names is None else names))
        if len(classes) < 2:
            raise ValueError(
                f"Without y, the classes are those that the rules name, which are only "
                f"{classes}. List all in label_names, or in class_shares."
            )
        return learn_targets(classes, names, params.missing_label, self.rules)

    def _unknown_codes(self, n_rows: int) -> Codes:
        targets = self.targets
        if isinstance(targets, SeveralClassTargets):
            return np.full((n_rows, len(targets.names)), -1)
        if not isinstance(targets, ClassTargets):
            raise ValueError("y can be None only for a model that predicts classes.")
        return np.full(n_rows, -1)

    def split(self, given: FitArguments) -> Split:
        params = self.params
        is_fresh = self.inputs is None
        split = super().split(given)
        if is_fresh and params.label_names is None and given.classes is None:
            codes = split.labelled.targets
            refuse_mark_as_class(self.targets, codes, params.missing_label, given)
        return split

    def fit_loss(self, head: ClassHead, labelled: Table) -> TaskLoss:
        class_weight = self.params.class_weight
        if class_weight is None:
            return head.loss
        weights = class_weights(class_weight, labelled, self.targets)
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


def _is_flat(y: object) -> bool:
    return len(getattr(y, "shape", ())) < 2


def _has_no_label(y: object, missing_label: Hashable) -> bool:
    if y is None or missing_label is None:
        return y is None
    return _is_flat(y) and not known_items(y, missing_label)[1].any()
