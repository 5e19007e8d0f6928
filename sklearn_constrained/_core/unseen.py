"""The rows that calibrate a network, on which none of its fits may have trained."""

import hashlib
from collections.abc import Callable
from typing import Any

from sklearn_constrained._core.feature import Fit
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._utils.arrays import dense


def unseen_rows(
    fit: Fit, earlier_mark: object, subject: str
) -> tuple[Samples | None, str]:
    """Return them, and a mark by which a warm start knows that it holds out the same.

    `earlier_mark` is that of the fit before.
    """
    held = fit.data.held_out
    mark = ""
    if held:
        content = held.rows.tobytes() + dense(held.targets[held.rows]).tobytes()
        mark = hashlib.sha256(content).hexdigest()
    if not fit.is_warm_start or (mark and mark == earlier_mark):
        return held, mark
    validation = fit.data.validation
    if validation is None or validation is held:
        raise ValueError(
            f"A warm start calibrates {subject} on rows that no earlier fit trained on, and "
            "has none. Pass such rows as X_val and y_val, or give the same X and y to a "
            "model that had warm_start=True from its first fit."
        )
    return validation, ""


class Unavailable(AttributeError, ValueError):
    """An estimator lacks a method under its present parameters."""


class UnlessCalibrated:
    """Offers `partial_fit` only where `subject_of` an estimator names nothing to calibrate."""

    def __init__(self, subject_of: Callable[[Any], object], method: Any) -> None:
        self.subject_of = subject_of
        self.method = method

    def __get__(self, estimator: object, kind: type | None = None) -> Any:
        subject = estimator is not None and self.subject_of(estimator)
        if subject:
            raise Unavailable(
                f"partial_fit has no rows that the model has never seen, so it cannot "
                f"calibrate {subject}. To go on training, use warm_start=True and X_val."
            )
        return self.method.__get__(estimator, kind)
