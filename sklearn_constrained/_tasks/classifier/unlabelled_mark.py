"""Notice a class of y that may really mark unlabelled rows."""

from collections.abc import Hashable

import numpy as np

from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._tasks.classifier.class_targets import (
    RENUMBERING,
    ClassTargets,
)
from sklearn_constrained._tasks.classifier.targets import TableTargets


def refuse_mark_as_class(
    targets: TableTargets,
    codes: np.ndarray,
    missing_label: Hashable,
    given: FitArguments,
) -> None:
    """Raise where one of the classes may really be the mark of unlabelled rows."""
    if not isinstance(targets, ClassTargets) or len(targets.classes) < 3:
        return
    classes = targets.classes.tolist()
    if missing_label is None and {-1, "-1"} & set(classes):
        raise ValueError(
            "y holds -1 beside other classes. If it marks unlabelled samples, set "
            "missing_label=-1. If it is a class, list all classes in label_names."
        )
    is_renumbered = isinstance(given.y, np.ndarray) and given.y.dtype == np.intp
    is_unused = (
        missing_label is not None and codes.min() >= 0 and given.X_unlabeled is None
    )
    are_positions = classes == list(range(len(classes)))
    if is_renumbered and is_unused and are_positions and not given.is_partial:
        raise ValueError(
            f"missing_label is {missing_label!r}, but y holds only 0 to {classes[-1]}."
            f"{RENUMBERING} If all of these are classes, list them in label_names."
        )
