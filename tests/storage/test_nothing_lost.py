"""`save` keeps a value or refuses, and a checkpoint never serves another fit."""

import dataclasses
import enum
import threading

import pandas as pd
import pytest
import torch
from examples import assert_same_state, classifier, make_animals, tagger
from hypothesis import given
from hypothesis import strategies as st

from sklearn_constrained import constraints as c
from sklearn_constrained import load

X, Y = make_animals()
Kind = enum.Enum("Kind", "a b")


@pytest.mark.parametrize("names", [list(Kind), list(pd.interval_range(0, 2))])
def test_labels_and_groups_that_a_file_cannot_hold_are_refused(names, tmp_path):
    by_label = classifier().fit(X, pd.DataFrame(Y[:, :2], columns=names))
    table = pd.DataFrame(
        {"x": X[:, 0], "group": pd.Series(names, dtype=object)[Y[:, 1]].tolist()}
    )
    by_group = classifier(
        constraints=c.DemographicParity("group", 1), context_columns="group"
    ).fit(table, Y[:, 0])
    for model in (by_label, by_group):
        with pytest.raises((TypeError, ValueError), match="cannot hold"):
            model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_raises_os_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        classifier().fit(X, Y).save(tmp_path / "file" / "model")


def test_a_file_without_the_optimizer_is_smaller_and_trains_on(tmp_path):
    model = classifier(module_params={"hidden_layer_sizes": 2000}).fit(X, Y)
    model.save(whole := tmp_path / "whole")
    model.save(small := tmp_path / "small", optimizer_state=False)
    assert small.stat().st_size < 0.4 * whole.stat().st_size
    assert_same_state(load(small), model)
    assert load(small).partial_fit(X, Y).n_iter_ == 4


def test_stated_sizes_beyond_the_tensors_are_refused(tmp_path):
    model = classifier().fit(X, Y)
    model._inputs = dataclasses.replace(model._inputs, n_numbers=10**12)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="stated sizes far exceed"):
        load(tmp_path / "model")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "model"
    classifier().fit(X, Y).save(path)
    return path, path.read_bytes()


@given(data=st.data())
def test_any_header_gives_a_model_or_an_error_with_the_path(stored, data):
    path, content = stored
    at = data.draw(st.integers(0, 8 + int.from_bytes(content[:8], "little")))
    patch = data.draw(
        st.binary(min_size=1, max_size=3) | st.sampled_from([b"9", b"-", b'"', b"null"])
    )
    path.write_bytes(content[:at] + patch + content[at + len(patch) :])
    try:
        outcome = load(path).predict(X).shape
    except ValueError as error:
        outcome = str(error)
    assert outcome == Y.shape or str(path) in outcome


def test_an_unknown_object_in_a_closure_keeps_no_checkpoint(tmp_path):
    lock = threading.Lock()

    def rule(p):
        with lock:
            return p[0] - p[1]

    with pytest.warns(UserWarning, match="keeps no checkpoint"):
        classifier(constraints=rule, checkpoint_dir=tmp_path).fit(X, Y)


class Transposed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 5).T)

    def forward(self, X):
        return X @ self.weight


def test_weights_that_are_not_contiguous_train_on_exactly(tmp_path):
    model = classifier(module=Transposed).fit(X, Y)
    model.save(tmp_path / "model")
    restored = load(tmp_path / "model", module=Transposed)
    assert_same_state(restored.partial_fit(X, Y), model.partial_fit(X, Y))


def test_a_warm_start_takes_new_optimizer_settings():
    model = (
        classifier(warm_start=True)
        .fit(X, Y)
        .set_params(optimizer__amsgrad=True)
        .fit(X, Y)
    )
    assert all("max_exp_avg_sq" in own for own in model.net_.optimizer_.state.values())


def test_a_vocabulary_does_not_spell_out_its_text():
    words = ["zoe", "tested", "positive"]
    assert tagger().fit([words], [list("abc")])._inputs.values["form"] == sorted(words)
