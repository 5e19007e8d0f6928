"""Each parameter has one effect, and `settings_` shows what a fit decided."""

import numpy as np
import pandas as pd
import pytest
import torch
from examples import (
    assert_same_state,
    make_animals,
    make_chunks,
    parser,
    predictions,
    tagger,
)
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from torch import nn

from sklearn_constrained import (
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
    load,
)
from sklearn_constrained.constraints import MinRecall
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.modules import MLP


def noisy_table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 10))
    y = 1.5 * X[:, 0] + X[:, 1] + rng.logistic(size=n) > 0.7
    return pd.DataFrame(X * np.arange(1, 11), dtype="float32").add_prefix("c"), 1 * y


def never_broken(p):
    return 0 * p.tensor[..., 0] - 1


def problem(kind):
    small = {"module__hidden_layer_sizes": 8, "module__dropout": 0.2, "alpha_w": 0.03}
    X, y = noisy_table(120)
    if kind == "table":
        return ConstrainedNeuralClassifier(batch_size=-1, **small), X, y
    if kind == "stopped early":
        stopping = {"early_stopping": True, "n_iter_no_change": 2, "warmup": 0.5}
        return ConstrainedNeuralClassifier(max_epochs=20, **small, **stopping), X, y
    if kind == "text":
        words = sparse.random_array((120, 2000), density=0.01, format="csr", rng=0)
        return ConstrainedNeuralClassifier(), words, y
    if kind == "batch norm":
        module = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Dropout(0.1))
        return ConstrainedNeuralClassifier(module=module, max_epochs=3), *make_animals()
    if kind == "regressor":
        return ConstrainedNeuralRegressor(max_epochs=3, **small), X, X.c0
    return (
        (tagger(), *make_chunks())
        if kind == "tagger"
        else (parser(), *make_treebank(30))
    )


@pytest.mark.parametrize("alpha_lambda", ["auto", 1.0])
@pytest.mark.parametrize("has_unlabelled", [False, True])
@pytest.mark.parametrize(
    "kind",
    ["table", "stopped early", "text", "batch norm", "regressor", "tagger", "parser"],
)
@pytest.mark.filterwarnings("ignore:No dual step")
def test_a_function_that_is_never_broken_changes_no_weight(
    kind, has_unlabelled, alpha_lambda
):
    model, X, y = problem(kind)
    model.set_params(alpha_lambda=alpha_lambda, random_state=0)
    plain, ruled = (
        clone(model)
        .set_params(constraints=rule)
        .fit(X, y, X_unlabeled=X if has_unlabelled else None)
        for rule in (None, never_broken)
    )
    reason = {"decision_layer_reason": None, "light_penalty": None}
    assert plain._settings | reason == ruled._settings | reason
    torch.testing.assert_close(
        plain.net_.module_.state_dict(), ruled.net_.module_.state_dict(), atol=0, rtol=0
    )


def test_a_small_table_is_guarded_beside_unlabelled_rows_and_heuristics():
    (X, y), new = noisy_table(300), noisy_table(5000, 1)

    def loss(rules, unlabelled):
        model = ConstrainedNeuralClassifier(constraints=rules, random_state=0)
        assert (
            model.fit(X, y, X_unlabeled=unlabelled).settings_.pilot_fit == "max_epochs"
        )
        return log_loss(new[1], model.predict_proba(new[0]))

    plain, more = loss(None, None), noisy_table(600, 2)[0]
    for rules in (None, ["usually(c0 > 1 -> 1)", "usually(c0 < 0 -> 0)"]):
        assert loss(rules, more) < 1.1 * plain


@pytest.mark.filterwarnings("ignore:The model misses")
def test_a_numeric_alpha_lambda_changes_only_the_space_and_the_teacher():
    X, y = noisy_table(400)
    model = ConstrainedNeuralClassifier(
        constraints=["c0 > 3 -> 1", MinRecall(1, 0.8)], max_epochs=2, random_state=0
    )
    automatic, fixed = (
        clone(model).set_params(alpha_lambda=x).fit(X, y, X_unlabeled=X)._settings
        for x in ("auto", 0.1)
    )
    changed = {name for name in automatic if automatic[name] != fixed[name]}
    assert changed == {"alpha_lambda", "output_space", "penalize", "self_training"}
    assert fixed["rate_folds"] == 4


def test_settings_tell_what_every_auto_came_to(task, tmp_path):
    model, X, y = task
    model.set_params(max_epochs="auto", inference="auto").fit(X[:8], y[:8]).save(
        tmp_path / "m"
    )
    # For these two, "auto" is the name of a level of enforcement and of a preprocessor.
    automatic = {
        k for k, v in model.get_params().items() if isinstance(v, str) and v == "auto"
    }
    automatic -= {"inference", "preprocessor"}
    for settings in (model.settings_, load(tmp_path / "m").settings_):
        assert not [name for name in automatic if settings[name] == "auto"]
        assert settings.max_epochs == model.n_iter_
        assert settings.optimizer is torch.optim.Adam


