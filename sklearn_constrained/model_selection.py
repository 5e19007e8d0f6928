"""Choose among candidates by score and violations, and split partly labelled data."""

from sklearn_constrained._audit.model_selection import (
    BestFeasible,
    SemiSupervisedKFold,
    best_feasible,
)
from sklearn_constrained._utils.public import publish as _publish

__all__ = ["BestFeasible", "SemiSupervisedKFold", "best_feasible"]

_publish(globals())
