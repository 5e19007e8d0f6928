"""Pickles that hold plain data and the user's own objects, and no private class."""

import io
import pickle
import pkgutil
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
import torch
from sklearn.base import MetaEstimatorMixin
from torch import Tensor, nn

from sklearn_constrained._core.training.averaging import WeightAverage
from sklearn_constrained._core.training.criterion import Criterion
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.randomness import spared_generator
from sklearn_constrained._storage.archive import FORMAT_VERSION, check_version, convert
from sklearn_constrained._storage.migration import upgrade, upgrade_restored
from sklearn_constrained._storage.records import (
    plain_attributes,
    with_converted,
    with_records,
)
from sklearn_constrained._utils.arrays import to_numpy
from sklearn_constrained._utils.devices import is_available, own_device
from sklearn_constrained._utils.public import ADDRESSES

# These may hold lambdas or classes from a notebook, which only cloudpickle can store.
USER_OBJECTS = (
    "constraints", "module", "module_params", "optimizer", "optimizer_params",
    "callbacks", "scoring", "_architecture", "preprocessor", "_transformer",
    "_fitted_under",
)  # fmt: skip
_WITH_TENSORS = ("weights", "dual", "optimizer", "average")


def net_state(net: PrimalDualNet) -> dict[str, object]:
    """Describe a net by NumPy arrays and built-in types, which outlive torch versions."""
    state = {"weights": net.module_.state_dict(), **net.progress()}
    return with_converted(state, _WITH_TENSORS, lambda x: convert(x, Tensor, to_numpy))


def with_tensors(state: dict[str, object]) -> dict[str, Any]:
    return with_converted(
        state, _WITH_TENSORS, lambda x: convert(x, np.ndarray, torch.tensor)
    )


def load_weights(module: nn.Module, weights: dict[str, Any]) -> None:
    present = module.state_dict()
    sparse_ones = (
        name for name in weights if name in present and present[name].is_sparse
    )
    try:
        module.load_state_dict(
            weights | {name: weights[name].to_sparse() for name in sparse_ones}
        )
    except RuntimeError as error:
        raise ValueError(f"The stored weights do not fit `module`. {error}") from None


def restore_net(
    estimator: Any,
    state: dict[str, Any],
    budget: AbstractContextManager[object] | None = None,
) -> None:
    """Give an estimator that has its records the net that `net_state` described."""
    state = with_tensors(state)
    device = estimator.device
    if not is_available(device):
        warnings.warn(
            f"device={device!r} is not available, so the model was loaded "
            "with device='cpu'.",
            stacklevel=2,
        )
        estimator.device = device = "cpu"
    task = estimator._task
    with spared_generator(), budget or nullcontext():
        module = task.new_module(None)
        load_weights(module, state["weights"])
    average = state["average"]
    callbacks = []
    if average:
        callbacks = [("averaging", WeightAverage(module, predicts=average["predicts"]))]
    scope = replace(task.scope(), groups=task.record.groups)
    estimator.net_ = net = PrimalDualNet(
        module.eval(),
        Criterion(estimator, estimator.constraint_names_, scope, module),
        head=task.bare_head(),
        callbacks=callbacks,
        max_epochs=0,
        device=own_device(device),
        verbose=0,
    ).initialize()
    net.load_progress(state, with_dual=True)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        if isinstance(value, type) and value in ADDRESSES:
            return pkgutil.resolve_name, (ADDRESSES[value],)
        return super().reducer_override(value)


def dump_objects(objects: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(objects)
    return buffer.getvalue()


def pickled_state(estimator: object) -> dict[str, object]:
    attributes = plain_attributes(estimator)
    net = attributes.pop("net_", None)
    objects = {
        name: attributes.pop(name) for name in USER_OBJECTS if name in attributes
    }
    return {
        "format_version": FORMAT_VERSION,
        "attributes": attributes,
        "objects": dump_objects(objects),
        "net": None if net is None else net_state(net),
    }


def restore_pickle(estimator: object, state: dict[str, Any]) -> None:
    version = state["format_version"]
    check_version(version, "This pickle")
    objects = pickle.loads(state["objects"])
    # Before format version 5, a wrapper stored its rules alone, and no entry for a net.
    attributes = state["attributes"] | (
        objects if "net" in state else {"constraints": objects}
    )
    net = state.get("net")
    upgrade(version, attributes, net, type(...))
    ours = next(kind for kind in type(estimator).__mro__ if kind in ADDRESSES)
    vars(estimator).update(vars(with_defaults(ours)), **with_records(attributes))
    if net is not None:
        restore_net(estimator, net)
    upgrade_restored(version, estimator)


def with_defaults(kind: Any) -> Any:
    """Make an estimator, so that parameters that came after a model was stored have values."""
    return (
        kind(None, constraints=None) if MetaEstimatorMixin in kind.__mro__ else kind()
    )
