import numpy as np
import pytest
from examples import (
    Echo,
    animal_classifier,
    assert_same_state,
    classifier,
    make_animals,
)
from scipy.special import expit
from sklearn.base import clone
from skorch.callbacks import Callback

from sklearn_constrained.constraints import ExactlyOne

X, Y = make_animals()
pytestmark = pytest.mark.filterwarnings(
    "ignore:The gold labels often", "ignore:.*cannot sum over"
)


def clusters(n, seed, shares=(0.25,) * 4):
    """Four classes in 200 noisy features, which 12 labels cannot place well."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(4, n, p=shares) if n > 12 else np.arange(n) % 4
    centres = 0.3 * np.random.default_rng(0).normal(size=(4, 200))
    return (centres[kinds] + rng.normal(size=(n, 200))).astype("f"), np.eye(
        4, dtype=int
    )[kinds]


@pytest.mark.parametrize("output_space", ["all", "valid"])
@pytest.mark.parametrize(
    ("shares", "gain"), [((0.25,) * 4, 0.1), ((0.7, 0.1, 0.1, 0.1), 0)]
)
def test_unlabelled_rows_help_and_other_frequencies_do_no_harm(
    output_space, shares, gain
):
    model = classifier(
        constraints=ExactlyOne(range(4)),
        output_space=output_space,
        inference="constrained",
        module_params={"hidden_layer_sizes": 32},
        max_epochs=200,
        alpha_w=0.005,
    )
    labelled, new = clusters(12, 1), clusters(1000, 2, shares)
    alone = model.fit(*labelled).score(*new)
    assert (
        model.fit(*labelled, X_unlabeled=clusters(1000, 3, shares)[0]).score(*new)
        >= alone + gain
    )


@pytest.mark.parametrize("output_space", ["all", "valid"])
def test_an_interrupted_run_resumes_exactly(task, output_space, tmp_path):
    class Interrupt(Callback):
        is_armed = True

        def on_epoch_begin(self, net, **kwargs):
            if len(net.history) == 3 and Interrupt.is_armed:
                Interrupt.is_armed = False
                raise RuntimeError("interrupted")

    model, X, y = task
    model.set_params(
        output_space=output_space,
        max_epochs=4,
        callbacks=[Interrupt()],
        checkpoint_dir=tmp_path,
    )
    with pytest.raises(RuntimeError, match="interrupted"):
        model.fit(X[:15], y[:15], X_unlabeled=X)
    assert list(tmp_path.iterdir())
    resumed = clone(model).fit(X[:15], y[:15], X_unlabeled=X)
    assert_same_state(resumed, model.fit(X[:15], y[:15], X_unlabeled=X))


def test_a_callable_keeps_its_multiplier_beside_the_teacher():
    model = animal_classifier(constraints=lambda p: p["puppy"] - p["dog"] + 0.2)
    taught = clone(model).fit(X[:40], Y[:40], X_unlabeled=X)
    untaught = model.set_params(self_training=0, average=True).fit(
        X[:40], Y[:40], X_unlabeled=X
    )
    assert taught.multipliers_[0] > 0
    assert not np.allclose(taught.predict_proba(X), untaught.predict_proba(X))


def test_a_numeric_rate_is_algorithm_1_alone():
    model = animal_classifier(alpha_lambda=1.0)
    without = clone(model).set_params(self_training=0)
    assert_same_state(
        *(own.fit(X[:40], Y[:40], X_unlabeled=X) for own in (model, without))
    )


def multiplier(violation, **data):
    def rule(p):
        return p[0] - float(expit(0)) + violation

    model = classifier(module=Echo, constraints=rule, max_epochs=10, warmup=0)
    return model.fit(np.zeros((120, 4)), Y, **data).multipliers_[0]


def test_auto_follows_the_size_of_a_violation_and_the_unlabelled_rows_smoothly():
    assert multiplier(-0.1) == 0
    assert 0 < multiplier(5e-7) < multiplier(1e-4) / 5 < multiplier(0.3) / 5
    assert multiplier(0.3, X_unlabeled=np.zeros((1, 4))) == pytest.approx(
        multiplier(0.3), rel=0.02
    )


def test_a_collapse_is_announced():
    model = animal_classifier(
        constraints=lambda p: p.tensor, alpha_lambda=100, max_epochs=40, alpha_w=0.02
    )
    with pytest.warns(UserWarning, match="collapsed: it gives 1 distinct"):
        model.fit(X, Y)


def test_the_warning_names_a_label_that_a_rule_has_made_the_model_drop():
    model = animal_classifier(
        constraints=lambda p: p["puppy"], alpha_lambda=100, max_epochs=40, alpha_w=0.02
    )
    with pytest.warns(UserWarning, match=r"dropped the labels 'puppy'\. "):
        model.fit(X, Y)


@pytest.mark.parametrize("is_taught", [False, True])
def test_sentences_wait_longer_for_a_teacher(task, is_taught):
    model, X, y = task
    model.set_params(warmup="auto", max_epochs=2)
    model.fit(X, y, X_unlabeled=X if is_taught else None)
    share = 0.6 if is_taught and hasattr(model, "features") else 0.1
    n_steps = model.history_[-1, "primal_steps"]
    assert model.dual_history_["step"][0] == int(round(share * n_steps, 6))


@pytest.mark.filterwarnings("ignore:The model has collapsed")
def test_a_multiplier_shrinks_in_the_step_where_a_flat_rule_turns_steep():
    steps = []

    def rule(p):
        return p[0] * (1.0 if len(steps) == 41 else 1e-9 * (len(steps) < 3))

    class Watch(Callback):
        def on_batch_end(self, net, **kwargs):
            steps.append(net.criterion_.multipliers.item())

    model = classifier(
        module=Echo,
        constraints=rule,
        max_epochs=15,
        warmup=0,
        batch_size=32,
        callbacks=[Watch()],
    )
    model.fit(np.zeros((120, 4)), Y)
    assert steps[40] > 1e6
    assert steps[41] < 10
