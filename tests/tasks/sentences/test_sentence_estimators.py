"""The estimator checks that scikit-learn skips for ragged input, and shared input checks."""

import copy
import pickle
import unicodedata

import numpy as np
import pytest
from examples import assert_same_state, make_task, parser, predictions, tagger
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from sklearn_constrained.constraints import Gazetteer
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import make_violation_scorer


@pytest.fixture(params=["tagger", "parser"])
def task(request):
    return make_task(request.param)


def test_without_dropout_the_whole_network_is_deterministic(task):
    model, X, y = task
    model.set_params(module__dropout=0, module__word_dropout=0).fit(X, y)
    batch = model._task.samples(X, y).take(np.arange(1), "cpu")
    network, loss = model.net_.module_.train(), model._head()
    losses = [loss(network(batch.inputs), batch).item() for _ in range(2)]
    assert losses[0] == losses[1] > 0


@pytest.mark.parametrize("make", [tagger, parser])
@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_mixin_order",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_estimators_unfitted",
        "check_param_validation",
    ],
)
def test_api_checks(make, check):
    model = make()
    getattr(estimator_checks, check)(type(model).__name__, model)


def test_it_is_unfitted_until_fit_and_no_classifier(task):
    model, X, _ = task
    assert not is_classifier(model)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_fit_is_idempotent_and_changes_no_argument(task):
    model, X, y = task
    before = copy.deepcopy((model.get_params(), X, y))
    first = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert_same_state(first, model.fit(X, y))
    assert predictions(first, X) == predictions(model, X)
    assert (model.get_params(), X, y) == before


def test_predictions_ignore_subset_order_and_container(task):
    model, X, y = task
    whole = model.fit(X, y).predict(X)
    assert (whole.shape, whole.dtype) == ((len(X),), object)
    assert predictions(model, X[::-1]) == whole.tolist()[::-1]
    assert [model.predict([sentence])[0] for sentence in X] == whole.tolist()
    assert predictions(model, [list(s.field("form")) for s in X]) == whole.tolist()
    assert predictions(model, [list(s) for s in X]) == whole.tolist()
    assert predictions(model, []) == []


@pytest.mark.slow
def test_pipeline_search_and_cross_val_predict(task):
    model, X, y = task
    pipeline = make_pipeline(FunctionTransformer(), model)
    step = pipeline.steps[-1][0]
    search = GridSearchCV(
        pipeline,
        {f"{step}__rescaling": [None, "margin", "slack", "slack-margin"]},
        scoring={
            "score": lambda m, X, y: m.score(X, y),
            "violations": make_violation_scorer(),
        },
        refit="score",
        cv=2,
        n_jobs=2,
        error_score="raise",
    ).fit(X, y)
    best = clone(model).set_params(rescaling=search.best_params_[f"{step}__rescaling"])
    assert predictions(search, X) == predictions(best.fit(X, y), X)
    assert cross_val_predict(model, X, y, cv=2).shape == (len(X),)


def test_sentences_without_targets_count_as_unlabelled(task):
    model, X, y = task
    model.set_params(batch_size=4)
    one = clone(model).fit(X, y[:10] + [None] * 20)
    assert_same_state(
        one, model.fit(X[:10], y[:10], X_unlabeled=X[10:]), tolerance=1e-4
    )


def test_composed_and_decomposed_accents_are_one_word():
    model = tagger(max_epochs=5).fit([["café", "cafe", "né"]], [["a", "b", "a"]])
    decomposed = [unicodedata.normalize("NFD", word) for word in ("café", "né")]
    np.testing.assert_array_equal(*model.predict_proba([["café", "né"], decomposed]))


def test_odd_words_are_words(task):
    model, X, y = task
    words = ["_", "None", "#", "", " ", "x" * 5000, "\0", "😀"]
    result = model.fit(X, y).predict([words])[0]
    assert len(result["pos"] if isinstance(result, dict) else result) == len(words)


@pytest.mark.parametrize(
    ("sentence", "message"),
    [
        ("Dogs bark", r"X\[1\]: A sentence is a list of words"),
        (["a", 3], r"X\[1\]: Word 2 is 3"),
        (["a"], r"X\[1\]: word 1 has no field 'upos'"),
        (["a"] * 2001, r"X\[1\] has 2001 words, more than max_sentence_length=2000"),
    ],
)
def test_a_bad_sentence_is_named(task, sentence, message):
    model, X, y = task
    model.set_params(features=("form", "upos"), max_epochs=1).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.predict([X[0], sentence])


def test_unequal_lengths_are_named(task):
    model, X, y = task
    with pytest.raises(ValueError, match="inconsistent numbers of samples: 30 and 29"):
        model.fit(X, y[1:])
    with pytest.raises(ValueError, match=r"y\[0\].* but its sentence has 1 words"):
        model.fit([["alone"]], y[:1])


def test_a_line_break_from_spacy_is_no_gap_in_a_name_and_no_word_of_a_tree():
    nlp = pytest.importorskip("spacy").blank("en")
    nlp.add_pipe("sentencizer")
    model = tagger(
        constraints=Gazetteer({"Mary Somerville": "PER"}), label_names=["I-PER"]
    )
    model.fit([["Ada", "left"]], [["B-PER", "O"]])
    assert model.predict([nlp("Mary\nSomerville")])[0] == ["B-PER", "I-PER", "I-PER"]
    model = parser().fit(*make_treebank(5))
    assert len(model.predict(list(nlp("Dogs bark. Cats sleep.").sents))) == 2
    for text in ("Dogs\nbark.", "Dogs bark. Cats sleep."):
        with pytest.raises(
            ValueError, match=r"X\[0\] has several sentences, or a line"
        ):
            model.predict([nlp(text)])
