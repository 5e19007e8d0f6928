"""What a fit checks before it trains, and afterwards."""

import math
import warnings
from collections import Counter
from functools import partial
from itertools import compress

import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from sklearn_constrained._core.feature import Fit
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.functions import UserRule
from sklearn_constrained._core.rules.probing import reading_other_rows
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.rules.tally import check_gold
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.structures.valid_outputs import check_logic
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._methods.step_sizes import FULL_STRENGTH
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
# A label that gold has less often cannot show that it was dropped.
_FEWEST_USES = 10


def refuse_rules_without_network(rules: Rules) -> None:
    for rule in rules.built_in:
        if rule._why_no_network:
            raise ValueError(rule._why_no_network)


def check_rules(
    rules: BoundRules, head: Head, samples: Samples, device: torch.device
) -> None:
    """Raise for contradictory or misshapen rules, and warn of those that gold often breaks."""
    if not len(rules):
        return
    check_logic(rules, warn=True)
    batches = partial(
        samples.at_most(_GOLD_SAMPLES).batches, len(head.labels) + len(rules), device
    )
    if rules.of_kind(UserRule):
        first = next(batches())
        reading_other_rows(rules, head, first, head.filled(first.gold))
    # Noise makes measured numbers break any exact law.
    if head.scope.is_discrete:
        check_gold(rules, lambda: (x for batch in batches() for x in head.gold(batch)))


def check_enforceable(
    head: Head, samples: Samples, params: Params, device: torch.device
) -> None:
    """Raise for a rule that the parameters ask to guarantee, and that cannot be."""
    # For words, only the limit on combinations of tags leaves a rule unenforced.
    is_promised = head.scope.unit == "word" and head.choices.enforces
    if params.output_space == "valid" or is_promised:
        head.valid.refuse_unenforced()
    if head.choices.functions.rules:
        first = next(samples.batches(len(head.labels), device))
        head.probe_functions(max(first.parts, key=lambda part: len(part.rows)))


def warn_of_unsummed(names: list[str]) -> None:
    warnings.warn(
        f"output_space='valid' cannot sum over {len(names)} constraints: {abridged(names, 3)}. "
        "The loss leaves them out, but predict enforces them. exact_constraints_ lists "
        "the rest.",
        stacklevel=2,
    )


def count_relaxed(
    head: Head, data: TrainingData, device: torch.device, *, warn: bool
) -> int:
    """Count the samples whose gold breaks a rule of the sum."""
    broken = []
    is_whole = True
    for batch in data.labelled.batches(len(head.labels), device):
        broken += batch.rows[head.breaks_rules(batch)].tolist()
        is_whole &= all(
            head.is_known(part.of(batch.gold)).all() for part in batch.parts
        )
    data.labelled.is_whole_and_valid = is_whole and not broken
    if broken and warn:
        warnings.warn(
            f"The gold outputs of {len(broken)} of {len(data)} samples break a rule, such as "
            f"that of X[{min(broken)}]. Each of them counts as valid for its own sample.",
            stacklevel=2,
        )
    return len(broken)


def warn_of_idle_schedule(fit: Fit, params: Params) -> None:
    """Warn if the dual steps are scheduled, though there are none."""
    if not len(fit.rules) or fit.is_penalized.any():
        return
    # The warm-up also delays the unlabelled samples.
    has_warmup = fit.settings.warmup != Settings.warmup and not fit.data.unlabelled
    if has_warmup or params.d or params.beta:
        warnings.warn(
            "warmup, d and beta have no effect here, since no rule has a multiplier. Leave "
            'them at their defaults, or set penalize="all".',
            stacklevel=5,
        )


def check_result(fit: Fit, net: PrimalDualNet) -> None:
    """Warn if the rules never acted, or if they crushed the model."""
    dual = net.criterion_
    rules = fit.rules
    n_steps = dual.primal_steps
    if fit.is_penalized.any() and not dual.steps:
        warnings.warn(
            f"No dual step happened, so the constraints had no effect: the warm-up "
            f"lasts {dual.next_step} steps, and training took {n_steps}. "
            "Lower warmup or raise max_epochs.",
            ConvergenceWarning,
            stacklevel=5,
        )
    slopes = rules.slopes
    # An aggregate may ask for few distinct outputs, so its multiplier shows no collapse.
    strengths = dual.dual_multipliers.cpu() * slopes.where(slopes > 0, 1)
    is_strong = (strengths[~rules.is_aggregate] > FULL_STRENGTH / 4).any()
    is_long = len(fit.data) >= _FEWEST_SAMPLES and n_steps >= _FEWEST_STEPS
    if is_strong and is_long and not fit.is_partial:
        _warn_of_collapse(net, fit.data.labelled.at_most(_RESULT_SAMPLES))


@torch.no_grad()
def _warn_of_collapse(net: PrimalDualNet, samples: Samples) -> None:
    """Warn if the model predicts almost nothing, the cheapest way to break no rule."""
    head = net.head
    gold: list[bytes] = []
    predicted: list[bytes] = []
    for scores, batch in net.scored(samples):
        codes = head.likeliest(scores, batch)
        n_entries = len(batch) if batch.lengths is None else math.prod(codes.shape[:2])
        is_whole = head.is_known(batch.gold).reshape(n_entries, -1).all(1)
        predicted += map(bytes, codes.reshape(n_entries, -1)[is_whole])
        gold += map(bytes, batch.gold.reshape(n_entries, -1)[is_whole])
    if len(gold) < _FEWEST_SAMPLES:
        return
    variety = _variety(predicted)
    wanted_variety = _variety(gold)
    has_few = variety < _FEW_OUTPUTS and variety - 1 < _COLLAPSED * (wanted_variety - 1)
    dropped = _dropped_labels(net, samples)
    if has_few or dropped:
        lost = f" It has dropped the labels {abridged(dropped, 10)}." * bool(dropped)
        warnings.warn(
            f"The model has collapsed: it gives {len(set(predicted))} distinct outputs on "
            f"training samples that have {len(set(gold))}.{lost} The rules may have "
            "outweighed the labels. Lower alpha_lambda, raise warmup, or state them as "
            "built-in rules.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _dropped_labels(net: PrimalDualNet, samples: Samples) -> list[str]:
    """Name the labels whose probabilities add up to far less than their count in gold.

    Under the log loss alone the two agree, even for a label that is too rare to be predicted.
    """
    head = net.head
    if head.loss.hinge is not None or head.loss.class_weights is not None:
        return []
    totals = torch.zeros(2, len(head.labels))
    for scores, batch in net.scored(samples):
        parts = zip(head.probabilities(scores, batch), head.gold(batch), strict=True)
        for p, (gold, is_known) in parts:
            both = [x._select("p", slice(None))[is_known] for x in (p, gold)]
            totals += torch.stack(both).flatten(1, -2).sum(1).cpu()
    expected, counted = totals
    is_dropped = (counted >= _FEWEST_USES) & (expected < _COLLAPSED * counted)
    return list(map(repr, compress(head.labels.keys, is_dropped)))


def _variety(outputs: list[bytes]) -> float:
    """Return how many equally frequent outputs would have the same entropy."""
    counts = list(Counter(outputs).values())
    return math.exp(stats.entropy(counts))
