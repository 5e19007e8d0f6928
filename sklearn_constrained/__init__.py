"""scikit-learn estimators for neural networks that must obey rules."""

from ._estimators._classifier import ConstrainedNeuralClassifier
from ._estimators._loading import load
from ._estimators._parser import StructuredSVMParser
from ._estimators._tagger import ConstrainedSequenceTagger
from ._estimators._wrapper import ConstrainedClassifier
from ._outputs._tag_outputs import Span as _Span
from ._public import _new_instance
from ._public import publish as _publish
from ._storage._model_file import _NotStored

__version__ = "0.1.0"
__all__ = [
    "ConstrainedClassifier",
    "ConstrainedNeuralClassifier",
    "ConstrainedSequenceTagger",
    "StructuredSVMParser",
    "load",
]

_publish(globals(), pickled=[_Span, _NotStored, _new_instance])
