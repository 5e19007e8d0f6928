"""What a fit and a prediction ask of an estimator's kind of data."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from sklearn.utils import Bunch
from torch import nn

from sklearn_constrained._core.feature import Feature, FitArguments, RawRows
from sklearn_constrained._core.head import Choices, Guarantees, Head
from sklearn_constrained._core.loss import TaskLoss, typical_cost
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.record import FitRecord
from sklearn_constrained._core.rules.bound_rules import BoundRules, bind
from sklearn_constrained._core.rules.enforcing import Enforcer
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.settings import Settings, unless_given
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import BatchSize, Samples
from sklearn_constrained._data.copies import apart, originals
from sklearn_constrained._data.splitting import hold_out
from sklearn_constrained._methods.hinge import Hinge


class Split(NamedTuple):
    """The samples of X, encoded and divided."""

    labelled: Samples
    held_out: Samples
    # Those of whose targets nothing is known, and those of `labelled` of which only some are.
    unlabelled: Samples
    partly_labelled: Samples
    # Returns some rows of X and y as the user gave them.
    raw: Callable[[np.ndarray], tuple[object, object]]


@dataclass
class Task(ABC):
    """Reads X and y, and builds the module and its head. A first fit sets the records."""

    params: Params
    feature_kinds: Sequence[type[Feature]]
    record: FitRecord
    # The values at the first fit of the parameters that shaped the network.
    architecture: dict[str, Any]
    inputs: Any = None
    targets: Any = None
    # The user's preprocessor, fitted.
    transformer: object = None

    # The parameters that a warm start must find unchanged, and those that the head reads.
    architecture_params: ClassVar[tuple[str, ...]] = (
        "module",
        "module_params",
        "label_names",
    )
    head_params: ClassVar[tuple[str, ...]] = (
        "constraints", "rescaling", "slack_search", "cost", "output_space", "inference",
        "inference_time_limit",
    )  # fmt: skip

    @property
    def name(self) -> str:
        """The estimator's name, for errors."""
        return type(self.params).__name__

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.params.constraints)

    @cached_property
    def all_features(self) -> list[Feature]:
        return [kind(self.params, self.rules) for kind in self.feature_kinds]

    @cached_property
    def features(self) -> list[Feature]:
        return [x for x in self.all_features if x.applies()]

    @abstractmethod
    def split(self, given: FitArguments) -> Split:
        """Check, encode and divide the training data. A first fit learns the records too."""

    @abstractmethod
    def samples(self, X: object, y: object = None, name: str = "X") -> Samples:
        """Check and encode data. Targets that training lacked become unknown."""

    def other_samples(
        self, labelled: Samples, X: object, y: object, name: str
    ) -> Samples:
        """Encode unlabelled or validation data, and check them against `labelled`."""
        return self.samples(X, y, name)

    def raw_rows(self, X: object, labelled: Samples) -> RawRows:
        return RawRows(lambda: originals(X, labelled.targets), list)

    def _held_out(
        self,
        rows: np.ndarray,
        given: FitArguments,
        *,
        may_calibrate: bool,
        strata: np.ndarray | None = None,
        codes: object = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Divide the labelled rows into those that train, and those that are held out.

        The same rows serve early stopping and all features. With the `codes` of a table, copies
        of a row stay on one side.
        """
        is_given = given.X_val is not None
        stops = self.params.early_stopping
        share = self.params.validation_fraction if stops and not is_given else 0
        for feature in self.features if may_calibrate else ():
            needed = feature.held_out_share(len(rows), has_validation=is_given or stops)
            share = max(share, needed)
        if not share:
            return rows, rows[:0]
        parts = hold_out(rows, share, self.record.seed, strata)
        return parts if codes is None else apart(*parts, originals(given.X, codes))

    @abstractmethod
    def batch_size(self, labelled: Samples) -> BatchSize:
        """Return the size of a step for `batch_size="auto"`."""

    @abstractmethod
    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        """Set the task's defaults, such as the epochs."""

    @property
    def optimizer(self) -> Callable[..., torch.optim.Optimizer]:
        return unless_given(self.params.optimizer, torch.optim.Adam)

    def optimizer_params(self, settings: Settings) -> dict[str, object]:
        return dict(self.params.optimizer_params or {})

    @abstractmethod
    def new_module(self, samples: Samples | None) -> nn.Module:
        """Build the module; with `samples`, for a fresh fit on them."""

    def continued_module(self, module: nn.Module) -> nn.Module:
        return copy.deepcopy(module)

    def while_training(
        self, net: PrimalDualNet, labelled: Samples
    ) -> AbstractContextManager[None]:
        return nullcontext()

    @abstractmethod
    def scope(self) -> Scope:
        """Return what rules know of the outputs."""

    @abstractmethod
    def new_valid(
        self, rules: BoundRules, unsummed: list[str] | None = None
    ) -> Guarantees:
        """Return the outputs under some rules, of which an earlier fit left `unsummed`."""

    @abstractmethod
    def head_of(self, valid: Any, choices: Choices) -> Head: ...

    def bare_head(self) -> Head:
        """Return a head that knows no rule."""
        return self.head_of(self.new_valid(bind((), self.scope())), Choices())

    def new_head(self, valid: Guarantees) -> Head:
        """Return the head under the present parameters, as the features shape it."""
        head = self.head_of(valid, self._choices())
        if self.params.inference == "constrained":
            valid.refuse_unenforced()
        for feature in self.features:
            head = feature.shape(head, self.inputs)
        return head

    def _choices(self) -> Choices:
        params = self.params
        functions = self.rules.functions if params.inference == "constrained" else ()
        return Choices(
            self.rules,
            Enforcer(bind(functions, self.scope()).rules),
            on_valid=self.output_space == "valid",
            enforces=params.inference != "argmax" or params.output_space == "valid",
            time_limit=params.inference_time_limit,
            may_settle=params.inference == "auto",
        )

    def bind_rules(self, labelled: Samples, *, is_new: bool) -> BoundRules:
        """Bind all rules, and check them against the columns of the training data."""
        context = labelled.flat_context(labelled.rows)
        scope = replace(
            self.scope(), groups=self.record.groups, context=context, is_new=is_new
        )
        return bind(self.rules, scope)

    def settle(self, rules: BoundRules, valid: Guarantees, *, on_valid: bool) -> None:
        """Record what later predictions must know of a fit's rules and its output space."""
        unsummed = valid.unsummed if on_valid else None
        self.record = replace(
            self.record, groups=rules.scope.groups, on_valid=on_valid, unsummed=unsummed
        )

    def fit_loss(self, head: Any, labelled: Any) -> TaskLoss:
        """Return the loss for some training samples, such as with their class weights."""
        return head.loss

    def _loss(self, cost: float | np.ndarray) -> TaskLoss:
        params = self.params
        if params.rescaling is None:
            return TaskLoss(None, cost)
        hinge = Hinge(params.rescaling, exact=params.slack_search == "exact")
        return TaskLoss(hinge, self._in_units(cost))

    def _in_units(self, costs: float | np.ndarray) -> float | np.ndarray:
        """Divide the costs by their median, lest their scale reweigh a slack loss."""
        is_slack = self.params.rescaling in ("slack", "slack-margin")
        if is_slack and self.record.has_unit_costs:
            return costs / typical_cost(costs)
        return costs

    @property
    def output_space(self) -> str:
        return unless_given(
            self.params.output_space, "valid" if self.record.on_valid else "all"
        )

    @abstractmethod
    def public_attributes(self) -> dict[str, object]:
        """Return the fitted attributes that tell of the targets, such as `classes_`."""

    def shown_settings(self, stored: Mapping[str, object]) -> Bunch:
        """Return `settings_`: what a fit has `stored`, and what the records tell."""
        live: dict[str, object] = {
            "inference": self.params.inference,
            "optimizer": self.optimizer,
        }
        if self.record.random_state is not None:
            live["random_state"] = self.record.random_state
        return Bunch(**{**stored, **live, **self.resolved()})

    @abstractmethod
    def resolved(self) -> dict[str, object]:
        """Return the entries of `settings_` that the records hold, such as the module."""
