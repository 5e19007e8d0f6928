"""The classifier."""

import itertools
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import MissingValues, StrOptions
from torch import Tensor, nn

from sklearn_constrained._core.feature import FitArguments, FitOnlyRules
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.parameters import (
    SEARCH_PARAMETERS,
    THRESHOLD,
    takes_nested,
)
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.unseen import UnlessCalibrated
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._features.decision_layer.feature import DecisionLayer, layer_of
from sklearn_constrained._features.decision_layer.light_penalty import LightPenalty
from sklearn_constrained._features.heuristics.feature import Heuristics
from sklearn_constrained._features.heuristics.offsets import Shares
from sklearn_constrained._features.monotone.feature import Monotone
from sklearn_constrained._features.partial_labels import PartialLabels
from sklearn_constrained._features.pilot_fit import PilotFit
from sklearn_constrained._features.rates.committee import Committee
from sklearn_constrained._features.rates.feature import (
    RATE_FRACTION,
    RATE_PARAMETERS,
    PricedRates,
    first_rate,
)
from sklearn_constrained._features.teacher import SELF_TRAINING, Teacher
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.predictions import ClassPredictions
from sklearn_constrained._tasks.classifier.score_penalty import ScorePenalty
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.classifier.task import ClassParams, ClassTask
from sklearn_constrained._tasks.docstrings import with_shared_docs
from sklearn_constrained._tasks.tables.estimator import TableEstimator
from sklearn_constrained._tasks.tables.task import TABLE_PARAMETERS
from sklearn_constrained._utils.arrays import as_array
from sklearn_constrained._utils.types import (
    Codes,
    Cost,
    Device,
    FilePath,
    LabelNames,
    ModuleMaker,
    OptimizerMaker,
    RandomSeed,
    Scoring,
    Threshold,
)

# Logits stay within the log of this, since a calibrator cannot fit far larger ones.
_NEGLIGIBLE = 1e-7


