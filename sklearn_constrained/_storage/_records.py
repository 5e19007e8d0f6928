"""What a fit knows of its data, as plain data."""

from dataclasses import fields
from typing import Any

from .._inputs import SentenceInputs, TableInputs
from .._targets import (
    ClassTargets,
    LabelTargets,
    PathTargets,
    SetTargets,
    SeveralClassTargets,
    TagTargets,
    Taxonomy,
    TreeTargets,
)
from .._training import FitRecord

_KINDS = {
    kind.__name__: kind
    for kind in (
        TableInputs, SentenceInputs, FitRecord, Taxonomy, ClassTargets, PathTargets,
        SeveralClassTargets, LabelTargets, SetTargets, TagTargets, TreeTargets,
    )
}  # fmt: skip
_RECORDS = ("_inputs", "_targets", "_record")


def _flattened(record: Any) -> tuple[str, dict[str, Any]]:
    values = {x.name: getattr(record, x.name) for x in fields(record)}
    if values.get("taxonomy") is not None:
        values["taxonomy"] = _flattened(values["taxonomy"])
    return type(record).__name__, values


def _built(kind: str, values: dict[str, Any]) -> Any:
    """A field that a file lacks takes its default, so a record can grow within a format."""
    if values.get("taxonomy") is not None:
        values = values | {"taxonomy": _built(*values["taxonomy"])}
    return _KINDS[kind](**values)


def without_records(attributes: dict[str, Any]) -> dict[str, Any]:
    return attributes | {
        x: _flattened(attributes[x]) for x in _RECORDS if x in attributes
    }


def with_records(attributes: dict[str, Any]) -> dict[str, Any]:
    return attributes | {x: _built(*attributes[x]) for x in _RECORDS if x in attributes}
