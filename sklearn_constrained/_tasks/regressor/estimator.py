"""The regressor."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from sklearn_constrained._audit.predictions import Unruled
from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.feature import FitArguments, FitOnlyRules
from sklearn_constrained._core.parameters import takes_nested
from sklearn_constrained._core.prepared import reads_the_same
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.unseen import UnlessCalibrated
from sklearn_constrained._data.tables.torch_inputs import with_targets
from sklearn_constrained._features.heuristics.feature import Heuristics
from sklearn_constrained._features.monotone.feature import Monotone
from sklearn_constrained._features.pilot_fit import PilotFit
from sklearn_constrained._features.rates.feature import RATE_FRACTION, Rates
from sklearn_constrained._features.teacher import SELF_TRAINING, NumberTeacher
from sklearn_constrained._tasks.docstrings import with_shared_docs
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._tasks.regressor.quantiles import (
    NumberParams,
    QuantileHead,
    QuantileShifts,
)
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.regressor.task import NumberTask, r2_of_known
from sklearn_constrained._tasks.tables.estimator import TableEstimator
from sklearn_constrained._tasks.tables.task import TABLE_PARAMETERS
from sklearn_constrained._utils.types import (
    Device,
    FilePath,
    LabelNames,
    ModuleMaker,
    OptimizerMaker,
    RandomSeed,
    Scoring,
)


@with_shared_docs
class ConstrainedNeuralRegressor(
    RegressorMixin, TableEstimator[NumberTask, NumberHead], NumberParams
):
    """A neural regressor whose numbers obey linear rules exactly, and learn any other law.

    It predicts one or several outputs, in any units. The loss is the squared error, in units
    of each output's standard deviation.

    Parameters
    ----------
    constraints : rule, str, or a list or a dict of them, default=None
        Linear rules such as ``"food + rent <= income"``, ``Increasing`` and ``Decreasing``,
        which are guaranteed, and your own functions, in which ``p[name]`` is the prediction.
    output_space : {"auto", "all", "valid"}, default="auto"
        ``"valid"`` trains through the projection onto the linear rules, and ``"all"`` gives
        them multipliers. ``"auto"`` is ``"valid"`` unless `inference` is ``"argmax"`` or
        `alpha_lambda` is a number.
    inference : {"auto", "argmax", "constrained"}, default="auto"
        ``"auto"`` predicts the nearest numbers that obey the linear rules. ``"constrained"``
        also enforces your own functions, and ``"argmax"`` is the bare network.
    {penalize}
    self_training : float or "auto", default="auto"
        The weight of a loss that draws unlabelled samples toward the averaged network's
        predictions. ``"auto"`` is 0.
    {dual_parameters}
    alpha_w : float, default=0.003
        The learning rate of the weights.
    module : torch module class or instance, default=None
        None is :class:`~sklearn_constrained.modules.MLP` with two layers of 128 and GELU. Your
        own gives numbers in y's units if it is trained already, or ends in a bounded function
        such as a sigmoid. Otherwise it learns each output standardised.
    average : bool or "auto", default="auto"
        Whether to predict with a running average of the weights. ``"auto"`` does.
    max_epochs, batch_size, context_columns, rate_fraction
        As in :class:`ConstrainedNeuralClassifier`.
    {training_parameters}
    label_names : list, default=None
        The names of the outputs. By default those of y, or else 0, 1 and so on.
    {preprocessor}
    quantiles : list of float, default=None
        Between 0 and 1. The network then learns them by the pinball loss, and ``predict``
        gives the median. From 30 samples, some are held out to calibrate them.

    Attributes
    ----------
    label_names_ : list
        The names by which rules know the outputs.
    n_features_in_, feature_names_in_, preprocessor_
        As in :class:`ConstrainedNeuralClassifier`.
    {fitted_attributes}

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"income": [1000, 2000, 3000, 4000]})
    >>> Y = pd.DataFrame({"rent": [600, 900, 1100, 1200], "rest": [400, 1100, 1900, 2800]})
    >>> model = ConstrainedNeuralRegressor(constraints="rent + rest == income").fit(X, Y)
    >>> model.predict(X + 500).sum(axis=1).round(6)
    array([1500., 2500., 3500., 4500.])
    """

    __metadata_request__partial_fit: ClassVar = {"X_unlabeled": True}
    _parameter_constraints: ClassVar = (
        TABLE_PARAMETERS
        | RATE_FRACTION
        | SELF_TRAINING
        | {"quantiles": ["array-like", None]}
    )
    confidences_: dict[str, float]

    _targets: NumberTargets
    _task_class = NumberTask
    _features = (
        FitOnlyRules,
        Monotone,
        Heuristics,
        NumberTeacher,
        PilotFit,
        Rates,
        QuantileShifts,
    )

    @takes_nested
    def __init__(
        self,
        *,
        constraints: Constraints = None,
        warmup: float | str = "auto",
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 3e-3,
        alpha_lambda: float | str = "auto",
        inference: str = "auto",
        module: ModuleMaker = None,
        module_params: dict[str, object] | None = None,
        optimizer: OptimizerMaker = "auto",
        optimizer_params: dict[str, object] | None = None,
        average: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Scoring = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        max_grad_norm: float | None = None,
        warm_start: bool = False,
        checkpoint_dir: FilePath | None = None,
        callbacks: list[object] | None = None,
        device: Device = "cpu",
        random_state: RandomSeed = None,
        verbose: int = 0,
        label_names: LabelNames = None,
        context_columns: object = None,
        output_space: str = "auto",
        self_training: float | str = "auto",
        rate_fraction: float = 0.25,
        preprocessor: object = "auto",
        quantiles: ArrayLike | None = None,
        penalize: str = "auto",
    ) -> None:
        super().__init__(
            constraints=constraints,
            warmup=warmup,
            d=d,
            beta=beta,
            alpha_w=alpha_w,
            alpha_lambda=alpha_lambda,
            inference=inference,
            module=module,
            module_params=module_params,
            optimizer=optimizer,
            optimizer_params=optimizer_params,
            average=average,
            early_stopping=early_stopping,
            scoring=scoring,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            max_epochs=max_epochs,
            batch_size=batch_size,
            max_grad_norm=max_grad_norm,
            warm_start=warm_start,
            checkpoint_dir=checkpoint_dir,
            callbacks=callbacks,
            device=device,
            random_state=random_state,
            verbose=verbose,
            label_names=label_names,
            output_space=output_space,
            penalize=penalize,
        )
        self.self_training = self_training
        self.context_columns = context_columns
        self.rate_fraction = rate_fraction
        self.preprocessor = preprocessor
        self.quantiles = quantiles

    @with_shared_docs
    def fit(
        self,
        X: object,
        y: object = None,
        sample_weight: object = None,
        *,
        X_unlabeled: object = None,
        X_val: object = None,
        y_val: object = None,
    ) -> Self:
        """Train the network and the multipliers.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rules read its columns as they are.
        y : array-like or DataFrame of shape (n_samples,) or (n_samples, n_outputs)
            NaN marks an unknown number. A row with nothing known counts as unlabelled.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the samples, in the loss and in the violations.
        {fit_parameters}

        Returns
        -------
        self : object
        """
        return self._fit(FitArguments(X, y, X_unlabeled, X_val, y_val, sample_weight))

    @partial(UnlessCalibrated, lambda x: x.quantiles is not None and "the quantiles")
    def partial_fit(
        self,
        X: object,
        y: object,
        sample_weight: object = None,
        *,
        X_unlabeled: object = None,
    ) -> Self:
        """Train for one more epoch on these samples, continuing the dual schedule.

        Parameters
        ----------
        X, y, sample_weight, X_unlabeled
            As in :meth:`fit`. The first call sets the scales of X and y.

        Returns
        -------
        self : object
        """
        return self._fit(
            FitArguments(X, y, X_unlabeled, None, None, sample_weight, is_partial=True)
        )

    def predict(self, X: object) -> np.ndarray:
        """Predict numbers.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            In float64, and in the order of ``label_names_``.
        """
        model = self._fitted()
        return model._targets.decode(model._by_row(X, model._head().predict))

    def predict_quantiles(self, X: object) -> np.ndarray:
        """Predict the `quantiles`, which never cross, and obey bounds and monotone rules.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        y : ndarray of shape (n_samples, n_quantiles) or (n_samples, n_outputs, n_quantiles)
        """
        model = self._fitted()
        head = model._head()
        fitted = model._task.quantiles
        if not isinstance(head, QuantileHead) or not reads_the_same(
            fitted, model.quantiles
        ):
            raise ValueError(
                f"The model was fitted with quantiles={fitted}. Set those that you "
                f"need, and fit again."
            )
        return model._targets.decode(model._by_row(X, head.quantiles))

    def _unruled(self, X: object) -> Iterator[Unruled]:
        head = self._head()
        return (
            Unruled(batch, head.bare(scores), head.predict(scores, batch), {})
            for scores, batch in self._scores(self._samples(X), head)
        )

    def score(self, X: object, y: object = None, sample_weight: object = None) -> float:
        """Return the mean R² of the outputs.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`. Unknown numbers are skipped.

        Returns
        -------
        score : float
        """
        model = self._fitted()
        return r2_of_known(
            model._targets,
            model.predict(X),
            required(type(self).__name__, with_targets(X, y)),
            sample_weight,
        )
