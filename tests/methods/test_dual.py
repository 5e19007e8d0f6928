import copy

import numpy as np
import pytest
import torch
from examples import Constant, Echo, animal_classifier, classifier, make_animals
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from sklearn_constrained._methods import dual_history
from sklearn_constrained.constraints import Implies
from sklearn_constrained.metrics import violation_report

X_ZERO, Y_ALTERNATING = np.zeros((4, 1)), [0, 1, 0, 1]


def constant_quarter(p):
    """Is violated by 0.25 in training, and never on predictions."""
    return 0 * p[1] + (0 if p.hard else 0.25)


def stubborn(**params):
    return classifier(module=Constant, constraints=constant_quarter, **params)


def test_schedule_equals_values_worked_out_on_paper():
    model = stubborn(warmup=3, d=2, beta=0.5, alpha_lambda=2.0, max_epochs=20)
    history = model.fit(X_ZERO, Y_ALTERNATING).dual_history_
    assert_array_equal(history["step"], [3, 4, 7, 12, 19])
    assert_allclose(history["alpha"], [2, 1, 0.8, 2 / 3, 4 / 7])
    assert_allclose(history["violation"], 0.25)
    assert_allclose(history["multipliers"][:, 0], [0.5, 0.75, 0.95, 67 / 60, 529 / 420])
    assert_allclose(model.multipliers_, [529 / 420])


@pytest.mark.parametrize(("warmup", "first"), [(0, 0), (0.0, 0), (0.29, 29), (1, 1)])
def test_warmup_is_a_count_or_a_share(warmup, first):
    model = stubborn(warmup=warmup, batch_size=2, max_epochs=50).fit(
        X_ZERO, Y_ALTERNATING
    )
    assert model.dual_history_["step"][0] == first


def test_a_fit_without_a_dual_step_warns():
    with pytest.warns(ConvergenceWarning, match="No dual step"):
        model = stubborn(warmup=100).fit(X_ZERO, Y_ALTERNATING)
    assert model.dual_history_["multipliers"].shape == (0, 1)


def test_whole_run_equals_algorithm_1_written_out():
    X, Y = make_animals(30)
    X, start = X.astype(float), torch.nn.Linear(5, 4).double()
    model = animal_classifier(
        module=start,
        constraints=lambda p: p["puppy"] - p["dog"],
        optimizer=torch.optim.SGD,
        alpha_w=0.5,
        alpha_lambda=3.0,
        warmup=2,
        d=1,
        beta=0.1,
        batch_size=-1,
        max_epochs=14,
    ).fit(X, Y)

    net, multiplier, due = copy.deepcopy(start), 0.0, [2, 3, 5, 8, 12]
    optimizer = torch.optim.SGD(net.parameters(), 0.5)
    for step in range(14):
        p = net(torch.tensor(X)).sigmoid()
        violation = (p[:, 0] - p[:, 1]).relu().mean()
        if step in due:
            n = due.index(step)
            multiplier += violation.item() * 3.0 / (1 + 0.1 * (n + 1) if n else 1)
        loss = -torch.where(torch.tensor(Y) == 1, p, 1 - p).log().sum(1).mean()
        optimizer.zero_grad()
        (loss + multiplier * violation).backward()
        optimizer.step()
    assert multiplier > 0.01
    assert_allclose(model.multipliers_, [multiplier])
    torch.testing.assert_close(model.net_.module_.weight, net.weight)


def test_without_constraints_the_weights_are_those_of_plain_training():
    X, Y = make_animals(30)
    X, net = X.astype(float), torch.nn.Linear(5, 3).double()
    y = Y[:, 1] + Y[:, 3]
    model = classifier(module=net, batch_size=-1, max_epochs=10, alpha_w=0.01).fit(X, y)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(10):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            net(torch.tensor(X)), torch.tensor(y)
        ).backward()
        optimizer.step()
    torch.testing.assert_close(model.net_.module_.weight, net.weight)


def test_known_constrained_optimum():
    # Nine in ten are positive, but p may not pass 0.6. The loss falls there by
    # 0.9 / 0.6 - 0.1 / 0.4 = 1.25 per unit of p, which the multiplier must reach.
    model = classifier(
        module=Constant,
        constraints=lambda p: 0 * p[1] if p.hard else p[1] - 0.6,
        optimizer=torch.optim.SGD,
        alpha_w=0.05,
        alpha_lambda=0.05,
        warmup=0,
        max_epochs=700,
    ).fit(np.zeros((10, 1)), [0] + [1] * 9)
    assert_allclose(model.predict_proba([[0]]), [[0.4, 0.6]], atol=0.005)
    assert 1.25 <= model.multipliers_[0] < 2


