"""Pictures of training, searches and reports. They need the ``plot`` extra."""

from .._utils import publish as _publish
from ._report import ViolationReportDisplay
from ._search import SearchDisplay
from ._training import TrainingDisplay

__all__ = ["SearchDisplay", "TrainingDisplay", "ViolationReportDisplay"]

_publish(globals())