@with_shared_docs
class ConstrainedNeuralClassifier(
    ClassPredictions, ClassifierMixin, TableEstimator[ClassTask, ClassHead], ClassParams
):
    """A neural classifier that learns to obey rules about its outputs.

    It handles binary, multiclass, multilabel and multi-output targets. With a
    :class:`~sklearn_constrained.constraints.Hierarchy`, y may also hold a label, a path or
    a set of labels for each sample. It computes in the float type of X, and float32 is
    faster than float64.

    Parameters
    ----------
    {constraint_parameters}
    {dual_parameters}
    alpha_w : float, default=0.001
        The learning rate of the weights.
    rescaling : {"margin", "slack", "slack-margin"} or None, default=None
        The structured hinge loss, or None for the log loss.
    cost : float or array-like of shape (n_classes, n_classes), default=None
        The cost of an error under `rescaling`; None means 1. In a matrix, rows are
        true and columns predicted classes: by name in a DataFrame, and else as in `classes_`.
    module : torch module class or instance, default=None
        None is :class:`~sklearn_constrained.modules.MLP`. For a sparse X of 2,000 columns
        or more, such as TF-IDF, it is :class:`~sklearn_constrained.modules.SparseLinear`,
        unless `module_params` ask for hidden layers. A class gets ``n_features``
        and ``n_outputs`` if its signature names them; an instance is copied with its
        weights. ``forward`` returns logits or probabilities, one for each label or class of
        each output. Two classes may share one. Of a tuple, the first item counts.
    average : bool or "auto", default="auto"
        Whether to predict with a running average of the weights. ``"auto"`` averages
        if there is a teacher, a heuristic, a rate or a monotone rule.
    max_epochs : int or "auto", default="auto"
        The passes over the labelled samples. ``"auto"`` aims at 2,000 steps, within
        10 to 200 epochs, and at fewer for sparse text or under heuristics. On a small table of
        mixed columns, a pilot fit finds when to stop.
    batch_size : int or "auto", default="auto"
        The samples in a step; -1 means all. ``"auto"`` grows from 32 to 256 with the
        data.
    {search_parameters}
    {training_parameters}
    class_weight : dict, list of dicts or "balanced", default=None
        Weights of the classes in the loss. Several outputs or labels take a dict
        each, which weighs that one's own loss.
    threshold : float, dict or array-like, default=0.5
        The probability above which a label, or the second of two classes, is
        predicted. A dict or an array sets one for each label of a multilabel y.
        Violations are counted at the same threshold.
    label_names : list or dict, default=None
        The names of the columns of a multilabel y, or all classes of a multiclass one,
        so that a fold that lacks a class still works. For several outputs, their
        names or a dict from each name to its classes.
    missing_label : int, float or str, default=None
        Marks unknown entries of y, which add no loss. A row with nothing known counts
        as unlabelled.
    context_columns : list of str or int, default=None
        Columns of X that rules read, as ``p.context[column]``, and the network does not.
        The group column of a rate is hidden too, unless `group_aware` is set.
        ``predict`` can do without those that no enforced rule reads.
    rate_fraction : float, default=0.25
        With a rate, the share of the samples that ``fit`` holds out to see what it will be on
        new data. On a small table each such part takes its turn, in a further fit, and those
        fits decide together. 0 measures on the training samples, and so promises nothing.
    rate_confidence : float, default=0.9
        The chance that each built-in rate meets its bound on new data from the same source.
        0.5 aims at the bound. ``fit`` warns if the rows cannot support it.
    group_aware : bool, default=False
        Whether a decision may read the group column of a rate.
    weighted_rates : bool or None, default=None
        Whether built-in rates count each row by its sample weight. True suits weights that
        describe the population, and False those that only steer training. None raises if the
        weights are uneven.
    {preprocessor}

    Attributes
    ----------
    classes_ : ndarray or list of ndarray
        The classes; ``arange(n_labels)`` for multilabel, and a list for several outputs.
    label_names_ : list
        The keys by which rules index the probabilities.
    n_features_in_ : int
        The number of columns of X, with the context columns.
    feature_names_in_ : ndarray of str
        Their names, if X had any.
    rates_ : dict
        For each built-in rate its ``bound``, ``estimate``, ``confidence_bound`` and ``n_rows``.
        For a recall, those are the rows with the label.
    preprocessor_ : transformer or None
        The fitted `preprocessor`.
    decision_layer_ : torch.nn.Module or None
        Under ``inference="auto"``, it turns the scores into those of an output that
        most likely obeys your functions. ``settings_.decision_layer_reason`` says why
        there is none.
    {fitted_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> Y = np.hstack([X > 1, X > 0])
    >>> model = ConstrainedNeuralClassifier(
    ...     constraints="puppy -> dog", label_names=["puppy", "dog"], random_state=0
    ... )
    >>> model.fit(X, Y).predict([[0.5], [1.5]])
    array([[False,  True],
           [ True,  True]])
    """

    __metadata_request__partial_fit: ClassVar = {"X_unlabeled": True}
    _parameter_constraints: ClassVar = (
        TABLE_PARAMETERS
        | SEARCH_PARAMETERS
        | RATE_PARAMETERS
        | RATE_FRACTION
        | SELF_TRAINING
        | {
            "class_weight": [dict, list, StrOptions({"balanced"}), None],
            "threshold": THRESHOLD,
            "missing_label": [MissingValues()],
        }
    )

    classes_: np.ndarray | list[np.ndarray]
    rates_: dict[str, dict[str, float]]
    confidences_: dict[str, float]
    _targets: TableTargets
    _task_class = ClassTask
    _features = (
        FitOnlyRules,
        ScorePenalty,
        Monotone,
        Heuristics,
        PartialLabels,
        Teacher,
        LightPenalty,
        PilotFit,
        Shares,
        PricedRates,
        DecisionLayer,
    )

    @takes_nested
    def __init__(
        self,
        *,
        constraints: Constraints = None,
        warmup: float | str = "auto",
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 1e-3,
        alpha_lambda: float | str = "auto",
        rescaling: str | None = None,
        cost: Cost = None,
        slack_search: str = "hull",
        inference: str = "auto",
        inference_time_limit: float | None = 10.0,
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
        class_weight: object = None,
        threshold: Threshold = 0.5,
        label_names: LabelNames = None,
        missing_label: Hashable = None,
        context_columns: object = None,
        output_space: str = "auto",
        self_training: float | str = "auto",
        rate_fraction: float = 0.25,
        rate_confidence: float = 0.9,
        group_aware: bool = False,
        preprocessor: object = "auto",
        penalize: str = "auto",
        weighted_rates: bool | None = None,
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
        self.rescaling = rescaling
        self.cost = cost
        self.slack_search = slack_search
        self.inference_time_limit = inference_time_limit
        self.class_weight = class_weight
        self.threshold = threshold
        self.missing_label = missing_label
        self.context_columns = context_columns
        self.rate_fraction = rate_fraction
        self.rate_confidence = rate_confidence
        self.group_aware = group_aware
        self.weighted_rates = weighted_rates
        self.preprocessor = preprocessor

    @property
    def decision_layer_(self) -> nn.Module | None:
        """The network that ``predict`` applies to the scores, to obey your functions."""
        return layer_of(cast(ClassHead, self.net_.head), self._task.inputs.convention)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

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
            With a `preprocessor` also texts, and with a module of your own any array or
            tensor, a dict of them, or a Dataset.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_outputs)
            Classes, 0/1 labels, or a class for each output. Rules refer to the columns
            of a DataFrame by name. Under a hierarchy also paths, or sets of labels. With
            heuristics it may be None, and the classes are then those that the rules name.
            It may also be None with `label_names`, if rules on a column narrow the outputs
            down. For a Dataset of pairs, None takes it from them.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the samples, in the loss and in the violations.
        {fit_parameters}

        Returns
        -------
        self : object
        """
        return self._fit(FitArguments(X, y, X_unlabeled, X_val, y_val, sample_weight))

    @partial(UnlessCalibrated, first_rate)
    def partial_fit(
        self,
        X: object,
        y: object,
        classes: object = None,
        sample_weight: object = None,
        *,
        X_unlabeled: object = None,
    ) -> Self:
        """Train for one more epoch on these samples, continuing the dual schedule.

        Parameters
        ----------
        X, y, sample_weight, X_unlabeled
            As in :meth:`fit`.
        classes : array-like, default=None
            All classes of a multiclass y. The first call needs them, here or in
            `label_names`, unless its y holds them all.

        Returns
        -------
        self : object
        """
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit cannot know the weights of class_weight='balanced'."
            )
        return self._fit(
            FitArguments(
                X, y, X_unlabeled, None, None, sample_weight, classes, is_partial=True
            )
        )

    def predict_proba(self, X: object) -> Any:
        """Return the model's probabilities.

        Where ``output_space_`` is ``"valid"``, they are marginals over the valid outputs.
        They obey an enforced function too, for one class or for up to 1,024 outputs.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes or n_labels)
            A list of such arrays for several outputs. They are not calibrated under
            `rescaling`.
        """
        model = self._fitted()
        return model._targets.by_output(model._part_probabilities(X))

    def decision_function(self, X: object) -> Any:
        """Return the logits, which in the valid space are those of the marginals.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        logits : ndarray of shape (n_samples, n_classes or n_labels)
            Of shape (n_samples,) for a binary task, and a list for several outputs.
        """
        model = self._fitted()
        head = model._head()
        targets = model._targets
        if head.model is head.space and not (head.choices.functions.rules or head.link):
            logits = model._logits(X)
        else:
            # A raw score means little where the rules decide together with it.
            p = model._part_probabilities(X)
            logits = np.log(p + _NEGLIGIBLE)
            if head.is_set:
                logits -= np.log(1 - p + _NEGLIGIBLE)
        if isinstance(targets, ClassTargets) and logits.shape[1] == 2:
            return logits[:, 1] - logits[:, 0]
        return targets.by_output(logits)

    def _deciding_scores(
        self, samples: Samples, head: Head, width: int = 0
    ) -> Iterator[tuple[Tensor, Batch]]:
        scored = self._scores(samples, head, width)
        if not (head.found.get("prices") and head.found.get("committee")):
            return scored
        module, _ = self._module_for_prediction()
        committee = self.net_.prepared_.made(
            "committee", [module, head], lambda: Committee(module, head)
        )
        return ((committee.scores(batch), batch) for _, batch in scored)

    def _logits(self, X: object) -> np.ndarray:
        return self._by_row(X, lambda x, _: as_array(self._head().logits(x)))

    def _best(self, X: object) -> Iterator[np.ndarray]:
        head = self._head()
        return itertools.starmap(
            head.predict, self._deciding_scores(self._samples(X), head)
        )

    def _gains(self, X: object) -> Iterator[tuple[Tensor, Batch]]:
        head = self._head()
        return (
            (head.gains(x), batch)
            for x, batch in self._deciding_scores(self._samples(X), head)
        )

    def _part_probabilities(self, X: object) -> np.ndarray:
        return self._by_row(X, self._head().marginals)

    def _gold(self, y: object, *, unseen: int) -> Codes:
        codes = self._targets.encode(y, self.missing_label, unseen=unseen)
        return self._task.completed(codes, self._head().choices.rules)
