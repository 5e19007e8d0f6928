"""The estimators: parameters, validation, and fit, predict and score."""

from ._classifier import ConstrainedNeuralClassifier
from ._loading import load
from ._parser import StructuredSVMParser
from ._regressor import ConstrainedNeuralRegressor
from ._regressor_wrapper import ConstrainedRegressor
from ._tagger import ConstrainedSequenceTagger
from ._wrapper import ConstrainedClassifier
