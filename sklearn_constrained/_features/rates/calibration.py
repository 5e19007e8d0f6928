"""Choose the price of each rate, on scores of rows that the model was not trained on."""

import operator
import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sklearn_constrained._core.head import Found
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._features.rates.confidence import Assessment, RateSample
from sklearn_constrained._features.rates.groups import GroupNumbers
from sklearn_constrained._features.rates.measures import BoundRate, Limit
from sklearn_constrained._features.rates.prices import (
    learn_groups,
    memberships,
    shifts_by,
)
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.arrays import as_float64
from sklearn_constrained._utils.names import abridged

# A row that a fold's model scored tells less than a row, since the final model differs.
_WORTH_OUT_OF_FOLD = 0.6
# The prices that are tried, before a bisection between two of them.
_PRICES = np.append(0, np.geomspace(1e-3, 100, 54))
_BISECTIONS = 14
# In the first rounds a price may fall again. Then they only rise, and ever further than needed,
# since rates that pull against each other would else trade one row back and forth.
_FREE_ROUNDS = 4
_ROUNDS = 16
# Whether a rate counts the rows that have the label (0), or those that lack it (1).
_SIDES = {"recall": (0,), "false positive rate": (1,), "positive rate": (0, 1)}


class Scored(NamedTuple):
    """What each label adds to an output's score, and how many rows each row stands for."""

    gains: Tensor
    batch: Batch
    weight: float = 1.0
    # Whether the folds' median gave the scores, to rows that it has seen. If these have any
    # weight, the rates that need no labels are measured on them alone.
    is_median: bool = False


def calibrate_rates(
    head: ClassHead,
    rules: Sequence[BoundRate],
    scored: Sequence[Scored],
    confidence: float,
    readable: Sequence[Hashable] | None,
    trained_on: np.ndarray | None,
    *,
    is_out_of_fold: bool,
    warn: bool = True,
) -> tuple[list[Found], dict[str, dict[str, float]]]:
    """Return the price list of each rule, and `rates_`.

    Decisions may read the columns `readable`, or with None the groups themselves. The model of
    the groups learns from the rows `trained_on`, or without those in folds of the scored ones.
    """
    worth = _WORTH_OUT_OF_FOLD if is_out_of_fold else 1.0
    rates = [
        _PricedRate(rule, head, scored, readable, trained_on, worth) for rule in rules
    ]
    decisions = _solve(rates, head, scored, confidence)
    if len(rates) > 1 and not _are_met(rates, decisions):
        involved = [x for x in rates if x.prices.any() or not _are_met([x], decisions)]
        are_met_alone = all(
            _are_met([x], _solve([x], head, scored, 0.5)) for x in involved
        )
        decisions = _solve(rates, head, scored, 0.5)
        if not _are_met(rates, decisions) and are_met_alone and warn:
            raise ValueError(
                f"These rates conflict, as the model meets each alone but not all together: "
                f"{abridged([x.rule.title for x in involved], 20, '; ')}. Loosen one."
            )
    price_lists: list[Found] = []
    table = {}
    for rule, rate in zip(rules, rates, strict=True):
        title = rule.title
        own = {"title": title, "label": rule.label, "by_group": rate.by_group()}
        price_lists.append({**rate.model, **own})
        assessed = rate.assess(decisions, confidence)
        worst = max(assessed, key=Assessment.excess)
        for limit, own_assessment in zip(rule.limits, assessed, strict=True):
            if warn and own_assessment.is_open:
                raise _open_gap(limit, own_assessment, is_blind=readable is not None)
        table[title] = {
            "bound": float(worst.bound),
            "estimate": float(worst.estimate),
            "confidence_bound": float(worst.confidence_bound),
            "n_rows": worst.n_rows,
        }
        if warn and worst.excess() > 0:
            _warn(rule, worst, confidence, rule.names[assessed.index(worst)])
    return price_lists, table


