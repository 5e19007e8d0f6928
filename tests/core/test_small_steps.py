"""What makes a small step fast must not change what it does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from examples import animal_classifier, make_animals
from skorch.callbacks import Callback
from torch import nn

from sklearn_constrained import ConstrainedNeuralClassifier, Lagrangian

X, Y = make_animals()


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def threads_in_training(X, y, **params):
    seen = set()

    class Watch(Callback):
        def on_batch_end(self, net, **kwargs):
            seen.add(torch.get_num_threads())

    model = ConstrainedNeuralClassifier(max_epochs=1, callbacks=[Watch], **params)
    assert seen == {model.fit(X, y).settings_.n_threads}
    assert torch.get_num_threads() == 2
    return seen.pop()


def convolution():
    """It has few weights, and uses each 784 times a row."""
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 32, 3, padding=1),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 1),
    )


@pytest.mark.parametrize(
    ("width", "module", "expected"),
    [
        (10, None, 1),
        (200, None, 1),
        (784, None, 2),
        (784, nn.Linear(784, 1), 1),
        (784, convolution(), 2),
    ],
)
def test_only_a_large_step_gets_threads(two_threads, width, module, expected):
    X = np.random.default_rng(0).standard_normal((64, width), np.float32)
    assert threads_in_training(X, X[:, 0] > 0, module=module) == expected


def test_a_failed_fit_puts_the_threads_back(two_threads):
    class Interrupt(Callback):
        def on_batch_end(self, net, **kwargs):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        animal_classifier(callbacks=[Interrupt]).fit(X, Y)
    assert torch.get_num_threads() == 2


class SometimesIdle(nn.Module):
    """One of its layers gets no gradient in some steps."""

    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.always = nn.Linear(n_features, n_outputs)
        self.sometimes = nn.Linear(n_features, n_outputs)

    def forward(self, X):
        scores = self.always(X)
        return scores + self.sometimes(X) if X[0, 0] > X[-1, 0] else scores


@pytest.mark.parametrize("module", [None, SometimesIdle])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"amsgrad": True, "weight_decay": 0.1, "betas": (0.5, 0.9), "eps": 1e-3},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
)
def test_adam_steps_as_the_optimizer_would(module, options):
    def weights(callbacks):
        model = animal_classifier(
            module=module, optimizer_params=options, callbacks=callbacks, max_epochs=3
        )
        return list(model.fit(X, Y).net_.module_.parameters())

    # Beside any callback, the optimizer takes its own steps.
    assert all(map(torch.equal, weights(None), weights([Callback])))


@pytest.mark.parametrize("y", [Y, np.arange(len(X)) % 3, np.arange(len(X)) % 2])
def test_the_plain_loss_equals_that_under_even_weights(y):
    model = ConstrainedNeuralClassifier(max_epochs=2, random_state=0)
    plain = model.fit(X, y).history_[:, "train_loss"]
    weighted = model.fit(X, y, sample_weight=np.ones(len(X))).history_[:, "train_loss"]
    assert plain == pytest.approx(weighted, rel=1e-5)


def test_a_function_that_turns_nan_late_is_named():
    calls = []

    def tires(p):
        calls.append(None)
        return p.tensor[:, 0] * (np.nan if len(calls) > 40 else 1) - 2

    with pytest.raises(ValueError, match="tires gave NaN for row"):
        ConstrainedNeuralClassifier(constraints=tires, max_epochs=50).fit(X, Y)


def test_a_thread_that_starts_during_a_small_fit_keeps_its_threads(two_threads):
    seen = []

    class StartsAThread(Callback):
        def on_epoch_end(self, net, **kwargs):
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(torch.get_num_threads).result())
            seen.append(torch.get_num_threads())

    animal_classifier(callbacks=[StartsAThread], max_epochs=1).fit(X, Y)
    assert seen == [2, 1]


def first_implies_second(p):
    return p.tensor[:, 0] - p.tensor[:, 1]


def test_functions_work_in_inference_mode():
    model = ConstrainedNeuralClassifier(
        constraints=first_implies_second, inference="constrained", max_epochs=1
    )
    expected = model.fit(X, Y).predict(X)
    lagrangian = Lagrangian(first_implies_second, [0, 1], alpha_lambda=1)
    lagrangian(torch.tensor([[0.75, 0.25]]))
    with torch.inference_mode():
        assert (model.predict(X) == expected).all()
        assert lagrangian.eval()(torch.tensor([[0.75, 0.25]])) == 0.25


def test_a_kept_state_has_the_multipliers_of_its_own_step():
    lagrangian = Lagrangian(first_implies_second, [0, 1], alpha_lambda=1)
    p = torch.tensor([[0.75, 0.25]])
    lagrangian(p)
    state = lagrangian.state_dict()
    lagrangian(p)
    assert state["dual_primal_steps"] == 1
    assert state["dual_multipliers"] == 0.5
    gradient = torch.func.grad(lagrangian.eval())(p)
    assert gradient.tolist() == [[1, -1]]
