"""scikit-learn estimators for neural networks that must obey rules."""

from ._estimators._classifier import ConstrainedNeuralClassifier
from ._estimators._parser import StructuredSVMParser
from ._public import publish

__version__ = "0.1.0"
__all__ = ["ConstrainedNeuralClassifier", "StructuredSVMParser"]

publish(globals())