class _PricedRate:
    """One rule on the scored rows, with a price for each of its limits."""

    def __init__(
        self,
        rule: BoundRate,
        head: ClassHead,
        scored: Sequence[Scored],
        readable: Sequence[Hashable] | None,
        trained_on: np.ndarray | None,
        worth: float,
    ) -> None:
        self.rule = rule
        self.label = rule.label
        batches = [x.batch for x in scored]
        gold = np.concatenate([_gold(head, x, rule.label) for x in batches])
        self.is_median = np.concatenate(
            [np.full(len(x.batch), x.is_median) for x in scored]
        )
        weights = np.concatenate([x.weight * x.batch.row_weights for x in scored])
        on_median = not rule.needs_targets and weights[self.is_median].any()
        weights *= self.is_median == on_median
        groups = np.zeros(len(gold), int)
        self.memberships = np.ones((1, 1))
        self.model: Found = {"shares": np.ones(1)}
        if rule.column is not None:
            numbers = rule.numbers
            groups = np.concatenate([x.context.passes(numbers) for x in batches])
            self.model, self.memberships = _group_model(
                numbers, batches, readable, trained_on
            )
        self.sample = RateSample(rule, gold, groups, weights, worth)
        limits = rule.limits
        names = rule.numbers.groups
        self.prices = np.zeros(len(limits))
        # What a price of 1 on each limit does. See `shifts_by`.
        self.effects = np.zeros((len(limits), 3, len(names)))
        if rule.compares_groups and len(self.memberships) == 1:
            # No shift could tell the groups apart.
            return
        for effect, (_, higher, lower, _) in zip(self.effects, limits, strict=True):
            for cell, sign in ((higher, -rule.factor), (lower, 1)):
                if cell is None:
                    continue
                measure, group = cell
                if rule.compares_groups:
                    sides = _SIDES[measure]
                    share = max(self.sample.cells[cell][1].sum() / weights.sum(), 1e-3)
                else:
                    sides = (2,)
                    share = -1 if measure == "precision" else 1
                effect[sides, names.index(group)] = sign / share

    def by_group(self) -> np.ndarray:
        is_priced = self.prices > 0
        return np.tensordot(self.prices[is_priced], self.effects[is_priced], 1)

    def shifts(self) -> np.ndarray:
        return shifts_by(self.by_group() @ self.memberships.T)

    def assess(
        self, decisions: dict[int, np.ndarray], confidence: float
    ) -> list[Assessment]:
        assess = self.sample.assessor(decisions[self.label], confidence)
        return list(map(assess, self.rule.limits))

    def set_prices(
        self, margins: np.ndarray, confidence: float, rise: float | None
    ) -> None:
        """Price each limit that needs it, the furthest missed first.

        With `rise`, no price falls, and one that rises does so by that share more.
        """
        limits = self.rule.limits
        prices = self.prices
        assess = self.sample.assessor(margins + self.shifts() > 0, confidence)
        for k in np.argsort(
            [-assess(x).shortfall() for x in limits], kind="stable"
        ).tolist():
            least = 0 if rise is None else prices[k]
            if prices[k] > least or assess(limits[k]).shortfall():
                self._set_price(k, margins, confidence, least)
                if rise and prices[k] > least:
                    prices[k] *= 1 + rise
                assess = self.sample.assessor(margins + self.shifts() > 0, confidence)

    def _set_price(
        self, k: int, margins: np.ndarray, confidence: float, least: float
    ) -> None:
        """Take the lowest price that meets a limit, or else the safest that is not trivial."""
        is_free = np.isfinite(margins)
        # The median of shallow trees can give all rows one decision while the folds do not.
        parts = [is_free & self.is_median, is_free & ~self.is_median]
        prices = self.prices
        limit = self.rule.limits[k]
        prices[k] = 0
        others = self.by_group() @ self.memberships.T
        own = self.effects[k] @ self.memberships.T

        def decide(price: float) -> np.ndarray:
            return margins + shifts_by(others + price * own) > 0

        # A model may start with one decision for all, as on rare labels, and must get
        # out of it.
        start = decide(least)
        trivial = [{0, x.sum()} - {np.count_nonzero(start & x)} for x in parts]
        tried = []

        def is_high_enough(price: float) -> bool:
            decisions = decide(price)
            shortfall = np.inf
            counts = (np.count_nonzero(decisions & x) for x in parts)
            if not any(map(operator.contains, trivial, counts)):
                shortfall = self.sample.assessor(decisions, confidence)(
                    limit
                ).shortfall()
            tried.append((shortfall, price))
            return shortfall in (0, np.inf)

        low = least
        # A gap shrinks steadily, so it can do with fewer.
        for high in least + _PRICES[:: 3 if self.rule.compares_groups else 1]:
            if is_high_enough(high):
                break
            low = high
        for _ in range(_BISECTIONS if low < high else 0):
            middle = (low + high) / 2
            if is_high_enough(middle):
                high = middle
            else:
                low = middle
        _, prices[k] = min(tried)


def _gold(head: ClassHead, batch: Batch, label: int) -> np.ndarray:
    if batch.codes is None:
        return np.full(len(batch), -1)
    return as_float64(next(head.indicators(batch.gold, batch))._gold(label))  # type: ignore[arg-type]


