"""Import what only an extra installs."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with the `{extra}` extra. "
            f'In a clone of sklearn-constrained, run: pip install ".[{extra}]"'
        ) from error
