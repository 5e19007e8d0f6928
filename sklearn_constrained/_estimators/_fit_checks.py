"""What a fit checks before it trains, and afterwards."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from .._inputs import Samples
from .._outputs import Outputs
from .._training import FULL_STRENGTH, TrainingData
from .._utils import abridged
from ..constraints import RuleSet, check_gold
from ..structures import check_logic

# How many training samples the checks of the gold labels and of the result read.
_GOLD_SAMPLES, _RESULT_SAMPLES = 5000, 1000
# A model has collapsed if it keeps less than this share of gold's variety, and has only a
# few outputs. Fewer samples or steps than these cannot show it.
_COLLAPSED, _FEW_OUTPUTS, _FEWEST_SAMPLES, _FEWEST_STEPS = 0.25, 8, 50, 50


def check_rules(
    rules: RuleSet, outputs: Outputs, samples: Samples, device: Any
) -> None:
    if not len(rules):
        return
    check_logic(rules, outputs.labels, warn=True)
    some, width = samples.at_most(_GOLD_SAMPLES), len(outputs.labels) + len(rules)
    check_gold(
        rules,
        lambda: (
            x for batch in some.batches(width, device) for x in outputs.gold(batch)
        ),
    )


def warn_of_unsummed(names: list[str]) -> None:
    warnings.warn(
        f"output_space='valid' cannot sum over {len(names)} constraints: {abridged(names, 3)}. "
        "The loss leaves them out, but predict enforces them. exact_constraints_ lists "
        "the rest.",
        stacklevel=2,
    )


def count_relaxed(outputs: Outputs, data: TrainingData, device: Any) -> int:
    """Count the samples whose gold breaks a rule of the sum. Warn if there are any."""
    broken, is_whole = [], True
    for batch in data.labelled.batches(len(outputs.labels), device):
        broken += batch.rows[outputs.breaks_rules(batch)].tolist()
        is_whole &= all((part.of(batch.codes) >= 0).all() for part in batch.parts)
    data.labelled.is_whole_and_valid = is_whole and not broken
    if broken:
        warnings.warn(
            f"The gold outputs of {len(broken)} of {len(data)} samples break a rule, such as "
            f"that of X[{min(broken)}]. Each of them counts as valid for its own sample.",
            stacklevel=2,
        )
    return len(broken)


def check_result(net: Any, data: TrainingData) -> None:
    if net.rate_monitor_:
        net.rate_monitor_.warn(net.module_)
    if (
        not net.has_multipliers_
        or len(data) < _FEWEST_SAMPLES
        or net.dual_.primal_steps < _FEWEST_STEPS
    ):
        return
    slopes = net.rules.slopes.where(net.rules.is_built_in, 1)
    if (net.dual_.multipliers.cpu() * slopes).max() > FULL_STRENGTH / 4:
        _warn_of_collapse(net, data.labelled.at_most(_RESULT_SAMPLES))


@torch.no_grad()
def _warn_of_collapse(net: Any, samples: Samples) -> None:
    """The cheapest way to break no rule is to predict almost nothing."""
    outputs = net.criterion_
    gold: list[bytes] = []
    predicted: list[bytes] = []
    for batch in samples.batches(len(outputs.labels), net.device):
        codes = outputs.decode(outputs.adjusted(net.module_(batch.inputs)), batch)
        n_entries = (
            len(batch) if batch.lengths is None else codes.shape[0] * codes.shape[1]
        )
        own, wanted = (
            outputs.required(x).reshape(n_entries, -1) for x in (codes, batch.codes)
        )
        is_whole = (wanted >= 0).all(1)
        predicted += map(bytes, own[is_whole])
        gold += map(bytes, wanted[is_whole])
    if len(gold) < _FEWEST_SAMPLES:
        return
    variety, wanted_variety = _variety(predicted), _variety(gold)
    if variety < _FEW_OUTPUTS and variety - 1 < _COLLAPSED * (wanted_variety - 1):
        warnings.warn(
            f"The model has collapsed: it gives {len(set(predicted))} distinct outputs on "
            f"training samples that have {len(set(gold))}. The rules may have outweighed the "
            "labels. Lower alpha_lambda, raise warmup, or use output_space='valid'.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _variety(outputs: list[bytes]) -> float:
    """Return how many equally frequent outputs would have the same entropy."""
    shares = np.array(list(Counter(outputs).values())) / len(outputs)
    return float(np.exp(-shares @ np.log(shares)))
