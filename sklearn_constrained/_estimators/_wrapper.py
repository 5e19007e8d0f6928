"""Rules on any classifier."""

import pickle
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import HasMethods, Interval
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted

from .._inputs import Batch, GivenSamples
from .._losses import TaskLoss
from .._outputs import Choices, LabelOutputs, table_outputs
from .._storage import FORMAT_VERSION, check_version, dump_objects
from .._targets import Targets, one_column, part_columns
from ..constraints import RuleSet, Scope
from ..metrics import Predictions
from ..structures import Classes, check_logic, refuse_callables
from ._label_predictions import LabelPredictions
from ._prepared import prepared

# Trees give probabilities of exactly 0 and 1, which a rule must still be able to overturn.
_SMALLEST_PROBABILITY = 1e-12
_TIME_LIMIT = 10.0
_ADVICE = (
    "State it as a Predicate, train on it with ConstrainedNeuralClassifier, or wrap it in "
    "TrainOnly(...) to have it only counted."
)


class ConstrainedClassifier(
    MetaEstimatorMixin, LabelPredictions, ClassifierMixin, BaseEstimator
):
    """Enforce rules on the predictions of any classifier.

    ``predict`` returns the valid output that the classifier's probabilities favour, and
    ``predict_proba`` the nearest probabilities that agree with the rules. A ``Column`` in a
    rule reads X as it comes, so around a Pipeline it reads the raw columns.

    Parameters
    ----------
    estimator : classifier or Pipeline
        With ``predict_proba``, or else ``decision_function``. Wrap one that is already
        fitted in ``FrozenEstimator``.
    constraints : rule, str or list of them
        Logic rules. Any other is refused, unless it is wrapped in ``TrainOnly``, and so is
        only counted in reports.
    label_names : list or dict, default=None
        As in :class:`ConstrainedNeuralClassifier`. By default the names come from y.
    threshold : float, dict or array-like, default=0.5
        The probability above which a label, or the second of two classes, is predicted
        where no rule is in the way.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.
    classes_, label_names_
        As in :class:`ConstrainedNeuralClassifier`.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = [[15], [16], [30], [40]], ["yes", "no", "yes", "no"]
    >>> nearest = KNeighborsClassifier(1)
    >>> model = ConstrainedClassifier(nearest, constraints="0 < 18 -> not yes")
    >>> model.fit(X, y).predict([[15], [30]]).tolist()  # column 0 holds the age
    ['no', 'yes']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [
            HasMethods(["fit", "predict_proba"]),
            HasMethods(["fit", "decision_function"]),
        ],
        "constraints": [callable, str, list, tuple, None],
        "label_names": ["array-like", Mapping, None],
        "threshold": [Interval(Real, 0, 1, closed="neither"), Mapping, "array-like"],
    }
    missing_label = None

    def __init__(
        self,
        estimator: Any,
        *,
        constraints: Any,
        label_names: Any = None,
        threshold: Any = 0.5,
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

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` to the estimator."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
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
        self._validate_params()
        refuse_callables(self.constraints, type(self).__name__, _ADVICE, and_rates=True)
        if y is None:
            raise ValueError(
                "ConstrainedClassifier requires y to be passed, but the target y is None."
            )
        y, estimator = one_column(y), clone(self.estimator)
        names = self.label_names
        if (
            names is None
            and estimator is self.estimator
            and len(getattr(y, "shape", ())) < 2
        ):
            # A frozen estimator may know classes that this y lacks.
            known = getattr(estimator, "classes_", None)
            names = known if np.ndim(y) == 1 and isinstance(known, np.ndarray) else None
        targets = Targets.learn(y, names, None, self.constraints)
        if targets.form in ("paths", "sets"):
            y = targets.encode(y, None, unseen=None)
        outputs = self._new_outputs(targets)
        context = GivenSamples(X, 0).whole_context()
        check_logic(
            RuleSet(self.constraints, Scope(outputs.labels, context=context)),
            outputs.labels,
            warn=True,
        )
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params).estimator.fit
        self.estimator_ = estimator.fit(X, y, **params)
        self._schema, self._prepared = targets.schema, dict[str, Any]()
        self.classes_, self.label_names_ = targets.classes, targets.labels.keys
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the estimator has seen."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if X had any."""
        return self.estimator_.feature_names_in_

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
        targets, p = self._fitted()._targets(), self._part_probabilities(X)
        if targets.kind == "multilabel":
            # scikit-learn expects the probabilities of labels strictly between 0 and 1.
            p = p.clip(np.finfo(p.dtype).tiny, 1 - np.finfo(p.dtype).epsneg)
        return targets.by_output(p)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {k: v for k, v in vars(self).items() if k != "_prepared"}
        rules = dump_objects(attributes.pop("constraints"))
        return {
            "format_version": FORMAT_VERSION,
            "attributes": attributes,
            "objects": rules,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["format_version"], "This pickle")
        self.__dict__.update(
            state["attributes"], constraints=pickle.loads(state["objects"])
        )
        if "_schema" in vars(self):
            self._prepared = {}

    def _fitted(self) -> Self:
        check_is_fitted(self, "estimator_")
        return self

    def _targets(self) -> Targets:
        return prepared(self._prepared, "targets", None, lambda: Targets(self._schema))

    def _new_outputs(self, targets: Targets) -> LabelOutputs:
        return table_outputs(
            targets, Choices(self.constraints, TaskLoss()), self.threshold
        )

    def _outputs(self) -> LabelOutputs:
        def make() -> LabelOutputs:
            self._validate_params()
            refuse_callables(
                self.constraints, type(self).__name__, _ADVICE, and_rates=True
            )
            return self._new_outputs(self._targets())

        return prepared(
            self._prepared, "outputs", [self.constraints, self.threshold], make
        )

    def _estimates(self, X: Any) -> tuple[np.ndarray, np.ndarray, GivenSamples]:
        """Return the estimator's probability of each class or label, and its score."""
        targets, has_proba = self._targets(), hasattr(self.estimator_, "predict_proba")
        answer = (
            self.estimator_.predict_proba
            if has_proba
            else self.estimator_.decision_function
        )(X)
        values = part_columns(
            answer, self.estimator_.classes_, targets, are_logits=not has_proba
        )
        if targets.kind == "multilabel":
            p = values if has_proba else special.expit(values)
            scores = (
                special.logit(p.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))
                if has_proba
                else values
            )
        else:
            spans = self._outputs().spans
            p = (
                values
                if has_proba
                else np.hstack([special.softmax(values[:, x], 1) for x in spans])
            )
            scores = (
                np.log(p.clip(min=_SMALLEST_PROBABILITY**2))
                if has_proba
                else values.clip(min=-1e30)
            )
        return (
            p,
            scores,
            GivenSamples(X, len(p), getattr(self, "feature_names_in_", None)),
        )

    def _part_scores(self, X: Any) -> Iterator[tuple[np.ndarray, Batch]]:
        _, scores, samples = self._estimates(X)
        for batch in samples.batches(scores.shape[1], "cpu"):
            yield scores[batch.rows] - self._outputs().cutoffs, batch

    def _best(self, X: Any) -> Iterator[np.ndarray]:
        outputs = self._outputs()
        for scores, batch in self._part_scores(X):
            evidence = outputs.evidence(batch, outputs.valid)
            yield outputs.codes(
                outputs.valid.best(scores, evidence, batch.rows, _TIME_LIMIT)
            )

    def _part_probabilities(self, X: Any) -> np.ndarray:
        (p, scores, samples), outputs = self._estimates(X), self._outputs()
        valid = outputs.valid
        if not valid.formulas:
            return p
        for batch in samples.batches(p.shape[1], "cpu"):
            evidence = outputs.evidence(batch, valid)
            if valid.conditions:
                valid.best(scores[batch.rows], evidence, batch.rows, _TIME_LIMIT)
            if isinstance(outputs.space, Classes):
                p[batch.rows] = valid.structure.nearest(p[batch.rows], evidence)  # type: ignore[attr-defined]
            else:
                p[batch.rows] = valid.projection(p[batch.rows], evidence)
        return p

    def _predictions(self, X: Any, y: Any) -> Predictions:
        """Return all that the metrics need, to judge `predict` by any rules."""
        outputs, targets = self._fitted()._outputs(), self._targets()
        codes = np.concatenate(list(self._best(X)))
        samples = GivenSamples(X, len(codes), getattr(self, "feature_names_in_", None))
        if y is not None:
            samples.set_targets(targets.encode(y, None, unseen=-1))
        return Predictions.of_codes(
            outputs,
            samples,
            codes,
            lambda: self._part_probabilities(X),
            self.constraints,
        )
