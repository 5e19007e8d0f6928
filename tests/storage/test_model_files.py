import json
import pickle
import pickletools

import joblib
import numpy as np
import pytest
import safetensors.numpy
import sklearn
import torch
from examples import (
    ANIMAL_RULES,
    Constant,
    animal_classifier,
    assert_same_state,
    classifier,
    make_animals,
    predictions,
)

from sklearn_constrained import load
from sklearn_constrained._storage import archive
from sklearn_constrained.constraints import TrainOnly
from sklearn_constrained.metrics import violation_report
from sklearn_constrained.modules import MLP

X, Y = make_animals()


@pytest.fixture
def path(tmp_path):
    animal_classifier().fit(X, Y).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("way", ["save", "pickle", "joblib"])
def test_a_stored_model_is_whole_and_can_train_on(task, way, tmp_path):
    model, X, y = task
    path = tmp_path / "stored"
    model.set_params(warm_start=True).fit(X, y)
    if way == "pickle":
        restored = pickle.loads(pickle.dumps(model))
    elif way == "joblib":
        restored = joblib.load(joblib.dump(model, path)[0], mmap_mode="r")
    else:
        model.save(path)
        restored = load(path)
    assert restored.get_params() == model.get_params()
    assert predictions(restored, X) == predictions(model, X)
    assert restored.history_ == model.history_
    np.testing.assert_equal(restored.dual_history_, model.dual_history_)
    assert_same_state(restored.fit(X, y), model.fit(X, y))


@pytest.mark.parametrize(
    "y",
    [np.array(["a", "b"] * 60), np.array(["a", "b"] * 60, object), Y[:, 0] > 0, Y + 5],
)
def test_classes_and_odd_parameters_survive(y, path):
    model = classifier(
        random_state=np.random.RandomState(0),
        device=torch.device("cpu"),
        optimizer=torch.optim.SGD,
    )
    model.fit(X, y).save(path)
    restored = load(path)
    np.testing.assert_array_equal(restored.predict(X), model.predict(X), strict=True)
    assert (restored.optimizer, restored.random_state.rand()) == (
        torch.optim.SGD,
        model.random_state.rand(),
    )


def test_metadata_requests_survive(path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier().set_fit_request(sample_weight="weights").fit(X, Y)
    model.save(path)
    assert load(path).get_metadata_routing().fit.requests["sample_weight"] == "weights"


def test_own_objects_are_stored_by_name(path):
    def my_rule(p):
        return p["puppy"] - p["dog"]

    rules = [TrainOnly(my_rule), *ANIMAL_RULES]
    model = animal_classifier(
        module=Constant, constraints=rules, inference="constrained"
    ).fit(X, Y)
    model.save(path)
    with pytest.raises(ValueError, match="saved with the module Constant"):
        load(path)
    with pytest.raises(ValueError, match="weights do not fit"):
        load(path, module=MLP)
    restored = load(path, module=Constant)
    assert predictions(restored, X) == predictions(model, X)
    for use in (lambda: restored.fit(X, Y), lambda: violation_report(restored, X)):
        with pytest.raises(ValueError, match="only the name of my_rule"):
            use()
    assert violation_report(
        load(path, module=Constant, constraints=rules), X
    ) == violation_report(model, X)


def test_a_file_cannot_name_code(path):
    archive.write_archive(path, {"estimator": print}, lambda _: ("class", "os.system"))
    with pytest.raises(
        ValueError, match=r"names 'os\.system', which this release lacks"
    ):
        load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:50], "truncated"),
        (lambda content: content[:4], "truncated"),
        (lambda content: b"", "empty"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        (
            lambda content: content.replace(
                b'"format_version":"5"', b'"format_version":"9"'
            ),
            "newer",
        ),
        (
            lambda content: json.dumps({"some": "other file"}).encode(),
            "not a file saved by",
        ),
        (
            lambda content: safetensors.numpy.save({"x": np.zeros(1)}),
            "not a file saved by",
        ),
        (lambda content: pickle.dumps([1, 2, 3]), "looks like a pickle"),
    ],
)
def test_a_bad_file_says_which_it_is(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_mutated_files_are_refused_or_predict_the_same(path):
    content = path.read_bytes()
    expected = predictions(load(path), X)
    rng = np.random.default_rng(0)
    for _ in range(400):
        start = rng.integers(len(content))
        path.write_bytes(
            content[:start] + rng.bytes(1) + content[start + rng.integers(3) :]
        )
        try:
            result = predictions(load(path), X)
        except ValueError as error:
            result = str(error)
        assert result == expected or result.startswith(str(path))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fail_halfway(arrays, draft, metadata):
        draft.write_bytes(b"half")
        raise OSError("disk full")

    before = path.read_bytes()
    monkeypatch.setattr(safetensors.numpy, "save_file", fail_halfway)
    with pytest.raises(OSError, match="disk full"):
        load(path).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_pickles_name_no_private_module(task):
    model, X, y = task
    for content in (
        model.fit(X, y),
        model.__getstate__()["objects"],
        model.predict(X),
        X,
        MLP(1, 1),
    ):
        content = content if isinstance(content, bytes) else pickle.dumps(content)
        names = [
            arg
            for _, arg, _ in pickletools.genops(content)
            if str(arg).startswith("sklearn_constrained")
        ]
        assert not [name for name in names if "._" in name]


def test_a_newer_pickle_is_refused_and_a_missing_device_is_replaced():
    state = animal_classifier().fit(X, Y).__getstate__()
    with pytest.raises(ValueError, match="newer"):
        classifier().__setstate__(state | {"format_version": 99})
    state["attributes"]["device"], model = "cuda:99", classifier()
    with pytest.warns(UserWarning, match="loaded with device='cpu'"):
        model.__setstate__(state)
    assert model.predict(X).shape == Y.shape
