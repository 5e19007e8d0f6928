"""What a fit knows of its data, as plain data."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

from sklearn_constrained._core.record import FitRecord
from sklearn_constrained._data.sentences.inputs import SentenceInputs
from sklearn_constrained._data.tables.encoding import Encoding
from sklearn_constrained._data.tables.inputs import TableInputs
from sklearn_constrained._data.tables.own_tables import Convention
from sklearn_constrained._data.tables.scaling import Scaling
from sklearn_constrained._features.monotone.feature import MonotoneColumns
from sklearn_constrained._features.taxonomy.targets import (
    LeafTargets,
    NodeTargets,
    PathTargets,
    SetTargets,
)
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.parser.targets import TreeTargets
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.tagger.targets import TagTargets

_KINDS = {
    kind.__name__: kind
    for kind in (
        TableInputs, SentenceInputs, FitRecord, Taxonomy, ClassTargets, PathTargets,
        SeveralClassTargets, LabelTargets, SetTargets, TagTargets, TreeTargets,
        Encoding, MonotoneColumns, NodeTargets, LeafTargets,
        Scaling, NumberTargets, Convention,
    )
}  # fmt: skip
_RECORDS = ("_inputs", "_targets", "_record")
# The fields that hold another record, or a list of them.
_NESTED = ("taxonomy", "encodings", "scaling", "raw", "convention")


def with_converted(
    values: dict[str, object], names: Iterable[str], convert: Callable[..., object]
) -> dict[str, Any]:
    """Return a copy of a dict, in which those of `names` that are set are converted."""
    return values | {x: convert(values[x]) for x in names if values.get(x) is not None}


def _flattened(record: Any) -> object:
    if isinstance(record, list):
        return list(map(_flattened, record))
    values = {x.name: getattr(record, x.name) for x in fields(record)}
    return type(record).__name__, with_converted(values, _NESTED, _flattened)


def _built(stored: Any) -> object:
    """Build a record. A field that a file lacks takes its default, so a record can grow."""
    if isinstance(stored, list):
        return list(map(_built, stored))
    kind, values = stored
    return _KINDS[kind](**with_converted(values, _NESTED, _built))


def plain_attributes(estimator: object) -> dict[str, Any]:
    """Return what is stored of an estimator's attributes, with its records as plain data."""
    attributes = with_converted(vars(estimator), _RECORDS, _flattened)
    attributes.pop("_prepared", None)
    return attributes


def with_records(attributes: dict[str, object]) -> dict[str, object]:
    return with_converted(attributes, _RECORDS, _built)
