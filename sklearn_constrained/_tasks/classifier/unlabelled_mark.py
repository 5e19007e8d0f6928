"""Notice a class of y that may really mark unlabelled rows."""

from collections.abc import Hashable

import numpy as np

from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._data.tables.other_scale import two_sample_statistic
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._tasks.classifier.class_targets import (
    RENUMBERING,
    ClassTargets,
)
from sklearn_constrained._tasks.classifier.targets import TableTargets

# Fewer rows are too few to compare.
_FEWEST_SAMPLES = 50


def refuse_mark_as_class(
    targets: TableTargets, table: Table, missing_label: Hashable, given: FitArguments
) -> None:
    """Raise where one of the classes may really be the mark of unlabelled rows."""
    if not isinstance(targets, ClassTargets) or len(targets.classes) < 3:
        return
    classes = targets.classes.tolist()
    codes = table.targets
    marks = [x for x in (-1, "-1") if x in classes]
    if missing_label is None and marks:
        is_marked = codes == classes.index(marks[0])
        if is_marked.mean() >= 0.5 or _are_any_rows(table, is_marked):
            raise ValueError(
                f"y holds -1 for {is_marked.mean():.0%} of the samples, which look unlabelled. "
                "If they are, set missing_label=-1. If -1 is a class, list it in label_names."
            )
    is_renumbered = isinstance(given.y, np.ndarray) and given.y.dtype == np.intp
    is_unused = (
        missing_label is not None and codes.min() >= 0 and given.X_unlabeled is None
    )
    if (
        is_renumbered
        and is_unused
        and classes == list(range(len(classes)))
        and not given.is_partial
    ):
        raise ValueError(
            f"missing_label is {missing_label!r}, but y holds only 0 to {classes[-1]}."
            f"{RENUMBERING} If all of these are classes, list them in label_names."
        )


def _are_any_rows(table: Table, is_marked: np.ndarray) -> bool:
    """Tell whether the inputs of some rows are like all others, while classes differ."""
    marked = table.only(table.rows[is_marked])
    others = table.only(table.rows[~is_marked])
    is_first = table.targets[others.rows] == table.targets[others.rows[0]]
    first = others.only(others.rows[is_first])
    rest = others.only(others.rows[~is_first])
    return len(marked.rows) >= _FEWEST_SAMPLES and two_sample_statistic(
        first, rest
    ) < 0.01 * two_sample_statistic(marked, others)