def test_the_settings_are_printed(capsys):
    X, y = noisy_table(120)
    model = ConstrainedNeuralClassifier(
        context_columns=["c9"], verbose=1, random_state=0
    )
    settings = model.fit(X, y).settings_
    assert (settings.module, settings.context_columns) == (MLP, ["c9"])
    assert f"'max_epochs': {model.n_iter_}" in capsys.readouterr().err


def at_most_half(p):
    return p.tensor[..., -1] - 0.5


def to_repeat(kind):
    """Return an estimator that leaves much open, and the arguments of its fit."""
    X, y = noisy_table(120)
    words = sparse.random_array((120, 2000), density=0.01, format="csr", rng=0)
    Classifier = ConstrainedNeuralClassifier
    quick = {"max_epochs": 3}
    if kind == "pilot fit":
        return Classifier(batch_size=-1), X, y, None
    if kind == "text":
        return Classifier(), words, y, None
    if kind == "shares on text":
        rule = "class_shares({0: 0.5, 1: 0.5})"
        return Classifier(constraints=rule, **quick), words, y, words
    if kind == "floor and parity":
        rules = [MinRecall(1, 0.7), "demographic_parity(g, 0.3)"]
        return Classifier(constraints=rules, **quick), X.assign(g=X.c5 > 0), y, None
    if kind == "rule and function":
        return Classifier(constraints=["c0 > 3 -> 1", at_most_half], **quick), X, y, X
    if kind == "enforced function":
        enforced = {"constraints": at_most_half, "inference": "constrained"}
        return Classifier(**enforced, **quick), X, y, None
    if kind == "module instance":
        return Classifier(module=nn.Linear(10, 2), **quick), X, y, None
    if kind == "regressor":
        rules = ["c0 <= 1", at_most_half]
        model = ConstrainedNeuralRegressor(constraints=rules, **quick)
        return model, X.drop(columns="c0"), X[["c0"]], None
    if kind == "tagger":
        sentences, tags = make_chunks(12)
        model = ConstrainedSequenceTagger(constraints="valid_transitions()", **quick)
        return model, sentences, tags, sentences
    rescaling = "margin" if kind == "parser" else None
    model = StructuredSVMParser(constraints="leaf([det])", rescaling=rescaling, **quick)
    return model, *make_treebank(30, random_state=0), None


@pytest.mark.parametrize(
    "kind",
    [
        "pilot fit",
        "text",
        "shares on text",
        "floor and parity",
        "rule and function",
        "enforced function",
        "module instance",
        "regressor",
        "tagger",
        "parser",
        "parser with the log loss",
    ],
)
@pytest.mark.filterwarnings("ignore:The gold", "ignore:.*cannot be promised")
def test_the_settings_repeat_the_fit(kind):
    """That includes a fit without any seed."""
    model, X, y, unlabelled = to_repeat(kind)
    settings = model.fit(X, y, X_unlabeled=unlabelled).settings_
    params = {name: settings[name] for name in model.get_params() if name in settings}
    again = clone(model).set_params(**params).fit(X, y, X_unlabeled=unlabelled)
    assert_same_state(again, model)
    assert predictions(again, X) == predictions(model, X)


@pytest.mark.filterwarnings("ignore:The gold")
def test_settings_never_say_that_a_function_is_enforced_where_it_is_not():
    X, y = noisy_table(120)
    model = ConstrainedNeuralClassifier(
        constraints=["c0 > 3 -> 1", at_most_half], max_epochs=1
    )
    assert model.fit(X, y).settings_.inference == "auto"
    assert (
        model.set_params(inference="constrained").settings_.inference == "constrained"
    )


@pytest.mark.parametrize(
    ("penalize", "has_multiplier"), [("all", True), ("unenforced", False)]
)
@pytest.mark.filterwarnings("ignore:The gold")
def test_penalize_decides_on_the_multiplier_of_an_enforced_rule(
    penalize, has_multiplier
):
    model = ConstrainedNeuralClassifier(
        constraints="c0 > 0 -> 1", output_space="all", penalize=penalize, max_epochs=2
    )
    assert model.fit(*noisy_table(120)).multipliers_.any() == has_multiplier


@pytest.mark.parametrize(
    ("unit", "n_steps"), [("auto", 3), ("samples", 3), ("words", 12)]
)
def test_batch_unit_says_what_a_number_counts(unit, n_steps):
    model = tagger(batch_size=4, batch_unit=unit, max_epochs=1)
    model.fit([list("abcd")] * 12, [list("XYXY")] * 12)
    assert len(model.history_[0]["batches"]) == n_steps


def test_a_dead_dimension_does_not_make_embeddings_a_table_of_measurements():
    X = np.random.default_rng(0).normal(0, 0.05, (120, 64))
    X[:, 5] *= 1e-7
    model = ConstrainedNeuralClassifier(batch_size=120).fit(X, X[:, 0] > 0)
    assert model.settings_.pilot_fit is None
