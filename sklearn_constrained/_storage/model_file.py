"""Model files, which hold no code: of the user's own objects, only the names."""

import datetime
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType, NoneType
from typing import Any, NoReturn

import numpy as np
import sklearn
import torch
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted

from sklearn_constrained import constraints as rule_package
from sklearn_constrained import modules as module_package
from sklearn_constrained._core.feature import features_of, relied_on
from sklearn_constrained._core.rules.protocol import Constraints, Parameters, TrainOnly
from sklearn_constrained._core.rules.rules import NamedRule, Rules, name_of, unwrap
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._logic.conditions.column import _Comparison
from sklearn_constrained._logic.predicate import Predicate
from sklearn_constrained._storage.archive import convert, read_archive, write_archive
from sklearn_constrained._storage.estimator_bytes import Packed, Untrusted
from sklearn_constrained._storage.migration import upgrade, upgrade_restored
from sklearn_constrained._storage.pickling import (
    USER_OBJECTS,
    net_state,
    restore_net,
    with_defaults,
)
from sklearn_constrained._storage.records import (
    plain_attributes,
    with_converted,
    with_records,
)
from sklearn_constrained._storage.size_budget import SizeBudget
from sklearn_constrained._tasks.tables.row_adagrad import RowAdagrad
from sklearn_constrained._utils.arrays import to_numpy
from sklearn_constrained._utils.frames import by_names
from sklearn_constrained._utils.names import abridged
from sklearn_constrained._utils.public import ADDRESSES
from sklearn_constrained._utils.types import FilePath


def _classes_in(package: ModuleType, base: type) -> dict[str, type]:
    members = {name: getattr(package, name) for name in package.__all__}
    return {
        n: m for n, m in members.items() if isinstance(m, type) and issubclass(m, base)
    }


# All that a file can name.
_RULES = _classes_in(rule_package, Parameters) | {
    x.__name__: x for x in (_Comparison, _LinearRule, NamedRule)
}
_CLASSES = (
    _classes_in(module_package, torch.nn.Module)
    | _classes_in(torch.optim, torch.optim.Optimizer)
    | {"RowAdagrad": RowAdagrad}
)

# Parameters that hold an estimator of another library, and where each is kept once fitted.
_ESTIMATORS = {"preprocessor": "_transformer", "estimator": "estimator_"}
_BESIDE = {"preprocessor": (), "estimator": ("_committee", "cv")}
_ROUTED = ("fit", "partial_fit", "predict", "predict_proba", "score")


