"""What the estimators' parameters may be."""

import functools
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import TypeVar, cast

import torch
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import (
    Interval,
    Options,
    RealNotInt,
    StrOptions,
)

from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._logic.conditions.column import _Comparison
from sklearn_constrained._methods.slack_search import RESCALINGS
from sklearn_constrained._utils.types import (
    Cost,
    Device,
    FilePath,
    LabelNames,
    ModuleMaker,
    OptimizerMaker,
    RandomSeed,
    Scoring,
)

POSITIVE = Interval(Real, 0, None, closed="neither")
RULES = [callable, _Comparison, str, list, tuple, Mapping, None]
THRESHOLD = [Interval(Real, 0, 1, closed="neither"), Mapping, "array-like"]
LABEL_NAMES = ["array-like", Mapping, None]
COLUMNS: list[object] = ["array-like", str, int, None]
COUNT = Interval(Integral, 1, None, closed="left")
# The prefixes of nested parameters, and the dict that holds those of each.
NESTED = {"module": "module_params", "optimizer": "optimizer_params"}
_FOR_SKORCH = {
    "lr": "alpha_w",
    "criterion": "rescaling, cost and class_weight, or a Lagrangian in a net of your own",
    "train_split": "early_stopping with validation_fraction, or X_val and y_val in fit",
    "iterator_train": "batch_size; training always shuffles",
    "iterator_valid": "batch_size; validation is batched by itself",
    "history": "history_",
    "module_": "net_.module_",
}

SHARED_PARAMETERS: dict[str, list[object]] = {
    "constraints": RULES,
    "warmup": [
        StrOptions({"auto"}),
        Interval(Integral, 0, None, closed="left"),
        Interval(RealNotInt, 0, 1, closed="left"),
    ],
    "d": [Interval(Integral, 0, None, closed="left")],
    "beta": [Interval(Real, 0, None, closed="left")],
    "alpha_w": [POSITIVE],
    "alpha_lambda": [
        StrOptions({"auto", "adaptive"}),
        Interval(Real, 0, None, closed="left"),
    ],
    "output_space": [StrOptions({"auto", "all", "valid"})],
    "penalize": [StrOptions({"auto", "all", "unenforced"})],
    "label_names": LABEL_NAMES,
    "inference": [StrOptions({"auto", "argmax", "constrained"})],
    "module": [callable, None],
    "module_params": [dict, None],
    "optimizer": [callable, StrOptions({"auto"})],
    "optimizer_params": [dict, None],
    "average": ["boolean", StrOptions({"auto"})],
    "early_stopping": ["boolean"],
    "scoring": [str, callable, None],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "n_iter_no_change": [COUNT],
    "max_epochs": [COUNT, StrOptions({"auto"})],
    "batch_size": [COUNT, Options(Integral, {-1}), StrOptions({"auto"})],
    "max_grad_norm": [POSITIVE, None],
    "warm_start": ["boolean"],
    "checkpoint_dir": [str, os.PathLike, None],
    "callbacks": [list, tuple, None],
    "device": [str, torch.device],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
}


# Those of the estimators whose outputs are discrete.
SEARCH_PARAMETERS: dict[str, list[object]] = {
    "rescaling": [StrOptions(set(RESCALINGS)), None],
    "cost": [POSITIVE, "array-like", None],
    "slack_search": [StrOptions({"hull", "exact"})],
    "inference_time_limit": [POSITIVE, None],
}


class Params:
    """The parameters of all neural estimators. A task's subclass declares its further ones."""

    # Only some of the estimators have these.
    rescaling: str | None = None
    cost: Cost = None
    slack_search: str = "hull"
    inference_time_limit: float | None = None

    def __init__(
        self,
        *,
        constraints: Constraints,
        warmup: float | str,
        d: int,
        beta: float,
        alpha_w: float,
        alpha_lambda: float | str,
        inference: str,
        module: ModuleMaker,
        module_params: dict[str, object] | None,
        optimizer: OptimizerMaker,
        optimizer_params: dict[str, object] | None,
        average: bool | str,
        early_stopping: bool,
        scoring: Scoring,
        validation_fraction: float,
        n_iter_no_change: int,
        max_epochs: int | str,
        batch_size: int | str,
        max_grad_norm: float | None,
        warm_start: bool,
        checkpoint_dir: FilePath | None,
        callbacks: list[object] | None,
        device: Device,
        random_state: RandomSeed,
        verbose: int,
        label_names: LabelNames,
        output_space: str,
        penalize: str,
    ) -> None:
        self.constraints = constraints
        self.warmup = warmup
        self.d = d
        self.beta = beta
        self.alpha_w = alpha_w
        self.alpha_lambda = alpha_lambda
        self.inference = inference
        self.module = module
        self.module_params = module_params
        self.optimizer = optimizer
        self.optimizer_params = optimizer_params
        self.average = average
        self.early_stopping = early_stopping
        self.scoring = scoring
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.max_grad_norm = max_grad_norm
        self.warm_start = warm_start
        self.checkpoint_dir = checkpoint_dir
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.label_names = label_names
        self.output_space = output_space
        self.penalize = penalize


_Init = TypeVar("_Init", bound=Callable[..., None])


def is_nested(name: str) -> bool:
    return "__" in name and name.partition("__")[0] in (*NESTED, "callbacks")


def refuse_skorch_name(name: str, error: type[Exception]) -> None:
    """Raise for a name of skorch's, and tell what takes its place."""
    if advice := _FOR_SKORCH.get(name.partition("__")[0]):
        raise error(f"{name} is skorch's name. Use {advice}.")


def takes_nested(init: _Init) -> _Init:
    """Accept `module__NAME=` as skorch does, outside of the signature that `clone` reads."""

    @functools.wraps(init)
    def with_nested(self: BaseEstimator, **params: object) -> None:
        for name in params:
            refuse_skorch_name(name, TypeError)
        nested = {name: params.pop(name) for name in list(filter(is_nested, params))}
        init(self, **params)
        self.set_params(**nested)

    return cast(_Init, with_nested)
