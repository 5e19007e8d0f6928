"""Reduce parameters to data that is the same in every process, and differs if they do."""

import os
import site
import sys
import sysconfig
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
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
_PLAIN = type(None), bool, int, float, complex, str, bytes, range, type(...)


class NoFingerprint(Exception):
    """An object does not tell what it holds, so it cannot be known to be the same."""


def _is_installed(module_name: Any) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    top = str(module_name).partition(".")[0]
    return top in (_PACKAGE, *sys.builtin_module_names) or file.startswith(
        _LIBRARY_FOLDERS
    )


class Fingerprint:
    """The user's own functions count with the globals that they read.

    Without `reads_classes`, a class counts by the code of its methods alone. A callback often
    logs to its class or to a global, which does not change the fit.
    """

    def __init__(self, *, reads_classes: bool) -> None:
        self.reads_classes = reads_classes
        self._path: list[int] = []
        # Holding each object keeps its id from being used again.
        self._code_seen: dict[int, object] = {}

    def __call__(self, value: object) -> object:
        if type(value) in _PLAIN or isinstance(value, np.generic):
            return value
        if id(value) in self._path:
            return "cycle", self._path.index(id(value))
        self._path.append(id(value))
        try:
            return self._content(value)
        except RecursionError:
            raise NoFingerprint("an object that nests too deeply") from None
        finally:
            self._path.pop()

    def _content(self, value: Any) -> object:
        if type(value) in (list, tuple):
            return list(map(self, value))
        if type(value) is dict:
            return [[self(key), self(item)] for key, item in value.items()]
        if type(value) in (set, frozenset):
            return sorted(map(repr, map(self, value)))
        if isinstance(value, torch.Tensor):
            return str(value.dtype), to_numpy(value)
        if isinstance(value, np.ndarray):
            return self(value.tolist()) if value.dtype == object else value
        if isinstance(value, CodeType):
            return self([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, MethodType):
            return self([value.__func__, value.__self__])
        if isinstance(value, property | staticmethod | classmethod):
            return self(value.fget if isinstance(value, property) else value.__func__)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType):
            return value.__qualname__, self._code(value)
        if isinstance(value, BuiltinFunctionType):
            owner = value.__self__
            return value.__qualname__, None if isinstance(owner, ModuleType) else self(
                owner
            )
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            raise NoFingerprint(
                f"an object of the type {type(value).__name__}"
            ) from None
        if isinstance(reduced, str):
            return reduced
        return self([*reduced[:3], *(list(items or ()) for items in reduced[3:5])])

    def _code(self, value: Any) -> object:
        cells = getattr(value, "__closure__", None) or ()
        is_local = "<" in value.__qualname__
        if (_is_installed(value.__module__) and not is_local) or id(
            value
        ) in self._code_seen:
            return None
        self._code_seen[id(value)] = value
        if isinstance(value, type):
            members = {
                k: v for k, v in vars(value).items() if k[:2] != "__" or callable(v)
            }
            members.pop("_abc_impl", None)
            if not self.reads_classes:
                members = {
                    k: v.__code__
                    for k, v in members.items()
                    if isinstance(v, FunctionType)
                }
            return self([members, value.__bases__])
        names = _names_in(value.__code__)
        used = {
            name: value.__globals__[name] for name in names if name in value.__globals__
        }
        attributes = [
            {name: vars(module)[name] for name in names if name in vars(module)}
            for module in used.values()
            if isinstance(module, ModuleType) and not _is_installed(module.__name__)
        ]
        closure = [cell.cell_contents for cell in cells if cell != type(cell)()]
        defaults = value.__defaults__, value.__kwdefaults__
        return self([value.__code__, defaults, vars(value), closure, used, attributes])


def _names_in(code: CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *(name for nested in inner for name in _names_in(nested))]
