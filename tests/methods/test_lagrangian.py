import copy
import pickle

import numpy as np
import pytest
import torch
from examples import ANIMAL_RULES, ANIMALS, classifier, make_animals
from numpy.testing import assert_allclose

from sklearn_constrained import Lagrangian
from sklearn_constrained import constraints as c

BROKEN = torch.tensor([[0.75, 0.5], [0.0, 0.25]])


def puppy_is_dog(p):
    return p["puppy"] - p["dog"]


def pets(**params):
    return Lagrangian(
        puppy_is_dog, {0: "puppy", 1: "dog"}, **{"alpha_lambda": 8} | params
    )


@pytest.mark.parametrize("rules", [ANIMAL_RULES, puppy_is_dog, c.MaxRate("dog", 0.2)])
@pytest.mark.filterwarnings("ignore:The model misses")
def test_a_plain_loop_has_the_multipliers_of_the_estimator(rules):
    (X, Y), schedule = (
        make_animals(40),
        {"alpha_lambda": 2.0, "warmup": 2, "d": 1, "beta": 0.5},
    )
    torch.manual_seed(0)
    network = torch.nn.Linear(5, 4)
    model = classifier(
        module=network, constraints=rules, label_names=ANIMALS, inference="argmax",
        average=False, optimizer=torch.optim.SGD, alpha_w=0.5, batch_size=-1, max_epochs=15,
        **schedule,
    ).fit(X, Y)  # fmt: skip
    lagrangian, steps = Lagrangian(rules, ANIMALS, **schedule), []
    optimizer = torch.optim.SGD(network.parameters(), 0.5)
    for _ in range(15):
        logits = network(torch.from_numpy(X))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, torch.tensor(Y).float(), reduction="sum"
        ) / len(X)
        optimizer.zero_grad()
        (loss + lagrangian(logits.sigmoid())).backward()
        optimizer.step()
        steps.append(lagrangian.multipliers.numpy())
    history = model.dual_history_
    assert history["multipliers"][-1].any()
    assert_allclose(np.array(steps)[history["step"]], history["multipliers"], atol=1e-5)


def test_the_schedule_pauses_in_eval_mode_and_resumes_from_its_state():
    first = pets(warmup=1, d=1)
    assert [float(first(BROKEN)) for _ in range(3)] == [0, 0.125, 0.25]
    assert float(first.eval()(BROKEN)) == 0.25
    second = pets(warmup=1, d=1)
    second.load_state_dict(first.state_dict())
    for lagrangian in (
        second,
        copy.deepcopy(first).train(),
        pickle.loads(pickle.dumps(first)).train(),
    ):
        assert [float(lagrangian(BROKEN)) for _ in range(2)] == [0.25, 0.375]


def test_masked_positions_are_skipped_wherever_they_lie():
    rules = [
        c.ValidTransitions(form="linear"),
        c.Implies(c.Column("n") > 1, "O", form="linear"),
    ]
    lagrangian = Lagrangian(rules, ["O", "B-X", "I-X"], alpha_lambda=1)
    p = torch.eye(3)[torch.tensor([[1, 0, 2], [1, 2, 1], [2, 2, 2]])]
    mask = torch.tensor([[1, 0, 1], [0, 1, 1], [0, 0, 0]])
    lagrangian(p, mask=mask, context={"n": np.array([[2, 2, 0], [2, 0, 2], [2, 2, 2]])})
    assert lagrangian.multipliers.tolist() == [1 / 4, 2 / 4]


def test_a_rate_knows_the_groups_that_a_batch_lacks():
    rule, p = c.DemographicParity("sex", 0.0), torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    lagrangian = Lagrangian(
        rule, ["no", "yes"], alpha_lambda=1, groups={"sex": ["f", "m"]}
    )
    assert lagrangian(p, context={"sex": ["f", "f"]}) == 0
    assert lagrangian(p, context={"sex": ["f", "m"]}) == pytest.approx(0.7)


def test_two_calls_may_share_one_backward_pass():
    lagrangian, p = pets(), BROKEN.clone().requires_grad_()
    (lagrangian(p) + lagrangian(p)).backward()
    assert p.grad.tolist() == [[1.5, -1.5], [0, 0]]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: pets()(BROKEN - 0.5), "softmax or sigmoid"),
        (lambda: pets()(BROKEN * torch.nan), "from nan"),
        (lambda: pets()(BROKEN[0]), r"shape \(batch, ..., 2\)"),
        (lambda: pets(alpha_lambda=-1), "alpha_lambda"),
        (
            lambda: Lagrangian("usually(a -> b)", ["a", "b"], alpha_lambda=1),
            "no multiplier",
        ),
        (
            lambda: Lagrangian(
                "demographic_parity(sex, 0.1)", ["a", "b"], alpha_lambda=1
            ),
            "groups=",
        ),
        (
            lambda: Lagrangian("min_recall(a, 0.9)", ["a", "b"], alpha_lambda=1)(
                BROKEN
            ),
            "targets=",
        ),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_a_listed_name_crosses_a_masked_subword():
    lagrangian = Lagrangian(
        c.Gazetteer({"a b": "X"}, form="linear"), ["O", "B-X", "I-X"], alpha_lambda=1
    )
    lagrangian(
        torch.eye(3)[None, [0, 0, 0]],
        mask=[[1, 0, 1]],
        context={"form": [["a", "#", "b"]]},
    )
    assert lagrangian.multipliers.tolist() == [1, 0, 0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_cast_of_the_model_leaves_the_multipliers_their_precision(dtype):
    lagrangian = Lagrangian(lambda p: p["a"], ["a"], alpha_lambda=2**-12).to(dtype)
    lagrangian.dual_multipliers.fill_(1)
    lagrangian(torch.ones(1, 1))
    assert lagrangian.multipliers.item() == 1 + 2**-12
