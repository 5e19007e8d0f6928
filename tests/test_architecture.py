"""The core knows no task and no feature, and a feature is named in few other files."""

import ast
import functools
import re
from pathlib import Path

import pytest

import sklearn_constrained

ROOT = Path(sklearn_constrained.__file__).parent
FEATURES = {
    "rates": r"rates|(?<!learning )rate [a-z]|rate (fraction|confidence)",
    "monotone": r"monotone|increasing|decreasing",
    "heuristics": r"heuristics?|usually\(|class shares|votes",
    "across_rows": r"across rows|bound per|per\(|gets offset",
    "taxonomy": r"taxonom\w+|(?<!cluster\.)hierarch\w+",
    "teacher": r"teacher|self training",
    "pilot_fit": r"pilot",
    "partial_labels": r"partial labels",
    "decision_layer": r"decision layer",
}
TASKS = r"classifier|regressor|tagger|parser|wrapper|(?<!np\.)quantiles?"
# These hold only public names, or the names in stored formats.
EXEMPT = r"\w+\.py|_storage/(migration|records|former_paths)\.py"


def words(text):
    """Write names in snake case or camel case as plain words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return spaced.replace("_", " ").lower()


@functools.cache
def names_in_code(path):
    """Join the identifiers and the imported paths of a file."""
    keys = "id", "attr", "name", "arg", "module"
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    names = (getattr(node, key, None) for node in nodes for key in keys)
    return "\n".join(name for name in names if isinstance(name, str))


@pytest.mark.parametrize("package", ["_core", "_methods"])
def test_the_core_imports_and_names_no_task_or_feature(package):
    """Docstrings, comments and messages count too."""
    forbidden = re.compile(rf"\b({'|'.join([TASKS, *FEATURES.values()])})\b")
    paths = list((ROOT / package).rglob("*.py"))
    assert paths
    for path in paths:
        text = path.read_text("utf-8")
        assert not re.findall(r"sklearn_constrained\._(?:tasks|features)", text), path
        assert not forbidden.findall(words(text)), path


@pytest.mark.parametrize("feature", FEATURES)
def test_at_most_five_files_outside_of_a_feature_use_it(feature):
    pattern = re.compile(rf"\b({FEATURES[feature]})\b")
    users = []
    for path in ROOT.rglob("*.py"):
        name = path.relative_to(ROOT).as_posix()
        is_outside = not name.startswith(f"_features/{feature}")
        if is_outside and not re.fullmatch(EXEMPT, name):
            users += [name] if pattern.search(words(names_in_code(path))) else []
    assert 1 <= len(users) <= 5, users
    assert not [name for name in users if name.startswith("_features")]
