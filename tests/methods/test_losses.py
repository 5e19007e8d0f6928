import itertools

import numpy as np
import pytest
import torch
from enumeration import all_trees, hinge_losses, tree_scores

from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import LabelSets
from sklearn_constrained._methods.hinge import Hinge
from sklearn_constrained._tasks.parser.structures.trees import Trees

rescalings = pytest.mark.parametrize("rescaling", ["margin", "slack", "slack-margin"])


def loss_of(structure, cost, scores, gold, rescaling, exact=True):
    scores, known = np.array(scores, float), np.array(gold)
    if scores.ndim == 2:
        known = np.where(known[:, None] < 0, -1, np.eye(scores.shape[1])[known])
    evidence = Evidence(None, np.array([len(scores)]))
    loss = TaskLoss(rescaling and Hinge(rescaling, exact), cost)
    return loss(
        Distribution(structure, torch.tensor(scores[None]), evidence),
        known[None].astype(np.int8),
    ).item()


@rescalings
@pytest.mark.parametrize("n_words", [1, 4])
@pytest.mark.parametrize("with_matrix", [False, True])
def test_tag_losses_equal_enumeration(rescaling, n_words, with_matrix):
    rng = np.random.default_rng(0)
    for _ in range(100):
        matrix = (rng.uniform(0, 3, (3, 3)) if with_matrix else 2.5) * (1 - np.eye(3))
        gold, scores = rng.integers(-1, 3, n_words), rng.normal(size=(n_words, 3))
        known = np.flatnonzero(gold >= 0)
        scores[known, gold[known]] += rng.uniform(0, 3)
        outputs = np.array(list(itertools.product(range(3), repeat=len(known))), int)
        margins = scores[known, gold[known]].sum() - scores[known, outputs].sum(1)
        expected = hinge_losses(margins, matrix[gold[known], outputs].sum(1))[rescaling]
        problem = Classes(3), matrix if with_matrix else 2.5, scores, gold, rescaling
        assert loss_of(*problem) == pytest.approx(expected)
        if rescaling == "slack":
            costs = matrix[gold[known], outputs].sum(1)
            corners = (np.geomspace(1e-3, 1e3, 300)[:, None] * costs - margins).argmax(
                1
            )
            best_corner = hinge_losses(margins[corners], costs[corners])["slack"]
            assert (
                best_corner - 1e-9 <= loss_of(*problem, exact=False) <= expected + 1e-9
            )


@rescalings
def test_label_set_losses_equal_enumeration(rescaling):
    rng = np.random.default_rng(0)
    for _ in range(100):
        gold = rng.integers(-1, 2, 5).astype(float)
        scores = rng.normal(size=5) + (2 * gold - 1) * rng.uniform(0, 3)
        known = gold >= 0
        outputs = np.array(list(itertools.product((0, 1), repeat=known.sum())))
        margins = (gold[known] - outputs) @ scores[known]
        expected = hinge_losses(margins, 3.0 * (outputs != gold[known]).sum(1))[
            rescaling
        ]
        assert loss_of(LabelSets(5), 3.0, scores, gold, rescaling) == pytest.approx(
            expected
        )


@rescalings
@pytest.mark.parametrize("projective", [False, True])
def test_tree_losses_equal_enumeration(rescaling, projective):
    rng, trees = np.random.default_rng(0), all_trees(4, projective)
    for gold in trees[::3]:
        arcs = rng.normal(size=(4, 5))
        arcs[range(4), gold] += rng.uniform(0, 3)
        margins = tree_scores(arcs, gold) - tree_scores(arcs, trees)
        expected = hinge_losses(margins, 2.0 * (trees != gold).sum(1))[rescaling]
        assert loss_of(
            Trees(projective=projective), 2.0, arcs, gold, rescaling
        ) == pytest.approx(expected)


def test_log_losses_skip_unknown_entries():
    two_words = np.log([[0.25, 0.75], [0.5, 0.5]])
    assert loss_of(Classes(2), 1.0, two_words, [0, -1], None) == pytest.approx(
        np.log(4)
    )
    assert loss_of(LabelSets(2), 1.0, [0.0, 9.0], [1.0, -1.0], None) == pytest.approx(
        np.log(2)
    )


def test_logs_stay_exact_at_extreme_logits():
    scores = torch.tensor([[200.0, 0.0, 0.0]])
    log_not = Classes(3).log_marginals(scores, Evidence(), of_not=True)
    assert log_not[0, 0].item() == pytest.approx(np.log(2) - 200)
    assert LabelSets(3).log_marginals(-scores, Evidence(), of_not=False)[0, 0] == -200


@rescalings
@pytest.mark.parametrize("projective", [False, True])
def test_a_partial_tree_stands_for_its_best_completion(rescaling, projective):
    rng, trees = np.random.default_rng(0), all_trees(4, projective)
    for tree in trees[::3]:
        arcs, known = rng.normal(size=(4, 5)), np.where(rng.random(4) < 0.5, tree, -1)
        totals, errors = (
            tree_scores(arcs, trees),
            ((trees != known) & (known >= 0)).sum(1),
        )
        expected = hinge_losses(totals[errors == 0].max() - totals, errors)[rescaling]
        problem = Trees(projective=projective), 1.0, arcs, known
        assert loss_of(*problem, rescaling) == pytest.approx(expected)
        agreeing = np.exp(totals[errors == 0]).sum() / np.exp(totals).sum()
        assert loss_of(*problem, None) == pytest.approx(-np.log(agreeing))
