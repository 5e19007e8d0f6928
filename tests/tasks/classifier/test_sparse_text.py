import numpy as np
import pytest
import torch
from examples import assert_same_state
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from sklearn_constrained import ConstrainedNeuralClassifier as Classifier
from sklearn_constrained import load
from sklearn_constrained._tasks.tables.row_adagrad import RowAdagrad
from sklearn_constrained.modules import SparseLinear


def texts(n, seed):
    """Each text has 3 words of its topic's 100, and 7 of any."""
    rng = np.random.default_rng(seed)
    y = rng.integers(6, size=n)
    words = np.hstack(
        [
            100 * y[:, None] + rng.integers(100, size=(n, 3)),
            rng.integers(3000, size=(n, 7)),
        ]
    )
    return sparse.csr_array(
        (
            np.full(10 * n, 0.3),
            words.ravel().astype("i"),
            np.arange(n + 1, dtype="i") * 10,
        ),
        (n, 3000),
    ), y


X, y = texts(600, 0)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("as_sets", [False, True])
def test_defaults_match_a_linear_svm_on_any_scale(scale, as_sets):
    X_new, y_new = texts(600, 1)
    model = Classifier(random_state=0).fit(
        scale * X, np.eye(6, dtype=int)[y] if as_sets else y
    )
    assert isinstance(model.net_.module_, SparseLinear)
    accuracy = (model.predict_proba(scale * X_new).argmax(1) == y_new).mean()
    assert accuracy > LinearSVC().fit(X, y).score(X_new, y_new) - 0.05


def test_confidence_holds_for_texts_whose_unknown_words_a_vectoriser_drops():
    def with_rare_words(seed):
        rng = np.random.default_rng(seed)
        topic = rng.integers(6, size=2500)
        cue = np.where(rng.random(2500) < 0.5, topic, rng.integers(6, size=2500))
        return [
            f"cue{x} first{seed}x{i} last{seed}x{i}" for i, x in enumerate(cue)
        ], topic

    model = Classifier(preprocessor=TfidfVectorizer(), random_state=0)
    model.fit(*with_rare_words(0))
    # The cue is right in half of the texts, and in a sixth of the others.
    confidence = model.predict_proba(with_rare_words(1)[0]).max(1).mean()
    assert confidence == pytest.approx(7 / 12, abs=0.06)


def test_sparse_and_dense_gradients_take_the_same_steps():
    fits = [
        Classifier(max_grad_norm=limit, max_epochs=2, random_state=0).fit(X, y)
        for limit in (None, 1e9)
    ]
    assert_same_state(*fits, tolerance=1e-8)


def test_a_step_equals_adagrad_on_paper():
    weight = torch.nn.Parameter(torch.zeros(2, 2))
    optimizer = RowAdagrad([weight], lr=1e-3, row_norm=2.0)
    for _ in range(2):
        weight.grad = torch.tensor([[3.0, 4.0], [0.0, 0.0]]).to_sparse(1)
        optimizer.step()
    expected = -torch.tensor([[0.6, 0.8], [0, 0]]) * (1 + 0.5**0.5)
    torch.testing.assert_close(weight.data, expected)


def test_a_stored_model_trains_on_as_if_unbroken(tmp_path):
    model = Classifier(random_state=0).partial_fit(X, y)
    model.save(tmp_path / "model")
    assert_same_state(
        load(tmp_path / "model").partial_fit(X, y), model.partial_fit(X, y)
    )


@pytest.mark.parametrize(
    "params", [{"optimizer": torch.optim.Adam}, {"module_params": {"dropout": 0.1}}]
)
def test_only_hidden_layers_swap_the_linear_model_for_a_network(params):
    model = Classifier(max_epochs=1, **params)
    assert model.fit(X, y).settings_.module is SparseLinear
    model.set_params(module__hidden_layer_sizes=4)
    assert len(model.fit(X, y).net_.module_.rest) > 0


def test_weight_decay_shrinks_the_linear_model():
    plain, decayed = (
        Classifier(max_epochs=2, optimizer__weight_decay=x, random_state=0).fit(X, y)
        for x in (0, 0.01)
    )
    assert decayed.settings_.optimizer is RowAdagrad
    assert (
        decayed.net_.module_.first.weight.norm()
        < plain.net_.module_.first.weight.norm()
    )
