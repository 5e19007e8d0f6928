"""Reduce parameters to data that is the same in every process, and differs if they do."""

import sys
import sysconfig
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_LIBRARY_FOLDERS = tuple(
    sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")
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
    """With `reads_code`, the methods and globals of the user's own code count too."""

    def __init__(self, *, reads_code: bool) -> None:
        self.reads_code = reads_code
        self._path: list[int] = []
        # Holding each object keeps its id from being used again.
        self._code_seen: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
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

    def _content(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return list(map(self, value))
        if type(value) is dict:
            return [[self(key), self(item)] for key, item in value.items()]
        if type(value) in (set, frozenset):
            return sorted(map(repr, map(self, value)))
        if isinstance(value, torch.Tensor):
            own = value.detach().cpu().to_dense()
            return str(value.dtype), (
                own.float() if own.dtype == torch.bfloat16 else own
            ).numpy()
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

    def _code(self, value: Any) -> Any:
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
            return self([members, value.__bases__]) if self.reads_code else None
        own = [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)]
        own.append([cell.cell_contents for cell in cells if cell != type(cell)()])
        if self.reads_code:
            names = _names_in(value.__code__)
            used = {
                name: value.__globals__[name]
                for name in names
                if name in value.__globals__
            }
            own.append(used)
            for module in used.values():
                if isinstance(module, ModuleType) and not _is_installed(
                    module.__name__
                ):
                    own.append({n: vars(module)[n] for n in names if n in vars(module)})
        return self(own)


def _names_in(code: CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *(name for own in inner for name in _names_in(own))]
