"""Bring what an earlier format version stored up to the present one."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from sklearn_constrained._core.feature import Feature, features_of, relied_on
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules, name_of, unwrap
from sklearn_constrained._storage.archive import convert


def upgrade(
    version: int,
    attributes: dict[str, object],
    net: dict[str, object] | None,
    placeholder: type,
) -> None:
    """Change an estimator's attributes and the state of its net in place."""
    if version < 3 and "estimator" in attributes:
        _wrapper_from_version_2(attributes)
    elif version < 3:
        # A parameter that an old model lacks takes what was then its default.
        attributes.setdefault("output_space", "all")
        if "class_weight" in attributes:
            attributes["preprocessor"] = None
        _reset_ignored_parameters(attributes)
    if net is not None:
        if version < 2:
            _from_version_1(attributes, net)
            _drop_placeholders(attributes, placeholder)
        if version < 3:
            _from_version_2(attributes, net)
        if version < 4:
            _from_version_3(net)
    if version < 4:
        _keep_showing_groups(attributes)
    if version < 5 and "_targets" in attributes:
        _from_version_4(attributes, net)
    if attributes.get("inference_precision") == "int8":
        attributes["inference_precision"] = "float32"


def upgrade_restored(version: int, estimator: Any) -> None:
    """Describe what a restored model was fitted under, where it has that in other words.

    None stands for the rules that were stored with it. Format 4 listed only some rules.
    """
    known = getattr(estimator, "_fitted_under", ())
    if known is None or (known and version < 5):
        features = features_of(estimator)
        estimator._fitted_under = relied_on(
            x for x in features if known is None or _knew(x, known)
        )


def _knew(feature: Feature, known: list[str]) -> bool:
    """Tell whether format 4 listed all rules of a feature. Of `Per` it had only the columns."""
    listed = {*known, *(f"Per({x}, ...)" for x in known)}
    return all(x[0] in listed for x in feature.relies_on())


def _from_version_4(attributes: dict[str, Any], net: dict[str, Any] | None) -> None:
    """Give the taxonomy, the monotone columns and what a fit has found their own places."""
    kind, targets = attributes["_targets"]
    if targets.get("taxonomy") is None:
        targets.pop("taxonomy", None)
    else:
        kind = {"ClassTargets": "NodeTargets", "LabelTargets": "LeafTargets"}.get(
            kind, kind
        )
    attributes["_targets"] = kind, targets
    inputs = attributes["_inputs"][1] if attributes.get("_inputs") else {}
    monotone = inputs.pop("monotone", None)
    if monotone is not None:
        monotone[1]["settled"] = monotone[1].pop("chain", [])
        inputs["raw"] = monotone
    if kind == "NumberTargets" and net is None:
        return
    if net is None:
        attributes["_fitted_under"] = attributes.pop("_relied_on", [])
        attributes["_groups"] = attributes.get("_groups") or {}
        attributes["_found"] = {
            "prices": attributes.pop("_prices", None) or [],
        }
        attributes.pop("gets_offset_", None)
        return
    attributes["_fitted_under"] = attributes["_record"][1].pop("rules", None)
    net["found"] = {k: v for k, v in net.pop("adjustments").items() if v is not None}
    for row in net["history"]:
        if "rate_excess" in row:
            row["excess"] = row.pop("rate_excess")


def _wrapper_from_version_2(attributes: dict[str, Any]) -> None:
    if "_schema" in attributes:
        attributes["_targets"] = _table_targets(attributes.pop("_schema"), attributes)
        # It predicted by the estimator's scores alone.
        attributes["_reading"] = False, None, False


def upgraded_summary(state: dict[str, object]) -> dict[str, object]:
    kept = {name: value for name, value in state.items() if name != "group_rates"}
    return {"gap": None, "largest": None, "status": "not recorded"} | kept


def upgraded_report(state: dict[str, object]) -> dict[str, object]:
    return {"rates": {}, "_outcomes": {}, "heuristics": {}, "tolerance": None} | state


def _reset_ignored_parameters(attributes: dict[str, Any]) -> None:
    """Clear what had no effect and is now refused, and keep showing the groups of rates."""
    if attributes["rescaling"] is None:
        attributes["cost"] = None
    if attributes.get("context_columns", ...) is None:
        with suppress(ValueError):
            if Rules(attributes["constraints"]).group_columns:
                attributes["context_columns"] = []


def _keep_showing_groups(attributes: dict[str, Any]) -> None:
    """Set `group_aware` where the model read its groups: only `context_columns` was hidden."""
    hidden = attributes.get("context_columns")
    if "class_weight" in attributes and hidden is not None:
        with suppress(ValueError):
            groups = Rules(attributes["constraints"]).group_columns
            hidden = np.atleast_1d(np.array(hidden, object))
            attributes["group_aware"] = bool(set(groups) - set(hidden))


