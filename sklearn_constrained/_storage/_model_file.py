"""Model files, which hold no code: of the user's own objects, only the names."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import torch

from .. import constraints as rule_package
from .. import modules as module_package
from .._public import ADDRESSES
from ..constraints._protocol import Parameters
from ..constraints._rule_set import name_of
from ._archive import Path, convert, read_archive, write_archive
from ._pickling import net_state, restore_net


def _classes_in(package: Any, base: type) -> dict[str, type]:
    members = {name: getattr(package, name) for name in package.__all__}
    return {
        n: m for n, m in members.items() if isinstance(m, type) and issubclass(m, base)
    }


# All that a file can name.
_RULES = _classes_in(rule_package, Parameters)
_CLASSES = _classes_in(module_package, torch.nn.Module) | _classes_in(
    torch.optim, torch.optim.Optimizer
)


class _NotStored:
    """Stands for an object of the user's in a loaded model, and fails if it is used."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"The model file holds only the name of {self.__name__}. Give the object "
            "itself to load(...) or to set_params(...)."
        )

    def __repr__(self) -> str:
        return f"<{self.__name__}, not stored>"


def check_all_stored(value: Any) -> None:
    convert(value, _NotStored, lambda stand_in: stand_in())


def describe(value: Any) -> tuple[str, Any]:
    """Return the kind of an object that is not plain data, and what is kept of it."""
    if type(value) in _RULES.values():
        return "rule", (type(value).__name__, value.get_params())
    if any(value is known for known in _CLASSES.values()):
        return "class", value.__name__
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
        return (
            ("generator", state)
            if state["bit_generator"] == "MT19937"
            else ("data", None)
        )
    if isinstance(value, torch.device | os.PathLike):
        return "data", str(value)
    if isinstance(value, Mapping | range):
        return "data", dict(value) if isinstance(value, Mapping) else list(value)
    if hasattr(value, "__array__") and not callable(value):
        return "data", np.asarray(
            value.detach().cpu() if torch.is_tensor(value) else value
        )
    return "name", name_of(value)


def _generator(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def rebuild(description: tuple[str, Any]) -> Any:
    builders: dict[str, Callable[[Any], Any]] = {
        "rule": lambda content: _RULES[content[0]](**content[1]),
        "class": _CLASSES.__getitem__,
        "generator": _generator,
        "data": lambda content: content,
        "name": _NotStored,
    }
    kind, content = description
    return builders[kind](content)


def save_model(estimator: Any, path: Path) -> None:
    if type(estimator) not in ADDRESSES:
        raise ValueError(
            f"{type(estimator).__name__} is a subclass, which only pickle can store."
        )
    attributes = dict(vars(estimator))
    state = net_state(attributes.pop("net_"))
    requests = attributes.pop("_metadata_request", None)
    content = {
        "estimator": type(estimator).__name__,
        "attributes": attributes,
        "net": state,
    }
    content["requests"] = requests._serialize() if requests else {}
    write_archive(path, content, describe)


def load_model(
    path: Path, estimators: dict[str, type], module: Any, constraints: Any
) -> Any:
    try:
        content = read_archive(path, rebuild)
        if "estimator" not in content:
            raise ValueError(
                f"{path} is a checkpoint, not a model. Run its fit again to resume."
            )
        estimator = estimators[content["estimator"]]()
    except KeyError as error:
        raise ValueError(
            f"{path} names {error}, which this release lacks. It may come from a newer one."
        ) from None
    vars(estimator).update(content["attributes"])
    for method, requests in content["requests"].items():
        estimator._metadata_request = estimator._get_metadata_request()
        for name, alias in requests.items():
            getattr(estimator._metadata_request, method).add_request(
                param=name, alias=alias
            )
    if constraints is not None:
        estimator.constraints = constraints
    if module is not None:
        given = {"module": module}
        given |= {"module_params": None} if isinstance(module, torch.nn.Module) else {}
        estimator._architecture |= given
        vars(estimator).update(given)
    if isinstance(missing := estimator._architecture["module"], _NotStored):
        raise ValueError(
            f"{path} was saved with the module {missing.__name__}. Pass it as module=."
        )
    convert(estimator._architecture["module_params"], _NotStored, _refuse_argument)
    restore_net(estimator, content["net"])
    return estimator


def _refuse_argument(missing: _NotStored) -> NoReturn:
    raise ValueError(
        f"module_params held {missing.__name__}, which a model file cannot. Build the "
        "module yourself and pass the instance as module=."
    )
