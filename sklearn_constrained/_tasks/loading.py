"""Open a model file."""

from collections.abc import Sequence
from typing import Any

from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._storage.model_file import load_model
from sklearn_constrained._tasks.classifier.estimator import ConstrainedNeuralClassifier
from sklearn_constrained._tasks.parser.estimator import StructuredSVMParser
from sklearn_constrained._tasks.regressor.estimator import ConstrainedNeuralRegressor
from sklearn_constrained._tasks.tagger.estimator import ConstrainedSequenceTagger
from sklearn_constrained._tasks.wrappers.classifier import ConstrainedClassifier
from sklearn_constrained._tasks.wrappers.regressor import ConstrainedRegressor
from sklearn_constrained._utils.types import FilePath, ModuleMaker

_ESTIMATORS = (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedRegressor,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
)


def load(
    path: FilePath,
    *,
    module: ModuleMaker = None,
    constraints: Constraints = None,
    preprocessor: object = None,
    estimator: object = None,
    trusted: Sequence[str] | None = None,
) -> Any:
    """Read a model that an estimator's ``save`` wrote, without running code from it.

    Parameters
    ----------
    path : str or path
        The file.
    module : torch module class or instance, default=None
        The estimator's ``module``, if it was your own.
    constraints : callable or list of callables, default=None
        Your own callables among the estimator's constraints, of which the file has only
        the names. The built-in rules stay. Without yours the model predicts, but cannot
        count violations or train.
    preprocessor, estimator : fitted estimator, default=None
        Replaces the file's ``preprocessor_``, or a wrapper's ``estimator_``, which is then
        not unpacked.
    trusted : list of str, default=None
        Types in those parts that you have reviewed, as in skops. Trees, for one, need this.
        The error lists them.

    Returns
    -------
    estimator : fitted estimator

    Raises
    ------
    ValueError
        If the file is truncated, damaged, foreign or newer, or has types that are not trusted.
    """
    return load_model(
        path,
        {kind.__name__: kind for kind in _ESTIMATORS},
        module,
        constraints,
        list(trusted or ()),
        preprocessor=preprocessor,
        estimator=estimator,
    )
