"""What makes a small step fast must not change what it does."""

import numpy as np
import pytest
import torch
from examples import animal_classifier, make_animals
from skorch.callbacks import Callback
from torch import nn

from sklearn_constrained import ConstrainedNeuralClassifier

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
