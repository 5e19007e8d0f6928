"""Linear rules and laws on any regressor."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin, clone
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils._param_validation import HasMethods, StrOptions
from sklearn.utils.validation import _num_samples

from sklearn_constrained._audit.any_model import innermost
from sklearn_constrained._audit.predictions import Predictions, Unruled, chunks_of
from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.parameters import LABEL_NAMES, RULES
from sklearn_constrained._core.prepared import Prepared
from sklearn_constrained._core.rules.bound_rules import bind
from sklearn_constrained._core.rules.enforcing import Enforcer
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules, is_function
from sklearn_constrained._data.columns import Columns, Context, column_types
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._tasks.regressor.scope import valid_numbers
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.regressor.task import r2_of_known
from sklearn_constrained._tasks.wrappers.base import Wrapper
from sklearn_constrained._utils.arrays import joined
from sklearn_constrained._utils.frames import by_names, column_names
from sklearn_constrained._utils.types import LabelNames

_ADVICE = "Train on it with ConstrainedNeuralRegressor."


class ConstrainedRegressor(RegressorMixin, Wrapper):
    """Move the predictions of any regressor to the nearest ones that obey some rules.

    Where the true numbers obey linear rules, this never raises the error in the chosen metric.
    Rules read X as it comes, so around a Pipeline they read the raw columns.

    Parameters
    ----------
    estimator : regressor or Pipeline
        Wrap one that is already fitted in ``FrozenEstimator``.
    constraints : rule, str or list of them
        Linear rules and your own functions. Any other is refused, unless it is wrapped in
        ``TrainOnly``, and so is only counted in reports.
    label_names : list, default=None
        The names of the outputs. By default those of y, or else 0, 1 and so on.
    metric : {"euclidean", "scaled"} or array-like of shape (n_outputs, n_outputs), \
