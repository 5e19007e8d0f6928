"""Bring what an earlier format version stored up to the present one."""

import warnings
from typing import Any

import numpy as np

from ._archive import convert


def upgrade(
    version: int, attributes: dict[str, Any], net: dict[str, Any] | None
) -> None:
    """Change an estimator's attributes and the state of its net in place."""
    if version < 2 and net is not None:
        _from_version_1(attributes, net)


def _from_version_1(attributes: dict[str, Any], net: dict[str, Any]) -> None:
    schema = attributes["_schema"]
    schema |= {"on_valid": False, "unsummed": None, "module_defaults": {}}
    attributes["exact_constraints_"] = []
    if "vocabulary" in schema:
        schema["vocabulary"]["numbers"] = {}
    if "tags" in schema:
        schema |= {"numbered": [], "schemes": {}}
    if "forbidden_relations" in schema:
        schema |= {"task_tags": {}, "hinge_on_relations": True}
    # The automatic rate now goes on from the multipliers themselves, and the slack search
    # keeps no trees.
    weights = net["weights"]
    del weights["dual_squares"], weights["dual_pressure"], net["outputs"]
    weights["dual_gathered"] = np.zeros_like(weights["dual_gathered"])
    net |= {"learned": {}, "frozen": None}
    if net["average"] is not None:
        net["average"]["predicts"] = True


def drop_placeholders(attributes: dict[str, Any], placeholder: type) -> None:
    """Version 1 wrote only the type's name for a label or a group that it could not hold."""

    def has_any(value: Any) -> bool:
        found: list[Any] = []
        convert(
            value.tolist() if isinstance(value, np.ndarray) else value,
            placeholder,
            found.append,
        )
        return bool(found)

    schema = attributes["_schema"]
    schema["groups"] = {
        k: v for k, v in schema["groups"].items() if not has_any([k, v])
    }
    targets = schema.get("targets", {})
    if has_any(targets.get("names")) and targets["kind"] == "multilabel":
        warnings.warn(
            "The file lacks the names of its labels, which an earlier release could not "
            "store. They are now numbered from 0, and rules must use those numbers.",
            stacklevel=2,
        )
        numbers = list(range(len(targets["names"])))
        targets |= {"names": numbers, "columns": None}
        attributes |= {"label_names_": numbers, "label_names": None}
