"""scikit-learn estimators for neural networks that must obey rules."""

from ._estimators import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
    load,
)
from ._outputs import Span as _Span
from ._storage import _NotStored
from ._utils import _new_instance
from ._utils import publish as _publish

__version__ = "0.1.0"
__all__ = [
    "ConstrainedClassifier",
    "ConstrainedNeuralClassifier",
    "ConstrainedSequenceTagger",
    "StructuredSVMParser",
    "load",
]

_publish(globals(), pickled=[_Span, _NotStored, _new_instance])
