"""The classifier."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight
from torch import Tensor, nn

from .._data import _class_targets as class_targets
from .._data._batches import BatchSize, Samples
from .._data._tables import Table
from .._spaces._classes import Classes, TwoClasses
from .._spaces._enforcing import LabelEnforcer
from .._spaces._label_sets import LabelSets
from .._spaces._outputs import SideBySide
from .._spaces._space import LocalSpace
from ..constraints._rule_set import RuleSet
from ..modules import MLP
from ._arguments import build_module, unit_cost
from ._docstrings import with_shared_docs
from ._table_estimator import TableEstimator


@with_shared_docs
class ConstrainedNeuralClassifier(ClassifierMixin, TableEstimator):
    """A neural classifier that learns to obey rules about its outputs.

    It handles binary, multiclass, multilabel and multi-output targets. It computes in
    the float type of X, and float32 is faster than float64.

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
        None is :class:`~sklearn_constrained.modules.MLP`. A class gets ``n_features``
        and ``n_outputs`` if its signature names them; an instance is copied with its
        weights. ``forward(X)`` returns logits of shape (batch, n_outputs): one for a
        binary task, and otherwise one for each label or class of each output.
    average : bool or "auto", default="auto"
        Whether to predict with a running average of the weights. ``"auto"`` averages
        if there is a rate constraint, whose rate swings from step to step.
    max_epochs : int or "auto", default="auto"
        The passes over the labelled samples. ``"auto"`` aims at 2,000 steps, within
        10 to 200 epochs.
    batch_size : int or "auto", default="auto"
        The samples in a step; -1 means all. ``"auto"`` grows from 32 to 256 with the
        data.
    {training_parameters}
    class_weight : dict, list of dicts or "balanced", default=None
        Weights of the classes in the loss. Several outputs or labels take a dict
        each, and a sample gets the product of its weights.
    threshold : float, default=0.5
        The probability above which a label, or the second of two classes, is
        predicted. Violations are counted at the same threshold.
    label_names : list or dict, default=None
        The names of the columns of a multilabel y, or all classes of a multiclass one,
        so that a fold that lacks a class still works. For several outputs, their
        names or a dict from each name to its classes.
    missing_label : int, float or str, default=None
        Marks unknown entries of y, which add no loss. A row with nothing known counts
        as unlabelled.
    context_columns : list of str or int, default=None
        Columns of X that rules read, as ``p.context[column]``, and the network does not.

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
        "threshold": [Interval(Real, 0, 1, closed="neither")],
        "label_names": ["array-like", Mapping, None],
        "missing_label": [Real, str, None],
        "context_columns": ["array-like", str, int, None],
    }
    _n_axes = 1
    _enforcer = LabelEnforcer

    def __init__(
        self,
        *,
        constraints: Any = None,
        warmup: float = 0.1,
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
        optimizer: Any = torch.optim.Adam,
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
        threshold: float = 0.5,
        label_names: Any = None,
        missing_label: Any = None,
        context_columns: Any = None,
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
            of a DataFrame by name.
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

    def predict(self, X: Any) -> Any:
        """Predict classes or labels, under the rules if ``inference="constrained"``.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        y : ndarray or sparse array
            Shaped like the y of :meth:`fit`, and sparse if that was.
        """
        samples, outputs = self._prediction_samples(X), self._outputs()
        targets, decode = self._schema["targets"], self._decoder(outputs)
        chunks = (
            class_targets.decode_targets(decode(scores, batch).cpu().numpy(), targets)
            for scores, batch in self._scores(samples, outputs)
        )
        if targets.get("sparse"):
            return sparse.vstack([sparse.csr_array(chunk) for chunk in chunks], "csr")
        return np.concatenate(list(chunks))

    def predict_proba(self, X: Any) -> Any:
        """Return the network's probabilities, which `inference` does not change.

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
        results = [
            space.probabilities(own, "p").numpy() for space, own in self._logits(X)
        ]
        return results if len(results) > 1 else results[0]

    def decision_function(self, X: Any) -> Any:
        """Return the logits.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        logits : ndarray of shape (n_samples, n_classes or n_labels)
            Of shape (n_samples,) for a binary task, and a list for several outputs.
        """
        results = [own.squeeze(1).numpy() for _, own in self._logits(X)]
        return results if len(results) > 1 else results[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of samples whose known entries are all predicted right.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`. Rows of y with nothing known are skipped.

        Returns
        -------
        accuracy : float
        """
        samples, outputs = self._prediction_samples(X), self._outputs()
        samples.targets = self._encode(y, samples, unseen=len(outputs.labels))
        weights = _check_sample_weight(sample_weight, samples.rows, dtype=np.float64)
        decode, right, counted = self._decoder(outputs), 0.0, 0.0
        for scores, batch in self._scores(samples, outputs):
            gold = batch.targets.reshape(len(batch), -1)  # type: ignore[union-attr]
            agrees = (decode(scores, batch).reshape(gold.shape) == gold) | (gold < 0)
            known = weights[batch.rows] * (gold >= 0).any(1).cpu().numpy()
            right += known @ agrees.all(1).cpu().numpy()
            counted += known.sum()
        if not counted:
            raise ValueError("y has no known label to score.")
        return float(right / counted)

    def _logits(self, X: Any) -> list[tuple[LocalSpace, Tensor]]:
        samples, outputs = self._prediction_samples(X), self._outputs()
        logits = torch.cat(
            [scores.cpu() for scores, _ in self._scores(samples, outputs)]
        )
        return outputs.by_space(logits)

    def _outputs(self) -> SideBySide:
        targets = self._schema["targets"]
        labels = class_targets.label_index(targets)
        cost = unit_cost(
            self.cost, len(labels) if targets["kind"] == "single" else None
        )
        spaces: list[LocalSpace]
        if targets["kind"] == "multilabel":
            spaces = [LabelSets(len(labels), float(cost), self.threshold)]
        elif targets["kind"] == "single" and len(labels) == 2:
            spaces = [TwoClasses(cost, self.threshold)]
        else:
            spaces = [Classes(len(classes), cost) for classes in targets["classes"]]
        return SideBySide(spaces, labels, self._loss_settings(), self._dtype)

    def _new_module(self, samples: Samples | None) -> nn.Module:
        n_outputs = sum(self._outputs().widths)
        module = build_module(
            self._architecture["module"] or MLP,
            self._architecture["module_params"],
            n_features=self._schema["n_features"],
            n_outputs=n_outputs,
        ).to(self._dtype)
        if samples is not None:
            batch = samples.take(samples.rows[:2], self.device)
            with torch.no_grad():
                logits = module.to(self.device).eval()(batch.inputs)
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

    def _averages(self, rules: RuleSet) -> bool:
        return rules.has_rates

    def _automatic_batch_size(self, samples: Table) -> BatchSize:
        return BatchSize(min(max(len(samples.rows) // 50, 32), 256))

    def _automatic_epochs(self, steps_per_epoch: int) -> int:
        return min(max(math.ceil(2000 / steps_per_epoch), 10), 200)
