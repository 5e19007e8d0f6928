"""Put the values that another library gives for its classes in the order of ours."""

from collections.abc import Hashable, Sequence

import numpy as np


def arranged(
    values: object, seen: object, wanted: Sequence[Hashable], never: float
) -> np.ndarray:
    """Return the column of each `wanted` class, or raise if one that was `seen` is none."""
    strangers = set(np.asarray(seen).tolist()) - set(wanted)
    if strangers:
        raise ValueError(
            f"The estimator has the classes {sorted(strangers, key=repr)}, which y lacks. "
            "List them in label_names."
        )
    return picked(values, seen, wanted, never)


def picked(
    values: object, seen: object, wanted: Sequence[Hashable], never: float
) -> np.ndarray:
    """Return the column of each `wanted` class, which holds `never` if it was not `seen`."""
    values = np.asarray(values, np.float64)
    values = values.reshape(len(values), -1)
    n_rows, n_scores = values.shape
    place = {label: i for i, label in enumerate(np.asarray(seen).tolist())}
    n_classes = len(place)
    if (n_scores, n_classes) == (1, 2):
        # One number speaks of the second class.
        values = np.column_stack([1 - values if never == 0 else 0 * values, values])
    # A forest that has seen one class may pad its answer with a column for another.
    elif n_scores != n_classes > 1:
        raise ValueError(
            f"The estimator gave {n_scores} scores for its {n_classes} classes. "
            "Scores for pairs of classes cannot be used."
        )
    padded = np.column_stack([values, np.full(n_rows, never)])
    return padded[:, [place.get(label, -1) for label in wanted]]
