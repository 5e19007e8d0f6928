"""skorch's own callbacks work, or are refused by name."""

import numpy as np
import pytest
import torch
from examples import assert_same_state, classifier, make_animals, make_task
from sklearn.base import clone
from skorch import callbacks

X, Y = make_animals()
X_VAL, Y_VAL = make_animals(50, seed=1)


@pytest.mark.parametrize("on_train", [False, True])
def test_epoch_scoring_equals_the_estimators_score(task, on_train):
    model, X, y = task
    scoring = callbacks.EpochScoring(None, name="own", on_train=on_train)
    model.set_params(callbacks=[scoring]).fit(X, y, X_val=X[:9], y_val=y[:9])
    assert model.history_[-1, "own"] == model.score(
        *((X, y) if on_train else (X[:9], y[:9]))
    )


def test_early_stopping_watches_the_validation_loss():
    model = classifier(
        callbacks=[callbacks.EarlyStopping(patience=2)], max_epochs=50, alpha_w=0.02
    )
    model.fit(X, Y, X_val=X, y_val=1 - Y)
    p = model.predict_proba(X)
    assert model.n_iter_ < 6
    losses = -np.log(np.where(Y, 1 - p, p)).sum(1)
    assert model.history_[-1, "valid_loss"] == pytest.approx(losses.mean(), rel=1e-4)


def test_checkpoint_writes_the_weights(tmp_path):
    saving = callbacks.Checkpoint(dirname=tmp_path, monitor=None, f_criterion=None)
    model = classifier(callbacks=[saving]).fit(X, Y)
    torch.testing.assert_close(
        torch.load(tmp_path / "params.pt"), model.net_.module_.state_dict()
    )


def test_initializer_and_freezer_hold_through_a_warm_start():
    own = [
        callbacks.Initializer("first.bias", torch.nn.init.ones_),
        callbacks.Freezer("first.bias"),
    ]
    model = classifier(callbacks=own, average=True, warm_start=True).fit(X, Y).fit(X, Y)
    assert model.net_.module_.first.bias.tolist() == [1] * 8


def test_progress_bar_knows_the_steps(capsys):
    classifier(callbacks=[callbacks.ProgressBar()], batch_size=40).fit(X, Y)
    assert "/3 " in capsys.readouterr().err


@pytest.mark.parametrize("step_every", ["batch", "epoch"])
def test_a_schedule_goes_on_where_the_last_fit_ended(step_every):
    cycle = callbacks.LRScheduler(
        torch.optim.lr_scheduler.OneCycleLR,
        max_lr=0.1,
        total_steps=30,
        step_every=step_every,
    )
    model = classifier(callbacks=[cycle], warmup=0, max_epochs=2, warm_start=True)
    whole = clone(model).set_params(max_epochs=4).fit(X, Y)
    np.testing.assert_allclose(
        model.fit(X, Y).fit(X, Y).predict_proba(X), whole.predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize(
    "callback",
    [
        callbacks.BatchScoring("accuracy"),
        callbacks.InputShapeSetter(),
        callbacks.Checkpoint(monitor=None, f_pickle="net.pickle"),
        callbacks.EarlyStopping(),
        callbacks.EpochScoring("accuracy"),
    ],
)
def test_what_cannot_work_is_refused_by_name(callback):
    with pytest.raises(
        ValueError, match=f"The callback {type(callback).__name__} cannot"
    ):
        classifier(callbacks=[callback]).fit(X, Y)


def test_gradient_clipping_equals_max_grad_norm():
    model, X, y = make_task("classifier")
    by_callback = clone(model).set_params(
        callbacks=[callbacks.GradientNormClipping(0.01)]
    )
    assert_same_state(
        by_callback.fit(X, y), model.set_params(max_grad_norm=0.01).fit(X, y)
    )
