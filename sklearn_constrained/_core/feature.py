"""What a rule or a parameter adds to a fit, through a few hooks."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor, nn

from sklearn_constrained._core.head import Found, Head
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.protocol import BuiltInRule
from sklearn_constrained._core.rules.rules import Rules, is_enforceable, name_of, unwrap
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.forward_pass import Term
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.tables.inputs import TableInputs
from sklearn_constrained._logic.predicate import Predicate

# A rule as it prints, and whatever else the work of a fit on it depends on.
Reliance = tuple[object, ...]


class FitArguments(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: Any
    X_unlabeled: object = None
    X_val: object = None
    y_val: object = None
    sample_weight: object = None
    classes: Any = None
    is_partial: bool = False


class RawRows(NamedTuple):
    """What only X as it came can tell."""

    # For each row, the first that it is a copy of.
    originals: Callable[[], np.ndarray]
    # The positions of the columns that the user's preprocessor drops.
    unread: Callable[[], list[int]]


@dataclass(frozen=True)
class Fit:
    """All that one run of training needs. `replace` makes another, such as one on a fold."""

    data: TrainingData
    head: Head
    settings: Settings
    # Marks the constraints of `rules` that get a multiplier.
    is_penalized: Tensor
    rules: BoundRules
    features: Sequence["Feature"]
    # The record by which the task reads X.
    inputs: Any
    raw: RawRows
    # The user's own callbacks.
    callbacks: Sequence[object]
    # Trains and calibrates a new net.
    train: Callable[["Fit"], PrimalDualNet]
    device: torch.device
    seed: int
    is_partial: bool
    # What the fit that it goes on from has found, and None if it is a first one.
    earlier: Found | None
    verbose: bool
    # The epochs without a better validation score after which training stops.
    patience: int | None
    # Whether that score is the user's `scoring`, and not the loss.
    has_scoring: bool = True
    # Whether a term reads the average of the weights, even if that does not predict.
    needs_average: bool = False
    # For each constraint, the share of its usual strength that the default dual step gives it.
    strengths: Tensor | float = 1.0
    # Gives the weight of the task's own loss.
    label_weight: Callable[[TrainingData], float] = lambda data: 1.0
    # Tells how far a net is from what early stopping puts before any score.
    excess: Callable[[PrimalDualNet], float] = lambda net: 0.0

    @property
    def is_warm_start(self) -> bool:
        return self.earlier is not None


class Feature:
    """A capability of an estimator, which lists its features in order.

    Each fit makes its own instances. It calls the hooks of those that apply, in the order in
    which they stand here. A subclass overrides what it needs.
    """

    # A rule of this kind makes it apply. None means that it always does.
    kind: ClassVar[type | UnionType | None] = None
    # The entry of `head.found` that is dropped once its rules are gone.
    finds: ClassVar[str | None] = None
    # Whether `predict` raises for a rule that it relies on, and that came after the fit.
    needs_fit: ClassVar[bool] = True
    # Whether its terms only teach the labels, so that a fit without the rules has them too.
    teaches_labels: ClassVar[bool] = False
    # Whether it lets a fit do without y.
    replaces_labels: ClassVar[bool] = False
    # Whether it may, given `label_names`. Its `prepare` raises if it turns out not to.
    may_replace_labels: ClassVar[bool] = False

    def __init__(self, params: Any, rules: Rules) -> None:
        self.params = params
        self.rules = rules

    def applies(self) -> bool:
        return self.kind is None or self.rules.count_of(self.kind) > 0

    # Read

    def hidden_columns(self) -> list[Hashable]:
        """List the columns of X that the model must not read."""
        return []

    def named_classes(self) -> list[Hashable]:
        """List the classes that its rules name, for a fit without y."""
        return []

    def held_out_share(self, n_rows: int, *, has_validation: bool) -> float:
        """Return the share of the labelled samples that it needs for `calibrate`."""
        return 0.0

    def plan_inputs(
        self, inputs: TableInputs, new_head: Callable[[], Head]
    ) -> TableInputs:
        """Change how a first fit prepares a table."""
        return inputs

    def shape(self, head: Any, inputs: Any) -> Head:
        """Change the head, such as to shift a decision. Prediction calls this too."""
        return head

    # Resolve

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        """Change the defaults. What the user has given still prevails."""
        return settings

    def prepare(self, fit: Fit) -> Fit:
        """Do what comes once before training, such as further fits."""
        return fit

    # Train

    @staticmethod
    def wrap_module(
        build: Callable[[int], nn.Module], inputs: TableInputs
    ) -> Callable[[int], nn.Module]:
        """Change the function that builds a table's module for a number of scores."""
        return build

    def callbacks(self, fit: Fit) -> list[Callback]:
        """Return skorch callbacks, which run before all others."""
        return []

    def terms(self, fit: Fit, net: PrimalDualNet) -> list[Term]:
        """Return further summands of the loss."""
        return []

    # Calibrate

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        """Return what to add to `head.found`, before each validation and after training."""
        return {}

    def attributes(self) -> dict[str, object]:
        """Return fitted attributes. It is also asked if it does not apply."""
        return {}

    def outcomes(self) -> dict[str, object]:
        """Return entries of `settings_` that later hooks decide. It is always asked too."""
        return {}

    def relies_on(self) -> list[Reliance]:
        """Describe, for each of its rules, what its work in a fit depends on.

        It is also asked if it does not apply.
        """
        return []

    def is_outdated(self, fitted_under: Collection[object]) -> bool:
        """Tell whether what it found must go, given what all features relied on in the fit."""
        return not self.relies_on() and self.finds in fitted_under


