import numpy as np
import pytest
from enumeration import all_trees, hinge_losses, is_projective, is_tree, tree_scores
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from sklearn_constrained._tasks.parser.structures.tree_batches import sum_trees
from sklearn_constrained.decoding import best_trees, most_violating_trees

both_decoders = pytest.mark.parametrize("projective", [True, False])
RESCALINGS = ["margin", "slack", "slack-margin"]


def problems(count=400):
    """Yield scores and gold trees, from an untrained model to a confident one."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        n = rng.integers(1, 7)
        gold = rng.choice(all_trees(n, bool(rng.integers(2))))
        arcs = rng.normal(size=(n, n + 1)) * rng.choice([0.3, 1, 3])
        arcs[np.arange(n), gold] += rng.choice([0, 1, 2, 4])
        if rng.random() < 0.2:
            arcs = arcs.round()
        if rng.random() < 0.2:
            forbidden = rng.random(arcs.shape) < 0.4
            forbidden[np.arange(n), gold] = False
            forbidden[np.arange(n), rng.choice(all_trees(n, True))] = False
            arcs[forbidden] = -np.inf
        yield arcs, gold


def margins_and_costs(arcs, gold, trees):
    return tree_scores(arcs, gold) - tree_scores(arcs, trees), (trees != gold).sum(-1)


def violating(arcs, gold, **options):
    return most_violating_trees([arcs], [gold], [len(gold)], **options)


@both_decoders
def test_best_tree_equals_enumeration(projective):
    for arcs, _ in problems():
        trees = all_trees(len(arcs), projective)
        (heads,) = best_trees([arcs], [len(arcs)], projective=projective)
        assert (trees == heads).all(1).any()
        assert_allclose(tree_scores(arcs, heads), tree_scores(arcs, trees).max())


@both_decoders
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sentences_that_share_a_chart_equal_enumeration(projective, dtype):
    rng = np.random.default_rng(0)
    scores, lengths = rng.normal(size=(60, 5, 6)).astype(dtype), rng.integers(4, 6, 60)
    found = best_trees(scores, lengths, projective=projective)
    for arcs, n, heads in zip(scores, lengths, found, strict=True):
        trees = all_trees(n, projective)
        assert_array_equal(heads[:n], trees[tree_scores(arcs[:n], trees).argmax()])


@both_decoders
def test_no_tree_is_reported_exactly_when_none_exists(projective):
    rng = np.random.default_rng(0)
    for _ in range(200):
        arcs = np.where(rng.random((4, 5)) < 0.55, -np.inf, rng.normal(size=(4, 5)))
        best = tree_scores(arcs, all_trees(4, projective)).max()
        if best == -np.inf:
            with pytest.raises(ValueError, match=r"scores\[0\].*no tree"):
                best_trees([arcs], [4], projective=projective)
        else:
            (heads,) = best_trees([arcs], [4], projective=projective)
            assert_allclose(tree_scores(arcs, heads), best)


@both_decoders
def test_a_huge_mask_value_costs_no_precision(projective):
    for arcs, _ in problems(100):
        masked = np.maximum(arcs, -1e30)
        (heads,) = best_trees([masked], [len(arcs)], projective=projective)
        best = tree_scores(arcs, all_trees(len(arcs), projective)).max()
        assert_allclose(tree_scores(arcs, heads), best)


def test_long_spanning_trees_equal_networkx():
    networkx = pytest.importorskip("networkx")
    arcs = np.random.default_rng(0).normal(size=(40, 41))
    graph = networkx.DiGraph()
    for word, head in np.ndindex(arcs.shape):
        if head != word + 1:
            graph.add_edge(head, word + 1, weight=arcs[word, head] + 1e3 * (head > 0))
    tree = networkx.maximum_spanning_arborescence(graph)
    expected = [next(tree.predecessors(word)) for word in range(1, 41)]
    assert_array_equal(best_trees([arcs], [40], projective=False)[0], expected)


@both_decoders
def test_padding_and_threads_change_nothing(projective):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 81, size=120)
    scores = np.full((120, 80, 81), np.nan)
    for arcs, n in zip(scores, lengths, strict=True):
        arcs[:n, : n + 1] = rng.normal(size=(n, n + 1))
    together = best_trees(scores, lengths, projective=projective, n_threads=2)
    for arcs, n, heads in zip(scores, lengths, together, strict=True):
        (alone,) = best_trees([arcs[:n, : n + 1]], [n], projective=projective)
        assert_array_equal(heads, np.pad(alone, (0, 80 - n)))
        assert is_tree(alone)
        assert is_projective(alone) or not projective


@both_decoders
@pytest.mark.parametrize("rescaling", RESCALINGS)
@pytest.mark.parametrize("cost", [1.0, 0.3])
def test_exact_losses_equal_enumeration(projective, rescaling, cost):
    for arcs, gold in problems():
        trees = all_trees(len(gold), projective)
        margins, errors = margins_and_costs(arcs, gold, trees)
        result = violating(
            arcs,
            gold,
            rescaling=rescaling,
            projective=projective,
            exact=True,
            cost=cost,
        )
        expected = hinge_losses(margins, cost * errors)[rescaling]
        assert_allclose(result.loss, expected, atol=1e-9)
        assert (trees == result.heads).all(1).any()
        margin, errors = margins_and_costs(arcs, gold, result.heads)
        own = hinge_losses(margin, cost * errors)
        assert_allclose(
            own["slack" if result.by_slack else "margin"], expected, atol=1e-9
        )


@both_decoders
def test_hull_search_finds_the_best_corner_of_the_hull(projective):
    prices = np.geomspace(1e-3, 1e3, 150)[:, None]
    n_missed = 0
    for arcs, gold in problems():
        trees = all_trees(len(gold), projective)
        margins, errors = margins_and_costs(arcs, gold, trees)
        corners = (prices * errors - margins).argmax(1)
        best_corner = hinge_losses(margins[corners], errors[corners])["slack"]
        best = hinge_losses(margins, errors)["slack"]
        result = violating(arcs, gold, rescaling="slack", projective=projective)
        assert best_corner - 1e-9 <= result.loss[0] <= best + 1e-9
        assert 1 <= result.oracle_calls[0] <= 8
        n_missed += result.loss[0] < best - 1e-9
    assert n_missed < 40


@both_decoders
def test_scaling_the_cost_leaves_the_slack_output_unchanged(projective):
    margin_output_moved = False
    for arcs, gold in problems(100):
        slack, scaled_slack, margin, scaled_margin = (
            violating(arcs, gold, rescaling=rescaling, projective=projective, cost=cost)
            for rescaling in ("slack", "margin")
            for cost in (1, 50)
        )
        assert_array_equal(slack.heads, scaled_slack.heads)
        assert_allclose(50 * slack.loss, scaled_slack.loss)
        margin_output_moved |= (margin.heads != scaled_margin.heads).any()
    assert margin_output_moved


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": np.zeros((2, 3, 3))}, r"shape \(batch, n, n \+ 1\)"),
        (
            {"scores": np.array([0, np.nan])[:, None, None] + np.zeros((3, 4))},
            r"\[1\].*NaN",
        ),
        ({"scores": np.full((2, 3, 4), np.inf)}, "plus infinity"),
        ({"scores": np.full((2, 3, 4), -np.inf)}, "forbids an arc of the gold"),
        ({"lengths": [3, 4]}, r"lengths\[1\] is 4"),
        ({"lengths": [0, 3]}, r"lengths\[0\] is 0"),
        ({"lengths": [3]}, "lengths must be"),
        ({"lengths": [2.5, 3]}, "lengths must be integers"),
        ({"gold_heads": [[0, 1, 1], [0, 3, 2]]}, r"gold_heads\[1\] is not a tree"),
        ({"gold_heads": [[0, 1, 9], [0, 1, 1]]}, r"gold_heads\[0\] is not a tree"),
        ({"gold_heads": [[0, 0, 1], [0, 1, 1]]}, r"gold_heads\[0\] is not a tree"),
        ({"gold_heads": [[0, 1], [0, 1]]}, "gold_heads must be"),
        ({"rescaling": "hinge"}, "rescaling must be"),
        ({"cost": 0}, "cost must be"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {
        "scores": np.zeros((2, 3, 4)),
        "gold_heads": [[0, 1, 1]] * 2,
        "lengths": [3, 3],
        "rescaling": "slack",
    }
    with pytest.raises(ValueError, match=message):
        most_violating_trees(**arguments | changes, projective=True)


@pytest.mark.parametrize("scale", [1, 5, 12, 40])
def test_spanning_marginals_equal_enumeration_with_and_without_logs(scale):
    scores, trees = (
        scale * np.random.default_rng(0).normal(size=(50, 5, 6)),
        all_trees(5, False),
    )
    totals = np.array([tree_scores(own, trees) for own in scores])
    log_z, marginals = sum_trees(scores, np.full(50, 5), False, 1)
    np.testing.assert_allclose(log_z, logsumexp(totals, 1))
    expected = np.einsum("bt,twh->bwh", softmax(totals, 1), np.eye(6)[trees])
    np.testing.assert_allclose(marginals, expected, atol=1e-9)
