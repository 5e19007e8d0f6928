"""Notice the tools of scikit-learn that replace the classes of y by their positions."""

import inspect
from types import FrameType
from typing import Any

import numpy as np
from sklearn.base import is_classifier

# By module and function. A plain `cross_val_predict` has no encoder, and leaves y alone.
_TOOLS = {
    ("sklearn.model_selection._validation", "cross_val_predict"),
    ("sklearn.ensemble._voting", "fit"),
    ("sklearn.ensemble._stacking", "fit"),
    ("sklearn.ensemble._bagging", "_fit"),
}


def refuse_renumbering(estimator: Any) -> None:
    """Raise while such a tool clones a classifier whose rules would then mean other classes.

    The y that `fit` gets shows nothing of it, so only the callers can tell.
    """
    has_rules = estimator.constraints is not None
    if not (has_rules and is_classifier(estimator) and estimator.label_names is None):
        return
    frame = inspect.currentframe()
    while frame is not None:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _TOOLS:
            _refuse_other_numbers(frame)
        frame = frame.f_back


def _refuse_other_numbers(frame: FrameType) -> None:
    for name in ("le", "self"):
        classes = getattr(frame.f_locals.get(name), "classes_", None)
        are_numbers = isinstance(classes, np.ndarray) and classes.dtype.kind in "iuf"
        if (
            classes is not None
            and are_numbers
            and (classes != range(len(classes))).any()
        ):
            raise ValueError(
                "cross_val_predict for probabilities and scikit-learn's ensembles renumber y "
                "from 0, so a rule would mean another class. Give the classes as "
                f"label_names={classes.tolist()}. Pass any unlabelled rows as X_unlabeled."
            )
