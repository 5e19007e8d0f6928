import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from examples import (
    ANIMAL_RULES,
    ANIMALS,
    Constant,
    Echo,
    animal_classifier,
    assert_same_state,
    classifier,
    make_animals,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Implies

X, Y = make_animals()


def not_too_sure(p):
    return p.tensor - (1 if p.hard else 0.9)


def quick(**params):
    return ConstrainedNeuralClassifier(
        max_epochs=15, alpha_w=0.01, module_params={"hidden_layer_sizes": 32}, **params
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(ConstrainedNeuralClassifier(), marks=pytest.mark.slow),
        quick(),
        quick(constraints=not_too_sure),
        *(
            pytest.param(quick(**params), marks=pytest.mark.slow)
            for params in (
                {"rescaling": "margin"},
                {"rescaling": "slack", "cost": 2.0},
                {"rescaling": "slack-margin", "constraints": not_too_sure},
                {"output_space": "valid"},
            )
        ),
    ],
    ids=["default", "quick", "constraints", "margin", "slack", "slack-margin", "valid"],
)
def test_all_estimator_checks_pass(model):
    tags = get_tags(model)
    assert tags.classifier_tags.multi_label
    assert tags.input_tags.sparse
    results = estimator_checks.check_estimator(model, on_fail=None)
    assert len(results) >= 60
    assert [
        (r["check_name"], r["exception"]) for r in results if r["status"] != "passed"
    ] == []


def test_column_names_are_checked():
    estimator_checks.check_dataframe_column_names_consistency(
        "classifier", classifier()
    )


@pytest.mark.parametrize("n_rows", [200, 20_000])
def test_defaults_learn_few_and_many_rows(n_rows):
    rows, y = make_classification(n_rows + 500, class_sep=2, random_state=0)
    model = ConstrainedNeuralClassifier(random_state=0).fit(
        rows[500:].astype(np.float32), y[500:]
    )
    assert model.score(rows[:500], y[:500]) > 0.9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_computes_in_the_float_type_of_x(dtype):
    assert classifier().fit(X.astype(dtype), Y).predict_proba(X).dtype == dtype


def test_sparse_and_frame_inputs_give_the_dense_model():
    dense = animal_classifier().fit(X, Y)
    from_sparse = animal_classifier().fit(sparse.csr_array(X), sparse.csr_array(Y))
    from_frames = classifier(constraints=ANIMAL_RULES).fit(
        pd.DataFrame(X), pd.DataFrame(Y, columns=ANIMALS)
    )
    assert_same_state(dense, from_sparse, tolerance=1e-4)
    assert_same_state(dense, from_frames)
    assert_array_equal(from_sparse.predict(X).toarray(), dense.predict(X))


def test_wide_sparse_input_is_never_densified(monkeypatch):
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    wide = sparse.random_array(
        (40, 100_000), density=1e-4, format="csr", dtype=np.float32, rng=0
    )
    assert classifier().fit(wide, Y[:40]).predict(wide).shape == (40, 4)


def test_memory_mapped_input_is_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = classifier(context_columns=[0]).fit(mapped, Y)
    assert np.shares_memory(model._task.samples(mapped).features, mapped)


def test_several_outputs_keep_their_own_classes():
    y = pd.DataFrame({"kind": np.where(Y[:, 1], "dog", "other"), "size": Y.sum(1)})
    model = classifier(constraints=Implies(("size", 3), ("kind", "dog"))).fit(X, y)
    assert [p.shape[1] for p in model.predict_proba(X)] == [2, 3]
    assert model.score(X, y) == (model.predict(X) == y.to_numpy()).all(1).mean()


def test_images_work_with_the_users_cnn():
    def cnn(n_outputs):
        nn = torch.nn
        return nn.Sequential(
            nn.Conv2d(1, 8, 3),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(288, n_outputs),
        )

    digits = load_digits()
    images, y = digits.images[:600, None].astype(np.uint8), digits.target[:600]
    model = classifier(
        module=cnn, alpha_w=0.01, max_epochs=8, constraints=lambda p: p[0] + p[1] - 1.01
    )
    model.fit(images[:500], y[:500], X_unlabeled=images)
    assert model.score(torch.tensor(images[500:]), y[500:]) > 0.8


def test_unknown_entries_add_no_loss_and_are_not_scored():
    y = np.array([[1, 0], [1, -1], [0, -1], [1, 1], [-1, -1]])
    model = classifier(
        module=Constant, missing_label=-1, alpha_w=0.1, max_epochs=200
    ).fit(X[:5], y)
    assert_allclose(model.predict_proba(X[:1]), [[0.75, 0.5]], atol=0.01)
    assert model.set_params(threshold=0.6).score(X[:5], y) == 0.5


