"""scikit-learn estimators for neural networks that must obey rules."""

from sklearn_constrained._methods.lagrangian import Lagrangian
from sklearn_constrained._storage.former_paths import (
    register_former_paths as _register_former_paths,
)
from sklearn_constrained._storage.model_file import _NotStored
from sklearn_constrained._tasks.classifier.estimator import ConstrainedNeuralClassifier
from sklearn_constrained._tasks.loading import load
from sklearn_constrained._tasks.parser.estimator import StructuredSVMParser
from sklearn_constrained._tasks.regressor.estimator import ConstrainedNeuralRegressor
from sklearn_constrained._tasks.tagger.estimator import ConstrainedSequenceTagger
from sklearn_constrained._tasks.tagger.structures.spans import Span as _Span
from sklearn_constrained._tasks.wrappers.classifier import ConstrainedClassifier
from sklearn_constrained._tasks.wrappers.regressor import ConstrainedRegressor
from sklearn_constrained._utils.public import _new_instance
from sklearn_constrained._utils.public import publish as _publish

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

_register_former_paths()
