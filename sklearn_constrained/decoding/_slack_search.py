"""The tree with the largest slack-rescaled loss.

Choi and Stratos, "Handling Large Structural Costs in Neural Networks with Slack
Rescaling". A tree is a point (errors, lead): its number of wrong heads, and
1 + f(tree) - f(gold). Its loss is their product. The oracle maximises
lead + price * errors, and so finds corners of the points' convex hull.

Two arrays, indexed by the number of errors, hold all that a search knows: `known` is
the largest lead of a tree that it has seen, and `ceiling` bounds that of any tree.
"""

import numpy as np

from ._kernel import kernel
from ._tree_oracle import best_tree, is_tree

# What a branch of the exact search demands of a word's head.
FREE, RIGHT, WRONG = range(3)
# The exact search stops after this many oracle calls for one sentence.
MAX_ORACLE_CALLS = 500
_TOLERANCE = 1e-10


@kernel
def measure(
    arcs: np.ndarray, gold: np.ndarray, heads: np.ndarray, n: int
) -> tuple[int, float]:
    """Return the errors and the lead of a tree."""
    errors, lead = 0, 1.0
    for word in range(n):
        if heads[word] != gold[word]:
            errors += 1
            lead += arcs[word, heads[word]] - arcs[word, gold[word]]
    return errors, lead


@kernel
def call_oracle(
    arcs: np.ndarray,
    gold: np.ndarray,
    demands: np.ndarray,
    price: float,
    projective: bool,
    heads: np.ndarray,
) -> bool:
    """Find the best tree when each wrong head earns `price`; False if there is none."""
    n = len(demands)
    priced = np.empty((n, n + 1))
    for word in range(n):
        bonus = -np.inf if demands[word] == RIGHT else price
        for head in range(n + 1):
            priced[word, head] = arcs[word, head] + bonus
        gold_score = arcs[word, gold[word]]
        priced[word, gold[word]] = -np.inf if demands[word] == WRONG else gold_score
    return best_tree(priced, n, projective, heads)


@kernel
def rival_gains(arcs: np.ndarray, gold: np.ndarray, n: int) -> np.ndarray:
    """Return how far each word's best wrong head outscores its gold head."""
    gains = np.full(n, -np.inf)
    for word in range(n):
        for head in range(n + 1):
            if head != gold[word] and head != word + 1:
                gains[word] = max(
                    gains[word], arcs[word, head] - arcs[word, gold[word]]
                )
    return gains


@kernel
def search_slack(
    arcs: np.ndarray,
    gold: np.ndarray,
    gains: np.ndarray,
    earlier: np.ndarray,
    projective: bool,
    exact: bool,
    winner: np.ndarray,
) -> tuple[int, bool]:
    """Write the most violating tree to `winner`, which stays as it is if none exists.

    `earlier` holds trees that earlier searches returned, or rows of -1. The hull
    search is the first branch of the exact one, which then splits on whether a word's
    head is right. Returns the oracle calls, and whether the limit cut the search short.
    """
    n = len(gains)
    order = _descending_order(gains)
    known, trees = np.empty(n + 1), np.empty((n + 1, n), np.int64)
    heads = np.empty(n, np.int64)
    gold_is_reachable = is_tree(gold, n, projective)
    best, calls = -np.inf, 0
    branches = [(np.full(n, FREE, np.int64), np.full(n + 1, np.inf))]
    while branches:
        demands, ceiling = branches.pop()
        _lower_ceiling_ignoring_structure(ceiling, gains, order, demands)
        known[:] = -np.inf
        if gold_is_reachable and demands.max() != WRONG:
            best = _note(arcs, gold, gold, known, trees, best, winner)

        _, fewer, more = _peak_of_hull(known)
        price = _peak_of_hull(ceiling)[0]
        while calls == 0 or _can_improve(ceiling, best):
            if calls == MAX_ORACLE_CALLS:
                return calls, True
            calls += 1
            if not call_oracle(arcs, gold, demands, price, projective, heads):
                ceiling[:] = -np.inf
                break
            errors, lead = measure(arcs, gold, heads, n)
            reached, reached_before = lead + price * errors, -np.inf
            for count in range(n + 1):
                ceiling[count] = min(ceiling[count], reached - price * count)
                reached_before = max(reached_before, known[count] + price * count)
            best = _note(arcs, gold, heads, known, trees, best, winner)
            # A cached tree that is no better than this would only mislead the price.
            for tree in earlier[: len(earlier) * (calls == 1)]:
                if tree[0] >= 0:
                    errors, lead = measure(arcs, gold, tree, n)
                    if errors * lead > best:
                        best = _note(arcs, gold, tree, known, trees, best, winner)
            asked = price
            price, fewer, more = _peak_of_hull(known)
            if price == asked and reached <= reached_before + _slop(reached):
                break

        if exact and _can_improve(ceiling, best):
            word = _word_to_split(gold, trees[fewer], trees[more], demands, order)
            for demand in range(RIGHT, WRONG + 1 if word >= 0 else RIGHT):
                narrower = demands.copy()
                narrower[word] = demand
                branches.append((narrower, ceiling.copy()))
    return calls, False


