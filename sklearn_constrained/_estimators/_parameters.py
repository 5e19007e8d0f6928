"""The parameters that all estimators share, and their nested forms."""

import os
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import torch
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, Options, RealNotInt, StrOptions

from ..structures import RESCALINGS

POSITIVE = Interval(Real, 0, None, closed="neither")
_COUNT = Interval(Integral, 1, None, closed="left")
_NESTED_DICTS = {"module": "module_params", "optimizer": "optimizer_params"}


class SharedParameters(BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "constraints": [callable, str, list, tuple, None],
        "warmup": [
            StrOptions({"auto"}),
            Interval(Integral, 0, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="left"),
        ],
        "d": [Interval(Integral, 0, None, closed="left")],
        "beta": [Interval(Real, 0, None, closed="left")],
        "alpha_w": [POSITIVE],
        "alpha_lambda": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "output_space": [StrOptions({"all", "valid"})],
        "self_training": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "rescaling": [StrOptions(set(RESCALINGS)), None],
        "cost": [POSITIVE, "array-like", None],
        "slack_search": [StrOptions({"hull", "exact"})],
        "inference": [StrOptions({"argmax", "constrained"})],
        "inference_time_limit": [POSITIVE, None],
        "module": [callable, None],
        "module_params": [dict, None],
        "optimizer": [callable, StrOptions({"auto"})],
        "optimizer_params": [dict, None],
        "average": ["boolean", StrOptions({"auto"})],
        "early_stopping": ["boolean"],
        "scoring": [str, callable, None],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [_COUNT],
        "max_epochs": [_COUNT, StrOptions({"auto"})],
        "batch_size": [_COUNT, Options(Integral, {-1}), StrOptions({"auto"})],
        "max_grad_norm": [POSITIVE, None],
        "warm_start": ["boolean"],
        "checkpoint_dir": [str, os.PathLike, None],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def _store(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update(
            {name: arguments[name] for name in self._get_param_names()}
        )

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including ``module__NAME`` and ``optimizer__NAME``.

        Those two kinds are written into a copy of ``module_params`` or
        ``optimizer_params``.

        Parameters
        ----------
        **params : dict
            The new values.

        Returns
        -------
        self : object
        """
        nested = {
            key: params.pop(key)
            for key in list(params)
            if key.partition("__")[0] in _NESTED_DICTS and "__" in key
        }
        super().set_params(**params)
        for key, value in nested.items():
            prefix, _, name = key.partition("__")
            target = _NESTED_DICTS[prefix]
            setattr(self, target, {**(getattr(self, target) or {}), name: value})
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add nested ones, such as ``module__NAME``.

        Returns
        -------
        params : dict
        """
        params = super().get_params(deep)
        for prefix, target in _NESTED_DICTS.items():
            if deep and isinstance(params[target], dict):
                params |= {f"{prefix}__{k}": v for k, v in params[target].items()}
        return params
