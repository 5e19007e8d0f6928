import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from examples import animal_classifier, make_animals, predictions
from sklearn.base import clone

import sklearn_constrained
from sklearn_constrained import constraints, modules, structures
from sklearn_constrained._tasks.tables import task as _table_task
from sklearn_constrained._utils import devices
from sklearn_constrained._utils.promotion import Promoting

X, Y = make_animals()


def test_threads_get_the_same_predictions(task):
    model, X, y = task
    expected = predictions(model.set_params(inference="constrained").fit(X, y), X[:3])
    with ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(lambda _: predictions(model, X[:3]), range(100)))
            == [expected] * 100
        )


def test_prediction_during_partial_fit_sees_a_whole_model():
    model = animal_classifier(average=True, alpha_w=0.05)
    twin = clone(model)
    stages = {twin.partial_fit(X, Y).predict_proba(X).tobytes() for _ in range(20)}
    model.partial_fit(X, Y)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(lambda: [model.partial_fit(X, Y) for _ in range(19)])
        seen = {model.predict_proba(X).tobytes()}
        while not training.done():
            seen.add(model.predict_proba(X).tobytes())
        training.result()
    assert seen <= stages


@pytest.mark.parametrize(
    ("given", "own"), [("cuda", "cuda:3"), ("cuda:1", "cuda:1"), ("cpu", "cpu")]
)
def test_each_process_takes_the_gpu_of_its_rank(given, own, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert devices.own_device(given) == torch.device(own)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x: x - torch.ones(3),
        lambda x: torch.arange(3) * x,
        lambda x: x.where(torch.tensor([True, False, True]), 0),
        lambda x: x.clamp(max=torch.ones(3)),
        lambda x: torch.stack([torch.ones(3), x[0]]),
    ],
)
def test_the_constants_of_a_function_follow_it_to_another_device(rule):
    values = Promoting(rule)(torch.ones(2, 3, device="meta"))
    assert (values.device.type, values.shape) == ("meta", (2, 3))


@pytest.mark.parametrize("rescaling", [None, "margin", "slack-margin"])
def test_a_device_without_float64_computes_in_float32(rescaling, monkeypatch):
    assert not devices.has_float64("mps")
    monkeypatch.setattr(_table_task, "has_float64", lambda device: False)
    model = animal_classifier(rescaling=rescaling).fit(X.astype(np.float64), Y)
    assert {
        x.dtype
        for x in model.net_.module_.state_dict().values()
        if x.is_floating_point()
    } == {torch.float32}


@pytest.mark.parametrize(
    "module", [sklearn_constrained, constraints, modules, structures]
)
def test_the_source_of_public_classes_can_be_shown(module):
    for name in module.__all__:
        if inspect.isclass(own := getattr(module, name)):
            assert f"class {name}" in inspect.getsource(own)
