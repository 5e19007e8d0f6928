"""What a fit and a prediction ask of an estimator's kind of data."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import nn

from sklearn_constrained._core.head import Choices, Outputs
from sklearn_constrained._core.loss import TaskLoss, typical_cost
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.record import FitRecord
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.settings import held_out_share
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.splitting import hold_out
from sklearn_constrained._methods.hinge import Hinge


class FitArguments(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: Any
    X_unlabeled: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight: Any = None
    classes: Any = None
    is_partial: bool = False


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
    """Reads X and y, and builds the module and its outputs. A first fit sets the records."""

    # The estimator's name, for errors.
    name: str
    params: Params
    record: FitRecord
    # The values at the first fit of the parameters that shaped the network.
    architecture: dict[str, Any]
    inputs: Any = None
    targets: Any = None
    # The user's preprocessor, fitted.
    transformer: Any = None

    # What a label belongs to.
    unit: ClassVar[str]
    # The parameters that a warm start must find unchanged, and those that `new_outputs` reads.
    architecture_params: ClassVar[tuple[str, ...]] = (
        "module",
        "module_params",
        "label_names",
    )
    output_params: ClassVar[tuple[str, ...]] = (
        "constraints", "rescaling", "slack_search", "cost", "output_space", "inference",
        "inference_time_limit",
    )  # fmt: skip

    @abstractmethod
    def split(self, given: FitArguments) -> Split:
        """Check, encode and divide the training data. A first fit learns the records too."""

    @abstractmethod
    def samples(self, X: Any, y: Any = None, name: str = "X") -> Samples:
        """Check and encode data. Targets that training lacked become unknown."""

    def other_samples(self, labelled: Any, X: Any, y: Any, name: str) -> Samples:
        """Encode unlabelled or validation data, and check them against `labelled`."""
        return self.samples(X, y, name)

    @abstractmethod
    def new_module(self, samples: Samples | None) -> nn.Module:
        """Build the module; with `samples`, for a fresh fit on them."""

    def continued_module(self, module: nn.Module) -> nn.Module:
        return copy.deepcopy(module)

    @abstractmethod
    def new_outputs(self) -> Outputs: ...

    @abstractmethod
    def public_attributes(self) -> dict[str, object]:
        """Return the fitted attributes that tell of the targets, such as `classes_`."""

    @abstractmethod
    def resolved(self) -> dict[str, object]:
        """Return the entries of `settings_` that the records hold, such as the module."""

    def facts(self) -> dict[str, Any]:
        """Return the fields of `Facts` that only some tasks have."""
        return {}

    def check_outputs(self, outputs: Outputs) -> None:  # noqa: B027
        """Raise if the fitted module cannot keep a promise of the present rules."""

    def fit_loss(self, outputs: Outputs, labelled: Any) -> None:  # noqa: B027
        """Weigh the classes in the loss, or warn of targets that it cannot reach."""

    def bind_rules(
        self, outputs: Outputs, samples: Samples, *, is_new: bool
    ) -> RuleSet:
        context = samples.flat_context(samples.rows)
        scope = Scope(
            outputs.labels, outputs.unit, self.record.groups, context, is_new=is_new
        )
        return RuleSet(self.params.constraints, scope)

    def parameter_groups(self) -> list[Any]:
        """List the weights that have options of their own, as skorch takes them."""
        return []

    def while_training(
        self, net: PrimalDualNet, labelled: Any
    ) -> AbstractContextManager[None]:
        return nullcontext()

    @property
    def output_space(self) -> str:
        chosen = "valid" if self.record.on_valid else "all"
        return (
            chosen if self.params.output_space == "auto" else self.params.output_space
        )

    def _held_out(
        self,
        rows: np.ndarray,
        given: FitArguments,
        *,
        may_calibrate: bool,
        strata: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Divide the labelled rows into those that train, and those that are held out."""
        share = held_out_share(
            self.params,
            self.unit,
            len(rows),
            has_validation=given.X_val is not None,
            may_calibrate=may_calibrate,
        )
        return (
            hold_out(rows, share, self.record.seed, strata)
            if share
            else (rows, rows[:0])
        )

    def _in_units(self, costs: float | np.ndarray) -> float | np.ndarray:
        """Divide the costs by their median, lest their scale reweigh a slack loss."""
        is_slack = self.params.rescaling in ("slack", "slack-margin")
        return (
            costs / typical_cost(costs)
            if is_slack and self.record.has_unit_costs
            else costs
        )

    def _choices(self, cost: float | np.ndarray) -> Choices:
        params = self.params
        rescaling = self.params.rescaling
        hinge = Hinge(rescaling, params.slack_search == "exact") if rescaling else None
        return Choices(
            params.constraints,
            TaskLoss(hinge, self._in_units(cost)),
            on_valid=self.output_space == "valid",
            unsummed=self.record.unsummed,
            enforces=params.inference != "argmax" or params.output_space == "valid",
            time_limit=params.inference_time_limit,
            may_settle=params.inference == "auto",
            enforces_functions=params.inference == "constrained",
        )
