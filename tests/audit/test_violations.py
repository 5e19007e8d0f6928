import numpy as np
import pytest
import torch
from examples import ANIMAL_RULES, ANIMALS, Echo, classifier, make_animals
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_constrained._data.tables import table
from sklearn_constrained.constraints import (
    Implies,
    MutuallyExclusive,
    UniqueDependent,
    ValidTransitions,
)
from sklearn_constrained.datasets import Tree
from sklearn_constrained.metrics import (
    make_violation_scorer,
    violation_report,
    violation_report_from_predictions,
)
from sklearn_constrained.model_selection import SemiSupervisedKFold, best_feasible

PREDICTED = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1], [0, 0, 0]])
GOLD = np.array([[1, 1, 0], [1, 0, 0], [1, -1, 0], [0, 0, 0]])
LOGITS = np.log(3) * (2 * PREDICTED - 1)
RULES = [Implies("a", "<b>", form="linear"), MutuallyExclusive(["a", "c"])]


@pytest.fixture
def model():
    return classifier(
        module=Echo,
        constraints=RULES,
        label_names=["a", "<b>", "c"],
        missing_label=-1,
        inference="argmax",
    ).fit(LOGITS, GOLD)


@pytest.mark.parametrize("chunk_rows", [3, 100])
def test_report_equals_counts_by_hand(model, chunk_rows, monkeypatch):
    monkeypatch.setattr(table, "_CHUNK_ROWS", chunk_rows)
    report, name = violation_report(model, LOGITS, GOLD), repr(RULES[0])
    row = report[name]
    assert (report.total, report.n_violating, report.instances(name).tolist()) == (
        3,
        2,
        [0, 2],
    )
    assert (row.count, row.rate, row.applied, row.gold) == (2, 0.5, 3, 1)
    assert (row.soft, row.multiplier) == pytest.approx((0.25, model.multipliers_[0]))
    assert report.to_frame()["count"].tolist() == [2, 1]
    assert "'<b>'" in repr(report)
    assert "<b>" not in report._repr_html_()


def test_scorer_equals_counts_by_hand(model):
    assert make_violation_scorer()(model, LOGITS) == -0.5
    assert make_violation_scorer(normalize=False)(model, LOGITS) == -3
    assert (
        make_violation_scorer(RULES[1])(model, LOGITS, sample_weight=[1, 1, 2, 0])
        == -0.5
    )
    assert (
        make_violation_scorer()(
            make_pipeline(FunctionTransformer(np.negative), model), -LOGITS
        )
        == -0.5
    )
    with pytest.raises(ValueError, match="no constraints"):
        make_violation_scorer()(model.set_params(constraints=None), LOGITS)


@pytest.mark.slow
def test_grid_over_the_five_parameters_is_the_same_for_any_n_jobs():
    class Linear(torch.nn.Module):
        """Defined in a function, as in a notebook: plain pickle cannot store it."""

        def __init__(self, n_features, n_outputs):
            super().__init__()
            self.layer = torch.nn.Linear(n_features, n_outputs)

        def forward(self, X):
            return self.layer(X)

    rules = [lambda p: p["puppy"] - p["dog"], *ANIMAL_RULES]
    net = classifier(module=Linear, constraints=rules, label_names=ANIMALS)
    grid = {
        "warmup": [0.0, 0.2],
        "d": [0, 1],
        "beta": [0.1],
        "alpha_w": [0.1],
        "alpha_lambda": [0.1, "auto"],
    }
    X, Y = make_animals()
    serial, parallel = (
        GridSearchCV(
            Pipeline([("scale", StandardScaler()), ("net", net)]),
            {f"net__{name}": values for name, values in grid.items()},
            scoring={"f1": "f1_micro", "violations": make_violation_scorer(rules)},
            refit=best_feasible("f1", violations="violations", tolerance=0.5),
            cv=2,
            n_jobs=n_jobs,
            error_score="raise",
        ).fit(X, Y)
        for n_jobs in (1, 2)
    )
    for key in ("mean_test_f1", "mean_test_violations"):
        np.testing.assert_array_equal(
            serial.cv_results_[key], parallel.cv_results_[key]
        )
    assert violation_report(parallel, X).n_violating == round(
        -120 * make_violation_scorer()(serial, X)
    )


def test_scorer_works_in_a_dict_with_sample_weight():
    scoring = {"accuracy": "accuracy", "violations": make_violation_scorer()}
    model = classifier(constraints=ANIMAL_RULES, label_names=ANIMALS)
    search = GridSearchCV(
        model, {"d": [0]}, scoring=scoring, refit=False, cv=2, error_score="raise"
    )
    assert (
        search.fit(*make_animals(), sample_weight=np.arange(120)).cv_results_[
            "mean_test_violations"
        ]
        <= 0
    )


def test_best_feasible_prefers_score_within_the_tolerance_and_else_warns():
    results = {
        "mean_test_f1": [0.9, 0.8, 0.7, np.nan],
        "mean_test_v": [-0.3, -0.1, -0.05, 0],
    }
    assert best_feasible("f1", violations="v", tolerance=0.1)(results) == 1
    with pytest.warns(UserWarning, match="No candidate is within"):
        assert best_feasible("f1", violations="v", tolerance=0.01)(results) == 2
    with pytest.raises(ValueError, match="no scorer named 'auc'"):
        best_feasible("auc", violations="v", tolerance=0.1)(results)


def test_splitter_keeps_partly_labelled_rows_in_training():
    folds = list(SemiSupervisedKFold(3).split(LOGITS, GOLD))
    assert [test.tolist() for _, test in folds] == [[0], [1], [3]]
    assert all(2 in train for train, _ in folds)


def test_the_tags_and_trees_of_other_models_are_audited():
    tags = [["O", "I-PER"], ["B-PER", "I-PER"], []]
    assert (
        violation_report_from_predictions(
            tags, constraints=ValidTransitions("IOB2")
        ).total
        == 1
    )
    trees = [Tree([3, 3, 0], ["nsubj", "nsubj", "root"]), Tree([0], ["root"])]
    assert (
        violation_report_from_predictions(
            trees, constraints=UniqueDependent(["nsubj"])
        ).total
        == 1
    )


def test_a_rule_that_comes_to_no_constraint_gives_an_empty_report():
    report = violation_report_from_predictions(
        [["B-X", "O"]], constraints="valid_transitions()"
    )
    assert (len(report), report.total, report.n_violating) == (0, 0, 0)
