"""What a fit checks before it trains, and afterwards."""

import warnings
from collections import Counter
from collections.abc import Hashable

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.functions import UserRule
from sklearn_constrained._core.rules.probing import rules_across_rows
from sklearn_constrained._core.rules.tally import check_gold
from sklearn_constrained._core.structures.valid_outputs import check_logic
from sklearn_constrained._core.task import FitArguments
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.tables.other_scale import two_sample_statistic
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._features.rates.monitor import RateMonitor
from sklearn_constrained._methods.step_sizes import FULL_STRENGTH
from sklearn_constrained._tasks.classifier.class_targets import (
    RENUMBERING,
    ClassTargets,
)
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._utils.names import abridged

# How many training samples the checks of the gold labels and of the result read.
_GOLD_SAMPLES = 5000
_RESULT_SAMPLES = 1000
# A model has collapsed if it keeps less than this share of gold's variety, and has only a
# few outputs. Fewer samples or steps than these cannot show it.
_COLLAPSED = 0.25
_FEW_OUTPUTS = 8
_FEWEST_SAMPLES = 50
_FEWEST_STEPS = 50


def check_rules(
    rules: RuleSet, outputs: Outputs, samples: Samples, device: torch.device
) -> None:
    if not len(rules):
        return
    check_logic(rules, outputs.labels, warn=True)
    some = samples.at_most(_GOLD_SAMPLES)
    width = len(outputs.labels) + len(rules)
    if any(isinstance(rule, UserRule) for rule in rules.rules):
        first = next(some.batches(width, device))
        rules_across_rows(rules, outputs, first, outputs.filled(first.gold))
    if outputs.unit == "number":
        # Noise makes measurements break any exact law.
        return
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


def count_relaxed(
    outputs: Outputs, data: TrainingData, device: torch.device, *, warn: bool
) -> int:
    """Count the samples whose gold breaks a rule of the sum."""
    broken = []
    is_whole = True
    for batch in data.labelled.batches(len(outputs.labels), device):
        broken += batch.rows[outputs.breaks_rules(batch)].tolist()
        is_whole &= all(
            outputs.is_known(part.of(batch.gold)).all() for part in batch.parts
        )
    data.labelled.is_whole_and_valid = is_whole and not broken
    if broken and warn:
        warnings.warn(
            f"The gold outputs of {len(broken)} of {len(data)} samples break a rule, such as "
            f"that of X[{min(broken)}]. Each of them counts as valid for its own sample.",
            stacklevel=2,
        )
    return len(broken)


def check_result(
    net: PrimalDualNet,
    data: TrainingData,
    rates: RateMonitor | None,
    needs_multiplier: Tensor,
    *,
    is_partial: bool,
) -> None:
    """Warn if the rules never acted, if a rate is missed, or if the rules crushed the model."""
    dual = net.criterion_
    rules = net.outputs.rules
    if needs_multiplier.any() and not dual.steps:
        warnings.warn(
            f"No dual step happened, so the constraints had no effect: the warm-up "
            f"lasts {dual.next_step} steps, and training took {dual.primal_steps}. "
            "Lower warmup or raise max_epochs.",
            ConvergenceWarning,
            stacklevel=5,
        )
    if is_partial:
        return
    if rates:
        rates.warn(net)
    # A rate may ask for few distinct outputs, so its multiplier shows no collapse.
    strengths = dual.dual_multipliers.cpu() * rules.slopes.where(rules.is_built_in, 1)
    is_strong = (strengths[~rules.is_rate] > FULL_STRENGTH / 4).any()
    if (
        is_strong
        and len(data) >= _FEWEST_SAMPLES
        and dual.primal_steps >= _FEWEST_STEPS
    ):
        _warn_of_collapse(net, data.labelled.at_most(_RESULT_SAMPLES))


@torch.no_grad()
def _warn_of_collapse(net: PrimalDualNet, samples: Samples) -> None:
    """Warn if the model predicts almost nothing, the cheapest way to break no rule."""
    outputs = net.outputs
    gold: list[bytes] = []
    predicted: list[bytes] = []
    for batch in samples.batches(len(outputs.labels), net.device):
        codes = outputs.likeliest(outputs.adjusted(batch.scored_by(net.module_)), batch)
        n_entries = (
            len(batch) if batch.lengths is None else codes.shape[0] * codes.shape[1]
        )
        is_whole = outputs.is_known(batch.gold).reshape(n_entries, -1).all(1)
        predicted += map(bytes, codes.reshape(n_entries, -1)[is_whole])
        gold += map(bytes, batch.gold.reshape(n_entries, -1)[is_whole])
    if len(gold) < _FEWEST_SAMPLES:
        return
    variety = _variety(predicted)
    wanted_variety = _variety(gold)
    if variety < _FEW_OUTPUTS and variety - 1 < _COLLAPSED * (wanted_variety - 1):
        warnings.warn(
            f"The model has collapsed: it gives {len(set(predicted))} distinct outputs on "
            f"training samples that have {len(set(gold))}. The rules may have outweighed the "
            "labels. Lower alpha_lambda, raise warmup, or state them as built-in rules.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _variety(outputs: list[bytes]) -> float:
    """Return how many equally frequent outputs would have the same entropy."""
    shares = np.array(list(Counter(outputs).values())) / len(outputs)
    return float(np.exp(-shares @ np.log(shares)))


def refuse_mark_as_class(
    targets: TableTargets, table: Table, missing_label: Hashable, given: FitArguments
) -> None:
    """Raise where one of the classes may really be the mark of unlabelled rows."""
    if (
        not isinstance(targets, ClassTargets)
        or len(classes := targets.classes.tolist()) < 3
    ):
        return
    codes = table.targets
    if missing_label is None and (marks := [x for x in (-1, "-1") if x in classes]):
        is_marked = codes == classes.index(marks[0])
        if is_marked.mean() >= 0.5 or _are_any_rows(table, is_marked):
            raise ValueError(
                f"y holds -1 for {is_marked.mean():.0%} of the samples, which look unlabelled. "
                "If they are, set missing_label=-1. If -1 is a class, list it in label_names."
            )
    is_renumbered = isinstance(given.y, np.ndarray) and given.y.dtype == np.intp
    is_unused = (
        missing_label is not None and codes.min() >= 0 and given.X_unlabeled is None
    )
    if (
        is_renumbered
        and is_unused
        and classes == list(range(len(classes)))
        and not given.is_partial
    ):
        raise ValueError(
            f"missing_label is {missing_label!r}, but y holds only 0 to {classes[-1]}."
            f"{RENUMBERING} If all of these are classes, list them in label_names."
        )


def _are_any_rows(table: Table, is_marked: np.ndarray) -> bool:
    """Tell whether the inputs of some rows are like all others, while classes differ."""
    marked = table.only(table.rows[is_marked])
    others = table.only(table.rows[~is_marked])
    is_first = table.targets[others.rows] == table.targets[others.rows[0]]
    first = others.only(others.rows[is_first])
    rest = others.only(others.rows[~is_first])
    return len(marked.rows) >= _FEWEST_SAMPLES and two_sample_statistic(
        first, rest
    ) < 0.01 * two_sample_statistic(marked, others)