@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_auto_ignores_the_scale_of_a_rule(scale):
    X, Y = make_animals()
    one, other = (
        animal_classifier(constraints=lambda p, s=s: s * (p["puppy"] - p["dog"])).fit(
            X.astype(float), Y
        )
        for s in (1, scale)
    )
    assert_allclose(one.multipliers_, scale * other.multipliers_)
    assert_allclose(one.predict_proba(X), other.predict_proba(X))


def test_auto_notices_a_violation_between_dual_steps():
    X, Y = np.tile([-3.0, 3.0], (200, 1)), np.tile([0, 1], (200, 1))
    X[7] = 3, -3
    params = {
        "module": Echo,
        "constraints": Implies(0, 1),
        "d": 30,
        "inference": "argmax",
        "batch_size": 1,
        "warmup": 0,
    }
    assert classifier(alpha_lambda=1.0, **params).fit(X, Y).multipliers_ == 0
    assert classifier(**params).fit(X, Y).multipliers_ > 0


def test_auto_presses_less_where_fewer_entries_are_labelled():
    def multiplier(y, **unlabelled):
        model = stubborn(missing_label=-1, warmup=0).fit(X_ZERO, y, **unlabelled)
        return model.multipliers_[0]

    # Complete labels that obey the function leave it a tenth.
    full = 10 * multiplier([[0, 1]] * 4)
    assert multiplier([[0, 1]] * 4, X_unlabeled=X_ZERO) == pytest.approx(full / 2)
    assert multiplier([[0, 1]] + [[0, -1]] * 3) == pytest.approx(full / 4)


def test_default_settings_remove_most_violations():
    (X, Y), (X_new, _) = make_animals(60), make_animals(3000, seed=1)
    model = animal_classifier(module_params=None, max_epochs=150)
    rules = model.constraints
    before = violation_report(
        copy.copy(model).set_params(constraints=None).fit(X, Y),
        X_new,
        constraints=rules,
    )
    after = violation_report(model.fit(X, Y, X_unlabeled=X_new[:1000]), X_new)
    assert after.total < 0.3 * before.total


def test_unlabelled_samples_act_only_after_the_warmup():
    seen = []

    def spy(p):
        # The checks before training call it only on 0/1 outputs.
        if seen or not p.hard:
            seen.append(p.targets is None)
        return 0 * p[1]

    model = classifier(module=Constant, constraints=spy, warmup=2)
    model.fit(X_ZERO, Y_ALTERNATING, X_unlabeled=X_ZERO)
    # Only the last step has an unlabelled batch, with a soft and a hard call.
    assert seen[-8:] == [False] * 6 + [True] * 2
    assert sum(seen) == 2


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_warm_start_and_partial_fit_continue_the_schedule(method):
    model = stubborn(
        warmup=0, d=1, alpha_lambda=1.0, max_epochs=1, warm_start=method == "fit"
    )
    for _ in range(8):
        getattr(model, method)(X_ZERO, Y_ALTERNATING)
    assert_array_equal(model.dual_history_["step"], [0, 1, 3, 6])
    assert (model.n_iter_, model.multipliers_[0]) == (8, 1.0)


def test_switching_to_auto_keeps_the_multipliers():
    model = stubborn(warmup=0, alpha_lambda=40.0, warm_start=True).fit(
        X_ZERO, Y_ALTERNATING
    )
    model.set_params(alpha_lambda="auto").fit(X_ZERO, Y_ALTERNATING)
    assert (np.diff(model.dual_history_["multipliers"][:, 0]) >= 0).all()


def test_a_compiled_module_trains_like_a_plain_one():
    module = torch.nn.Linear(5, 4)
    plain, compiled = (
        animal_classifier(module=x, inference="argmax").fit(*make_animals())
        for x in (module, torch.compile(module, backend="eager"))
    )
    assert list(plain.net_.module_.state_dict()) == ["weight", "bias"]
    assert_allclose(compiled.multipliers_, plain.multipliers_)


def test_long_history_is_thinned_and_keeps_its_ends(monkeypatch):
    monkeypatch.setattr(dual_history, "MAX_BYTES", 5000)
    model = stubborn(warmup=0, max_epochs=100).fit(X_ZERO, Y_ALTERNATING)
    steps = model.dual_history_["step"]
    assert len(steps) <= 12
    assert (steps[0], steps[-1], len(set(np.diff(steps[:-1])))) == (0, 99, 1)
    assert_array_equal(model.dual_history_["multipliers"][-1], model.multipliers_)