@kernel
def _slop(value: float) -> float:
    return _TOLERANCE * (1 + abs(value))


@kernel
def _descending_order(values: np.ndarray) -> np.ndarray:
    # An insertion sort compiles in a fraction of the time of `np.argsort`.
    order = np.empty(len(values), np.int64)
    for index in range(len(values)):
        place = index
        while place > 0 and values[order[place - 1]] < values[index]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = index
    return order


@kernel
def _note(
    arcs: np.ndarray,
    gold: np.ndarray,
    heads: np.ndarray,
    known: np.ndarray,
    trees: np.ndarray,
    best: float,
    winner: np.ndarray,
) -> float:
    """Record a tree, and return the largest loss so far."""
    n = len(known) - 1
    errors, lead = measure(arcs, gold, heads, n)
    for word in range(n):
        if lead > known[errors]:
            trees[errors, word] = heads[word]
        if errors * lead > best:
            winner[word] = heads[word]
    known[errors] = max(known[errors], lead)
    return max(best, errors * lead)


@kernel
def _lower_ceiling_ignoring_structure(
    ceiling: np.ndarray, gains: np.ndarray, order: np.ndarray, demands: np.ndarray
) -> None:
    """Bound the lead as if any heads made a tree: the largest gains come first."""
    errors, lead = 0, 1.0
    for word in order:
        if demands[word] == WRONG:
            ceiling[errors] = -np.inf
            errors, lead = errors + 1, lead + gains[word]
    ceiling[errors] = min(ceiling[errors], lead)
    for word in order:
        if demands[word] == FREE:
            errors, lead = errors + 1, lead + gains[word]
            ceiling[errors] = min(ceiling[errors], lead)
    ceiling[errors + 1 :] = -np.inf


@kernel
def _can_improve(ceiling: np.ndarray, best: float) -> bool:
    floor = max(best, 0.0)
    for errors in range(1, len(ceiling)):
        if errors * ceiling[errors] > floor + _slop(floor):
            return True
    return False


@kernel
def _peak_of_hull(leads: np.ndarray) -> tuple[float, int, int]:
    """Find where errors * lead peaks on the upper hull of the points.

    Returns the price at which the oracle either confirms or raises that peak, and the
    corners that bracket it (the same one twice at a corner; -1 without points).
    """
    corner = -1
    for errors in range(len(leads)):
        if leads[errors] > (leads[corner] if corner >= 0 else -np.inf):
            corner = errors
    if corner < 0 or leads[corner] <= 0:
        return 0.0, corner, corner
    while True:
        following, descent = -1, np.inf
        for errors in range(corner + 1, len(leads)):
            slope = (leads[corner] - leads[errors]) / (errors - corner)
            if slope <= descent and slope < np.inf:
                following, descent = errors, slope
        if following < 0 or descent * corner >= leads[corner]:
            # Gold alone says nothing of the price. At 1, a tree with any lead beats it.
            return leads[corner] / corner if corner else 1.0, corner, corner
        if descent * following > leads[following]:
            return descent, corner, following
        corner = following


@kernel
def _word_to_split(
    gold: np.ndarray,
    one: np.ndarray,
    other: np.ndarray,
    demands: np.ndarray,
    order: np.ndarray,
) -> int:
    """Pick a free word, if possible one that separates the two bracketing trees."""
    choice = -1
    for word in order:
        if demands[word] == FREE:
            if (one[word] == gold[word]) != (other[word] == gold[word]):
                return word
            choice = word
    return choice
