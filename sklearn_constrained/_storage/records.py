"""What a fit knows of its data, as plain data."""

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


def _flattened(record: Any) -> object:
    if isinstance(record, list):
        return list(map(_flattened, record))
    values = {x.name: getattr(record, x.name) for x in fields(record)}
    values |= {x: _flattened(values[x]) for x in _NESTED if values.get(x) is not None}
    return type(record).__name__, values


def _built(stored: Any) -> object:
    """A field that a file lacks takes its default, so a record can grow within a format."""
    if isinstance(stored, list):
        return list(map(_built, stored))
    kind, values = stored
    return _KINDS[kind](
        **values | {x: _built(values[x]) for x in _NESTED if values.get(x) is not None}
    )


def without_records(attributes: dict[str, object]) -> dict[str, Any]:
    return attributes | {
        x: _flattened(attributes[x]) for x in _RECORDS if attributes.get(x)
    }


def with_records(attributes: dict[str, object]) -> dict[str, object]:
    return attributes | {
        x: _built(attributes[x]) for x in _RECORDS if attributes.get(x)
    }
