"""Rules as the only supervision, on pairs of digits of which only the sum is known."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from sklearn_constrained import ConstrainedNeuralClassifier, load
from sklearn_constrained.constraints import Column, Predicate, Probabilities, TrainOnly

DIGITS = [0, 1, 2]
CLASSES = {"a": DIGITS, "b": DIGITS}
SUMS = [
    f"a == {i} and b == {j} -> total == {i + j}"
    for i, j in itertools.product(DIGITS, DIGITS)
]


class TwoDigits(nn.Module):
    def __init__(self, layout="flat"):
        super().__init__()
        self.read = nn.Linear(3, 3)
        self.layout = layout

    def forward(self, pair):
        scores = self.read(pair)
        a, b = scores.unbind(1)
        return {
            "flat": scores.flatten(1),
            "stacked": scores,
            "tuple": (a, b),
            "dict": {"b": b, "a": a},
            "transposed": scores.mT,
            "misnamed": {"a": a, "c": b},
            "mixed": (a, b.softmax(1)),
        }[self.layout]


def pairs(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    digits = rng.integers(3, size=(n_rows, 2))
    images = np.eye(3)[digits] + 0.2 * rng.normal(size=(n_rows, 2, 3))
    return {"pair": images.astype(np.float32), "total": digits.sum(1)}, digits


X, Y = pairs(128)
X_NEW, Y_NEW = pairs(300, 1)
WITHOUT_SUM = {"pair": X_NEW["pair"]}


def chance_of_the_total(p):
    sums = torch.arange(3)[:, None] + torch.arange(3)
    fits = sums == p.context["total"][:, None, None]
    return (p["a"][:, :, None] * p["b"][:, None] * fits).sum((1, 2))


def misses_the_total(p):
    return 1 - chance_of_the_total(p)


def semantic_loss(p):
    return -chance_of_the_total(p).log()


def new_model(rules=misses_the_total, **params):
    own = {"label_names": CLASSES, "max_epochs": 20, "alpha_w": 0.05}
    return ConstrainedNeuralClassifier(
        module=TwoDigits,
        constraints=rules,
        context_columns=["total"],
        random_state=0,
        **own | params,
    )


def accuracy(model):
    return (model.predict(WITHOUT_SUM) == Y_NEW).mean()


def test_each_way_to_write_the_rule_gives_the_same_model():
    adds_up = Predicate(lambda a, b, total: a + b == total, ["a", "b", Column("total")])
    ways = misses_the_total, semantic_loss, [*map(TrainOnly, SUMS)], TrainOnly(adds_up)
    first, *others = (new_model(rules).fit(X, None) for rules in ways)
    assert first.settings_.partial_labels
    assert accuracy(first) > 0.97
    for other in others:
        torch.testing.assert_close(
            other.net_.module_.state_dict(), first.net_.module_.state_dict()
        )


def test_a_step_follows_the_gradient_of_the_log_chance_of_the_total():
    start = TwoDigits()
    model = new_model(
        optimizer=torch.optim.SGD,
        batch_size=-1,
        max_epochs=1,
        self_training=0,
        max_grad_norm=None,
    )
    model.set_params(module=start).fit(X, None)
    values = start.read(torch.from_numpy(X["pair"])).softmax(-1).flatten(1)
    semantic_loss(Probabilities(values, CLASSES, context=X)).mean().backward()
    expected = start.read.weight - 0.05 * start.read.weight.grad
    torch.testing.assert_close(model.net_.module_.read.weight, expected)


@pytest.mark.parametrize("place", ["y", "X_unlabeled", "one output"])
def test_enforced_rules_teach_wherever_the_labels_are_missing(place):
    model = new_model(SUMS, missing_label=-1, max_epochs=60)
    y = np.full_like(Y, -1)
    if place == "X_unlabeled":
        model.fit({k: x[:1] for k, x in X.items()}, Y[:1], X_unlabeled=X)
    elif place == "y":
        y[0] = Y[0]
        model.fit(X, y)
    else:
        y[:, 0] = Y[:, 0]
        model.fit(X, y)
    assert model.settings_.partial_labels
    assert accuracy(model.set_params(inference="argmax")) > 0.95


def test_they_teach_one_class_and_label_sets():
    table = pd.DataFrame(X["pair"][:, 0]).add_prefix("x").assign(hint=Y[:, 0])
    model = ConstrainedNeuralClassifier(
        constraints=[TrainOnly(f"hint == {i} -> {x}") for i, x in enumerate("uvw")],
        context_columns=["hint"],
        label_names=list("uvw"),
        max_epochs=20,
        random_state=0,
    )
    names = np.array(list("uvw"))[Y[:, 0]]
    assert model.fit(table, None).score(table, names) > 0.95
    model.constraints.append(TrainOnly("at_most(1, u, v, w)"))
    sets = np.eye(3, dtype=int)[Y[:, 0]]
    model.set_params(max_epochs=150).fit(table[:2], sets[:2], X_unlabeled=table)
    assert model.settings_.partial_labels
    assert model.score(table, sets) > 0.9


@pytest.mark.parametrize(
    "params",
    [{"alpha_lambda": 0.1}, {"constraints": "total == 0 -> a == 0"}],
    ids=["a number keeps the penalty", "one output suits all rows"],
)
def test_it_stays_out(params):
    model = new_model(max_epochs=2).set_params(**params).fit(X, Y, X_unlabeled=X)
    assert not model.settings_.partial_labels


def test_rules_that_cannot_stand_in_for_labels_say_so():
    with pytest.raises(ValueError, match="cannot stand in for labels"):
        new_model("total == 0 -> a == 0").fit(X, None)


def test_no_labels_need_label_names():
    model = new_model(label_names=None, missing_label=-1)
    for y in None, np.full_like(Y, -1):
        with pytest.raises(ValueError, match="label_names"):
            model.fit(X, y)


def test_a_row_whose_rules_allow_nothing_is_named():
    wrong = X | {"total": np.where(np.arange(128) == 7, 9, X["total"])}
    with pytest.raises(ValueError, match=r"no output for X\[7\]"):
        new_model().fit(wrong, None)
    with pytest.raises(ValueError, match=r"no output for X_unlabeled\[7\]"):
        new_model().fit(X, Y, X_unlabeled=wrong)


@pytest.mark.parametrize("layout", ["stacked", "tuple", "dict"])
def test_a_module_may_give_each_output_its_own_scores(layout, tmp_path):
    flat, apart = (
        new_model(None, module_params={"layout": x}, max_epochs=2).fit(X, Y)
        for x in ("flat", layout)
    )
    apart.save(tmp_path / "model")
    for model in apart, load(tmp_path / "model", module=TwoDigits):
        np.testing.assert_allclose(
            model.predict_proba(X_NEW), flat.predict_proba(X_NEW), atol=1e-6
        )


@pytest.mark.parametrize("layout", ["transposed", "misnamed"])
def test_heads_of_the_wrong_shape_are_refused(layout):
    with pytest.raises(ValueError, match=r"must be \[\(4, 3\), \(4, 3\)\], but are"):
        new_model(None, module_params={"layout": layout}).fit(X, Y)


def test_a_function_can_read_a_whole_output_and_all_logs():
    values = torch.tensor([[0.5, 0.25, 0.25, 0.125, 0.125, 0.75]])
    p = Probabilities(values, CLASSES)
    torch.testing.assert_close(p["b"], values[:, 3:])
    torch.testing.assert_close(p.log["a"], values[:, :3].log())
    torch.testing.assert_close(p.log.tensor, values.log())


@pytest.mark.parametrize("schedule", [{"warmup": 0.5}, {"d": 5}, {"beta": 1.0}])
def test_a_schedule_without_multipliers_warns(schedule):
    with pytest.warns(UserWarning, match="no rule has a multiplier"):
        new_model(SUMS, max_epochs=1, **schedule).fit(X, Y)


def test_a_batch_of_one_row_goes_on_as_the_first_fit_did():
    model = new_model(max_epochs=2).fit(X, None)
    model.partial_fit({name: x[:1] for name, x in X.items()}, None)
    assert model.settings_.partial_labels
    assert model.history_[-1, "train_loss"] > 0.001


def test_probabilities_beside_logits_are_refused():
    with pytest.raises(ValueError, match=r"probabilities for \['b'\]"):
        new_model(module_params={"layout": "mixed"}).fit(X, Y)


def test_a_missing_value_that_a_function_reads_is_named_by_its_row():
    total = np.where(np.arange(len(Y)) == 17, np.nan, X["total"])
    model = new_model(lambda p: (p["a", 0] - p.context["total"]).abs())
    with pytest.raises(ValueError, match="gave NaN for row 17"):
        model.fit(X | {"total": total}, Y)