class FitOnlyRules(Feature):
    """Notices a built-in rule that came after the fit, and that only a fit can act on."""

    def relies_on(self) -> list[Reliance]:
        rules = self.rules.of_kind(BuiltInRule)
        # One that suits numbers too shapes the network, which its own feature checks.
        return [
            (repr(x),) for x in rules if not (is_enforceable(x) or x._takes_numbers)
        ]


def features_of(estimator: Any) -> list[Feature]:
    """Make an estimator's features under its present rules, or none if those are faulty."""
    try:
        rules = Rules(estimator.constraints)
    except ValueError:
        return []
    return [kind(estimator, rules) for kind in estimator._features]


def relied_on(features: Iterable[Feature]) -> list[object]:
    """Describe what some features rely on, and name what each has found by that."""
    described: list[object] = []
    for feature in features:
        own = feature.relies_on()
        described += [*own, feature.finds] if own and feature.finds else own
    return described


def still_valid(
    found: Found,
    features: Sequence[Feature],
    fitted_under: Collection[object],
    *,
    is_strict: bool = True,
) -> Found:
    """Return what a fit has found, less that of features whose rules are gone.

    Raise where a feature relies on something that it was not `fitted_under`. Unless
    `is_strict`, that is only for one whose findings move predictions.
    """
    for feature in features:
        changed = [x[0] for x in feature.relies_on() if x not in fitted_under]
        if changed and feature.needs_fit and (is_strict or feature.finds):
            raise ValueError(
                f"{changed[0]} acts in the fit. It was added after the fit, or constraints, "
                "threshold, inference or an option of it have changed since. Fit again, or "
                "wrap it in TrainOnly(...) to have it only counted."
            )
    return without_outdated(found, features, fitted_under)


def without_outdated(
    found: Found, features: Iterable[Feature], fitted_under: Collection[object]
) -> Found:
    outdated = {x.finds for x in features if x.is_outdated(fitted_under)}
    return {name: value for name, value in found.items() if name not in outdated}


def enforced_rules(rules: Rules, inference: str = "constrained") -> Reliance:
    """Describe the rules that a decision obeys, whatever their order and their names."""
    built_in = () if inference == "argmax" else rules.enforceable
    functions = rules.functions if inference == "constrained" else ()
    texts = []
    # Two functions may share a name and differ, so these are compared as objects.
    code = list(map(unwrap, functions))
    for rule in map(unwrap, built_in):
        if isinstance(rule, Predicate):
            texts.append(repr(rule.operands))
            code.append(rule.function)
        else:
            texts.append(repr(replace(rule, name=None)))
    return sorted(texts), sorted(code, key=name_of)
