"""Weigh the classes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.targets import TableTargets


def class_weights(class_weight: Any, table: Table, targets: TableTargets) -> np.ndarray:
    """Return each class's or label's weight where gold lacks it, and where it has it."""
    rows = table.rows
    codes = table.targets[rows]
    is_sparse = sparse.issparse(codes)
    codes = codes.tocsc() if is_sparse else codes.reshape(len(codes), -1)
    n_outputs = codes.shape[1]
    if class_weight == "balanced":
        class_weight = ["balanced"] * n_outputs
    specs = [class_weight] if isinstance(class_weight, dict) else class_weight
    if len(specs) != n_outputs:
        raise ValueError(
            f"class_weight must have a dict for each of the {n_outputs} columns of y."
        )
    weights = []
    sample_weights = table.weights
    for i, spec in enumerate(specs):
        classes = _classes_of(targets, i, spec)
        if spec != "balanced":
            weights.append(_factors(spec, classes))
            continue
        column = codes[:, [i]].toarray()[:, 0] if is_sparse else codes[:, i]
        is_known = column >= 0
        known_weights = (
            None if sample_weights is None else sample_weights[rows][is_known]
        )
        sizes = np.bincount(column[is_known], known_weights, len(classes))
        even = sizes.sum() / max(np.count_nonzero(sizes), 1)
        weights.append(np.divide(even, sizes, out=np.ones(len(sizes)), where=sizes > 0))
    if isinstance(targets, LabelTargets):
        return np.transpose(weights)
    present = np.concatenate(weights)
    return np.stack([np.ones_like(present), present])


def _classes_of(targets: TableTargets, output: int, weights: object) -> list[Hashable]:
    if isinstance(targets, SeveralClassTargets):
        return targets.classes[output].tolist()
    if not isinstance(targets, ClassTargets):
        return [0, 1]
    is_by_name = isinstance(weights, dict) and set(weights) <= set(targets.class_names)
    return targets.class_names if is_by_name else targets.classes.tolist()


def _factors(spec: dict[object, float], classes: list[Hashable]) -> np.ndarray:
    # As in scikit-learn, a fold may lack a weighted class only if all of its own have one.
    strangers = [label for label in spec if label not in classes]
    if strangers and not all(label in spec for label in classes):
        raise ValueError(
            f"class_weight has {strangers}, which are not among the classes {classes}."
        )
    factors = np.array([spec.get(label, 1) for label in classes], float)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {spec}.")
    return factors
