"""Slack rescaling does not depend on the scale of the costs, whatever else is in the loss."""

import numpy as np
import pytest
from examples import assert_same_state, classifier, make_animals, parser
from sklearn.base import clone

from sklearn_constrained.datasets import make_treebank

slack_losses = pytest.mark.parametrize("rescaling", ["slack", "slack-margin"])


@slack_losses
@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_number_as_cost_changes_nothing(task, rescaling, scale):
    model, X, y = task
    model.set_params(
        rescaling=rescaling, optimizer__weight_decay=0.01, max_epochs=1, warmup=0
    )
    scaled = clone(model).set_params(cost=scale).fit(X, y, X_unlabeled=X)
    assert_same_state(model.fit(X, y, X_unlabeled=X), scaled)


@slack_losses
def test_only_the_ratios_of_uneven_costs_count(rescaling):
    X, Y = make_animals()
    matrix = np.random.default_rng(0).uniform(1, 9, (3, 3)) * (1 - np.eye(3))
    fits = [
        classifier(rescaling=rescaling, cost=x * matrix).fit(X, Y.sum(1))
        for x in (1, 64)
    ]
    assert_same_state(*fits)
    X, y = make_treebank(20, random_state=0)
    relations = sorted({name for tree in y for name in tree.relations})
    costs = [
        {name: x * (1 + i % 3) for i, name in enumerate(relations)} for x in (1, 64)
    ]
    assert_same_state(*(parser(rescaling=rescaling, cost=x).fit(X, y) for x in costs))


def test_margin_rescaling_does_depend_on_the_scale():
    X, Y = make_animals()
    fits = [
        classifier(rescaling="margin", cost=x, alpha_w=0.1).fit(X, Y) for x in (1, 100)
    ]
    assert (fits[0].predict(X) != fits[1].predict(X)).any()


@pytest.mark.parametrize("rescaling", [None, "margin", "slack", "slack-margin"])
def test_rules_see_what_predict_proba_gives(rescaling):
    seen = []

    def spy(p):
        if not p.hard:
            seen.append(p.tensor.detach().numpy())
        return p[0] - 2

    X, Y = make_animals()
    cost = rescaling and 3
    model = classifier(
        constraints=spy, rescaling=rescaling, cost=cost, alpha_w=1e-9, batch_size=-1
    ).fit(X, Y)
    np.testing.assert_allclose(
        np.sort(seen[-1], 0), np.sort(model.predict_proba(X), 0), atol=1e-6
    )