default="euclidean"
        How distance is measured. ``"scaled"`` divides each output by its standard deviation in
        y, which suits mixed units. A matrix is the covariance of the estimator's errors, so
        that the least certain outputs move most. In a DataFrame it is read by name.

    Attributes
    ----------
    estimator_ : regressor
        The fitted clone of `estimator`.
    label_names_ : list
        The names by which rules know the outputs.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> model = ConstrainedRegressor(
    ...     DummyRegressor(), constraints="a + b == 10", label_names=["a", "b"]
    ... )
    >>> model.fit([[0], [1]], [[1, 4], [3, 4]]).predict([[2]]).round(6)
    array([[4., 6.]])
    """

    _parameter_constraints: ClassVar = {
        "estimator": [HasMethods(["fit", "predict"])],
        "constraints": RULES,
        "label_names": LABEL_NAMES,
        "metric": [StrOptions({"euclidean", "scaled"}), "array-like", dict],
    }

    label_names_: list[Hashable]
    _targets: NumberTargets
    # For each output, the column of the estimator's predictions that holds it.
    _order: list[int]

    def __init__(
        self,
        estimator: object,
        *,
        constraints: Constraints,
        label_names: LabelNames = None,
        metric: object = "euclidean",
    ) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.label_names = label_names
        self.metric = metric

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        tags.target_tags = inner.target_tags
        tags.regressor_tags = inner.regressor_tags or tags.regressor_tags
        return tags

    def fit(self, X: object, y: object, **params: object) -> Self:
        """Fit the estimator, unless it is frozen, and check the rules.

        Parameters
        ----------
        X : object
            Whatever the estimator takes.
        y : array-like or DataFrame of shape (n_samples,) or (n_samples, n_outputs)
            With its columns in the order of a frozen estimator's predictions.
        **params : dict
            Passed on to the estimator's ``fit``.

        Returns
        -------
        self : object
        """
        targets = NumberTargets.learn(
            required(type(self).__name__, y), self.label_names
        )
        head = self._new_head(targets)
        # Binding the rules to X names any column that it lacks, before the long fit.
        context = Context(Columns.of_table(X))
        bind(head.choices.rules, replace(head.scope, context=context, is_new=True))
        if head.choices.functions.rules:
            head.probe_functions(
                next(GivenSamples(X, _num_samples(y)).batches(1, "cpu")).parts[0]
            )
        estimator = clone(self.estimator)
        estimator.fit(X, y, **self._routed(params))
        columns = column_names(y) if targets.is_named else None
        # A frozen model may know its outputs by name, and in another order than y.
        own = getattr(innermost(estimator)[0], "label_names_", [])
        columns = own if columns and set(own) == set(columns) else columns
        types = column_types(X)
        names = targets.names
        self._order = list(map((columns or names).index, names))
        self.estimator_ = estimator
        self._targets = targets
        self.label_names_ = names
        self._prepared = Prepared()
        self._prepared.keep("head", [self.constraints, self.metric], head)
        self._column_types = types
        return self

    def predict(self, X: object) -> np.ndarray:
        """Return the valid numbers that are nearest to the estimator's.

        Parameters
        ----------
        X : object
            As in :meth:`fit`.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            In float64, and in the order of ``label_names_``.
        """
        numbers, is_flat = self._fitted()._estimates(X)
        numbers = self._under_rules(X, numbers)
        return numbers[:, 0] if is_flat else numbers

    def _under_rules(self, X: object, numbers: np.ndarray) -> np.ndarray:
        head = self._head()
        if not head.enforced:
            return numbers
        z = head.valid.coordinates(numbers)
        batches = self._batches(X, z, len(head.valid.names))
        moved = (head.predict(torch.from_numpy(z[x.rows]), x) for x in batches)
        return joined(moved, len(z))

    def _estimates(self, X: object) -> tuple[np.ndarray, bool]:
        """Return the estimator's numbers in our order, and whether they had one axis."""
        given = self.estimator_.predict(X)
        numbers = check_array(
            self._targets.encode(given), input_name="the estimator's prediction"
        )
        if not column_names(given):
            numbers = numbers[:, self._order]
        return numbers, np.ndim(given) == 1

    def _unruled(self, X: object) -> Iterator[Unruled]:
        numbers, _ = self._estimates(X)
        final = self._under_rules(X, numbers)
        batches = self._batches(X, numbers)
        return (Unruled(x, numbers[x.rows], final[x.rows], {}) for x in batches)

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """Return the mean R² of the outputs.

        Parameters
        ----------
        X, y
            As in :meth:`fit`. Unknown numbers, which are NaN, are skipped.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the samples.

        Returns
        -------
        score : float
        """
        return r2_of_known(self._fitted()._targets, self.predict(X), y, sample_weight)

    def _new_head(self, targets: NumberTargets) -> NumberHead:
        self._validate_params()
        rules = Rules(self.constraints)
        others = rules.where(lambda x: not is_function(x))
        others.refuse_unenforceable(type(self).__name__, _ADVICE)
        valid = valid_numbers(targets, rules, _basis(self.metric, targets))
        functions = Enforcer(bind(rules.functions, valid.rules.scope).rules)
        return NumberHead(valid, Choices(rules, functions))

    def _head(self) -> NumberHead:
        make = partial(self._new_head, self._targets)
        return self._prepared.made("head", [self.constraints, self.metric], make)

    def _predictions(self, X: object, y: object) -> Predictions:
        """Return all that the metrics need, to judge `predict` by any rules."""
        codes = self.predict(X)
        head = self._head()
        samples = self._samples(X, len(codes))
        if y is not None:
            samples.set_targets(self._targets.encode(y))
        chunks = chunks_of(head, samples, codes.reshape(len(codes), -1))
        return Predictions(head, samples, chunks, head.choices.rules)


def _basis(metric: object, targets: NumberTargets) -> np.ndarray:
    """Return a lower triangular L, or its diagonal, such that L L' is the covariance."""
    spread = targets.spread
    names = targets.names
    n_outputs = len(names)
    if isinstance(metric, str):
        return spread if metric == "scaled" else np.full(n_outputs, np.median(spread))
    metric = by_names(metric)
    if isinstance(metric, dict):
        try:
            metric = [[metric[row][column] for column in names] for row in names]
        except KeyError as error:
            raise ValueError(f"metric lacks the output {error}.") from None
    matrix = check_array(metric, dtype=np.float64, input_name="metric")
    is_square = matrix.shape == (n_outputs, n_outputs)
    if not is_square or abs(matrix - matrix.T).max() > 1e-6 * abs(matrix).max():
        raise ValueError(f"metric must be a symmetric matrix with {n_outputs} rows.")
    sizes = np.sqrt(abs(matrix.diagonal())) + 1e-300
    # Cholesky's method would pass a singular matrix or not, as it happens to be rounded.
    if not np.linalg.eigvalsh(matrix / sizes / sizes[:, None]).min() > 1e-10:
        raise ValueError(
            "metric must be positive definite. The covariance of few or of dependent errors "
            "is not, so shrink it, as sklearn.covariance.LedoitWolf does."
        )
    # Only its shape matters, and tolerances suit the scale of the data.
    return np.linalg.cholesky(matrix) * np.median(spread / sizes)
