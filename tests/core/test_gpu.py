"""These run only where there is a GPU."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from examples import classifier, make_animals, make_chunks, predictions, tagger
from scipy import sparse
from sklearn.base import clone

from sklearn_constrained import ConstrainedNeuralRegressor, Lagrangian, load
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import violation_report
from sklearn_constrained.structures import (
    DependencyTrees,
    ValidLabelSets,
    ValidTagSequences,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
X, Y = make_animals(400)
WORDS = sparse.random_array((400, 2000), density=0.01, format="csr", rng=0)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.where(Y[:, 2], "x", "y")})
PRICES = torch.arange(4)


def total_in_place(p):
    total = torch.zeros(len(p))
    total += p.tensor.where(PRICES > 0, 0).sum(1)
    return total - 2


@pytest.mark.parametrize("inference", ["auto", "argmax"])
@pytest.mark.parametrize("rescaling", [None, "slack-margin"])
def test_a_model_from_a_gpu_works_on_the_cpu(task, inference, rescaling, tmp_path):
    model, X, y = task
    model.set_params(
        device="cuda", inference=inference, rescaling=rescaling, early_stopping=True
    )
    model.fit(X, y, X_unlabeled=X).save(tmp_path / "model")
    assert all(tensor.is_cuda for tensor in model.net_.module_.state_dict().values())
    assert violation_report(model, X, y).total == 0 or inference == "argmax"
    assert len(model.predict_proba(X)) == len(X)
    expected = predictions(model, X[:5])
    assert predictions(pickle.loads(pickle.dumps(model)), X[:5]) == expected
    assert (
        predictions(load(tmp_path / "model").set_params(device="cpu"), X[:5])
        == expected
    )


@pytest.mark.filterwarnings(
    "ignore:The model misses|The gold labels|A group is too small",
    # torch 2.11 says so even to a caller who has disabled them explicitly.
    "ignore:Sparse invariant checks are implicitly disabled",
)
@pytest.mark.parametrize(
    ("params", "inputs", "y"),
    [
        ({"constraints": lambda p: p[0] - p[1], "class_weight": "balanced"}, X, Y),
        ({"constraints": lambda p: p.tensor @ PRICES - 5}, X, Y),
        ({"constraints": total_in_place, "inference": "constrained"}, X, Y),
        (
            {"constraints": ["0 > 0 -> not 1", c.MinRecall(2, 0.8)], "threshold": 0.4},
            X,
            Y,
        ),
        ({"constraints": c.DemographicParity(0, 0.2)}, np.c_[X[:, 0] > 0, X], Y[:, 1]),
        ({"constraints": c.Hierarchy([(0, 3), (1, 3), (2, None)])}, X, Y[:, :2].sum(1)),
        ({"module_params": None}, WORDS, Y[:, 1]),
        ({"constraints": ["increasing(b, 1)", "a < -1 -> not 1"]}, TABLE, Y[:, 1]),
        (
            {
                "constraints": [
                    "usually(b > 0.5 -> dog)",
                    "usually(a < 0 -> other)",
                    "class_shares({dog: 0.4, other: 0.6})",
                ]
            },
            TABLE,
            None,
        ),
    ],
)
def test_a_gpu_learns_what_the_cpu_does(params, inputs, y):
    on_cpu, on_gpu = (
        classifier(device=x, **params).fit(inputs, y) for x in ("cpu", "cuda")
    )
    np.testing.assert_allclose(
        on_gpu.predict_proba(inputs), on_cpu.predict_proba(inputs), atol=5e-3
    )


@pytest.mark.parametrize(
    "rules",
    [
        ["left + right == a", "left >= 0"],
        "increasing(b, left)",
        lambda p: p["left"] * p["right"] - p.context["a"],
    ],
)
def test_a_gpu_learns_the_numbers_that_the_cpu_does(rules):
    numbers = pd.DataFrame({"left": TABLE.b.abs(), "right": TABLE.a - TABLE.b.abs()})
    on_cpu, on_gpu = (
        ConstrainedNeuralRegressor(
            constraints=rules, device=x, max_epochs=3, random_state=0
        ).fit(TABLE[:200], numbers[:200], X_unlabeled=TABLE[200:])
        for x in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu.predict(TABLE), on_cpu.predict(TABLE), atol=5e-3)


def test_a_seeded_fit_repeats_and_leaves_the_global_generator_alone(task):
    model, X, y = task
    before = torch.cuda.get_rng_state()
    one, other = (clone(model).set_params(device="cuda").fit(X, y) for _ in range(2))
    assert predictions(one, X) == predictions(other, X)
    assert torch.equal(before, torch.cuda.get_rng_state())


def test_the_teacher_follows_the_weights_of_an_lstm():
    sentences, tags = make_chunks()
    model = tagger(device="cuda")
    average = model.fit(sentences, tags, X_unlabeled=sentences).net_.average_
    teacher = dict(average.as_module().named_parameters())
    for name, spare in average.spare.items():
        spare.fill_(7)
        assert (teacher[name] == 7).all()
    assert any("weight_hh" in name for name in average.spare)


def test_a_warm_start_may_change_the_device(task):
    model, X, y = task
    for device in "cpu", "cuda", "cpu":
        model.set_params(device=device, warm_start=True, max_epochs=1).fit(X, y)
        assert next(model.net_.module_.parameters()).device.type == device
    assert model.n_iter_ == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("structure", "shape", "options"),
    [
        (ValidLabelSets("a -> b", ["a", "b", "c"]), (2, 3), {}),
        (
            ValidTagSequences(c.ValidTransitions(), ["O", "B-X", "I-X"]),
            (2, 4, 3),
            {"mask": torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0]])},
        ),
        (DependencyTrees(), (2, 4, 5), {"lengths": torch.tensor([4, 2])}),
    ],
)
def test_structures_answer_where_the_scores_are(structure, shape, options, dtype):
    def answers(device):
        scores = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        scores = scores.to(device, dtype).requires_grad_()
        given = {name: x.to(device) for name, x in options.items()}
        gold = structure.argmax(-scores, **given)
        losses = [
            structure.log_partition(scores, **given),
            structure.log_prob(scores, gold, **given),
            structure.hinge_loss(scores, gold, rescaling="slack", **given),
            structure.marginals(scores, **given).square(),
        ]
        return [
            gold,
            *losses,
            *(torch.autograd.grad(x.sum(), scores)[0] for x in losses),
        ]

    on_gpu = answers("cuda")
    assert all(x.is_cuda for x in on_gpu)
    torch.testing.assert_close(on_gpu, answers("cpu"), check_device=False)


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_lagrangian_follows_its_probabilities_to_the_gpu(is_moved):
    rules = ["a -> b", "x > 0 -> not a", lambda p: p["a"] - 0.5, c.MaxRate("a", 0.1)]
    p = torch.rand(50, 2, generator=torch.Generator().manual_seed(0))
    on_cpu, on_gpu = (Lagrangian(rules, ["a", "b"], alpha_lambda=1) for _ in range(2))
    on_gpu.to("cuda" if is_moved else "cpu")
    for _ in range(3):
        expected = on_cpu(p, context={"x": p[:, 1] - 0.5})
        found = on_gpu(p.cuda(), context={"x": p.cuda()[:, 1] - 0.5})
    assert expected > 0
    assert found.is_cuda
    torch.testing.assert_close(found.cpu(), expected)
