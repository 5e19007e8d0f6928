"""Pictures of training, searches and reports. They need the ``plot`` extra."""

from sklearn_constrained._audit.displays.report import ViolationReportDisplay
from sklearn_constrained._audit.displays.search import SearchDisplay
from sklearn_constrained._audit.displays.training import TrainingDisplay
from sklearn_constrained._utils.public import publish as _publish

__all__ = ["SearchDisplay", "TrainingDisplay", "ViolationReportDisplay"]

_publish(globals())
