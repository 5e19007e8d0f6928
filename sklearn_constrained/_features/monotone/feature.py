"""Build the network for a table, with its fixed first layer and its monotone heads."""

from collections import defaultdict

import numpy as np
from torch import nn

from sklearn_constrained._core.arguments import build_module
from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.protocol import Constraints, Scope
from sklearn_constrained._core.rules.rules import list_rules, name_of, unwrap
from sklearn_constrained._data.tables.inputs import MonotoneColumns, TableInputs
from sklearn_constrained._features.monotone.effects import Locate
from sklearn_constrained._features.monotone.module import (
    ANYTHING,
    NOTHING,
    UNITS,
    _Monotone,
)
from sklearn_constrained._features.monotone.rules import BoundMonotone, MonotoneRule
from sklearn_constrained._tasks.tables.mlp import MLP, SparseLinear


def table_module(
    kind: object, params: dict[str, object] | None, inputs: TableInputs, n_scores: int
) -> nn.Module:
    heads = _heads(inputs)
    module = build_module(
        kind, params, n_features=inputs.width, n_outputs=n_scores + UNITS * len(heads)
    )
    if inputs.scaling is not None:
        module.preparation = inputs.scaling.module()
        # These weights get no gradient, and as noise they would sway later predictions.
        module.get_parameter("first.weight").data[inputs.scaling.idle] = 0
    if heads and (columns := inputs.monotone):
        positions = [x % (inputs.n_numbers or 1) for x in columns.positions]
        module = _Monotone(module, positions, columns.medians, columns.knots, heads)
    # Unlike `to`, these leave complex weights complex.
    return module.double() if inputs.float64 else module.float()


def _heads(inputs: TableInputs) -> list[tuple[list[int], list[int]]]:
    """Group the scores to which the monotone columns may do the same."""
    if inputs.monotone is None:
        return []
    effects = inputs.monotone.effects[~np.isin(inputs.monotone.columns, inputs.hidden)]
    scores = defaultdict(list)
    for score in np.flatnonzero((effects != NOTHING).any(0)).tolist():
        scores[tuple(effects[:, score].tolist())].append(score)
    return [(group, list(signs)) for signs, group in scores.items()]


def _monotone_rules(
    constraints: Constraints,
    architecture: dict[str, object],
    outputs: Outputs,
    locate: Locate,
) -> list[BoundMonotone]:
    given = [x for x in list_rules(constraints) if isinstance(unwrap(x), MonotoneRule)]
    for rule in given:
        name = name_of(unwrap(rule))
        if rule is not unwrap(rule):
            raise ValueError(
                f"{name} is built into the network, and cannot be only trained on. Take "
                "it out of TrainOnly."
            )
        if architecture["module"] not in (None, MLP, SparseLinear):
            raise ValueError(
                f"{name} is built into the default network, and cannot be guaranteed for "
                "a module of your own."
            )
    rules = RuleSet(given, Scope(outputs.labels, outputs.unit)).rules if given else []
    return [
        x
        for x in rules
        if isinstance(x, BoundMonotone) and locate(x.column) is not None
    ]


def monotone_columns(
    constraints: Constraints,
    architecture: dict[str, object],
    outputs: Outputs,
    locate: Locate,
) -> MonotoneColumns | None:
    """Plan a new network: what each monotone column may do to each score."""
    if not (rules := _monotone_rules(constraints, architecture, outputs, locate)):
        return None
    outputs.chain = outputs.monotone_chain(rules)
    outputs.is_graded = any(x.grades for x in rules)
    effects = outputs.monotone_effects(rules, locate)
    return MonotoneColumns(
        list(effects),
        np.array(list(effects.values())),
        [],
        [],
        [],
        outputs.chain,
        outputs.is_graded,
    )


def check_monotone(
    constraints: Constraints,
    architecture: dict[str, object],
    inputs: TableInputs,
    outputs: Outputs,
    locate: Locate,
) -> None:
    """Raise if the fitted network lacks a monotone rule that has been added since."""
    if not (rules := _monotone_rules(constraints, architecture, outputs, locate)):
        return
    built = (
        dict(zip(inputs.monotone.columns, inputs.monotone.effects, strict=True))
        if inputs.monotone
        else {}
    )
    for column, wanted in outputs.monotone_effects(rules, locate).items():
        effects = built.get(column, ANYTHING)
        if (
            column not in inputs.hidden
            and not (
                (wanted == ANYTHING) | (effects == NOTHING) | (effects == wanted)
            ).all()
        ):
            name = next(x.names[0] for x in rules if locate(x.column) == column)
            raise ValueError(
                f"{name} is built into the network, which was fitted without it, or without a "
                "rule that now couples its label to others. Fit anew, without warm_start."
            )
