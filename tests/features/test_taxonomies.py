import io

import networkx
import numpy as np
import pandas as pd
import pytest
from examples import Echo, classifier
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from sklearn_constrained import ConstrainedClassifier, load
from sklearn_constrained.constraints import Hierarchy
from sklearn_constrained.metrics import hierarchical_scores, violation_report

PATHS = [("sport", "tennis"), ("sport", "golf"), ("politics",)]
TAXONOMY = Hierarchy.from_paths(PATHS)
KIND = np.arange(30) % 3
X = 3 * np.eye(3)[KIND]
FORMS = {
    "leaves": [PATHS[i][-1] for i in KIND],
    "text": [" > ".join(PATHS[i]) for i in KIND],
    "tuples": [PATHS[i] for i in KIND],
    "lists": [list(PATHS[i]) for i in KIND],
    "levels": pd.DataFrame(
        [[*PATHS[i], None, None][: max(map(len, PATHS))] for i in KIND]
    ),
    "sets": [[{"tennis"}, {"golf", "politics"}, set()][i] for i in KIND],
    "closed sets": [set(PATHS[i]) for i in KIND],
    "columns of leaves": pd.get_dummies([PATHS[i][-1] for i in KIND]),
}


@pytest.mark.parametrize(
    "hierarchy",
    [
        Hierarchy(
            pd.read_csv(
                io.StringIO(
                    "child,parent\nsport,\ntennis,sport\ngolf,sport\npolitics,\n"
                )
            )
        ),
        Hierarchy.from_paths(["sport/tennis", " sport / golf", "politics"], sep="/"),
        Hierarchy.from_dict({"sport": ["tennis", "golf"], "politics": None}),
        Hierarchy.from_dict({"sport": {"tennis": {}, "golf": {}}, "politics": {}}),
        Hierarchy.from_dict({"tennis": "sport", "golf": "sport", "politics": ""}),
        Hierarchy.from_graph(
            networkx.DiGraph({"sport": ["tennis", "golf"], "politics": []}),
            direction="parent_to_child",
        ),
    ],
)
def test_every_way_to_state_a_taxonomy(hierarchy):
    assert hierarchy.names == ["tennis implies sport", "golf implies sport"]
    assert set(hierarchy._nodes()) == {"sport", "tennis", "golf", "politics"}


def test_a_step_under_two_parents_is_two_labels():
    taxonomy, y = (
        Hierarchy.from_paths(["a > other", "b > other"]),
        ["a > other", "b > other"],
    )
    assert taxonomy.names == ["a>other implies a", "b>other implies b"]
    assert classifier(constraints=taxonomy).fit(X[:2], y).label_names_ == [
        "a",
        "a>other",
        "b",
        "b>other",
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["all", "valid", "wrapper"])
def test_predict_answers_in_the_form_of_y(form, kind, tmp_path):
    y = FORMS[form]
    if kind == "wrapper":
        model = ConstrainedClassifier(
            KNeighborsClassifier(1), constraints=TAXONOMY
        ).fit(X, y)
    else:
        classifier(
            constraints=TAXONOMY, output_space=kind, alpha_w=0.1, max_epochs=25
        ).fit(X, y).save(tmp_path / "m")
        model = load(tmp_path / "m")
    predicted = model.predict(X)
    expected = (
        y.astype(object).where(y.notna(), None).to_numpy().tolist()
        if hasattr(y, "columns")
        else y
    )
    assert predicted.tolist() == expected == model.predict_top_k(X, 2)[:, 0].tolist()
    assert (
        model.score(X, y)
        == hierarchical_scores(y, predicted, hierarchy=TAXONOMY).f1
        == 1
    )
    assert violation_report(model, X, y).total == 0
    assert model.predict_node_proba(X)["sport"][0] > 0.9


def test_stock_scorers_work_on_leaves():
    model = classifier(
        constraints=TAXONOMY, output_space="valid", alpha_w=0.1, max_epochs=15
    )
    assert cross_val_score(
        model, X, FORMS["leaves"], cv=2, scoring="roc_auc_ovr"
    ).tolist() == [1, 1]


def test_nodes_and_the_deepest_sure_one_equal_values_worked_out_on_paper():
    # The scores of sport, tennis, golf and politics.
    logits = np.log([[1, 5, 4, 1], [3, 3, 1e-9, 1], [1, 1, 1, 2]])
    model = classifier(module=Echo, constraints=TAXONOMY).fit(
        logits, ["tennis", "golf", "politics"]
    )
    assert_allclose(model.predict_proba(logits)[0], softmax(np.log([4, 1, 5])))
    assert_allclose(model.predict_node_proba(logits)["sport"], [0.9, 0.9, 0.5])
    assert model.predict_deepest(logits, 0.8).tolist() == ["sport", "tennis", None]


def test_hierarchical_scores_equal_those_worked_out_on_paper():
    scores = hierarchical_scores(
        ["tennis", "golf", "politics"], ["golf", "sport", None], hierarchy=TAXONOMY
    )
    assert scores == pytest.approx((2 / 3, 2 / 5, 1 / 2))


def test_unknown_rows_and_unknown_labels():
    y = [None if i % 2 else path for i, path in enumerate(FORMS["tuples"])]
    assert (
        len(classifier(constraints=TAXONOMY, missing_label=np.nan).fit(X, y).classes_)
        == 3
    )
    with pytest.raises(
        ValueError, match=r"Unknown label 'tenis'\. The nearest are 'tennis'"
    ):
        classifier(constraints=TAXONOMY).fit(X[:2], ["tenis", "golf"])