def test_rows_without_labels_equal_unlabelled_data():
    hidden = np.where(np.arange(120)[:, None] < 40, Y, np.nan)
    one = animal_classifier(missing_label=np.nan).fit(X, hidden)
    assert_same_state(one, animal_classifier().fit(X[:40], Y[:40], X_unlabeled=X[40:]))


def test_threshold_serves_prediction_and_counting():
    logits = np.log([[3.0, 1.5]] * 2)
    for threshold, expected in ((0.5, [1, 1]), (0.7, [1, 0])):
        model = classifier(
            module=Echo,
            constraints=Implies(0, 1),
            threshold=threshold,
            inference="argmax",
        ).fit(logits, [[1, 1], [0, 0]])
        assert model.predict(logits)[0].tolist() == expected
        assert model.history_[0, "violations"] == 2 * (expected == [1, 0])


def test_cost_matrix_shifts_predictions_to_the_costly_class():
    y = Y[:, 1] + Y[:, 3]
    cost = 1 - np.eye(3)
    cost[1] *= 10
    plain, costly = (
        classifier(rescaling="slack", cost=c, alpha_w=0.03, max_epochs=20).fit(X, y)
        for c in (None, cost)
    )
    assert (costly.predict(X) == 1).sum() > 1.3 * (plain.predict(X) == 1).sum()


def test_label_names_cover_a_class_that_a_fold_lacks():
    model = classifier(
        label_names=["a", "b", "c"], constraints=lambda p: p["c"] - 1
    ).fit(X[:4], list("abab"))
    assert model.predict_proba(X).shape == (120, 3)


def test_a_label_without_a_positive_row_is_never_predicted():
    model = classifier(alpha_w=0.1).fit(X, Y * [0, 1, 1, 1])
    assert model.predict(X).any(0).tolist() == [False, True, True, True]


def test_multilabel_works_in_cross_val_predict():
    assert (
        cross_val_predict(animal_classifier(), X, Y, cv=2, method="predict_proba").shape
        == Y.shape
    )


def test_nested_parameters_write_into_a_copy():
    given = {"dropout": 0.5}
    model = classifier(module_params=given).set_params(
        module__hidden_layer_sizes=3, optimizer__weight_decay=0.1
    )
    assert given == {"dropout": 0.5}
    assert model.fit(X, Y).net_.optimizer_.param_groups[0]["weight_decay"] == 0.1
    assert model.net_.module_.first.weight.shape == (5, 3)


def test_unlabelled_data_is_scaled_under_routing_and_refused_otherwise():
    def pipeline(**options):
        return Pipeline(
            [("scale", StandardScaler()), ("net", animal_classifier())], **options
        )

    raw = 100 + 10 * X
    with pytest.raises(ValueError, match="another scale"):
        pipeline().fit(raw, Y, net__X_unlabeled=raw)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = pipeline(transform_input=["X_unlabeled"])
        search = GridSearchCV(routed, {"net__d": [0]}, cv=2).fit(
            raw, Y, X_unlabeled=(raw,)
        )
    scaled = StandardScaler().fit_transform(raw)
    assert_same_state(
        search.best_estimator_[-1],
        animal_classifier().fit(scaled, Y, X_unlabeled=scaled),
    )


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"warmup": 1.5}, Y, "'warmup' parameter"),
        ({"d": -1}, Y, "'d' parameter"),
        ({"beta": -1}, Y, "'beta' parameter"),
        ({"alpha_w": 0}, Y, "'alpha_w' parameter"),
        ({"alpha_lambda": "fast"}, Y, "'alpha_lambda' parameter"),
        ({"device": "nowhere"}, Y, "device='nowhere'"),
        (
            {"cost": np.ones((2, 2)), "rescaling": "margin"},
            Y[:, 0],
            "0 on its diagonal",
        ),
        ({"module": torch.nn.Linear(5, 7)}, Y, r"logits of shape \(batch, 4\)"),
        ({"module_params": {"depth": 2}}, Y, "module_params do not suit MLP"),
        ({"context_columns": ["sex"]}, Y, "X has no column names"),
        ({}, Y[1:], "inconsistent numbers of samples: 120 and 119"),
        ({}, [["a"], ["a", "b"]] * 60, "MultiLabelBinarizer"),
    ],
)
def test_bad_input_is_named(params, y, message):
    with pytest.raises(ValueError, match=message):
        classifier(**params).fit(X, y)


@pytest.mark.parametrize(
    ("y", "hint"),
    [
        ([["a", "b"], ["b", "c"]] * 60, "MultiLabelBinarizer"),
        (np.vstack([Y[1:], [-1] * 4]), "missing_label=-1"),
    ],
)
def test_targets_that_only_look_like_several_outputs_are_refused(y, hint):
    with pytest.raises(ValueError, match=hint):
        classifier().fit(X, y)
