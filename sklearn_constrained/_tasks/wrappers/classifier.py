"""Rules on any classifier."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils._param_validation import HasMethods
from torch import Tensor

from sklearn_constrained._audit.predictions import Predictions, chunks_of
from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.parameters import (
    LABEL_NAMES,
    RATE_PARAMETERS,
    RULES,
    THRESHOLD,
)
from sklearn_constrained._core.prepared import prepared
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.protocol import BuiltInRule, Constraints, Scope
from sklearn_constrained._core.rules.rules import (
    list_rules,
    monotone_names,
    name_of,
    own_functions,
    rules_of_kind,
    unwrap,
)
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._core.structures.valid_outputs import refuse_unenforceable
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.tables.raw_targets import one_column
from sklearn_constrained._features.across_rows.feature import DecidedTable
from sklearn_constrained._features.across_rows.rules import Per
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._features.rates.rules import BuiltInRate
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.classifier.class_targets import SeveralClassTargets
from sklearn_constrained._tasks.classifier.head import table_outputs
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.predictions import LabelPredictions
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.label_head import LabelOutputs
from sklearn_constrained._tasks.wrappers.base import Wrapper
from sklearn_constrained._tasks.wrappers.classifier_fit import WrapperFit
from sklearn_constrained._tasks.wrappers.wrapped import (
    Reading,
    estimates,
    gains_of,
    targets_for,
    unlabelled_mark,
)
from sklearn_constrained._utils.types import Codes, LabelNames, RandomSeed, Threshold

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
        Logic rules, your own functions, built-in rates and ``Per``. ``Increasing`` and
        ``Decreasing`` need two classes, and an estimator with ``monotonic_cst`` or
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
    cv : int, splitter or iterable, default=5
        The folds whose scores calibrate the rates. A frozen estimator is calibrated on the
        rows given to ``fit``, so it must not have been trained on them.
    context_columns : list of str or int, default=None
        Columns of X that only rules read. The groups of rates and of ``Per`` are hidden too.
        A frozen estimator still gets those that it was fitted with.
    random_state : int, RandomState or None, default=None
        Seeds the folds, and an estimator that has no seed of its own.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.
    gets_offset_ : dict
        For each ``Per`` rule, whether the training labels mostly obey it. Predictions then
        undo the estimator's own discount for rival rows.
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
        "cv": ["cv_object"],
        "random_state": ["random_state"],
    } | RATE_PARAMETERS

    # The fields of a `Reading`.
    _reading: tuple[Any, ...]
    _prices: list[dict[str, Any]] | None = None
    # What the fit relied on, and so must not change. See `_fitted_rules`.
    _relied_on: Sequence[str] = ()
    _groups: Any = None
    gets_offset_: dict[str, bool]

    def __init__(
        self,
        estimator: Any,
        *,
        constraints: Constraints,
        label_names: LabelNames = None,
        threshold: Threshold = 0.5,
        rate_confidence: float = 0.9,
        group_aware: bool = False,
        cv: Any = 5,
        context_columns: Any = None,
        random_state: RandomSeed = None,
    ) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.label_names = label_names
        self.threshold = threshold
        self.rate_confidence = rate_confidence
        self.group_aware = group_aware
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
        y = one_column(required(type(self).__name__, y))
        is_frozen = clone(self.estimator) is self.estimator
        targets = targets_for(
            self.estimator, y, self.label_names, self.constraints, is_frozen=is_frozen
        )
        fit = WrapperFit(
            Bunch(**self.get_params(deep=False)),
            targets,
            self._new_outputs(targets),
            X,
            y,
            self._routed(params),
        )
        vars(self).update(fit.run(), _relied_on=self._fitted_rules(), _prepared={})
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
        targets = self._fitted()._targets
        p = self._part_probabilities(X)
        if isinstance(targets, LabelTargets):
            # scikit-learn expects the probabilities of labels strictly between 0 and 1.
            p = p.clip(np.finfo(p.dtype).tiny, 1 - np.finfo(p.dtype).epsneg)
        return targets.by_output(p)

    def _check_params(self) -> None:
        self._validate_params()
        others = [x for x in list_rules(self.constraints) if not own_functions(x)]
        refuse_unenforceable(
            others, type(self).__name__, _ADVICE, BuiltInRate | MonotoneRule | Per
        )
        if (across := rules_of_kind(others, Per)) and (
            rivals := rules_of_kind(others, BuiltInRate | MonotoneRule)
        ):
            raise ValueError(
                f"{rivals[0]._title()} cannot be promised beside {across[0]._title()}, "
                f"under which a decision depends on other rows."
            )

    def _fitted_rules(self) -> list[str]:
        """Describe what only a fit can act on. Rates and monotone rules rely on all others."""
        if rules_of_kind(self.constraints, BuiltInRate | MonotoneRule):
            return [
                *(
                    repr(x) if isinstance(x, BuiltInRule) else name_of(x)
                    for x in map(unwrap, list_rules(self.constraints))
                ),
                repr(np.asarray(self.threshold).tolist()),
            ]
        return [repr(x._columns) for x in rules_of_kind(self.constraints, Per)]

    def _new_outputs(self, targets: TableTargets) -> LabelOutputs:
        return table_outputs(
            targets, Choices(self.constraints, enforces_functions=True), self.threshold
        )

    def _outputs(self) -> LabelOutputs:
        def make() -> LabelOutputs:
            self._check_params()
            if self._fitted_rules() != list(self._relied_on):
                raise ValueError(
                    "Rates, monotone rules and Per act in the fit, and constraints or "
                    "threshold have changed since. Fit again."
                )
            outputs = self._new_outputs(self._targets)
            outputs.adjustments.prices = self._prices
            return outputs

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
        gains = gains_of(
            self.estimator_,
            Reading(*self._reading),
            self._targets,
            self._outputs(),
            self._visible(X),
        )
        for batch in self._samples(X, len(gains)).batches(gains.shape[1], "cpu"):
            yield torch.from_numpy(gains[batch.rows]), batch

    def _across(self) -> list[Any]:
        return RuleSet(
            rules_of_kind(self.constraints, Per), Scope(self._outputs().labels)
        ).rules

    def _table(self, X: Any) -> DecidedTable | None:
        if not (rules := self._across()):
            return None
        if isinstance(self._targets, SeveralClassTargets):
            raise ValueError(
                "Per counts a class or a label, but y has several outputs."
            )
        obeyed = [name for name, is_so in self.gets_offset_.items() if is_so]
        return DecidedTable(
            self._outputs(), rules, obeyed, self._gains(X), self._row_probabilities(X)
        )

    def _best(self, X: Any) -> Iterator[np.ndarray]:
        if table := self._table(X):
            return iter([table.codes])
        outputs = self._outputs()
        return (
            outputs.best(outputs.priced(gains, batch), batch)
            for gains, batch in self._gains(X)
        )

    def _part_probabilities(self, X: Any) -> np.ndarray:
        return (
            table.marginals()
            if (table := self._table(X))
            else self._row_probabilities(X)
        )

    def _row_probabilities(self, X: Any) -> np.ndarray:
        outputs = self._outputs()
        answers = Reading(*self._reading).answers(self.estimator_, self._targets)
        (p, scores) = estimates(self.estimator_, self._visible(X), answers)
        valid = outputs.valid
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
        outputs = self._fitted()._outputs()
        codes = np.concatenate(list(self._best(X)))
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
            {
                *outputs.valid.names,
                *outputs.functions.names,
                *monotone_names(self.constraints),
                *getattr(self, "gets_offset_", ()),
            },
            self._groups or {},
            calibrated=getattr(self, "rates_", ()),
        )
