"""Pin the public names and signatures. Lines of public_api.txt may only gain arguments.

After an addition, rewrite it: python tests/test_public_api.py
"""

import importlib
import inspect
from pathlib import Path

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "",
    ".constraints",
    ".datasets",
    ".decoding",
    ".metrics",
    ".model_selection",
    ".modules",
    ".plotting",
    ".structures",
]


def signature(function):
    if not inspect.isroutine(function) and not inspect.isclass(function):
        return ""
    parameters = inspect.signature(function).parameters.values()
    bare = [
        p.replace(
            annotation=p.empty,
            default=getattr(p.default, "__name__", p.default)
            if p.default is not p.empty
            else p.empty,
        )
        for p in parameters
    ]
    return str(inspect.Signature(bare))


def is_ours(member):
    function = member.fget if isinstance(member, property) else member
    return str(getattr(function, "__module__", "")).startswith("sklearn_constrained")


def public_api():
    for suffix in MODULES:
        module = importlib.import_module(f"sklearn_constrained{suffix}")
        for name in sorted(module.__all__):
            value, address = getattr(module, name), f"{suffix}.{name}".lstrip(".")
            yield address + signature(value)
            for attribute, member in (
                inspect.getmembers(value) if inspect.isclass(value) else ()
            ):
                if not attribute.startswith("_") and is_ours(member):
                    yield f"{address}.{attribute}{signature(member)}"


def test_public_names_and_signatures_are_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()))
