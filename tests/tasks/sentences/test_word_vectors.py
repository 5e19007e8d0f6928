"""Vectors from unlabelled text tell of words that no labelled sentence has."""

import pickle

import numpy as np
import pytest
import torch
from examples import make_chunks, parser, predictions, tagger

from sklearn_constrained import load
from sklearn_constrained.datasets import make_treebank

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abcdef"), 6)) for _ in range(80)]
KINDS = dict(zip(WORDS, ["town", "food"] * 40, strict=True))
CUES = {"town": ["in", "near"], "food": ["eat", "cook"]}
# Only the unlabelled sentences have a word's cue beside it.
UNLABELLED = [[cue, word] for word, kind in KINDS.items() for cue in CUES[kind]]


def alone(words):
    return [["see", x] for x in words], [["other", KINDS[x]] for x in words]


def fitted(**params):
    model = tagger(max_epochs=30, self_training=0, **params)
    return model.fit(*alone(WORDS[:40]), X_unlabeled=UNLABELLED)


def accuracy(model):
    X, y = alone(WORDS[40:])
    return np.mean([a == b for a, b in zip(model.predict(X), y, strict=True)])


def test_a_new_word_is_known_by_its_neighbours_in_unlabelled_text(tmp_path):
    model = fitted(word_vectors=4)
    assert accuracy(model) == 1
    assert accuracy(fitted(word_vectors=0)) < 0.75
    model.save(tmp_path / "model")
    assert accuracy(load(tmp_path / "model")) == 1
    assert accuracy(pickle.loads(pickle.dumps(model))) == 1


def test_sentences_whose_y_is_none_count_as_unlabelled():
    X, y = alone(WORDS[:40])
    model = tagger(max_epochs=30, self_training=0, word_vectors=4)
    assert accuracy(model.fit(X + UNLABELLED, y + [None] * len(UNLABELLED))) == 1


def test_an_own_module_gets_the_vectors_among_the_numbers():
    class Reader(torch.nn.Module):
        def __init__(self, n_numbers):
            super().__init__()
            self.layer = torch.nn.Linear(n_numbers, 8)

        def forward(self, batch):
            return self.layer(batch.numbers["form"]).tanh()

    assert accuracy(fitted(module=Reader, word_vectors=4)) == 1


@pytest.mark.parametrize(
    ("params", "unlabelled", "width"),
    [
        ({}, UNLABELLED, 50),
        ({}, [["once"], []], 50),
        ({}, [["a", "a"]], 50),
        ({}, None, 0),
        ({}, make_treebank(4, random_state=0)[0], 0),
        ({"alpha_lambda": 0.1}, UNLABELLED, 0),
    ],
)
def test_settings_show_their_width(params, unlabelled, width):
    for model, (X, y) in [
        (tagger(**params), make_chunks(4)),
        (parser(**params), make_treebank(4, random_state=0)),
    ]:
        assert model.fit(X, y, X_unlabeled=unlabelled).settings_.word_vectors == width
        assert len(predictions(model, X)) == 4
