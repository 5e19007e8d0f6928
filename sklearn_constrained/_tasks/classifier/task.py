"""How the classifier reads y."""

import itertools
from collections.abc import Hashable
from typing import Any, cast

import numpy as np

from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.checks import refuse_mark_as_class
from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.rules import has_rule, list_rules, unwrap
from sklearn_constrained._core.task import FitArguments, Split, Task
from sklearn_constrained._data.tables.raw_targets import (
    known_items,
    one_column,
    unknown_counts,
)
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._features.heuristics.class_shares import ClassShares
from sklearn_constrained._features.heuristics.rules import Usually, labels_named
from sklearn_constrained._features.taxonomy.hierarchy import Hierarchy
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._logic.inequalities import LogicRule
from sklearn_constrained._methods.hinge import unit_cost
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.class_weights import class_weights
from sklearn_constrained._tasks.classifier.head import table_outputs
from sklearn_constrained._tasks.classifier.learn_targets import learn_targets
from sklearn_constrained._tasks.label_head import LabelOutputs
from sklearn_constrained._tasks.tables.task import TableTask, check_lengths
from sklearn_constrained._utils.types import Codes


class LabelTask(TableTask):
    unit = "sample"
    output_params = (*Task.output_params, "threshold")

    def public_attributes(self) -> dict[str, object]:
        return {
            "classes_": self.targets.classes_,
            "label_names_": self.targets.labels.keys,
        }

    def _encode(self, y: Any, n_rows: int) -> Codes:
        return check_lengths(
            n_rows, self.targets.encode(y, self.params.missing_label, unseen=-1)
        )

    def _n_unknown(self, codes: Codes) -> np.ndarray:
        return unknown_counts(codes)

    def _strata(self, codes: Codes, rows: np.ndarray) -> np.ndarray | None:
        return codes[rows] if codes.ndim == 1 else None

    def completed(self, codes: Codes) -> Codes:
        """Add the ancestors that gold lacks, since no prediction can be without them."""
        params = self.params
        if params.inference == "argmax" and params.output_space != "valid":
            return codes
        return self.targets.completed(codes, Taxonomy.of(params.constraints))

    def other_samples(self, labelled: Table, X: Any, y: Any, name: str) -> Table:
        table = super().other_samples(labelled, X, y, name)
        if y is not None:
            table.targets = self.completed(table.targets)
        return table

    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[object, object]:
        params = self.params
        if has_rule(params.constraints, Usually) and _has_no_label(
            given.y, params.missing_label
        ):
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
        return y, self.completed(check_lengths(n_rows, codes))

    def _learn_targets(self, y: Any, names: object) -> None:
        params = self.params
        self.targets = learn_targets(y, names, params.missing_label, params.constraints)

    def _learn_named_classes(self, names: Any) -> None:
        named = list[object]()
        for rule in map(unwrap, list_rules(self.params.constraints)):
            if isinstance(rule, Usually | LogicRule) and not isinstance(
                rule, Hierarchy
            ):
                named += labels_named(rule)
        shares = [
            unwrap(x).shares
            for x in list_rules(self.params.constraints)
            if isinstance(unwrap(x), ClassShares)
        ]
        classes = list(
            dict.fromkeys(
                [*named, *itertools.chain(*shares)] if names is None else names
            )
        )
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

    def fit_loss(self, outputs: Outputs, labelled: Table) -> None:
        params = self.params
        if params.class_weight is not None:
            weights = class_weights(params.class_weight, labelled, self.targets)
            n_unweighted = cast(LabelOutputs, outputs).n_parts - weights.shape[1]
            outputs.loss.class_weights = np.pad(
                weights, ((0, 0), (0, n_unweighted)), constant_values=1
            )

    def new_outputs(self) -> LabelOutputs:
        params = self.params
        targets = self.targets
        cost = unit_cost(
            params.cost,
            targets.class_names if isinstance(targets, ClassTargets) else None,
        )
        return self._with_chain(
            table_outputs(targets, self._choices(cost), params.threshold)
        )


def _has_no_label(y: Any, missing_label: Hashable) -> bool:
    is_flat = len(getattr(y, "shape", ())) < 2
    return y is None or (is_flat and not known_items(y, missing_label)[1].any())