def _group_model(
    numbers: GroupNumbers,
    batches: list[Batch],
    readable: Sequence[Hashable] | None,
    trained_on: np.ndarray | None,
) -> tuple[Found, np.ndarray]:
    """Return what tells the groups at prediction, and its answer for the scored rows."""
    model: Found = {"groups": tuple(vars(numbers).values())}
    table: Columns | None = None
    if readable is not None:
        table = batches[0].source.columns
        rows = np.concatenate([x.rows for x in batches if x.source.columns is table])
        model, chances = learn_groups(
            table, readable, numbers, np.unique(rows), trained_on
        )
        if len(chances) == 1:
            return model, chances
    return model, np.concatenate(
        [
            chances[x.rows]
            if x.source.columns is table
            else memberships(model, x.context)
            for x in batches
        ]
    )


def _solve(
    rates: list[_PricedRate],
    head: ClassHead,
    scored: Sequence[Scored],
    confidence: float,
) -> dict[int, np.ndarray]:
    """Set one price at a time until all bounds hold. Return the decisions on each label."""
    labels = list(dict.fromkeys(x.label for x in rates))
    ends = np.cumsum([len(x.batch) for x in scored])
    known = dict[object, np.ndarray]()

    def margins(label: int, left_out: _PricedRate | None = None) -> np.ndarray:
        """Return by how much the best valid output with the label beats the best without."""
        shifts = np.zeros((ends[-1], len(labels)))
        for rate in rates:
            if rate is not left_out:
                shifts[:, labels.index(rate.label)] += rate.shifts()
        column = labels.index(label)
        own = shifts[:, column].copy()
        shifts[:, column] = 0
        key = label, *(x.prices.tobytes() for x in rates if x.label != label)
        if key not in known:
            parts = zip(scored, np.split(shifts, ends[:-1]), strict=True)
            known[key] = np.concatenate(
                [
                    _margins(head, head.raised(x.gains, labels, s), x.batch, label)
                    for x, s in parts
                ]
            )
        return known[key] + own

    for rate in rates:
        rate.prices[:] = 0
    tried = []
    previous = None
    for round_ in range(_ROUNDS):
        rise = 0.01 * 1.4 ** (round_ - _FREE_ROUNDS) if round_ >= _FREE_ROUNDS else None
        for rate in rates:
            rate.set_prices(margins(rate.label, rate), confidence, rise)
        decisions = {label: margins(label) > 0 for label in labels}
        worst = max(
            x.shortfall() for rate in rates for x in rate.assess(decisions, confidence)
        )
        all_prices = [x.prices.tolist() for x in rates]
        tried.append((worst, -round_, all_prices, decisions))
        # After the first round, one of several prices may be higher than the others now need.
        may_stop = round_ or sum(map(any, all_prices)) < 2
        if all_prices == previous or (may_stop and not worst):
            break
        previous = all_prices
    _, _, all_prices, decisions = min(tried)
    for rate, own in zip(rates, all_prices, strict=True):
        rate.prices[:] = own
    return decisions


def _margins(head: ClassHead, gains: Tensor, batch: Batch, label: int) -> np.ndarray:
    """Return by how much the best output with a label beats the best one without it."""
    _, with_it = head.forced(gains, batch, [label], [True])
    _, without = head.forced(gains, batch, [label], [False])
    return with_it - without


def _are_met(rates: list[_PricedRate], decisions: dict[int, np.ndarray]) -> bool:
    """Tell whether the scored rows themselves meet the bounds."""
    assessed = (x for rate in rates for x in rate.assess(decisions, 0.5))
    return all(x.is_at_best or x.excess(is_sure=False) <= 0 for x in assessed)


def _open_gap(limit: Limit, assessment: Assessment, *, is_blind: bool) -> ValueError:
    advice = "Loosen the bound, or improve the model."
    if is_blind:
        advice = (
            "The columns that the model reads tell too little of the group. Set "
            "group_aware=True, loosen the bound, or give the model further columns."
        )
    return ValueError(
        f"No decision closes the gap of {limit.name}: it stays at {assessment.estimate:.3f}, "
        f"against a bound of {assessment.bound:g}. {advice}"
    )


def _warn(rule: BoundRate, worst: Assessment, confidence: float, name: str) -> None:
    _, estimate, confidence_bound, n_rows, *_ = worst
    room = -worst.excess(is_sure=False)
    advice = "The rows themselves miss it, so loosen the bound or improve the model."
    if room > 0:
        # At a rate of 0 or 1 the margin falls with the size, and elsewhere with its root.
        power = 1 if estimate in (0, 1) and not rule.compares_groups else 2
        margin = abs(confidence_bound - estimate)
        needed = np.ceil(n_rows * (margin / room) ** power)
        advice = f"The rate counts {n_rows:,} rows, and needs about {needed:,.0f}."
    # Rounded away from the bound, lest it seem to meet it.
    possible = worst.sign * np.ceil(1000 * worst.sign * confidence_bound) / 1000
    warnings.warn(
        f"{name} cannot be promised with rate_confidence={confidence}. The rows "
        f"support only {possible:.3f}. {advice}",
        stacklevel=6,
    )