class _NotStored:
    """Stands for an object of the user's in a loaded model, and fails if it is used."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ValueError(
            f"The model file holds only the name of {self.__name__}. Give the object "
            "itself to set_params(...), or a rule to load(..., constraints=)."
        )

    def __eq__(self, other: object) -> bool:
        """It equals the object that the user gives back, which only its name can tell."""
        return callable(other) and name_of(other) == self.__name__

    def __hash__(self) -> int:
        return hash(self.__name__)

    def __repr__(self) -> str:
        return f"<{self.__name__}, not stored>"


def check_all_stored(value: object) -> None:
    convert(value, _NotStored, lambda stand_in: stand_in())


def describe(value: Any) -> tuple[str, object]:
    """Return the kind of an object that is not plain data, and what is kept of it."""
    if type(value) in _RULES.values():
        return "rule", (type(value).__name__, value.get_params())
    if any(value is known for known in _CLASSES.values()):
        return "class", value.__name__
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
        if state["bit_generator"] == "MT19937":
            return "generator", state
        return "data", None
    if isinstance(value, torch.device | os.PathLike):
        return "data", str(value)
    if isinstance(value, Mapping):
        return "data", dict(value)
    if isinstance(value, range):
        return "data", list(value)
    if isinstance(value, Packed):
        return "packed", (value.data, value.version)
    if isinstance(value, datetime.date):
        kind = "moment" if isinstance(value, datetime.datetime) else "date"
        return kind, value.isoformat()
    if isinstance(value, datetime.timedelta):
        return "duration", (value.days, value.seconds, value.microseconds)
    if isinstance(value, _NotStored):
        return "name", value.__name__
    if (
        hasattr(value, "__array__")
        and not callable(value)
        and not isinstance(value, np.generic)
    ):
        return "data", to_numpy(value) if torch.is_tensor(value) else np.asarray(value)
    raise ValueError(
        f"A model file cannot hold {value!r:.60}, of the type {type(value).__name__}. Use "
        "strings or numbers as labels, groups and values, or store the model with pickle."
    )


def by_name(value: Any) -> object:
    """Keep only the names of the user's own objects, where code is expected."""
    if isinstance(value, TrainOnly):
        return replace(value, rule=by_name(value.rule))
    if isinstance(value, Predicate):
        return replace(value, function=_NotStored(name_of(value.function)))
    if isinstance(value, dict):
        return {key: by_name(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(by_name, value))
    if type(value) in (NoneType, str, int, float, bool) or isinstance(
        value, np.generic
    ):
        return value
    try:
        describe(value)
    except ValueError:
        return _NotStored(name_of(value))
    return value


def _generator(state: dict[str, object]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def rebuild(description: tuple[str, object]) -> object:
    builders: dict[str, Callable[[Any], Any]] = {
        "rule": lambda content: _RULES[content[0]](**content[1]),
        "class": _CLASSES.__getitem__,
        "generator": _generator,
        "data": lambda content: content,
        "name": _NotStored,
        "skops": Packed,
        "packed": lambda content: Packed(*content),
        "date": datetime.date.fromisoformat,
        "moment": datetime.datetime.fromisoformat,
        "duration": lambda content: datetime.timedelta(*content),
    }
    kind, content = description
    return builders[kind](content)


def _pack_estimators(attributes: dict[str, object]) -> None:
    for parameter, fitted in _ESTIMATORS.items():
        for name in (parameter, fitted):
            value = attributes.get(name)
            if not isinstance(value, str | None | _NotStored):
                attributes[name] = Packed.of(value, parameter)
    if attributes.get("_committee"):
        attributes["_committee"] = Packed.of(attributes["_committee"], "estimator")
    if hasattr(attributes.get("cv"), "get_n_splits"):
        attributes["cv"] = Packed.of(attributes["cv"], "cv")


def _fill_in_estimators(
    attributes: dict[str, Any],
    given: dict[str, object],
    path: FilePath,
    trusted: Sequence[str],
) -> None:
    """Unpack the parts of other libraries, or put the user's in their place."""
    for parameter, fitted in _ESTIMATORS.items():
        stored = attributes.get(fitted)
        advice = f"Pass the fitted one as {parameter}=."
        own = given[parameter]
        if own is not None:
            if stored is None:
                raise ValueError(f"{path} was saved without a {parameter} of your own.")
            check_is_fitted(
                own, msg=f"{parameter}= must be the model's fitted {parameter}_."
            )
            attributes[fitted] = attributes[parameter] = own
        elif isinstance(stored, _NotStored):
            raise ValueError(
                f"{path} was saved without its {parameter} {stored.__name__}. {advice}"
            )
        parts = {
            k: attributes[k]
            for k in (parameter, fitted, *_BESIDE[parameter])
            if isinstance(attributes.get(k), Packed)
        }
        version = parts[fitted].version if fitted in parts else None
        if version not in (None, sklearn.__version__):
            warnings.warn(
                f"The {parameter} in {path} is from scikit-learn {version}, "
                f"and may fail or go wrong under {sklearn.__version__}. {advice}",
                stacklevel=4,
            )
        try:
            attributes |= {name: part.unpack(trusted) for name, part in parts.items()}
        except Untrusted:
            types = sorted(
                {x for own in parts.values() for x in own.untrusted(trusted)}
            )
            raise ValueError(
                f"{path} has types in its {parameter} that could run code. Review them, and if "
                f"you trust the file, pass trusted={types}."
            ) from None


def save_model(estimator: Any, path: FilePath, *, optimizer_state: bool) -> None:
    kind = type(estimator)
    if kind not in ADDRESSES:
        raise ValueError(f"{kind.__name__} is a subclass, which only pickle can store.")
    attributes = plain_attributes(estimator)
    attributes = with_converted(attributes, ("cost", "threshold", "metric"), by_names)
    # A file turns a NumPy number or a timestamp in a rule into one that prints otherwise.
    if attributes.get("_fitted_under") and estimator._fitted_under == relied_on(
        features_of(estimator)
    ):
        attributes["_fitted_under"] = None
    state = None
    if "net_" in attributes:
        state = net_state(attributes.pop("net_"))
        if not optimizer_state:
            state |= {"optimizer": None, "average": None}
        state["history"] = by_name(state["history"])
    _pack_estimators(attributes)
    requests = {}
    if attributes.pop("_metadata_request", None):
        routing = estimator._get_metadata_request()
        requests = {x: getattr(routing, x).requests for x in _ROUTED}
    content = {
        "estimator": kind.__name__,
        "attributes": with_converted(attributes, USER_OBJECTS, by_name),
        "net": state,
        "requests": requests,
    }
    try:
        write_archive(path, content, describe)
    except RecursionError:
        raise ValueError(
            "A rule is nested too deeply for a model file. Use pickle."
        ) from None


def load_model(
    path: FilePath,
    estimators: Mapping[str, type],
    module: object,
    constraints: Constraints,
    trusted: Sequence[str],
    **fitted: object,
) -> object:
    try:
        content, version = read_archive(path, rebuild)
        if "estimator" not in content:
            raise ValueError(
                f"{path} is a checkpoint, not a model. Run its fit again to resume."
            )
        estimator = with_defaults(estimators[content["estimator"]])
        attributes = content["attributes"]
        _fill_in_estimators(attributes, fitted, path, trusted)
        upgrade(version, attributes, content["net"], _NotStored)
        vars(estimator).update(with_records(attributes))
        upgrade_restored(version, estimator)
        _restore(estimator, content, path, module, constraints)
    except KeyError as error:
        raise ValueError(
            f"{path} names {error}, which this release lacks. It is damaged, or comes from "
            "a newer one."
        ) from None
    except (OSError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith(str(path)):
            raise
        # A checksum shows that a file is whole, and not that its content makes sense.
        raise ValueError(f"{path} cannot be loaded: {error}") from error
    return estimator


def _restore(
    estimator: Any,
    content: Any,
    path: FilePath,
    module: object,
    constraints: Constraints,
) -> None:
    with config_context(enable_metadata_routing=True):
        for method, requests in content["requests"].items():
            if requests and method in _ROUTED:
                getattr(estimator, f"set_{method}_request")(**requests)
    if constraints is not None:
        estimator.constraints = _filled_in(estimator.constraints, constraints)
    net = content["net"]
    if net is None:
        return
    architecture = estimator._architecture
    if module is not None:
        estimator.module = architecture["module"] = module
        if isinstance(module, torch.nn.Module):
            estimator.module_params = architecture["module_params"] = None
    missing = architecture["module"]
    if isinstance(missing, _NotStored):
        raise ValueError(
            f"{path} was saved with the module {missing.__name__}. Pass it as module=."
        )
    convert(architecture["module_params"], _NotStored, _refuse_argument)
    n_stored = sum(weight.size for weight in net["weights"].values())
    restore_net(estimator, net, SizeBudget(n_stored))


def _filled_in(stored: Constraints, given: Constraints) -> object:
    """Put the user's own rules where the file has only their names, and keep all others."""
    rules = Rules(given)
    unused = [code for code in map(_code_in, rules) if code is not None]
    if len(unused) < len(rules):
        lost = {repr(x) for x in Rules(stored) if _code_in(x) is None}
        lost -= set(map(repr, rules))
        if lost:
            raise ValueError(
                f"constraints= has built-in rules, but not the file's "
                f"{abridged(sorted(lost), 3)}. Give only your own functions, or all rules. "
                "set_params replaces them."
            )
        return given

    def fill(item: object) -> object:
        if isinstance(item, list | tuple):
            return type(item)(map(fill, item))
        if isinstance(item, dict):
            return {name: fill(rule) for name, rule in item.items()}
        if isinstance(item, TrainOnly):
            return replace(item, rule=fill(item.rule))
        missing = _code_in(item)
        if not isinstance(missing, _NotStored):
            return item
        names = list(map(name_of, unused))
        if missing.__name__ not in names:
            return item
        code = unused.pop(names.index(missing.__name__))
        return replace(item, function=code) if isinstance(item, Predicate) else code

    filled = fill(stored)
    if unused:
        raise ValueError(
            f"it has no rule named {name_of(unused[0])}. set_params adds one."
        )
    return filled


def _code_in(rule: object) -> Any:
    """Return the user's own object in a rule, or None if a file holds all of it."""
    rule = unwrap(rule)
    if isinstance(rule, Predicate):
        return rule.function
    return (
        None if isinstance(rule, str | None) or type(rule) in _RULES.values() else rule
    )


def _refuse_argument(missing: _NotStored) -> NoReturn:
    raise ValueError(
        f"module_params held {missing.__name__}, which a model file cannot. Build the "
        "module yourself and pass the instance as module=."
    )
