import functools
import itertools
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

from sklearn_constrained import constraints as c
from sklearn_constrained._logic.structures import label_logic
from sklearn_constrained._utils import deadline
from sklearn_constrained.structures import ValidLabelSets

PETS = ValidLabelSets("puppy -> dog", ["puppy", "dog"])
# The sets nothing, {dog} and {puppy, dog} weigh 1, 2 and 6.
SCORES = np.log([[3.0, 2.0]])


@pytest.mark.parametrize(
    "convert", [np.float32, np.float64, torch.tensor, lambda x: torch.tensor(x).float()]
)
def test_values_equal_those_worked_out_on_paper(convert):
    scores = convert(SCORES)
    valid = pickle.loads(pickle.dumps(PETS))
    for found, expected in [
        (valid.log_partition(scores), np.log([9])),
        (valid.marginals(scores), [[6 / 9, 8 / 9]]),
        (valid.argmax(scores), [[1, 1]]),
        (valid.top_k(scores, 3), [[[1, 1], [0, 1], [0, 0]]]),
        (valid.log_prob(scores, [[0, -1]]), np.log([3 / 9])),
        (valid.log_prob(scores, [[1, 0]]), [-np.inf]),
    ]:
        assert (type(found), found.dtype) == (type(scores), scores.dtype)
        assert_allclose(found, expected, rtol=1e-6)


