"""Each estimator's training loss, beside docs/rescaling.md's formulas over all outputs."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import torch
from enumeration import all_trees
from examples import Echo, classifier, parser, tagger
from scipy.spatial import ConvexHull
from scipy.special import logsumexp
from skorch.callbacks import Callback

from sklearn_constrained.constraints import Implies
from sklearn_constrained.datasets import Tree

N_SAMPLES = 60
N_WORDS = 4
SENTENCES = [[str(row)] * N_WORDS for row in range(N_SAMPLES)]
MATRIX = np.array([[0, 2, 7], [3, 0, 1], [5, 4, 0]])


class Problem(NamedTuple):
    model: object
    X: object
    y: object
    # Of shape (sample, output): each output's score below gold's, and its cost.
    margins: np.ndarray
    costs: np.ndarray
    median_cost: float
    # What the loss is a mean over: samples or words.
    n_units: int
    slack_weight: float = 1.0


class SetScores(Callback):
    """Overwrites the network's scores of each sentence, whose words name its row."""

    def __init__(self, scores):
        self.scores = scores

    def on_train_begin(self, net, **_):
        self.hook = net.module_.register_forward_hook(self.overwrite)

    def on_train_end(self, net, **_):
        self.hook.remove()

    def overwrite(self, module, inputs, output):
        rows = [int(words[0]) for words in inputs[0].words]
        scores = getattr(output, "arcs", output)
        wanted = torch.tensor(self.scores[rows])
        scores.data.copy_(wanted.where(scores.isfinite(), scores))


def draw(outputs):
    """Draw gold among rows of 0/1 parts, and scores under which it leads more or less."""
    rng = np.random.default_rng(0)
    gold = rng.integers(len(outputs), size=N_SAMPLES)
    parts = outputs.reshape(len(outputs), -1)
    leads = rng.uniform(0, 3, size=(N_SAMPLES, 1))
    noise = rng.normal(scale=0.5, size=(N_SAMPLES, parts.shape[1]))
    scores = leads * (parts[gold] - 0.5) + noise
    totals = scores @ parts.T
    margins = totals[range(N_SAMPLES), gold, None] - totals
    scores = scores.reshape(N_SAMPLES, *outputs.shape[1:])
    return gold, scores.astype(np.float32), margins


def classes():
    gold, scores, margins = draw(np.eye(3))
    model = classifier(module=Echo, cost=MATRIX)
    return Problem(model, scores, gold, margins, MATRIX[gold], 3.5, N_SAMPLES)


def label_sets(*, has_rules):
    sets = np.array(list(itertools.product((0, 1), repeat=7)))
    model = classifier(module=Echo, cost=2)
    if has_rules:
        edges = [(child, (child - 1) // 2) for child in range(1, 7)]
        sets = np.array([y for y in sets if all(y[a] <= y[b] for a, b in edges)])
        rules = [Implies(*edge) for edge in edges]
        model.set_params(constraints=rules, output_space="valid")
    gold, scores, margins = draw(sets)
    costs = 2 * (sets[gold, None] != sets).sum(-1)
    return Problem(model, scores, sets[gold], margins, costs, 2, N_SAMPLES)


def tags(*, has_matrix):
    sequences = np.array(list(itertools.product(range(3), repeat=N_WORDS)))
    gold, scores, margins = draw(np.eye(3)[sequences])
    matrix = MATRIX if has_matrix else 2 * (1 - np.eye(3))
    costs = matrix[sequences[gold, None], sequences].sum(-1)
    median = np.median(matrix[matrix > 0])
    model = tagger(cost=MATRIX if has_matrix else 2, callbacks=[SetScores(scores)])
    y = np.array(["x", "y", "z"])[sequences[gold]].tolist()
    return Problem(model, SENTENCES, y, margins, costs, median, N_SAMPLES * N_WORDS)


def trees(decoder):
    heads = all_trees(N_WORDS, decoder == "eisner")
    gold, scores, margins = draw(np.eye(N_WORDS + 1)[heads])
    # Each arc can have only one of these relations, so that they add no loss.
    y = [
        Tree(x, ["dep" if head else "root" for head in x]) for x in heads[gold].tolist()
    ]
    by_word = np.where(heads[gold, None] == 0, 3, 1)
    costs = (by_word * (heads[gold, None] != heads)).sum(-1)
    model = parser(decoder=decoder, cost={"root": 3}, callbacks=[SetScores(scores)])
    # Otherwise the log loss would let each word choose its head alone.
    model.set_params(output_space="valid")
    return Problem(model, SENTENCES, y, margins, costs, 2, N_SAMPLES * N_WORDS, 0.25)


# Each problem, and whether its slack loss needs a search, where the others need a sort.
PROBLEMS = {
    "classifier-classes": (classes, False),
    "classifier-free_labels": (lambda: label_sets(has_rules=False), False),
    "classifier-ruled_labels": (lambda: label_sets(has_rules=True), True),
    "tagger-plain_cost": (lambda: tags(has_matrix=False), False),
    "tagger-cost_matrix": (lambda: tags(has_matrix=True), True),
    "parser-eisner": (lambda: trees("eisner"), True),
    "parser-mst": (lambda: trees("mst"), True),
}


def corners(margins, costs):
    """List the outputs that maximise `lambda * cost - margin` for some lambda."""
    hull = ConvexHull(np.column_stack([costs, margins]))
    faces_low_margins = hull.equations[:, 1] < -1e-9
    return np.unique(hull.simplices[faces_low_margins])


def sample_loss(margins, costs, rescaling, only_corners):
    if rescaling is None:
        return logsumexp(-margins)
    # Gold is among the outputs, so neither maximum is below 0.
    rivals = corners(margins, costs) if only_corners else slice(None)
    slack = (costs * (1 - margins))[rivals].max()
    margin = (costs - margins).max()
    return {"margin": margin, "slack": slack, "slack-margin": slack or margin}[
        rescaling
    ]


def expected_loss(problem, rescaling, only_corners):
    is_slack = rescaling in ("slack", "slack-margin")
    costs = problem.costs / problem.median_cost if is_slack else problem.costs
    weight = problem.slack_weight if is_slack else 1
    samples = zip(problem.margins, costs, strict=True)
    total = sum(sample_loss(*sample, rescaling, only_corners) for sample in samples)
    return weight * total / problem.n_units


@pytest.mark.parametrize("slack_search", ["hull", "exact"])
@pytest.mark.parametrize("rescaling", [None, "margin", "slack", "slack-margin"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_training_loss_equals_enumeration(name, rescaling, slack_search):
    make_problem, needs_search = PROBLEMS[name]
    problem = make_problem()
    only_corners = needs_search and slack_search == "hull"
    expected = expected_loss(problem, rescaling, only_corners)

    model = problem.model
    model.set_params(rescaling=rescaling, slack_search=slack_search)
    model.set_params(max_epochs=1, batch_size=N_SAMPLES)
    if rescaling is None:
        model.set_params(cost=None)
    # With validation data at hand, no sample is held out of the batch.
    model.fit(problem.X, problem.y, X_val=problem.X, y_val=problem.y)
    assert model.history_[0, "train_loss"] == pytest.approx(expected, rel=1e-5)

    # Each estimator has a problem that tells these settings from their neighbours.
    if needs_search and rescaling == "slack-margin":
        by_slack = expected_loss(problem, "slack", only_corners)
        assert by_slack != pytest.approx(expected, rel=1e-3)
    if needs_search and rescaling in ("slack", "slack-margin"):
        by_other_search = expected_loss(problem, rescaling, not only_corners)
        assert by_other_search != pytest.approx(expected, rel=1e-3)
