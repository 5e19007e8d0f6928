import functools
import pickle

import numpy as np
import pytest
import skorch
import torch
from examples import (
    animal_classifier,
    assert_same_state,
    classifier,
    make_animals,
    predictions,
)
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, LRScheduler

from sklearn_constrained import Lagrangian
from sklearn_constrained._storage import checkpoints
from sklearn_constrained.constraints import Implies, TrainOnly


class Interrupt(Callback):
    """Acts as Ctrl-C in the given epoch, while the class is armed."""

    armed, epochs = True, None

    def __init__(self, epoch=1):
        self.epoch = epoch

    def on_epoch_begin(self, net, **kwargs):
        if self.epochs is not None:
            self.epochs.append(len(net.history))

    def on_batch_end(self, net, **kwargs):
        if self.armed and len(net.history) == self.epoch:
            raise KeyboardInterrupt


def test_net_is_a_skorch_net_with_a_history(task):
    model, X, y = task
    model.fit(X, y, X_val=X, y_val=y)
    assert isinstance(model.net_, skorch.NeuralNet)
    assert model.n_iter_ == len(model.history_) == model.max_epochs
    keys = {
        "train_loss",
        "soft_violation",
        "violations",
        "max_multiplier",
        "valid_score",
    }
    assert keys <= set(model.history_[-1])
    assert model.history_[-1, "valid_score"] == model.score(X, y)
    assert model.multipliers_.shape == (len(model.constraint_names_),)


def test_seed_decides_the_model_and_global_generators_are_left_alone(task):
    model, X, y = task
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    model.fit(X, y).predict(X)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    fits = Parallel(2, prefer="threads")(
        delayed(clone(model).fit)(X, y) for _ in range(2)
    )
    for other in fits:
        assert_same_state(model, other)
    with pytest.raises(AssertionError):
        assert_same_state(model, clone(model).set_params(random_state=1).fit(X, y))


def test_batches_are_shuffled_and_cover_all_rows():
    class Rows(Callback):
        def on_batch_end(self, net, batch, **kwargs):
            net.history.record_batch("rows", batch.rows.tolist())

    model = classifier(callbacks=[Rows()]).fit(*make_animals(65))
    first, second = (
        np.concatenate(model.history_[i, "batches", :, "rows"]) for i in (0, 1)
    )
    assert sorted(first) == sorted(second) == list(range(65))
    assert first.tolist() != second.tolist()
    assert min(map(len, model.history_[0, "batches", :, "rows"])) > 1


def test_early_stopping_restores_the_best_epoch_after_the_warmup():
    scores, seen = iter([9, 9, 1, 5, 2, 2, 2]), []

    def scoring(estimator, X, y):
        seen.append(estimator.predict_proba(X_all))
        return next(scores)

    X_all, Y = make_animals()
    model = animal_classifier(
        early_stopping=True,
        scoring=scoring,
        n_iter_no_change=2,
        inference="argmax",
        warmup=2,
        batch_size=-1,
        max_epochs=50,
    ).fit(X_all, Y)
    assert model.n_iter_ == 6
    np.testing.assert_array_equal(model.predict_proba(X_all), seen[3])


def test_early_stopping_splits_any_data(task):
    model, X, y = task
    model.set_params(early_stopping=True).fit(X, y)
    assert 0 <= model.history_[-1, "valid_score"] <= 1


def test_progress_bar_shows_loss_violations_and_multiplier(capsys):
    animal_classifier(verbose=1).fit(*make_animals())
    printed = capsys.readouterr()
    assert all(
        word in printed.err for word in ("100%", "loss", "violations", "max multiplier")
    )
    assert not printed.out


def test_callbacks_and_module_instances_are_copied(tmp_path):
    module = torch.nn.Linear(5, 4)
    stopper = EarlyStopping("train_loss", patience=2, threshold=1)
    saver = Checkpoint(monitor=None, dirname=tmp_path)
    weight = module.weight.clone()
    model = animal_classifier(module=module, callbacks=[stopper, saver], max_epochs=30)
    assert model.fit(*make_animals()).n_iter_ < 5
    assert torch.equal(module.weight, weight)
    assert stopper.misses_ == 0
    module.load_state_dict(torch.load(tmp_path / "params.pt"))


def test_a_checkpoint_holds_the_multipliers_beside_the_weights(tmp_path):
    saver = Checkpoint(monitor=None, dirname=tmp_path)
    model = animal_classifier(inference="argmax", callbacks=[saver]).fit(
        *make_animals()
    )
    lagrangian = Lagrangian(model.constraints, model.label_names, alpha_lambda=1)
    lagrangian.load_state_dict(torch.load(tmp_path / "criterion.pt"))
    assert isinstance(model.net_.criterion_, Lagrangian)
    assert lagrangian.multipliers.tolist() == model.multipliers_.tolist()
    assert model.multipliers_.min() > 0


