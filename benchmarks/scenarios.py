"""The ways to use rules that the typing and tagging experiments compare."""

from common import remembered
from skorch.callbacks import Callback

# The paper's setting, in which the network alone must learn to obey.
BARE = {"inference": "argmax"}
# For each: whether it trains on the rules, whether on unlabelled data, and its parameters.
SCENARIOS = {
    "no rules": (False, False, BARE),
    "fixed penalty": (True, True, BARE | {"alpha_lambda": 0}),
    "Algorithm 1": (True, True, BARE),
    "teacher without rules": (False, True, BARE),
    "teacher": (True, True, BARE | {"alpha_lambda": 0, "self_training": 1}),
    "multipliers + teacher": (True, True, BARE),
    "default": (True, False, {}),
    "default + unlabelled": (True, True, {}),
}
# The weights of the penalty, and the values of alpha_lambda, that are tried on dev data.
STRENGTHS = {
    "fixed penalty": [0.3, 1.0, 3.0],
    "Algorithm 1": [0.1, 1.0, 10.0],
}


class FixedMultipliers(Callback):
    """With `alpha_lambda=0`, turns the Lagrangian into a penalty of constant weight."""

    def __init__(self, weight):
        self.weight = weight

    def on_train_begin(self, net, **kwargs):
        net.module_.dual_multipliers.fill_(self.weight)


def use_scenario(model, scenario, rules, strength):
    """Set the model's parameters, and tell whether it takes unlabelled data."""
    has_rules, has_unlabelled, params = SCENARIOS[scenario]
    model.set_params(constraints=rules if has_rules else None, **params)
    if scenario == "fixed penalty":
        model.set_params(callbacks=[FixedMultipliers(strength)])
    elif scenario == "Algorithm 1":
        model.set_params(alpha_lambda=strength)
    return has_unlabelled


def best_on_dev(run, scenario, *case):
    """Choose a strength by the score under enforcement, on dev data with the first seed."""
    if scenario not in STRENGTHS:
        return {}

    def score(strength):
        return remembered(run, scenario, *case, 0, "dev", strength=strength)["enforced"]

    return {"strength": max(STRENGTHS[scenario], key=score)}
