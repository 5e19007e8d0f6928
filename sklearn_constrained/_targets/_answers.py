"""Read the answers of a classifier that is not one of ours."""

from typing import Any

import numpy as np
from scipy import sparse

from ._targets import Targets


def part_columns(
    answer: Any, classes: Any, targets: Targets, *, are_logits: bool
) -> np.ndarray:
    """Lay out a `predict_proba` or `decision_function` with a column for each part.

    A class that the estimator has never seen is impossible.
    """
    never = -np.inf if are_logits else 0.0

    def columns(values: Any, seen: Any, wanted: Any) -> np.ndarray:
        values = np.asarray(values, np.float64)
        values = (
            np.column_stack([np.zeros(len(values)), values])
            if values.ndim == 1
            else values
        )
        place = {label: i for i, label in enumerate(np.asarray(seen).tolist())}
        if strangers := set(place) - set(wanted):
            raise ValueError(
                f"The estimator has the classes {sorted(strangers)}, which y "
                "lacks. List them in label_names."
            )
        padded = np.column_stack([values[:, : len(place)], np.full(len(values), never)])
        return padded[:, [place.get(label, -1) for label in wanted]]

    if targets.kind == "single":
        wanted = (
            range(len(targets.classes))
            if targets.form == "paths"
            else targets.classes.tolist()
        )
        return columns(answer, classes, list(wanted))
    if targets.kind == "multioutput":
        pairs = zip(answer, classes, targets.classes, strict=True)
        return np.hstack(
            [columns(own, seen, wanted.tolist()) for own, seen, wanted in pairs]
        )
    if isinstance(answer, list):
        answer = np.column_stack(
            [
                columns(own, seen, [0, 1])[:, 1]
                for own, seen in zip(answer, classes, strict=True)
            ]
        )
    values = np.array(
        answer.toarray() if sparse.issparse(answer) else answer, np.float64
    )
    if values.shape[1:] != (len(targets.classes),):
        raise ValueError(
            f"The estimator gave values of the shape {values.shape}, but y has "
            f"{len(targets.classes)} labels."
        )
    if targets.form != "columns":
        return values
    # An ancestor that y lacks is at least as likely as any label below it.
    below = targets.taxonomy.ancestry[: values.shape[1]].T.tolil().rows
    return np.column_stack([values[:, own].max(1) for own in below])
