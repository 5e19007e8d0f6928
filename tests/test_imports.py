import ast
import graphlib
from pathlib import Path

import sklearn_constrained


def test_imports_point_one_way():
    """Those for type checking and inside functions count too."""
    root, imported = Path(sklearn_constrained.__file__).parent, {}
    for path in root.rglob("*.py"):
        *package, name = path.relative_to(root.parent).with_suffix("").parts
        module = ".".join(package if name == "__init__" else [*package, name])
        imported[module] = {
            node.module
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.ImportFrom)
            and node.module.startswith(f"{root.name}.")
        }
    assert set(graphlib.TopologicalSorter(imported).static_order()) == set(imported)
