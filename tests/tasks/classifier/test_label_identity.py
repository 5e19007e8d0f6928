"""A label means the same in y, in the parameters, and in another library's answers."""

import numpy as np
import pandas as pd
import pytest
from examples import assert_same_state, classifier
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, KFold, cross_val_predict
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC

from sklearn_constrained import ConstrainedClassifier

X = np.random.default_rng(0).normal(size=(200, 2))
Y = pd.DataFrame({"right": X[:, 0] > 0, "up": X[:, 1] > 0})
PARTLY = np.where(np.arange(200) < 60, Y.right, -1)
IDLE = "0 > 99 -> not 0"


def test_the_wrapper_matches_label_names_to_the_columns_of_y():
    inner = MultiOutputClassifier(LogisticRegression())
    model = ConstrainedClassifier(
        inner, constraints=None, label_names=["up", "right"]
    ).fit(X, Y)
    assert (model.predict(X) == Y[["up", "right"]]).to_numpy().mean() > 0.95


def test_the_wrapper_keeps_a_valid_choice_of_its_estimator():
    inner = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    model = ConstrainedClassifier(inner, constraints=IDLE).fit(X, Y.right * 1)
    assert (model.predict(X) == model.estimator_.predict(X)).all()


def test_scores_for_pairs_of_classes_are_refused():
    with pytest.raises(ValueError, match="pairs of classes"):
        ConstrainedClassifier(SVC(decision_function_shape="ovo"), constraints=IDLE).fit(
            X, Y.sum(axis=1)
        )


def test_the_mark_of_unlabelled_rows_is_never_a_class():
    model = ConstrainedClassifier(
        SelfTrainingClassifier(LogisticRegression()), constraints=IDLE
    )
    assert model.fit(X, PARTLY).predict_proba(X).shape == (200, 2)
    with pytest.raises(ValueError, match="missing_label=-1"):
        classifier().fit(X, PARTLY)
    with pytest.raises(ValueError, match="renumber y"):
        cross_val_predict(
            classifier(missing_label=-1), X, PARTLY, method="predict_proba"
        )


def test_a_table_of_costs_is_read_by_name():
    y = np.where(Y.right, "ill", "well")
    cost = pd.DataFrame([[0, 1], [5, 0]], ["well", "ill"], ["well", "ill"])
    assert_same_state(
        *(
            classifier(rescaling="margin", cost=x).fit(X, y)
            for x in (cost, [[0, 5], [1, 0]])
        )
    )


def test_whole_numbers_beside_a_missing_label_stay_whole():
    y = pd.Series(PARTLY, dtype="Int64").replace(-1, pd.NA)
    assert classifier(missing_label=pd.NA).fit(X, y).classes_.dtype.kind == "i"


@pytest.mark.parametrize("other", ["Not sure", "not sure ", "not_sure", "not  sure"])
def test_another_spelling_of_a_class_cannot_dodge_a_rule(other):
    y = np.resize(["sure", "not sure", other], 200)
    rule = '0 > 0 -> not "not sure"'
    wrapper = ConstrainedClassifier(LogisticRegression(), constraints=rule)
    several = pd.DataFrame({"one": y, "two": np.resize(["a", "b"], 200)})
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    around_frozen = ConstrainedClassifier(frozen, constraints=rule)
    for model, targets in [
        (wrapper, y),
        (around_frozen, y),
        (classifier(constraints=rule), several),
    ]:
        with pytest.raises(ValueError, match="a rule on one would miss the other"):
            model.fit(X, targets)
    assert len(classifier().fit(X, y).classes_) == 3
    assert len(wrapper.set_params(label_names=np.unique(y)).fit(X, y).classes_) == 3


def test_minus_one_is_a_class_among_several_only_if_it_is_listed():
    y = np.digitize(X[:, 0], [-1, 1]) - 1
    with pytest.raises(ValueError, match=r"missing_label=-1.*label_names"):
        classifier().fit(X, y)
    assert classifier(label_names=[-1, 0, 1]).fit(X, y).classes_.tolist() == [-1, 0, 1]


def out_of_fold(model, y):
    return cross_val_predict(
        make_pipeline(model), X, y, method="predict_proba", cv=KFold(2)
    )


def voted(model, y):
    ensemble = VotingClassifier([("ours", model)], voting="soft")
    return ensemble.fit(X, y).predict_proba(X)


def stacked(model, y):
    return StackingClassifier([("ours", model)], cv=2).fit(X, y).transform(X)


def bagged(model, y):
    return BaggingClassifier(model, 2, random_state=0).fit(X, y).predict_proba(X)


@pytest.mark.filterwarnings("ignore:The gold labels")
@pytest.mark.parametrize("tool", [out_of_fold, voted, stacked, bagged])
@pytest.mark.parametrize("wraps", [False, True])
def test_a_tool_that_renumbers_y_cannot_move_a_rule_to_another_class(tool, wraps):
    y = np.arange(200) % 3 + 1
    model = classifier(constraints="0 > -99 -> not 2", max_epochs=1)
    if wraps:
        model = ConstrainedClassifier(
            LogisticRegression(), constraints=model.constraints
        )
    with pytest.raises(ValueError, match=r"label_names=\[1, 2, 3\]"):
        tool(model, y)
    assert tool(model, y - 1).any(0).tolist() == [True, True, False]
    model.set_params(label_names=[1, 2, 3])
    assert tool(model, y).any(0).tolist() == [True, False, True]


def test_validation_labels_in_another_spelling_are_refused():
    y = np.resize(["yes", "no"], len(X))
    with pytest.raises(ValueError, match="y_val has none of the classes"):
        classifier().fit(X, y, X_val=X, y_val=np.char.title(y))
