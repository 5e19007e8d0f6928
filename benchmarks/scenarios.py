"""The ways to use rules that the experiments compare."""

# The setting of Nandwani et al., in which the network alone must learn to obey.
BARE = {"inference": "argmax"}
# For each: whether it trains on the rules, whether on unlabelled data, and its parameters.
SCENARIOS = {
    "no rules": (False, False, BARE),
    "teacher without rules": (False, True, BARE),
    "multipliers": (True, False, BARE),
    "multipliers + teacher": (True, True, BARE),
    "default": (True, False, {}),
    "default + unlabelled": (True, True, {}),
}


def use_scenario(model, scenario, rules):
    """Set the model's parameters, and tell whether it takes unlabelled data."""
    has_rules, has_unlabelled, params = SCENARIOS[scenario]
    model.set_params(constraints=rules if has_rules else None, **params)
    return has_unlabelled
