"""Resolve every `"auto"`, from the parameters and from facts about the data.

Gains are on the development data of the benchmarks, as means over three seeds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from scipy import sparse

from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.rules.protocol import RateConstraint
from sklearn_constrained._core.rules.rules import (
    has_rule,
    list_rules,
    rules_of_kind,
    unwrap,
)
from sklearn_constrained._core.training.skorch_callbacks import has_own_stopping
from sklearn_constrained._data.batches import BatchSize
from sklearn_constrained._features.heuristics.class_shares import ClassShares
from sklearn_constrained._features.heuristics.rules import Usually
from sklearn_constrained._features.rates.rules import BuiltInRate
from sklearn_constrained._tasks.tables.mlp import MLP, SparseLinear

# Fewer held-out rows than this tell less about a user's rate than the training rows do.
_FEWEST_FOR_RATES = 50
# Below this, one held-out part is too small: at 6,000 rows of Adult it cannot promise a gap of
# 0.03, and folds can.
_MOST_FOR_FOLDS = 10_000
_FEWEST_FOR_QUANTILES = 200
_QUANTILE_SHARE = 0.15
_MOST_FOR_QUANTILES = 3000
# Fewer rows leave a pilot fit too few to judge. With more, the epochs are too few to overfit.
_FEWEST_FOR_PILOT = 100
_MOST_FOR_PILOT = 10_000
# A sparse X counts as a bag of words with this many columns, of which few are in use.
_FEWEST_WORDS = 2000
_MOST_DENSITY = 0.05
# In logits. As in an SVM, words then keep learning from texts that are barely right.
_TEXT_MARGIN = 8.0
# Keeps AdaGrad from learning the heuristics' mistakes on rare words. Without labels it
# gains 3 points on YouTube, 5 on TREC and 19 on SMS. Under class shares it keeps the teacher's
# mistakes from being learned, which gains 30 on SMS.
_ACCUMULATOR_FOR_VOTES = 1e-3
# Eisner's algorithm is the more accurate until this share of trees is out of its reach.
_MOST_CROSSING_TREES = 0.1
# A treebank of this many words repays a wider encoder with more dropout.
_MANY_WORDS = 100_000
_LARGER_ENCODER = {"hidden_size": 160, "dropout": 0.4, "word_dropout": 1.0}


class FitFacts(NamedTuple):
    """What the settings depend on, beside the parameters."""

    # What a label belongs to: a "sample", a "number", a "word" or an "arc".
    unit: str
    module: object
    # The samples that train the weights, those of them that have a label, and their words.
    n_rows: int
    n_labelled: int
    n_words: int
    n_held_out: int
    # The samples without any label, and those that lack some.
    n_unlabelled: int
    n_partly_labelled: int
    steps_per_epoch: Callable[[BatchSize], int]
    n_processes: int
    is_partial: bool
    is_warm_start: bool
    # Whether any rule is guaranteed, and whether the loss can sum over any such rule.
    has_guarantees: bool
    can_sum: bool
    has_rates: bool
    has_heuristics: bool
    is_monotone: bool = False
    has_mixed_columns: bool = False
    has_one_class: bool = False


@dataclass(frozen=True)
class Settings:
    """How a fit trains. A field that is named like a parameter holds what that came to."""

    output_space: str
    inference: str
    alpha_lambda: float | str
    self_training: float
    warmup: int | float
    average: bool
    # Counted in "samples" or in "words".
    batch_size: int
    batch_unit: str
    max_epochs: int
    optimizer: str
    initial_accumulator: float
    # The lead, in logits, that the log loss asks of the gold class.
    margin: float
    # What a first fit on most of the rows finds out: "max_epochs", "temperature" or None.
    pilot_fit: str | None
    n_held_out: int
    # The further fits whose left-out rows calibrate the rates.
    rate_folds: int


def resolve_settings(params: Params, facts: FitFacts) -> Settings:
    """Decide all that the parameters leave open."""
    is_table = facts.unit in ("sample", "number")
    is_adaptive = params.alpha_lambda == "auto"
    # A teacher's numbers are no surer than its student's.
    # A teacher of tags learns to miss names: at full weight it costs 2.4 F1 on English.
    weight = {"number": 0, "word": 0.3}.get(facts.unit, 1)
    self_training = _given(params.self_training, is_adaptive * weight)
    has_teacher = bool(self_training and facts.n_unlabelled + facts.n_partly_labelled)
    # An encoder learns slowly, and an early teacher would fix its first mistakes in place.
    warmup = _given(params.warmup, 0.6 if has_teacher and not is_table else 0.1)
    # On Adult, averaging narrows the gap under parity from 0.026 to 0.019, and adds 0.001 to
    # the AUC of a monotone model. A plain classifier gains nothing for its time.
    is_noisy = has_teacher or facts.has_rates or facts.has_heuristics
    average = facts.unit != "sample" or is_noisy or facts.is_monotone
    is_adagrad = params.optimizer == "auto" and facts.module is SparseLinear
    batch_size = _batch_size(params, facts)
    n_epochs = _epochs(params, facts, batch_size, is_adagrad)
    pilot_fit = _pilot_fit(params, facts, is_noisy=is_noisy)
    is_valid = params.output_space == "valid" or (
        leaves_rules_to_decoding(params) and facts.can_sum
    )
    optimizer = "RowAdagrad" if is_adagrad else "Adam"
    return Settings(
        output_space="valid" if is_valid else "all",
        inference=_given(
            params.inference, "constrained" if facts.has_guarantees else "argmax"
        ),
        alpha_lambda="adaptive" if is_adaptive else params.alpha_lambda,
        self_training=float(self_training) * has_teacher,
        warmup=int(warmup) if isinstance(warmup, Integral) else float(warmup),
        average=bool(_given(params.average, average)),
        batch_size=batch_size.count,
        batch_unit="words" if batch_size.in_words else "samples",
        max_epochs=1 if facts.is_partial else int(_given(params.max_epochs, n_epochs)),
        optimizer=optimizer if params.optimizer == "auto" else "given",
        initial_accumulator=_ACCUMULATOR_FOR_VOTES
        * (is_adagrad and has_rule(params.constraints, Usually | ClassShares)),
        margin=_TEXT_MARGIN * (pilot_fit == "temperature"),
        pilot_fit=pilot_fit,
        n_held_out=facts.n_held_out,
        rate_folds=_rate_folds(params, facts.n_rows)
        if facts.unit == "sample" and not (facts.is_partial or facts.n_held_out)
        else 0,
    )


def _given(value: Any, automatic: object) -> Any:
    return automatic if value == "auto" else value


def leaves_rules_to_decoding(params: Params) -> bool:
    """Tell whether guaranteed rules do without multipliers, which could only bias the model.

    A numeric `alpha_lambda` asks for Algorithm 1 as it is, unless `output_space` is given.
    """
    is_default = params.alpha_lambda == "auto" and params.inference != "argmax"
    return _given(params.output_space, "valid" if is_default else "all") == "valid"


def _batch_size(params: Params, facts: FitFacts) -> BatchSize:
    if params.batch_size == -1:
        return BatchSize(facts.n_rows)
    if params.batch_size != "auto":
        return BatchSize(int(params.batch_size) * facts.n_processes)
    if facts.unit in ("word", "arc"):
        return BatchSize(min(max(facts.n_words // 50, 100), 600), in_words=True)
    return BatchSize(min(max(facts.n_rows // 50, 32), 256))


def _epochs(
    params: Params,
    facts: FitFacts,
    batch_size: BatchSize,
    is_adagrad: bool,
) -> int:
    """Return the epochs that take a usual number of steps."""

    def taking(n_steps: float, fewest: int, most: float = math.inf) -> int:
        return int(
            min(
                max(math.ceil(n_steps / facts.steps_per_epoch(batch_size)), fewest),
                most,
            )
        )

    if facts.unit in ("word", "arc"):
        # Tags that the parser must predict take longer to learn: on English, the further
        # steps of one run add 0.3 LAS.
        return taking(8000 if facts.unit == "arc" and params.tasks else 6000, 10, 40)
    if facts.has_heuristics:
        # Three passes. 2,000 steps learn the heuristics' mistakes by heart, and lose 6 points
        # on YouTube and 4 on TREC, though they gain 2 on SMS.
        per_step = batch_size.count * (1 + bool(facts.n_unlabelled))
        return taking(max(200, 3 * (facts.n_rows + facts.n_unlabelled) / per_step), 1)
    if is_adagrad:
        # On Few-NERD, 2,000 steps take 12 times as long and lose half a point. A teacher needs
        # more: on SMS with class shares, 600 raise the F1 from 47 to 75.
        return taking(600 if facts.n_unlabelled else 200, 3, 200)
    # A law on unlabelled rows needs all steps: 200 epochs triple the robot arm's error.
    learns_law = facts.unit == "number" and facts.n_unlabelled
    return taking(2000, 10, math.inf if learns_law else 200)


def _pilot_fit(params: Params, facts: FitFacts, *, is_noisy: bool) -> str | None:
    """Tell what a pilot fit must find out. A hinge loss is no guide to either."""
    is_open = params.max_epochs == "auto" and params.rescaling is None
    stops = params.early_stopping or has_own_stopping(params.callbacks)
    is_settled = stops or facts.is_partial or facts.is_warm_start
    if not is_open or is_settled or facts.n_labelled < _FEWEST_FOR_PILOT:
        return None
    if facts.module is SparseLinear:
        has_margin = (
            facts.has_one_class and params.class_weight is None and not is_noisy
        )
        return "temperature" if has_margin else None
    # The network is likely to overfit a small table of mixed columns, unlike pixels.
    is_raw = facts.has_mixed_columns or facts.is_monotone
    may_overfit = is_raw and facts.module is MLP and facts.n_rows < _MOST_FOR_PILOT
    return "max_epochs" if may_overfit else None


def _count_rates(params: Params) -> tuple[int, int]:
    """Count the rates that get a price, and all rates."""
    n_rates = sum(
        isinstance(unwrap(x), RateConstraint) for x in list_rules(params.constraints)
    )
    return len(rules_of_kind(params.constraints, BuiltInRate)), n_rates


def _rate_folds(params: Params, n_rows: int) -> int:
    """Return the folds that calibrate the rates, or 0 if held-out rows must."""
    n_built_in, n_rates = _count_rates(params)
    # A fold's fit could not repeat what these do.
    is_plain = not (params.early_stopping or params.warm_start or params.callbacks)
    if not (
        is_plain
        and 0 < n_built_in == n_rates
        and params.rate_fraction
        and 1 < n_rows < _MOST_FOR_FOLDS
    ):
        return 0
    return min(max(round(1 / params.rate_fraction), 2), 10, n_rows)


def held_out_share(
    params: Params, unit: str, n_rows: int, *, has_validation: bool, may_calibrate: bool
) -> float:
    """Return the share of the labelled samples that the weights never train on.

    The same samples serve early stopping, rates and temperatures.
    """
    share = params.validation_fraction * (params.early_stopping and not has_validation)
    if not may_calibrate:
        return share
    if unit in ("sample", "number"):
        n_built_in, n_rates = _count_rates(params)
        is_enough = params.rate_fraction * n_rows >= (
            1 if n_built_in else _FEWEST_FOR_RATES
        )
        if n_rates and is_enough and not _rate_folds(params, n_rows):
            share = max(share, params.rate_fraction)
        if params.quantiles is not None and n_rows >= _FEWEST_FOR_QUANTILES:
            share = max(share, min(_QUANTILE_SHARE, _MOST_FOR_QUANTILES / n_rows))
        return share
    if share or has_validation or n_rows < 50:
        return share
    # Every word has an arc, so a treebank can spare fewer sentences than spans need.
    most = max(50, n_rows / 50) if unit == "arc" else math.inf
    return min(max(n_rows / 10, 10), 200, most) / n_rows


def prepares_input(params: Params) -> bool:
    """Tell whether `preprocessor` acts. "auto" leaves the input of an own module alone."""
    return params.preprocessor != "auto" or params.module in (None, MLP, SparseLinear)


def is_linear(params: Params, X: Any) -> bool:
    """Tell whether the module is `SparseLinear`, the default for a bag of words."""
    if params.module is not None:
        return params.module is SparseLinear
    has_layers = {"hidden_layer_sizes", "activation"} & set(params.module_params or ())
    is_wide = sparse.issparse(X) and X.shape[1] >= _FEWEST_WORDS
    return (
        is_wide and not has_layers and 0 < X.nnz <= _MOST_DENSITY * math.prod(X.shape)
    )


def is_projective(crossing_share: float) -> bool:
    """Resolve `decoder="auto"` from the share of training trees that have crossing arcs."""
    return bool(crossing_share <= _MOST_CROSSING_TREES)


def parser_sizes(n_words: int) -> dict[str, float]:
    """Return the `module_params` that a treebank chooses for the default encoder."""
    return dict(_LARGER_ENCODER) if n_words >= _MANY_WORDS else {}
