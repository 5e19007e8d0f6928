"""Pickles that hold plain data and the user's own objects, and no private class."""

import pickle
import warnings
from typing import Any

import cloudpickle
import numpy as np
import torch

from .._training._dual import Dual, Schedule
from .._training._net import PrimalDualNet
from .._training._randomness import borrowed_generator
from ..constraints._protocol import Setting
from ..constraints._rule_set import RuleSet
from ._arguments import is_available

FORMAT_VERSION = 1
# These may hold lambdas or classes from a notebook, which only cloudpickle can store.
_USER_OBJECTS = (
    "constraints", "module", "module_params", "optimizer", "callbacks", "scoring", "_architecture"
)  # fmt: skip


def convert(value: Any, kind: type, function: Any) -> Any:
    """Apply `function` to each item of type `kind` in nested dicts, lists and tuples."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: convert(item, kind, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(convert(v, kind, function) for v in value)
    return value


def net_state(net: PrimalDualNet) -> dict[str, Any]:
    """Describe a net by NumPy arrays and built-in types, which outlive torch versions."""
    state = {"weights": net.module_.state_dict(), **net.progress()}
    for key in ("weights", "optimizer", "average"):
        state[key] = convert(state[key], torch.Tensor, lambda t: t.detach().cpu().numpy())
    return state


def restore_net(estimator: Any, state: dict[str, Any]) -> None:
    """Give an estimator that has its schema the net that `net_state` described."""
    state = dict(state)
    for key in ("weights", "optimizer", "average"):
        state[key] = convert(state[key], np.ndarray, torch.tensor)
    if not is_available(estimator.device):
        warnings.warn(
            f"device={estimator.device!r} is not available, so the model was loaded "
            "with device='cpu'.",
            stacklevel=2,
        )
        estimator.device = "cpu"
    with borrowed_generator("cpu"):
        module = estimator._new_module(None)
    Dual.reset(module, len(estimator.constraint_names_))
    module.load_state_dict(state["weights"])
    outputs = estimator._outputs()
    estimator.net_ = PrimalDualNet(
        module.eval(),
        outputs,
        rules=RuleSet(None, Setting(outputs.labels)),
        schedule=Schedule(),
        average=state["average"] is not None,
        optimizer=estimator.optimizer,
        device=estimator.device,
        verbose=0,
    ).initialize()
    estimator.net_.load_progress(state, with_dual=True)


class PickleMixin:
    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        net = attributes.pop("net_", None)
        objects = {name: attributes.pop(name) for name in _USER_OBJECTS if name in attributes}
        return {
            "format_version": FORMAT_VERSION,
            "attributes": attributes,
            "objects": cloudpickle.dumps(objects),
            "net": None if net is None else net_state(net),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"This pickle has format version {state['format_version']}, newer than "
                f"{FORMAT_VERSION}. Upgrade sklearn-constrained to open it."
            )
        # Parameters that came after the pickle was made take their defaults.
        type(self).__init__(self)
        vars(self).update(state["attributes"], **pickle.loads(state["objects"]))
        if state["net"] is not None:
            restore_net(self, state["net"])
