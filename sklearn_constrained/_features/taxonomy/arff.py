"""The ARFF dialect of Clus, whose last attribute is a hierarchy of labels."""

import graphlib
import itertools
import math
import re
from dataclasses import dataclass

import numpy as np
from sklearn.utils import Bunch

from sklearn_constrained._utils.text_files import File, Text, read_text

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(
    rf"""@attribute\s+({_QUOTED}|[^\s{{'"][^\s{{]*)\s*(\S.*)""", re.I
)
_VALUE = re.compile(rf"""\s*+({_QUOTED}|(?!['"])[^,]*+)\s*+(,|$)""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC_TYPES = ("numeric", "real", "integer")


@dataclass(frozen=True)
class _Feature:
    name: str
    categories: list[str] | None

    @property
    def column_names(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]

    def encode(self, value: str) -> list[float]:
        if value == "?":
            return [math.nan] * len(self.column_names)
        value = _unquote(value)
        categories = self.categories
        if categories is not None:
            if value not in categories:
                raise ValueError(f"{self.name} is {value!r}, not in {categories}.")
            return [float(value == category) for category in categories]
        try:
            return [float(value)]
        except ValueError:
            raise ValueError(f"{self.name} is {value!r}, not a number.") from None


def read_hierarchical_arff(source: File) -> Bunch:
    """Read a hierarchical multi-label data set in the ARFF dialect of Clus.

    The last attribute has the type ``hierarchical``. It lists either paths in a tree
    (``01,01/03``) or the edges of a graph that hangs from ``root``
    (``root/a,a/b``). ``root`` itself is no label.

    Parameters
    ----------
    source : path or open file
        Plain, or compressed with gzip, bzip2 or xz.

    Returns
    -------
    bunch : Bunch
        data : ndarray of shape (n_samples, n_features)
            Nominal attributes are one-hot encoded, and ``?`` is NaN.
        target : ndarray of shape (n_samples, n_labels)
            0 or 1, closed under ancestors.
        feature_names, label_names : list of str
            The columns of `data` and of `target`.
        edges : list of (child, parent)
            As :class:`~sklearn_constrained.constraints.Hierarchy` takes them.

    Raises
    ------
    ValueError
        For a malformed file, naming the line and the cause.
    """
    text = read_text(source)
    numbered = enumerate(map(str.strip, text.lines), start=1)
    lines = [(number, line) for number, line in numbered if line and line[0] != "%"]
    keywords = [line.lower() for _, line in lines]
    if "@data" not in keywords:
        raise text.error(len(text.lines), "the file ends without a @DATA line.")
    start = keywords.index("@data")
    features, parents = _parse_header(text, lines[:start])
    (data_line, _), *rows = lines[start:]
    if parents is None:
        raise text.error(data_line, "no attribute has the type 'hierarchical'.")

    feature_names = [name for feature in features for name in feature.column_names]
    ancestry = _ancestor_columns(parents)
    data = np.empty((len(rows), len(feature_names)))
    target = np.zeros((len(rows), len(parents)), dtype=np.int8)
    for row, (number, line) in enumerate(rows):
        try:
            data[row], labels = _parse_row(line, features, ancestry)
        except ValueError as error:
            raise text.error(number, str(error)) from None
        target[row, labels] = 1
    return Bunch(
        data=data,
        target=target,
        feature_names=feature_names,
        label_names=list(parents),
        edges=[(child, parent) for child in parents for parent in parents[child]],
    )


def _split(line: str) -> list[str]:
    """Split at commas. Quotes stay, since they tell the value '?' from a missing one."""
    if "'" not in line and '"' not in line:
        return [value.strip() for value in line.split(",")]
    values = []
    position = 0
    while match := _VALUE.match(line, position):
        values.append(match[1].strip())
        if not match[2]:
            return values
        position = match.end()
    raise ValueError(
        f"a quote does not enclose a whole value: {line[position:]!r:.40}."
    )


def _unquote(value: str) -> str:
    if value[:1] not in ("'", '"'):
        return value
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])


def _parse_header(
    text: Text, lines: list[tuple[int, str]]
) -> tuple[list[_Feature], dict[str, list[str]] | None]:
    """Return the features, and the parents of each label if the header declares any."""
    features: list[_Feature] = []
    parents = None
    for number, line in lines:
        if line.lower().startswith("@relation"):
            continue
        match = _ATTRIBUTE.fullmatch(line)
        if match is None:
            raise text.error(number, f"expected '@ATTRIBUTE name type': {line!r:.80}.")
        if parents is not None:
            raise text.error(number, "the hierarchical attribute must be the last.")
        name = _unquote(match[1])
        kind = match[2]
        try:
            if kind.lower() in _NUMERIC_TYPES:
                features.append(_Feature(name, None))
            elif kind[0] + kind[-1] == "{}":
                categories = map(_unquote, _split(kind[1:-1]))
                features.append(_Feature(name, list(dict.fromkeys(categories))))
            elif kind.lower().startswith("hierarchical"):
                parents = _parse_hierarchy(_split(kind[len("hierarchical") :]))
            else:
                raise ValueError(f"the type {kind!r:.40} is not supported.")
        except ValueError as error:
            raise text.error(number, str(error)) from None
    return features, parents


def _parse_hierarchy(entries: list[str]) -> dict[str, list[str]]:
    """Map each label, in order of declaration, to its parents."""
    paths = [_unquote(entry).split("/") for entry in dict.fromkeys(entries)]
    if any("" in path for path in paths):
        raise ValueError("the hierarchy has a label with an empty name.")
    parents: dict[str, list[str]] = {}
    if all(len(path) == 2 for path in paths) and any(p[0] == "root" for p in paths):
        for parent, child in paths:
            if parent == "root":
                parents.setdefault(child, [])
            else:
                parents.setdefault(parent, [])
                parents.setdefault(child, []).append(parent)
    else:
        for path in paths:
            above: list[str] = []
            for label in itertools.accumulate(path, "{}/{}".format):
                parents.setdefault(label, above)
                above = [label]
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"the hierarchy has the cycle {error.args[1]}.") from None
    return parents


def _ancestor_columns(parents: dict[str, list[str]]) -> dict[str, set[int]]:
    """Map each label to its own column and those of its ancestors."""
    ancestry = {label: {column} for column, label in enumerate(parents)}
    for label in graphlib.TopologicalSorter(parents).static_order():
        ancestry[label].update(*(ancestry[parent] for parent in parents[label]))
    return {"root": set()} | ancestry


def _parse_row(
    line: str, features: list[_Feature], ancestry: dict[str, set[int]]
) -> tuple[list[float], list[int]]:
    if line.startswith("{"):
        raise ValueError("sparse rows are not supported.")
    *values, joined_labels = _split(line)
    if len(values) != len(features):
        raise ValueError(
            f"expected {len(features) + 1} values separated by commas, "
            f"found {len(values) + 1}."
        )
    columns: list[int] = []
    for label in map(str.strip, _unquote(joined_labels).split("@")):
        if label not in ancestry:
            raise ValueError(f"the label {label!r} is not in the hierarchy.")
        columns += ancestry[label]
    pairs = zip(features, values, strict=True)
    return [x for feature, value in pairs for x in feature.encode(value)], columns
