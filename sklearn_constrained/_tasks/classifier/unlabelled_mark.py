"""Notice a class of y that may really mark unlabelled rows."""

from collections.abc import Hashable

import numpy as np

from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.tables.other_scale import two_sample_statistic
from sklearn_constrained._tasks.classifier.class_targets import (
    RENUMBERING,
    ClassTargets,
)
from sklearn_constrained._tasks.classifier.targets import TableTargets

# Fewer rows are too few to compare.
_FEWEST_SAMPLES = 50


def refuse_mark_as_class(
    targets: TableTargets, table: Samples, missing_label: Hashable, given: FitArguments
) -> None:
    """Raise where one of the classes may really be the mark of unlabelled rows."""
    if not isinstance(targets, ClassTargets) or len(targets.classes) < 3:
        return
    classes = targets.classes.tolist()
    codes = table.targets
    marks = [x for x in (-1, "-1") if x in classes]
    if missing_label is None and marks:
        is_marked = codes == classes.index(marks[0])
        share = is_marked.mean()
        if share >= 0.5 or _are_any_rows(table, is_marked):
            raise ValueError(
                f"y holds -1 for {share:.0%} of the samples, which look unlabelled. "
                "If they are, set missing_label=-1. If -1 is a class, list it in label_names."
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


def _are_any_rows(table: Samples, is_marked: np.ndarray) -> bool:
    """Tell whether the inputs of some rows are like all others, while classes differ."""
    marked = table.only(table.rows[is_marked])
    rows = table.rows[~is_marked]
    codes = table.targets[rows]
    is_first = codes == codes[0]
    if len(marked.rows) < _FEWEST_SAMPLES:
        return False
    between_classes = two_sample_statistic(
        table.only(rows[is_first]), table.only(rows[~is_first])
    )
    return between_classes < 0.01 * two_sample_statistic(marked, table.only(rows))
