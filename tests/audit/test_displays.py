from xml.etree import ElementTree

import numpy as np
import pytest
from examples import animal_classifier, classifier, make_animals
from matplotlib import pyplot
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_constrained.constraints import Constraint, Implies
from sklearn_constrained.metrics import (
    make_violation_scorer,
    violation_report,
    violation_report_from_predictions,
)
from sklearn_constrained.model_selection import best_feasible
from sklearn_constrained.plotting import (
    SearchDisplay,
    TrainingDisplay,
    ViolationReportDisplay,
)

X, Y = make_animals()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


class Many(Constraint):
    # Matplotlib would fail on these if it read them as math.
    names = tuple(rf"_$\nonsense{i}$ " + "long " * 30 for i in range(5000))

    def __call__(self, p):
        return (p[[0]] - p[[1]]).expand(-1, 5000)


def test_training_marks_the_warmup_and_stays_readable():
    model = classifier(constraints=Many(), warmup=0.5, max_epochs=4).fit(X, Y)
    display = TrainingDisplay.from_estimator(model)
    loss, warmup = display.ax_[0].lines
    assert list(loss.get_ydata()) == model.history_[:, "train_loss"]
    assert warmup.get_xdata()[0] == 2
    assert len(display.ax_[2].get_legend().get_texts()) == 6
    display.figure_.canvas.draw()


def test_training_without_rules_fits_in_one_axes():
    ax = pyplot.gca()
    assert (
        TrainingDisplay.from_estimator(classifier().fit(X, Y), ax=ax).figure_
        is ax.figure
    )


def test_pareto_front_equals_one_worked_out_on_paper():
    display = SearchDisplay(
        scores=[0.9, 0.8, 0.7, 0.8, np.nan], violations=[0.3, 0.2, 0.0, 0.1, 0.0]
    ).plot()
    assert display.pareto_front_.tolist() == [2, 3, 0]


def test_search_shows_the_chosen_candidate():
    search = GridSearchCV(
        animal_classifier(),
        {"alpha_w": [0.01, 0.1]},
        cv=2,
        scoring={"f1": "f1_micro", "broken": make_violation_scorer()},
        refit=best_feasible("f1", violations="broken", tolerance=1),
    ).fit(X, Y)
    ((x, y),) = SearchDisplay.from_estimator(search).ax_.collections[-1].get_offsets()
    assert [-x, y] == [
        search.cv_results_[f"mean_test_{k}"][search.best_index_]
        for k in ("broken", "f1")
    ]


def test_report_compares_before_and_after():
    names = [r"$\nonsense$", "<b>", "c", "d"]
    before, after = (
        classifier(label_names=names, constraints=r).fit(X, Y)
        for r in (None, Implies(*names[:2]))
    )
    display = ViolationReportDisplay.from_estimator(after, X, before=before)
    totals = [
        violation_report(m, X, constraints=after.constraints).total
        for m in (before, after)
    ]
    assert [bar.get_width() for bar in display.ax_.patches] == totals
    display.figure_.canvas.draw()


def test_control_characters_in_a_label_leave_an_svg_whole(tmp_path):
    report = violation_report_from_predictions(
        [[1, 0]], constraints=Implies("a\x01", "<b>"), label_names=["a\x01", "<b>"]
    )
    ViolationReportDisplay(report).plot().figure_.savefig(tmp_path / "report.svg")
    assert ElementTree.parse(tmp_path / "report.svg").getroot().tag.endswith("svg")


def test_candidates_are_coloured_by_each_parameter():
    search = GridSearchCV(
        make_pipeline(animal_classifier(max_epochs=1, inference="argmax")),
        [
            {"constrainedneuralclassifier__d": [10, 2]},
            {"constrainedneuralclassifier__beta": [1]},
        ],
        scoring={"score": "accuracy", "violations": make_violation_scorer()},
        refit=False,
        cv=2,
    ).fit(X, Y)
    display = SearchDisplay.from_estimator(search, by=["d", "beta"])
    dots = [
        {x.get_label(): len(x.get_offsets()) for x in ax.collections[2:]}
        for ax in display.ax_
    ]
    assert [list(x.items()) for x in dots] == [
        [("0", 1), ("2", 1), ("10", 1)],
        [("0.0", 2), ("1", 1)],
    ]
    assert SearchDisplay.from_estimator(search, by="d").ax_.get_title() == "d"
    with pytest.raises(ValueError, match="Unknown searched parameter 'warmup'"):
        SearchDisplay.from_estimator(search, by="warmup")


def test_training_shows_the_violations_on_validation_rows():
    model = classifier(constraints=lambda p: p[0] - p[1], inference="argmax")
    model.set_params(max_epochs=2, alpha_w=1e-6)
    model.fit(X[20:], Y[20:], X_val=X[:20], y_val=Y[:20])
    predicted = model.predict(X[:20])
    _, held_out, _ = TrainingDisplay.from_estimator(model).ax_[1].lines
    assert held_out.get_label() == "held out"
    assert held_out.get_ydata()[-1] == (predicted[:, 0] > predicted[:, 1]).mean() > 0


@pytest.mark.parametrize("kind", [GridSearchCV, HalvingGridSearchCV])
@pytest.mark.parametrize("by", [None, "C"])
def test_a_search_with_one_scorer_shows_its_scores(kind, by):
    search = kind(LogisticRegression(), {"C": [1e-3, 1, 10]}, cv=2).fit(X, Y[:, 1])
    ax = SearchDisplay.from_estimator(search, by=by).ax_
    *candidates, chosen = (x.get_offsets().tolist() for x in ax.collections[1:])
    scores = search.cv_results_["mean_test_score"]
    assert sorted(dot for x in candidates for dot in x) == [
        *map(list, enumerate(scores))
    ]
    assert chosen == [[search.best_index_, search.best_score_]]
    with pytest.raises(ValueError, match="no scorer named 'broken'"):
        SearchDisplay.from_estimator(search, violations="broken")