def test_gradient_clipping_bounds_a_step():
    module = torch.nn.Linear(5, 4, bias=False)
    params = {
        "optimizer": torch.optim.SGD,
        "alpha_w": 1.0,
        "batch_size": -1,
        "max_epochs": 1,
    }
    model = classifier(module=module, max_grad_norm=0.01, **params).fit(*make_animals())
    assert (model.net_.module_.weight - module.weight).norm().item() == pytest.approx(
        0.01, rel=1e-3
    )


def test_divergence_names_the_learning_rate():
    X, Y = make_animals()
    with pytest.raises(ValueError, match=r"diverged in epoch .* alpha_w"):
        classifier(optimizer=torch.optim.SGD, alpha_w=1e20).fit(1e10 * X, Y)


def test_ctrl_c_stops_a_search():
    search = GridSearchCV(classifier(callbacks=[Interrupt()]), {"d": [0, 1]}, cv=2)
    with pytest.raises(KeyboardInterrupt):
        search.fit(*make_animals())


@pytest.mark.parametrize("warm_start", [False, True])
def test_failed_refit_leaves_the_earlier_model(task, warm_start):
    model, X, y = task
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[Interrupt()]).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    earlier = clone(model.set_params(callbacks=None)).fit(X, y)
    model.fit(X, y).set_params(
        callbacks=[Interrupt(model.n_iter_ + warm_start)], warm_start=warm_start
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:20], y[:20])
    assert_same_state(model, earlier)
    assert predictions(model, X) == predictions(earlier, X)


@pytest.mark.parametrize(
    "extra", [{}, {"early_stopping": True, "d": 1}, {"schedule": True}]
)
def test_resumed_run_equals_an_unbroken_one(task, extra, tmp_path, monkeypatch):
    model, X, y = task
    extra = dict(extra)
    callbacks = [Interrupt(3)] + [
        LRScheduler("StepLR", step_size=1, gamma=0.5)
    ] * extra.pop("schedule", 0)
    model.set_params(
        max_epochs=4,
        module__dropout=0.2,
        callbacks=callbacks,
        checkpoint_dir=tmp_path,
        **extra,
    )
    with pytest.raises(KeyboardInterrupt):
        clone(model).fit(X, y, X_unlabeled=X)
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setattr(Interrupt, "armed", False)
    epochs = []
    monkeypatch.setattr(Interrupt, "epochs", epochs)
    resumed = clone(model).fit(X, y, X_unlabeled=X)
    assert epochs == [3, 4]
    assert not list(tmp_path.iterdir())
    unbroken = clone(model).set_params(checkpoint_dir=None).fit(X, y, X_unlabeled=X)
    assert_same_state(resumed, unbroken)
    np.testing.assert_equal(resumed.dual_history_, unbroken.dual_history_)
    np.testing.assert_equal(*(x.net_.head.found for x in (resumed, unbroken)))


def test_folds_and_candidates_have_checkpoints_of_their_own(tmp_path):
    X, Y = make_animals()
    for rows, scale, d in [(60, 1, 0), (61, 1, 0), (60, 2, 0), (60, 1, 1), (60, 1, 0)]:
        model = animal_classifier(
            constraints=lambda p, s=scale: s * (p["puppy"] - p["dog"]),
            d=d,
            callbacks=[Interrupt(2)],
            checkpoint_dir=tmp_path,
        )
        with pytest.raises(KeyboardInterrupt):
            model.fit(X[:rows], Y[:rows])
    assert len(list(tmp_path.iterdir())) == 4


class Pair:
    def __init__(self, labels):
        self.labels = labels

    def rule(self, p):
        return p[self.labels[0]] - p[self.labels[1]]


@pytest.mark.parametrize(
    "make",
    [
        lambda labels: Pair(labels).rule,
        lambda labels: Pair(np.array(labels)).rule,
        lambda labels: TrainOnly(Pair(labels).rule),
        lambda labels: lambda p: Pair(labels).rule(p),
        lambda labels: lambda p, *, pair={"labels": labels}: Pair(**pair).rule(p),
        lambda labels: functools.partial(Pair.rule, Pair(labels)),
        lambda labels: Implies(*labels),
    ],
)
def test_rules_that_differ_only_inside_do_not_share_a_checkpoint(make, tmp_path):
    def path(labels):
        model = animal_classifier(constraints=make(labels), checkpoint_dir=tmp_path)
        return checkpoints.Checkpoint(model, []).path

    assert path(["puppy", "dog"]) == path(["puppy", "dog"]) != path(["puppy", "animal"])


def test_the_net_alone_can_be_pickled_after_a_prediction():
    X, Y = make_animals(60)
    model = classifier(constraints=[Implies(0, 1)]).fit(X, Y)
    model.predict(X)
    copied = pickle.loads(pickle.dumps(model.net_))
    torch.testing.assert_close(
        copied.module_.state_dict(), model.net_.module_.state_dict()
    )
