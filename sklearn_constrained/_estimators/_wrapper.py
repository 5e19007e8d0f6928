"""Rules on any classifier."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import HasMethods
from torch import Tensor

from .._inputs import Batch, Columns, Context, column_types
from .._outputs import Choices, LabelOutputs, table_outputs
from .._targets import LabelTargets, TableTargets, Taxonomy, one_column
from .._utils import Codes, LabelNames, Threshold
from ..constraints import Constraints, RuleSet, Scope, list_rules, own_functions
from ..metrics import Predictions, chunks_of
from ..structures import Classes, Evidence, check_logic, refuse_unenforceable
from ._arguments import required
from ._label_predictions import LabelPredictions
from ._parameters import LABEL_NAMES, RULES, THRESHOLD
from ._prepared import prepared
from ._wrapped import Reading, estimates, fit_inner, targets_for, unlabelled_mark
from ._wrapper_base import Wrapper

_ADVICE = "Train on it with ConstrainedNeuralClassifier."


class ConstrainedClassifier(LabelPredictions, ClassifierMixin, Wrapper):
    """Enforce rules on the predictions of any classifier.

    ``predict`` keeps the classifier's answer if that is valid, and otherwise returns the
    valid output that its probabilities favour. ``predict_proba`` gives the nearest
    probabilities that agree with the rules. A ``Column`` in a rule reads X as it comes, so
    around a Pipeline it reads the raw columns.

    Parameters
    ----------
    estimator : classifier or Pipeline
        With ``predict_proba``, or else ``decision_function``. Wrap one that is already
        fitted in ``FrozenEstimator``.
    constraints : rule, str or list of them
        Logic rules, and your own functions.
        Any other is refused, unless it is wrapped in ``TrainOnly``, and so is
        only counted in reports.
    label_names : list or dict, default=None
        As in :class:`ConstrainedNeuralClassifier`. By default the names come from y.
    threshold : float, dict or array-like, default=0.5
        The probability above which a label, or the second of two classes, is predicted
        where no rule is in the way. 0.5 leaves that to the estimator's own ``predict``.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.
    classes_, label_names_
        As in :class:`ConstrainedNeuralClassifier`.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = pd.DataFrame({"age": [15, 16, 30, 40]}), ["yes", "no", "yes", "no"]
    >>> nearest = KNeighborsClassifier(1)
    >>> model = ConstrainedClassifier(nearest, constraints="age < 18 -> not yes")
    >>> model.fit(X, y).predict(pd.DataFrame({"age": [15, 30]})).tolist()
    ['no', 'yes']
    """

    _parameter_constraints: ClassVar = {
        "estimator": [HasMethods("fit")],
        "constraints": RULES,
        "label_names": LABEL_NAMES,
        "threshold": THRESHOLD,
    }

    # The fields of a `Reading`.
    _reading: tuple[Any, ...]

    def __init__(
        self,
        estimator: Any,
        *,
        constraints: Constraints,
        label_names: LabelNames = None,
        threshold: Threshold = 0.5,
    ) -> None:
        self.estimator, self.constraints = estimator, constraints
        self.label_names, self.threshold = label_names, threshold

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        tags.target_tags.multi_output = inner.target_tags.multi_output
        if inner.classifier_tags is not None:
            tags.classifier_tags = inner.classifier_tags
        return tags

    def fit(self, X: Any, y: Any, **params: object) -> Self:
        """Fit the estimator, unless it is frozen, and check the rules.

        Parameters
        ----------
        X : object
            Whatever the estimator takes.
        y : array-like
            As for :class:`ConstrainedNeuralClassifier`. For sets of labels the estimator
            gets 0/1 columns, and for paths that are no strings their numbers.
        **params : dict
            Passed on to the estimator's ``fit``.

        Returns
        -------
        self : object
        """
        self._check_params()
        y, estimator = (
            one_column(required(type(self).__name__, y)),
            clone(self.estimator),
        )
        is_frozen = estimator is self.estimator
        targets = targets_for(
            estimator, y, self.label_names, self.constraints, is_frozen=is_frozen
        )
        labels = self._new_outputs(targets).labels
        context = Context(Columns.of_table(X))
        check_logic(
            RuleSet(self.constraints, Scope(labels, context=context, is_new=True)),
            labels,
            warn=True,
        )
        reading = fit_inner(
            estimator,
            X,
            y,
            targets,
            Taxonomy.of(self.constraints),
            self._routed(params),
            is_frozen=is_frozen,
        )
        self._reading = tuple(reading)
        self.estimator_ = estimator
        self._targets, self._column_types = targets, column_types(X)
        self._prepared = {}
        self.classes_, self.label_names_ = targets.classes_, labels.keys
        return self

    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities nearest to the estimator's that agree with the rules.

        They satisfy linear inequalities that all valid outputs do. So where the gold output
        is valid, their squared error is at most that of the estimator's.

        Parameters
        ----------
        X : object
            As in :meth:`fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes or n_labels)
            A list of such arrays for several outputs.
        """
        targets, p = self._fitted()._targets, self._part_probabilities(X)
        if isinstance(targets, LabelTargets):
            # scikit-learn expects the probabilities of labels strictly between 0 and 1.
            p = p.clip(np.finfo(p.dtype).tiny, 1 - np.finfo(p.dtype).epsneg)
        return targets.by_output(p)

    def _check_params(self) -> None:
        self._validate_params()
        others = [x for x in list_rules(self.constraints) if not own_functions(x)]
        refuse_unenforceable(others, type(self).__name__, _ADVICE)

    def _new_outputs(self, targets: TableTargets) -> LabelOutputs:
        return table_outputs(
            targets, Choices(self.constraints, enforces_functions=True), self.threshold
        )

    def _outputs(self) -> LabelOutputs:
        def make() -> LabelOutputs:
            self._check_params()
            return self._new_outputs(self._targets)

        return prepared(
            self._prepared,
            "outputs",
            [self.constraints, self.threshold],
            make,
        )

    def _gold(self, y: Any, *, unseen: int) -> Codes:
        codes = self._targets.encode(y, unlabelled_mark(self.estimator_), unseen=unseen)
        return self._targets.completed(codes, Taxonomy.of(self.constraints))

    def _gains(self, X: Any) -> Iterator[tuple[Tensor, Batch]]:
        outputs = self._outputs()
        answers = Reading(*self._reading).answers(self.estimator_, self._targets)
        gains = estimates(self.estimator_, X, answers)[1] - outputs.cutoffs
        if Reading(*self._reading).keeps_choices and np.all(outputs.threshold == 0.5):
            gains = answers.favouring(self.estimator_.predict(X), gains)
        for batch in self._samples(X, len(gains)).batches(gains.shape[1], "cpu"):
            yield torch.from_numpy(gains[batch.rows]), batch

    def _best(self, X: Any) -> Iterator[np.ndarray]:
        return itertools.starmap(self._outputs().best, self._gains(X))

    def _part_probabilities(self, X: Any) -> np.ndarray:
        outputs = self._outputs()
        answers = Reading(*self._reading).answers(self.estimator_, self._targets)
        (p, scores), valid = estimates(self.estimator_, X, answers), outputs.valid
        if not (valid.formulas or outputs.functions.rules):
            return p
        for batch in self._samples(X, len(p)).batches(p.shape[1], "cpu"):
            evidence = Evidence(
                outputs.allowed_classes(batch), facts=valid.facts(batch.context)
            )
            if valid.conditions or evidence.known is not None:
                # This raises for a row without any valid output.
                outputs.best(torch.from_numpy(scores[batch.rows]), batch)
            nearest = (
                valid.structure.nearest
                if isinstance(valid.structure, Classes)
                else valid.projection
            )
            p[batch.rows] = nearest(p[batch.rows], evidence)
        return p

    def _predictions(self, X: Any, y: Any) -> Predictions:
        """Return all that the metrics need, to judge `predict` by any rules."""
        outputs, codes = self._fitted()._outputs(), np.concatenate(list(self._best(X)))
        samples = self._samples(X, len(codes))
        if y is not None:
            samples.set_targets(
                self._targets.encode(y, unlabelled_mark(self.estimator_), unseen=-1)
            )
        chunks = chunks_of(
            outputs, samples, codes, partial(self._part_probabilities, X)
        )
        return Predictions(
            outputs,
            samples,
            chunks,
            self.constraints,
            {*outputs.valid.names, *outputs.functions.names},
        )
