"""The classifier."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from torch import Tensor, nn

from .._inputs import Batch, BatchSize, Samples, Table
from .._outputs import LabelOutputs, table_outputs
from .._training import TrainingData
from .._utils import as_array, own_device
from ..constraints import RuleSet
from ._arguments import build_module, unit_cost
from ._docstrings import with_shared_docs
from ._label_predictions import LabelPredictions
from ._table_estimator import TableEstimator


@with_shared_docs
class ConstrainedNeuralClassifier(ClassifierMixin, TableEstimator, LabelPredictions):
    """A neural classifier that learns to obey rules about its outputs.

    It handles binary, multiclass, multilabel and multi-output targets. With a
    :class:`~sklearn_constrained.constraints.Hierarchy`, y may also hold a label, a path or
    a set of labels for each sample. It computes in the float type of X, and float32 is
    faster than float64.

    Parameters
    ----------
    {constraint_parameters}
    alpha_w : float, default=0.001
        The learning rate of the weights.
    rescaling : {"margin", "slack", "slack-margin"} or None, default=None
        The structured hinge loss, or None for the log loss.
    cost : float or array-like of shape (n_classes, n_classes), default=None
        The cost of an error under `rescaling`; None means 1. In a matrix, rows are
        true and columns predicted classes, in the order of `classes_`.
    module : torch module class or instance, default=None
        None is :class:`~sklearn_constrained.modules.MLP`. For a sparse X of 2,000 columns
        or more, such as TF-IDF, it has no hidden layer and trains by AdaGrad, unless you
        set `module_params`, `optimizer` or `optimizer_params`. A class gets ``n_features``
        and ``n_outputs`` if its signature names them; an instance is copied with its
        weights. ``forward(X)`` returns logits of shape (batch, n_outputs): one for a
        binary task, and otherwise one for each label or class of each output.
    average : bool or "auto", default="auto"
        Whether to predict with a running average of the weights. ``"auto"`` averages
        if there is a teacher, or a rate constraint, whose rate swings from step to step.
    max_epochs : int or "auto", default="auto"
        The passes over the labelled samples. ``"auto"`` aims at 2,000 steps, within
        10 to 200 epochs; a rate constraint takes 500, and the linear model for sparse X 200.
    batch_size : int or "auto", default="auto"
        The samples in a step; -1 means all. ``"auto"`` grows from 32 to 256 with the
        data.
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
        ``predict`` can do without those that no enforced rule reads.
    rate_fraction : float, default=0.25
        With a rate constraint and ``alpha_lambda="auto"``, the share of the samples that
        ``fit`` keeps from the weights, to see what the rate will be on new data. 0
        measures it on the training batches, as ``partial_fit`` does.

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
    {fitted_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> Y = np.hstack([X > 1, X > 0])
    >>> def puppies_are_dogs(p):
    ...     return p["puppy"] - p["dog"]
    >>> model = ConstrainedNeuralClassifier(
    ...     constraints=puppies_are_dogs, label_names=["puppy", "dog"], random_state=0
    ... )
    >>> model.fit(X, Y).predict([[0.5], [1.5]])
    array([[False,  True],
           [ True,  True]])
    """

    __metadata_request__partial_fit: ClassVar = {"X_unlabeled": True}
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TableEstimator._parameter_constraints,
        "class_weight": [dict, list, StrOptions({"balanced"}), None],
        "threshold": [Interval(Real, 0, 1, closed="neither"), Mapping, "array-like"],
        "rate_fraction": [Interval(Real, 0, 1, closed="left")],
        "label_names": ["array-like", Mapping, None],
        "missing_label": [Real, str, None],
        "context_columns": ["array-like", str, int, None],
    }
    _output_params = (*TableEstimator._output_params, "threshold")
    score = LabelPredictions.score

    def __init__(
        self,
        *,
        constraints: Any = None,
        warmup: float | str = "auto",
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 1e-3,
        alpha_lambda: float | str = "auto",
        rescaling: str | None = None,
        cost: Any = None,
        slack_search: str = "hull",
        inference: str = "argmax",
        inference_time_limit: float | None = 10.0,
        module: Any = None,
        module_params: dict[str, Any] | None = None,
        optimizer: Any = "auto",
        optimizer_params: dict[str, Any] | None = None,
        average: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Any = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        max_grad_norm: float | None = None,
        warm_start: bool = False,
        checkpoint_dir: Any = None,
        callbacks: list[Any] | None = None,
        device: str | torch.device = "cpu",
        random_state: Any = None,
        verbose: int = 0,
        class_weight: Any = None,
        threshold: Any = 0.5,
        label_names: Any = None,
        missing_label: Any = None,
        context_columns: Any = None,
        output_space: str = "all",
        self_training: float | str = "auto",
        rate_fraction: float = 0.25,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        tags.classifier_tags.multi_label = True
        return tags

    @with_shared_docs
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_unlabeled: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train the network and the multipliers.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            With a custom module, also an array or a tensor with more axes.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_outputs)
            Classes, 0/1 labels, or a class for each output. Rules refer to the columns
            of a DataFrame by name. Under a hierarchy also paths, or sets of labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the samples, in the loss and in the violations.
        {fit_parameters}

        Returns
        -------
        self : object
        """
        return self._fit(X, y, X_unlabeled, X_val, y_val, sample_weight=sample_weight)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        X_unlabeled: Any = None,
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
        extra = {"sample_weight": sample_weight, "classes": classes}
        return self._fit(X, y, X_unlabeled, None, None, partial=True, **extra)

    def predict_proba(self, X: Any) -> Any:
        """Return the model's probabilities, which `inference` does not change.

        With ``output_space="valid"`` they are marginals over the valid outputs.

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
        return model._targets().by_output(model._part_probabilities(X))

    def decision_function(self, X: Any) -> Any:
        """Return the logits, which with ``output_space="valid"`` are those of the marginals.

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
        outputs, targets = model._outputs(), model._targets()
        if outputs.model is outputs.space:
            scored = model._scores(model._samples(X), outputs)
            logits = np.concatenate(
                [as_array(outputs.part_scores(own)) for own, _ in scored]
            )
        else:
            # A raw score means little where the rules decide together with it.
            p = model._part_probabilities(X)
            limits = np.finfo(p.dtype)
            logits = np.log(p.clip(min=limits.tiny))
            logits -= np.log((1 - p).clip(min=limits.epsneg)) if outputs.is_set else 0
        if targets.kind == "single" and logits.shape[1] == 2:
            return logits[:, 1] - logits[:, 0]
        return targets.by_output(logits)

    def _best(self, X: Any) -> Iterator[np.ndarray]:
        outputs = self._outputs()
        for scores, batch in self._scores(self._samples(X), outputs):
            yield self._decode(outputs, scores, batch)

    def _part_scores(self, X: Any) -> Iterator[tuple[np.ndarray, Batch]]:
        outputs = self._outputs()
        for scores, batch in self._scores(self._samples(X), outputs):
            yield outputs.gains(scores), batch

    def _part_probabilities(self, X: Any) -> np.ndarray:
        outputs = self._outputs()
        return np.concatenate(
            [outputs.marginals(*own) for own in self._scores(self._samples(X), outputs)]
        )

    def _new_outputs(self) -> LabelOutputs:
        targets = self._targets()
        cost = unit_cost(
            self.cost, len(targets.classes) if targets.kind == "single" else None
        )
        return table_outputs(targets, self._choices(cost), self.threshold)

    def _new_module(self, samples: Samples | None) -> nn.Module:
        n_outputs = self._new_outputs().n_scores
        module = build_module(
            self._module_kind,
            {"hidden_layer_sizes": ()}
            if self._is_sparse_linear
            else self._architecture["module_params"],
            n_features=self._schema["n_features"],
            n_outputs=n_outputs,
        ).to(self._dtype)
        if self._is_sparse_linear:
            # A word that training never sees must add nothing to a score.
            nn.init.zeros_(module.get_parameter("first.weight"))
        if samples is not None:
            batch = samples.take(samples.rows[:2], own_device(self.device))
            with torch.no_grad():
                logits = module.to(batch.device).eval()(batch.inputs)
            shape = (
                tuple(logits.shape)
                if isinstance(logits, Tensor)
                else type(logits).__name__
            )
            if shape != (len(batch), n_outputs):
                raise ValueError(
                    f"`module` must return logits of shape (batch, {n_outputs}), but "
                    f"for a batch of {len(batch)} it returned {shape}."
                )
        return module

    def _averages(self, data: TrainingData, rules: RuleSet) -> bool:
        return rules.has_rates

    def _automatic_batch_size(self, samples: Table) -> BatchSize:
        return BatchSize(min(max(len(samples.rows) // 50, 32), 256))

    def _automatic_epochs(self, data: TrainingData) -> int:
        if self._is_sparse_linear:
            n_steps = 600 if data.unlabelled else 200
            return min(max(math.ceil(n_steps / data.steps_per_epoch), 3), 200)
        # A network that has learned its samples by heart hides its rates on new ones.
        n_steps = 500 if data.for_rates else 2000
        return min(max(math.ceil(n_steps / data.steps_per_epoch), 10), 200)
