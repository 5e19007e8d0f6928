"""Rules on any classifier."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import HasMethods, StrOptions
from sklearn.utils.validation import has_fit_parameter

from sklearn_constrained._audit.any_model import is_search
from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.feature import relied_on, still_valid
from sklearn_constrained._core.head import Choices, Found
from sklearn_constrained._core.parameters import COLUMNS, LABEL_NAMES, RULES, THRESHOLD
from sklearn_constrained._core.prepared import Prepared
from sklearn_constrained._core.rules.bound_rules import BoundRules, bind
from sklearn_constrained._core.rules.enforcing import Enforcer
from sklearn_constrained._core.rules.protocol import Constraints, Scope
from sklearn_constrained._core.rules.rules import Rules, is_function
from sklearn_constrained._core.structures.valid_outputs import (
    bind_enforceable,
    check_logic,
)
from sklearn_constrained._core.training.randomness import as_number, new_seed
from sklearn_constrained._data.columns import Columns, Context, column_types
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._data.tables.inputs import as_table, hidden_columns
from sklearn_constrained._data.tables.raw_targets import one_column
from sklearn_constrained._features.across_rows.feature import AcrossRows
from sklearn_constrained._features.monotone.wrapped import WrappedMonotone
from sklearn_constrained._features.rates.feature import RATE_PARAMETERS
from sklearn_constrained._features.rates.wrapped import WrappedRates
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.learn_targets import completed
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.tables.preprocessing import seeded
from sklearn_constrained._tasks.wrappers.base import Wrapper
from sklearn_constrained._tasks.wrappers.classifier_fit import (
    WrapperFeature,
    WrapperFit,
)
from sklearn_constrained._tasks.wrappers.classifier_predictions import (
    WrapperPredictions,
)
from sklearn_constrained._tasks.wrappers.hiding import Hiding
from sklearn_constrained._tasks.wrappers.wrapped import (
    targets_for,
    unlabelled_mark,
)
from sklearn_constrained._utils.arrays import sample_weights
from sklearn_constrained._utils.renumbering import refuse_renumbering
from sklearn_constrained._utils.types import LabelNames, RandomSeed, Threshold

_ADVICE = "Train on it with ConstrainedNeuralClassifier."


class ConstrainedClassifier(WrapperPredictions, ClassifierMixin, Wrapper):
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
        Logic rules, your own functions, built-in rates and ``Per``. ``Increasing`` and
        ``Decreasing`` need two classes, and a last step with ``monotonic_cst`` or
        ``monotone_constraints``. Any other rule is refused, unless it is wrapped in
        ``TrainOnly``, and so is only counted in reports.
    label_names : list or dict, default=None
        As in :class:`ConstrainedNeuralClassifier`. By default the names come from y.
    threshold : float, dict or array-like, default=0.5
        The probability above which a label, or the second of two classes, is predicted
        where no rule is in the way. 0.5 leaves that to the estimator's own ``predict``.
    rate_confidence : float, default=0.9
        The chance that each built-in rate meets its bound on new data from the same source.
        0.5 aims at the bound. ``fit`` warns if the rows cannot support it.
    group_aware : bool, default=False
        Whether a decision may read the group column of a rate.
    weighted_rates : bool or None, default=None
        Whether built-in rates count each row by its sample weight. True suits weights that
        describe the population, and False those that only steer training. None raises if the
        weights are uneven.
    cv : "auto", int, splitter or iterable, default="auto"
        The folds whose scores calibrate the rates, and whose estimators then decide. "auto" is
        five below 10,000 rows, and one held-out fifth above. A frozen estimator is calibrated
        on the rows given to ``fit``, so it must not have been trained on them.
    context_columns : list of str or int, default=None
        Columns of X that only rules read. The groups of rates and of ``Per`` are hidden too.
        The estimator finds 0 in their place. A frozen one gets what it was fitted with.
    random_state : int, RandomState or None, default=None
        Seeds the folds, and an estimator that has no seed of its own.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`, which gives the probabilities. Beside a rate and a
        single fold, it lacks the held-out rows.
    classes_, label_names_, rates_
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
        "cv": ["cv_object", StrOptions({"auto"})],
        "context_columns": COLUMNS,
        "random_state": ["random_state"],
    } | RATE_PARAMETERS

    classes_: np.ndarray | list[np.ndarray]
    label_names_: list[Hashable]
    rates_: dict[str, dict[str, float]]
    _features: ClassVar[tuple[type[WrapperFeature], ...]] = (
        WrappedMonotone,
        AcrossRows,
        WrappedRates,
    )
    _found: Found
    # What the features relied on in the fit. See `still_valid`.
    _fitted_under: list[object]

    def __init__(
        self,
        estimator: object,
        *,
        constraints: Constraints,
        label_names: LabelNames = None,
        threshold: Threshold = 0.5,
        rate_confidence: float = 0.9,
        group_aware: bool = False,
        weighted_rates: bool | None = None,
        cv: object = "auto",
        context_columns: object = None,
        random_state: RandomSeed = None,
    ) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.label_names = label_names
        self.threshold = threshold
        self.rate_confidence = rate_confidence
        self.group_aware = group_aware
        self.weighted_rates = weighted_rates
        self.cv = cv
        self.context_columns = context_columns
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        tags.target_tags.multi_output = inner.target_tags.multi_output
        if inner.classifier_tags is not None:
            tags.classifier_tags = inner.classifier_tags
        return tags

    def fit(
        self, X: object, y: object, *, groups: ArrayLike | None = None, **params: object
    ) -> Self:
        """Fit the estimator, unless it is frozen, and check the rules.

        Parameters
        ----------
        X : object
            Whatever the estimator takes.
        y : array-like
            As for :class:`ConstrainedNeuralClassifier`. For sets of labels the estimator
            gets 0/1 columns, and for paths that are no strings their numbers.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold of `cv`. If the estimator takes groups, it
            gets them too.
        **params : dict
            Passed on to the estimator's ``fit``.

        Returns
        -------
        self : object
        """
        self._validate_params()
        rules = Rules(self.constraints)
        features = self._new_features(rules)
        active = [x for x in features if x.applies()]
        estimator = clone(self.estimator)
        is_frozen = estimator is self.estimator
        y = one_column(required(type(self).__name__, y))
        targets = targets_for(
            estimator, y, self.label_names, rules, is_frozen=is_frozen
        )
        columns = Columns.of_table(X)
        bound = bind(
            rules, Scope(targets.labels, context=Context(columns), is_new=True)
        )
        check_logic(bound, warn=True)
        head = self._new_head(targets, bound, rules, active)
        hidden = self._located(X, [x for f in active for x in f.hidden_columns()])
        read = self._located(X, [x for f in active for x in f.read_columns()])
        hiding = (
            Hiding.of(X, read, estimator) if is_frozen else Hiding.of(X, hidden, None)
        )
        random_state = self.random_state
        seed = new_seed(as_number(None) if random_state is None else random_state)
        if not is_frozen and random_state is not None:
            seeded(estimator, seed)
        fit_params = hiding.in_params(self._routed(params))
        samples = _given_samples(X, y, estimator, targets, rules, params | fit_params)
        if groups is not None and (
            is_search(estimator) or has_fit_parameter(estimator, "groups")
        ):
            fit_params["groups"] = groups
        fit = WrapperFit(
            estimator,
            is_frozen,
            targets,
            head,
            bound,
            X,
            y,
            samples,
            hiding(X),
            fit_params,
            groups,
            seed,
            hidden,
            hiding,
        )
        for feature in active:
            fit = feature.configure(fit)
        found = {k: v for feature in active for k, v in feature.measure(fit).items()}
        committee = fit.committee
        wrapped = committee.pop() if len(committee) == 1 else fit.fitted()
        types = column_types(X)
        fitted_under = relied_on(features)

        # Nothing below can fail, so a fit that does changes nothing.
        for feature in features:
            vars(self).update(feature.attributes())
        self.estimator_ = wrapped.estimator
        self.classes_ = targets.classes_
        self.label_names_ = targets.labels.keys
        self._reading = wrapped.is_numbered, wrapped.order, True
        self._targets = targets
        self._column_types = types
        self._inputs, self._keeps_places = hiding
        self._committee = [x.estimator for x in committee]
        self._groups = bound.scope.groups
        self._found = found
        self._fitted_under = fitted_under
        self._prepared = Prepared()
        self._prepared.keep("head", self._head_params, replace(head, found=found))
        return self

    def _located(self, X: object, groups: list[Hashable]) -> list[int]:
        """Return the positions of some columns, and of the `context_columns`."""
        if not groups and self.context_columns is None:
            return []
        return hidden_columns(as_table(X), self.context_columns, groups)

    def __sklearn_clone__(self) -> Self:
        refuse_renumbering(self)
        return super().__sklearn_clone__()

    def _new_features(self, rules: Rules) -> list[WrapperFeature]:
        """Make the features, and raise for a rule that neither they nor the head can keep."""
        kinds = tuple(x.kind for x in self._features if x.kind)
        others = rules.where(lambda x: not (is_function(x) or isinstance(x, kinds)))
        others.refuse_unenforceable(type(self).__name__, _ADVICE)
        return [kind(self, rules) for kind in self._features]

    def _new_head(
        self,
        targets: TableTargets,
        bound: BoundRules,
        rules: Rules,
        features: Iterable[WrapperFeature],
    ) -> ClassHead:
        functions = Enforcer(bind(rules.functions, bound.scope).rules)
        head = targets.head(
            targets.valid(bound), Choices(rules, functions), self.threshold
        )
        for feature in features:
            head = feature.shape(head, None)
        return head

    def predict_proba(self, X: object) -> Any:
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
        targets = self._fitted()._targets
        p = self._part_probabilities(X)
        if isinstance(targets, LabelTargets):
            # scikit-learn expects the probabilities of labels strictly between 0 and 1.
            limits = np.finfo(p.dtype)
            p = p.clip(limits.tiny, 1 - limits.epsneg)
        return targets.by_output(p)

    @property
    def _head_params(self) -> list[object]:
        return [
            self.constraints,
            self.threshold,
            self.rate_confidence,
            self.group_aware,
        ]

    def _head(self) -> ClassHead:
        """Return the head under the present parameters."""

        def make() -> ClassHead:
            self._validate_params()
            rules = Rules(self.constraints)
            features = self._new_features(rules)
            found = still_valid(self._found, features, self._fitted_under)
            bound = bind_enforceable(rules, Scope(self._targets.labels))
            active = (x for x in features if x.applies())
            return replace(
                self._new_head(self._targets, bound, rules, active), found=found
            )

        return self._prepared.made("head", self._head_params, make)


def _given_samples(
    X: object,
    y: object,
    estimator: object,
    targets: TableTargets,
    rules: Rules,
    params: dict[str, object],
) -> GivenSamples:
    """Return the rows with their targets, and with the weights that any step gets."""
    codes = targets.encode(y, unlabelled_mark(estimator), unseen=-1)
    n_rows = codes.shape[0]
    samples = GivenSamples(X, n_rows)
    samples.set_targets(completed(codes, targets, rules))
    for name, weights in params.items():
        if name.rpartition("__")[2] == "sample_weight" and weights is not None:
            samples.weights = sample_weights(weights, n_rows)
    return samples
