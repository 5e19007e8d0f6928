"""scikit-learn estimators for neural networks that must obey rules."""

from ._estimators import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedRegressor,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
    load,
)
from ._storage import _NotStored
from ._training import Lagrangian
from ._utils import _new_instance
from ._utils import publish as _publish
from .structures import Span as _Span

__version__ = "0.1.0"
__all__ = [
    "ConstrainedClassifier",
    "ConstrainedNeuralClassifier",
    "ConstrainedNeuralRegressor",
    "ConstrainedRegressor",
    "ConstrainedSequenceTagger",
    "Lagrangian",
    "StructuredSVMParser",
    "load",
]

_publish(globals(), pickled=[_Span, _NotStored, _new_instance])
