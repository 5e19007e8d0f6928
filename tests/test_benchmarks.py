"""The benchmarks keep to the public API, and their cache follows the source."""

import ast
import contextlib
import importlib
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
PACKAGE = "sklearn_constrained"
MODULES = {PACKAGE} | {
    f"{PACKAGE}.{path.stem}" for path in (BENCHMARKS.parent / PACKAGE).glob("[!_]*.py")
}


def is_public(address):
    module, _, name = address.rpartition(".")
    if address in MODULES:
        return True
    if module not in MODULES:
        return False
    return name == "*" or name in importlib.import_module(module).__all__


def nodes_of(source):
    """Walk a script, and the scripts that it holds as strings for other processes."""
    for node in ast.walk(ast.parse(source)):
        yield node
        if isinstance(node, ast.Constant) and PACKAGE in str(node.value):
            with contextlib.suppress(SyntaxError):
                yield from list(nodes_of(node.value))


def private_names(source):
    """List what a script imports, or reads from a module, beyond the public API."""
    nodes = list(nodes_of(source))
    imports = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imports += [(x.asname or x.name, prefix + x.name) for x in node.names]
    used = {address for _, address in imports if address.split(".")[0] == PACKAGE}
    modules = {name: address for name, address in imports if address in MODULES}
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
            used.add(f"{modules[ast.unparse(node.value)]}.{node.attr}")
    return sorted(address for address in used if not is_public(address))


@pytest.mark.parametrize("path", sorted(BENCHMARKS.glob("*.py")), ids=lambda x: x.name)
def test_a_benchmark_uses_only_public_names(path):
    assert private_names(path.read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "source",
    [
        "import sklearn_constrained._core",
        "from sklearn_constrained import _core",
        "from sklearn_constrained._core.task import Task",
        "from sklearn_constrained.metrics import _publish",
        "from sklearn_constrained.metrics import unlisted",
        "from sklearn_constrained import constraints as c; c.unlisted",
        "SCRIPT = 'import sklearn_constrained._core'",
    ],
)
def test_a_private_name_is_found(source):
    assert len(private_names(source)) == 1


@pytest.mark.parametrize(
    "changed", [f"{PACKAGE}/_inner/code.py", "benchmarks/script.py"]
)
def test_a_run_is_remembered_until_the_source_changes(changed, tmp_path, monkeypatch):
    for name in (f"{PACKAGE}/__init__.py", changed, "benchmarks/common.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x = 1")
    common = shutil.copy(BENCHMARKS / "common.py", tmp_path / "benchmarks")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, PACKAGE, raising=False)
    # It comes with the bench extra, which the tests do without.
    monkeypatch.setitem(sys.modules, "tabulate", SimpleNamespace(tabulate=None))
    calls = []

    def count(seed):
        calls.append(seed)
        return len(calls)

    def run_script(seed):
        return runpy.run_path(str(common))["remembered"](count, seed)

    assert [run_script(0), run_script(0), run_script(1)] == [1, 1, 2]
    (tmp_path / changed).write_text("x = 1")
    assert run_script(0) == 1
    (tmp_path / changed).write_text("x = 2")
    assert [run_script(0), run_script(0)] == [3, 3]
