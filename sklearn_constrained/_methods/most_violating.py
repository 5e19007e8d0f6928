"""The output with the largest hinge loss, for any structure that can be maximised."""

from typing import NamedTuple

import numpy as np

from sklearn_constrained._methods.candidates import Candidates, Oracle
from sklearn_constrained._methods.slack_search import search_hull

RESCALINGS = ("margin", "slack", "slack-margin")
# The exact search stops after this many oracle calls for one sample.
MAX_ORACLE_CALLS = 500


class MostViolating(NamedTuple):
    """The most violating output of each sample, and how it was found."""

    outputs: np.ndarray
    by_slack: np.ndarray
    oracle_calls: np.ndarray
    limit_reached: np.ndarray


def most_violating(
    oracle: Oracle,
    scores: np.ndarray,
    gold: np.ndarray,
    costs: np.ndarray,
    rescaling: str,
    *,
    exact: bool,
    for_slack: np.ndarray | None = None,
) -> MostViolating:
    """Maximise the loss, where an output y costs `costs . (y - gold)`.

    `for_slack` holds the slack loss's maximisers, if they are known without a search.
    """
    search = Candidates(oracle, scores, gold, costs)
    if for_slack is not None:
        search.consider(search.samples, for_slack)
    elif rescaling != "margin":
        _maximise_slack(search, exact=exact)
    by_slack = (search.loss > 0) | (rescaling == "slack")
    if len(rest := np.flatnonzero(~by_slack)):
        search.outputs[rest] = search.ask(rest, search.least_cost[rest], None)
    return MostViolating(search.outputs, by_slack, search.calls, search.limit_reached)


def _maximise_slack(search: Candidates, *, exact: bool) -> None:
    """Search the hull; if `exact`, split wherever a point below it might win."""
    samples = search.samples
    known = None
    while len(samples):
        bounds, differ = search_hull(search, samples, known)
        is_open = exact & search.can_improve(samples, bounds)
        pending = np.bincount(samples[is_open], minlength=len(search.calls))
        search.limit_reached |= (pending > 0) & (
            search.calls + 2 * pending > MAX_ORACLE_CALLS
        )
        is_open &= ~search.limit_reached[samples]
        if not is_open.any():
            return
        known = np.full(differ.shape, -1, np.int8) if known is None else known
        samples, known = (np.repeat(x[is_open], 2, axis=0) for x in (samples, known))
        # A part of gold is best to split on, since it decides whether a cost is paid.
        parts = (differ[is_open].repeat(2, axis=0) * (1 + search.gold[samples])).argmax(
            1
        )
        known[np.arange(len(known)), parts] = np.arange(len(known)) % 2
