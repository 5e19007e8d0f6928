"""How the classifier reads y."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._inputs import Table, is_bag_of_words
from .._outputs import LabelOutputs, Outputs, table_outputs
from .._targets import (
    ClassTargets,
    Taxonomy,
    class_weights,
    known_items,
    learn_targets,
    one_column,
    unknown_counts,
)
from .._training import TrainingData
from .._utils import Codes
from ..constraints import (
    ClassShares,
    Hierarchy,
    LogicRule,
    RuleSet,
    Usually,
    has_rule,
    labels_named,
    list_rules,
    unwrap,
)
from ..modules import SparseLinear
from ..structures import unit_cost
from ._arguments import required
from ._fit_checks import refuse_mark_as_class
from ._table_task import TableTask, check_lengths
from ._task import Given, Prepared, Task

if TYPE_CHECKING:
    from ._classifier import ConstrainedNeuralClassifier

# In logits. As in an SVM, words then keep learning from texts that are barely right.
_TEXT_MARGIN = 8.0


@dataclass
class LabelTask(TableTask):
    model: "ConstrainedNeuralClassifier"
    output_params = (*Task.output_params, "threshold")

    def _is_linear(self, table: Table) -> bool:
        model = self.model
        is_chosen = (
            model.module_params or model.optimizer_params or model.optimizer != "auto"
        )
        is_default = (
            model.module is None and not is_chosen and is_bag_of_words(table.features)
        )
        return is_default or super()._is_linear(table)

    def training_margin(self, outputs: Outputs) -> float:
        is_plain = self.model.class_weight is None and self.model.rescaling is None
        has_classes = isinstance(self.model._targets, ClassTargets)
        return (
            _TEXT_MARGIN
            if self._module_kind is SparseLinear and has_classes and is_plain
            else 0.0
        )

    def _encode(self, y: Any, n_rows: int) -> Codes:
        return check_lengths(
            n_rows, self.model._targets.encode(y, self.model.missing_label, unseen=-1)
        )

    def _n_unknown(self, codes: Codes) -> np.ndarray:
        return unknown_counts(codes)

    def _strata(self, codes: Codes, rows: np.ndarray) -> np.ndarray | None:
        return codes[rows] if codes.ndim == 1 else None

    def completed(self, codes: Codes) -> Codes:
        """Add the ancestors that gold lacks, since no prediction can be without them."""
        model = self.model
        if model.inference == "argmax" and model.output_space != "valid":
            return codes
        return model._targets.completed(codes, Taxonomy.of(model.constraints))

    def other_samples(self, labelled: Table | None, X: Any, y: Any, name: str) -> Table:
        table = super().other_samples(labelled, X, y, name)
        if y is not None:
            table.targets = self.completed(table.targets)
        return table

    def _training_targets(
        self, given: Given, n_rows: int, *, is_fresh: bool
    ) -> tuple[object, object]:
        model = self.model
        if has_rule(model.constraints, Usually) and _has_no_label(
            given.y, model.missing_label
        ):
            if is_fresh:
                self._learn_named_classes(
                    given.classes if model.label_names is None else model.label_names
                )
            if not isinstance(model._targets, ClassTargets):
                raise ValueError(
                    "y can be None only for a model that predicts one class."
                )
            return None, np.full(n_rows, -1)
        y = one_column(required(model, given.y))
        classes = given.classes if len(getattr(y, "shape", ())) < 2 else None
        if is_fresh:
            names = classes if model.label_names is None else model.label_names
            self._learn_targets(y, names)
        elif classes is not None and set(classes) - {model.missing_label} != set(
            model.classes_
        ):
            raise ValueError(
                f"classes={classes!r} differs from the earlier {model.classes_!r}."
            )
        codes = model._targets.encode(y, model.missing_label, unseen=None)
        return y, self.completed(check_lengths(n_rows, codes))

    def _learn_targets(self, y: Any, names: object) -> None:
        model = self.model
        model._targets = learn_targets(y, names, model.missing_label, model.constraints)
        model.label_names_ = model._targets.labels.keys
        model.classes_ = model._targets.classes_

    def _learn_named_classes(self, names: Any) -> None:
        named = list[object]()
        for rule in map(unwrap, list_rules(self.model.constraints)):
            if isinstance(rule, Usually | LogicRule) and not isinstance(
                rule, Hierarchy
            ):
                named += labels_named(rule)
        shares = [
            unwrap(x).shares
            for x in list_rules(self.model.constraints)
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

    def prepare(
        self, given: Given, *, is_fresh: bool, split_seed: int | None
    ) -> Prepared:
        model, split = (
            self.model,
            super().prepare(given, is_fresh=is_fresh, split_seed=split_seed),
        )
        if is_fresh and model.label_names is None and given.classes is None:
            table = cast(Table, split.labelled)
            refuse_mark_as_class(
                model._targets,
                table.only(np.arange(table.targets.shape[0])),
                model.missing_label,
                given,
            )
        return split

    def set_aside(
        self, data: TrainingData, outputs: Outputs, rules: RuleSet, *, is_partial: bool
    ) -> None:
        model = self.model
        if model.class_weight is not None:
            weights = class_weights(
                model.class_weight, cast(Table, data.labelled), model._targets
            )
            n_unweighted = cast(LabelOutputs, outputs).n_parts - weights.shape[1]
            outputs.loss.class_weights = np.pad(
                weights, ((0, 0), (0, n_unweighted)), constant_values=1
            )
        super().set_aside(data, outputs, rules, is_partial=is_partial)

    def new_outputs(self) -> LabelOutputs:
        model, targets = self.model, self.model._targets
        cost = unit_cost(
            model.cost,
            targets.class_names if isinstance(targets, ClassTargets) else None,
        )
        return table_outputs(targets, model._choices(cost), model.threshold)


def _has_no_label(y: Any, missing_label: Hashable) -> bool:
    is_flat = len(getattr(y, "shape", ())) < 2
    return y is None or (is_flat and not known_items(y, missing_label)[1].any())
