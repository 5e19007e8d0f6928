"""Sets of outputs that can be searched and summed over, under rules."""

from .._public import publish as _publish
from ._valid_label_sets import ValidLabelSets

__all__ = ["ValidLabelSets"]

_publish(globals())
