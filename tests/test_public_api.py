"""Pin what the manual shows. Lines of public_api.txt may only gain optional arguments.

After an addition, rewrite it: python tests/test_public_api.py
"""

import importlib
import inspect
import re
from pathlib import Path

PINNED = Path(__file__).with_name("public_api.txt")
MANUAL = Path(__file__).parents[1] / "docs" / "api.md"
# Users get these from a function or in a callback, and never construct them.
RESULTS = re.compile(
    "Summary|Report$|Scorer|Scores|GroupRate|Feasible|Violating|Diagram|Batch"
)


def signature(function):
    if not inspect.isroutine(function) and not inspect.isclass(function):
        return ""
    bare = [
        p.replace(annotation=p.empty, default=getattr(p.default, "__name__", p.default))
        if p.default is not p.empty
        else p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare))


def shown_members(kind, *, inherited):
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else member
        is_ours = str(getattr(function, "__module__", "")).startswith(
            "sklearn_constrained"
        )
        if (
            is_ours
            and name[0] != "_"
            and function.__doc__
            and (inherited or name in vars(kind))
        ):
            yield name + signature(member)


def public_api():
    for package in re.findall(r"automodule:: (\S+)", MANUAL.read_text()):
        module, prefix = importlib.import_module(package), package.partition(".")[2]
        for name in sorted(module.__all__):
            value, address = getattr(module, name), f"{prefix}.{name}".lstrip(".")
            is_class = inspect.isclass(value)
            yield address + (
                "" if is_class and RESULTS.search(name) else signature(value)
            )
            for member in (
                shown_members(value, inherited=prefix in ("", "structures"))
                if is_class
                else ()
            ):
                yield f"{address}.{member}"


def test_public_names_and_signatures_are_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


def test_the_stub_types_every_base_class():
    """Below an untyped one, mypy accepts any misspelt attribute."""
    stub = (MANUAL.parents[1] / "stubs" / "sklearn" / "base.pyi").read_text()
    kinds = filter(
        inspect.isclass, vars(importlib.import_module("sklearn_constrained")).values()
    )
    bases = {
        x for kind in kinds for x in kind.__mro__ if x.__module__ == "sklearn.base"
    }
    assert {x.__name__ for x in bases} <= set(re.findall(r"class (\w+)", stub))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()))