def _from_version_3(net: dict[str, Any]) -> None:
    """Take the multipliers out of the module's weights."""
    names = (
        "dual_multipliers",
        "dual_gathered",
        "dual_slopes",
        "dual_primal_steps",
        "dual_steps",
        "dual_next_step",
        "dual_horizon",
    )
    net["dual"] = {x: net["weights"].pop(x) for x in names}


def _from_version_2(attributes: dict[str, Any], net: dict[str, Any]) -> None:
    """Divide the one dict that held all that a fit knew into typed records."""
    schema = attributes.pop("_schema")
    record = {x: schema[x] for x in ("seed", "groups", "on_valid", "unsummed")}
    attributes["_record"] = "FitRecord", record | {"has_unit_costs": False}
    # This was read once, by the fit. A later change reached only `predict`.
    if attributes["output_space"] == "valid" and not schema["on_valid"]:
        attributes |= {"output_space": "all", "inference": "constrained"}
    attributes["_architecture"].setdefault("label_names", attributes.get("label_names"))
    if "vocabulary" in schema:
        _sentence_records(schema, attributes)
    else:
        names = attributes.get("feature_names_in_")
        attributes["_targets"] = _table_targets(schema["targets"], attributes)
        attributes["_inputs"] = "TableInputs", {
            "names": None if names is None else names.tolist(),
            "hidden": sorted(set(schema["context"].values())),
            "n_features": schema["n_features"],
            "float64": schema["float64"],
            "row_norm": schema.get("row_norm"),
        }  # fmt: skip
    attributes["constraint_names_"] = _with_places(
        attributes["constraint_names_"], attributes["constraints"]
    )
    net["adjustments"] = learned = net.pop("learned")
    # The temperatures were chosen before the end, and followed the growth of the scores.
    learned.pop("spread", None)
    temperature = learned.pop("temperatures", learned.get("temperature", 1.0))
    learned["temperature"] = learned.pop("growth", 1.0) * temperature


def _sentence_records(schema: dict[str, Any], attributes: dict[str, Any]) -> None:
    vocabulary = schema["vocabulary"]
    attributes["_inputs"] = "SentenceInputs", vocabulary | {
        "encoder_defaults": schema["module_defaults"],
        "encoder_width": schema["encoder_width"],
        "pretrained": schema.get("pretrained"),
    }  # fmt: skip
    architecture = attributes["_architecture"]
    architecture["features"] = attributes["features"]
    if attributes["encoder"] is None:
        attributes["fine_tune"] = architecture["fine_tune"] = False
    if "tags" in schema:
        attributes["_targets"] = (
            "TagTargets",
            {x: schema[x] for x in ("tags", "numbered", "schemes")},
        )
        return
    architecture.setdefault("tasks", ())
    attributes["_targets"] = "TreeTargets", {
        "relations": attributes["relations_"],
        "forbidden": schema["forbidden_relations"],
        "projective": schema["decoder"] == "eisner",
        "task_tags": schema["task_tags"],
        "hinge_on_relations": schema["hinge_on_relations"],
    }  # fmt: skip


def _table_targets(
    schema: dict[str, Any], attributes: dict[str, Any]
) -> tuple[str, dict[str, object]]:
    def take(*keys: str) -> dict[str, object]:
        taxonomy = ("Taxonomy", schema["taxonomy"]) if "taxonomy" in schema else None
        return {key: schema[key] for key in keys} | {"taxonomy": taxonomy}

    kind = schema["kind"]
    form = schema.get("form")
    classes = schema["classes"][0] if kind == "single" else ()
    if kind == "multioutput" or (kind == "single" and (form or len(classes) > 2)):
        # It had no effect there.
        attributes["threshold"] = 0.5
    if form == "paths":
        fields = take("n_levels", "filler", "as_lists")
        return "PathTargets", fields | {"classes": schema["classes"][0]}
    if form == "sets":
        fields = take("with_ancestors", "as_lists")
        return "SetTargets", fields | {"names": schema["spellings"]}
    if kind == "single":
        return "ClassTargets", take() | {"classes": classes}
    if kind == "multioutput":
        return "SeveralClassTargets", take("names", "columns", "classes")
    return "LabelTargets", take("names", "columns", "dtype") | {
        "is_sparse": schema.get("sparse", False)
    }


def _with_places(names: list[str], constraints: Constraints) -> list[str]:
    """Rename lambdas, which were numbered, by their place among the constraints."""
    items = constraints if isinstance(constraints, list | tuple) else [constraints]
    places = (
        f"constraints[{i}]"
        for i, item in enumerate(items)
        if name_of(unwrap(item)) == "<lambda>" and not getattr(item, "name", None)
    )
    return [
        next(places, name) if name.startswith("<lambda>") else name for name in names
    ]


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


def _drop_placeholders(attributes: dict[str, Any], placeholder: type) -> None:
    """Drop the labels and the groups of which version 1 could store only the type's name."""

    def has_any(value: object) -> bool:
        found: list[object] = []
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
