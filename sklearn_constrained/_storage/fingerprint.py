"""Reduce parameters to data that is the same in every process, and differs if they do."""

import os
import site
import sys
import sysconfig
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    EllipsisType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any

import numpy as np
import torch

from sklearn_constrained._utils.arrays import to_numpy

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    # Wherever torch was installed, so were other libraries.
    os.path.dirname(torch.__path__[0]),
)
_PACKAGE = __name__.partition(".")[0]
_PLAIN = NoneType, bool, int, float, complex, str, bytes, range, EllipsisType


class NoFingerprint(Exception):
    """An object does not tell what it holds, so it cannot be known to be the same."""


def _is_installed(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    top = str(module_name).partition(".")[0]
    is_known = top in (_PACKAGE, *sys.builtin_module_names)
    return is_known or file.startswith(_LIBRARY_FOLDERS)


class Fingerprint:
    """Reduces any object to plain data that stands for its content.

    The user's own functions count with the globals that they read. Without `reads_classes`,
    a class counts by the code of its methods alone. A callback often logs to its class or to
    a global, which does not change the fit.
    """

    def __init__(self, *, reads_classes: bool) -> None:
        self.reads_classes = reads_classes
        self._path: list[int] = []
        # Holding each object keeps its id from being used again.
        self._code_seen: dict[int, object] = {}

    def __call__(self, value: object) -> object:
        if type(value) in _PLAIN or isinstance(value, np.generic):
            return value
        path = self._path
        identity = id(value)
        if identity in path:
            return "cycle", path.index(identity)
        path.append(identity)
        try:
            return self._content(value)
        except RecursionError:
            raise NoFingerprint("an object that nests too deeply") from None
        finally:
            path.pop()

    def _content(self, value: Any) -> object:
        exact_type = type(value)
        if exact_type in (list, tuple):
            return list(map(self, value))
        if exact_type is dict:
            return [[self(key), self(item)] for key, item in value.items()]
        if exact_type in (set, frozenset):
            return sorted(map(repr, map(self, value)))
        if isinstance(value, torch.Tensor):
            return str(value.dtype), to_numpy(value)
        if isinstance(value, np.ndarray):
            return self(value.tolist()) if value.dtype == object else value
        if isinstance(value, CodeType):
            return self([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, MethodType):
            return self([value.__func__, value.__self__])
        if isinstance(value, property):
            return self(value.fget)
        if isinstance(value, staticmethod | classmethod):
            return self(value.__func__)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType):
            return value.__qualname__, self._code(value)
        if isinstance(value, BuiltinFunctionType):
            owner = value.__self__
            bound_to = None if isinstance(owner, ModuleType) else self(owner)
            return value.__qualname__, bound_to
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            raise NoFingerprint(
                f"an object of the type {exact_type.__name__}"
            ) from None
        if isinstance(reduced, str):
            return reduced
        return self([*reduced[:3], *(list(items or ()) for items in reduced[3:5])])

    def _code(self, value: type | FunctionType) -> object:
        """Describe a user's class or function, but only the first time that it occurs."""
        is_local = "<" in value.__qualname__
        is_of_library = _is_installed(value.__module__) and not is_local
        if is_of_library or id(value) in self._code_seen:
            return None
        self._code_seen[id(value)] = value
        if isinstance(value, type):
            return self([self._members(value), value.__bases__])
        code = value.__code__
        names = _names_in(code)
        used = _entries(value.__globals__, names)
        attributes = [
            _entries(vars(module), names)
            for module in used.values()
            if isinstance(module, ModuleType) and not _is_installed(module.__name__)
        ]
        cells = value.__closure__ or ()
        closure = [cell.cell_contents for cell in cells if cell != CellType()]
        defaults = value.__defaults__, value.__kwdefaults__
        return self([code, defaults, vars(value), closure, used, attributes])

    def _members(self, kind: type) -> dict[str, object]:
        members = vars(kind).items()
        if not self.reads_classes:
            return {k: v.__code__ for k, v in members if isinstance(v, FunctionType)}
        return {
            name: member
            for name, member in members
            if name != "_abc_impl" and (callable(member) or not name.startswith("__"))
        }


def _entries(namespace: dict[str, object], names: list[str]) -> dict[str, object]:
    return {name: namespace[name] for name in names if name in namespace}


def _names_in(code: CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *(name for nested in inner for name in _names_in(nested))]
