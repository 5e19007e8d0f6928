"""scikit-learn estimators for neural networks that must obey rules."""

from ._estimators._classifier import ConstrainedNeuralClassifier
from ._estimators._loading import load
from ._estimators._parser import StructuredSVMParser
from ._estimators._tagger import ConstrainedSequenceTagger
from ._public import _new_instance
from ._public import publish as _publish
from ._storage._model_file import _NotStored

__version__ = "0.1.0"
__all__ = [
    "ConstrainedNeuralClassifier",
    "ConstrainedSequenceTagger",
    "StructuredSVMParser",
    "load",
]

_publish(globals(), pickled=[_NotStored, _new_instance])