def test_first_and_second_derivatives():
    scores = torch.tensor(SCORES, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: PETS.log_prob(x, [[0, -1]]), scores)
    assert torch.autograd.gradgradcheck(PETS.log_partition, scores)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: PETS.marginals([1.0, 2.0]), r"shape \(batch, 2\)"),
        (lambda: PETS.argmax([[0, 0], [np.nan, 0]]), r"scores\[1\] holds NaN"),
        (lambda: PETS.top_k(SCORES, 4), "fewer than 4"),
        (lambda: PETS.log_prob(SCORES, [[2, 0]]), "0, 1 or -1"),
        (
            lambda: ValidLabelSets(lambda p: p[0], [0]),
            r"cannot enforce the constraint constraints\[0\]",
        ),
        (lambda: ValidLabelSets("age < 3 -> a", ["a"]), "cannot hold a Column"),
        (lambda: ValidLabelSets("a\nnot a", ["a"]), "contradictory"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_a_large_graph_of_implications_equals_a_linear_program():
    rng = np.random.default_rng(0)
    edges = [
        (i, int(parent)) for i in range(1, 400) for parent in rng.integers(i, size=2)
    ]
    scores = rng.normal(size=(5, 400))
    rows = sparse.eye_array(400, format="csr")
    matrix = rows[[a for a, _ in edges]] - rows[[b for _, b in edges]]
    for own, best in zip(
        scores,
        ValidLabelSets(c.Hierarchy(edges), range(400)).argmax(scores),
        strict=True,
    ):
        assert (matrix @ best <= 0).all()
        assert own @ best == pytest.approx(
            -optimize.linprog(-own, matrix, np.zeros(len(edges)), bounds=(0, 1)).fun
        )


def test_twenty_thousand_labels_need_no_integer_program(monkeypatch):
    monkeypatch.delattr("scipy.optimize.milp")
    scores = np.random.default_rng(0).normal(size=(1, 20_000))
    labels = range(20_000)
    best = ValidLabelSets(c.AtMost(5, labels), labels).argmax(scores)
    assert set(np.flatnonzero(best)) == set(np.argsort(-scores[0])[:5])
    # A chain has 20,001 valid sets.
    chain = ValidLabelSets(c.Hierarchy([(i + 1, i) for i in labels[:-1]]), labels)
    assert chain.log_partition(0 * scores) == pytest.approx(np.log(20_001))


def test_road_r_has_its_published_number_of_valid_sets(data_folder):
    lines = (
        (data_folder / "road_r_rules" / "requirements_dimacs.txt")
        .read_text()
        .splitlines()[1:]
    )
    clauses = [[int(x) for x in line.split()[:-1]] for line in lines if line.strip()]
    rules = [
        c.AtLeastOne([x if x > 0 else c.Not(-x) for x in clause]) for clause in clauses
    ]
    count = np.exp(ValidLabelSets(rules, range(1, 42)).log_partition(np.zeros((1, 41))))
    assert count == pytest.approx(4_985_868)


def test_compiling_stops_at_its_time_limit(monkeypatch):
    monkeypatch.setattr(label_logic, "Deadline", lambda *_: deadline.Deadline(1e-9))
    valid = ValidLabelSets("a or b -> c and not d", "abcd")
    with pytest.raises(ValueError, match="too tangled"):
        valid.marginals(np.zeros((1, 4)))
    assert valid.argmax([[3, 0.5, -1, 1]]).tolist() == [[1, 1, 1, 0]]


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.slow
def test_limits_answer_under_a_cap_on_memory():
    script = """
import resource
import numpy as np
from sklearn_constrained import constraints as c
from sklearn_constrained.structures import ValidLabelSets

rng = np.random.default_rng(0)
ValidLabelSets("a or b", "ab").marginals([[0, 0]])
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, size + 2**30))
doubled = 0
for _ in range(60):
    doubled = c.AnyOf([doubled, c.Not(doubled)])
pairs = c.AnyOf([c.AllOf([i, 200 + i]) for i in range(200)])
for rules in (
    [c.MutuallyExclusive(rng.choice(400, 2, replace=False).tolist()) for _ in range(900)],
    [c.AtMost(399, range(400)), c.AtMost(0, [pairs])],
    [c.AtMost(5000, range(20_000))],
    [c.Implies(doubled, 1)],
):
    try:
        ValidLabelSets(rules, range(20_000)).marginals(np.zeros((1, 20_000)))
    except ValueError as error:
        print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=200
    )
    assert (result.stdout.count("too tangled"), result.stdout.count("nests more")) == (
        3,
        1,
    ), result.stderr


def test_rows_whose_valid_outputs_are_all_unlikely_are_summed_in_logs():
    # 600 pairs, each with the weights 1, e^b and e^(a + b).
    valid = ValidLabelSets(
        [c.Implies(i, i + 1) for i in range(0, 1200, 2)], range(1200)
    )
    a, b = np.array([[0.5, 30.0, -4.0], [1.0, -30.0, 2.0]])
    scores = np.tile(np.column_stack([a, b]), 600)
    total = 1 + np.exp(b) + np.exp(a + b)
    assert_allclose(valid.log_partition(scores), 600 * np.log(total))
    assert_allclose(valid.marginals(scores)[:, 0], np.exp(a + b) / total)


def test_two_counts_of_many_labels_compile_on_a_small_stack():
    valid = ValidLabelSets(
        [c.AtLeastOne(range(200)), c.AtMost(3, range(200))], range(200)
    )
    usual = threading.stack_size(2**20)
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(valid.argmax, np.ones((1, 200)))
        threading.stack_size(usual)
    assert job.result().sum() == 3


def test_deeply_nested_equivalences_are_a_parity():
    rule = functools.reduce(lambda text, i: f"({text} <-> x{i})", range(1, 16), "x0")
    names = [f"x{i}" for i in range(16)]
    best = ValidLabelSets(rule, names).argmax([[-1.0] + [2.0] * 15])
    assert best.tolist() == [[1] * 16]


# The outputs of up to 8 labels are listed, so only more reach the kernel for forests.
@pytest.mark.parametrize("n_labels", [8, 10])
def test_a_forest_equals_enumeration_even_at_extreme_scores(n_labels):
    edges = [(0, 3), (1, 3), (3, 5), (2, 5), (6, 4)]
    sets = np.array(list(itertools.product([0, 1], repeat=n_labels)))
    sets = sets[np.all([sets[:, a] <= sets[:, b] for a, b in edges], 0)]
    scores = (
        np.random.default_rng(0).normal(size=(40, n_labels))
        * np.geomspace(1, 1e4, 40)[:, None]
    )
    scores[::3, 3] = -np.inf
    totals = np.where(sets, scores[:, None], 0).sum(-1)
    valid = ValidLabelSets(c.Hierarchy(edges), range(n_labels))
    np.testing.assert_allclose(
        valid.log_partition(scores), special.logsumexp(totals, 1), atol=1e-12
    )
    np.testing.assert_allclose(
        valid.marginals(scores), special.softmax(totals, 1) @ sets, atol=1e-12
    )
