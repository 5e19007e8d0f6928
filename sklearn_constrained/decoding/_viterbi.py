"""The best sequence of states under rules on neighbours and on whole sentences.

Whole-sentence rules join the search only once its answer breaks them, as in Tromble
and Eisner, "A Fast Finite-State Relaxation Method for Enforcing Global Constraints on
Sequence Decoding" (NAACL 2006).
"""

import time
from dataclasses import dataclass

import numpy as np

from ._kernel import kernel
from ._label_program import Infeasible

# The clock is read after about this many inner-loop steps.
_WORK_BETWEEN_CHECKS = 20_000_000


@dataclass
class Events:
    """Rules on how often some states occur. `marks[state, event]` is 0 or 1."""

    marks: np.ndarray
    at_most_once: np.ndarray
    # Rows (event, other): where the first occurs, so must the second.
    requirements: np.ndarray

    def broken_by(self, states: np.ndarray) -> set[int]:
        counts = self.marks[states].sum(0)
        event, other = self.requirements.T
        unmet = self.requirements[(counts[event] > 0) & (counts[other] == 0)]
        return {*np.flatnonzero(self.at_most_once & (counts > 1)), *unmet.ravel()}


def best_sequence(
    gains: np.ndarray,
    allowed: np.ndarray,
    kinds: np.ndarray,
    events: Events,
    deadline: float,
) -> np.ndarray:
    """Return the states with the largest sum of `gains[word, state]`.

    Gap i precedes word i, and `allowed[kinds[i], after, before]` tells which states may
    meet there; the last index stands for the edge of the sentence. Raises Infeasible,
    or TimeoutError once `time.monotonic()` passes the deadline.
    """
    tracked: list[int] = []
    while True:
        states = _viterbi(gains, allowed, kinds, events, tracked, deadline)
        if not (broken := events.broken_by(states)):
            return states
        tracked += sorted(broken - set(tracked))[:2]


def _viterbi(
    gains: np.ndarray,
    allowed: np.ndarray,
    kinds: np.ndarray,
    events: Events,
    tracked: list[int],
    deadline: float,
) -> np.ndarray:
    """Search over pairs of a state and a bit mask of the tracked events seen so far."""
    n_words, edge = gains.shape
    bits = 1 << np.arange(len(tracked))
    sets = events.marks[:, tracked] @ bits
    once = int(events.at_most_once[tracked] @ bits)
    best = np.full((2 ** len(tracked), edge + 1), -np.inf)
    best[0, edge] = 0
    stride = max(_WORK_BETWEEN_CHECKS // (best.size * edge), 1)
    origins: list[np.ndarray] = []
    for start in range(0, n_words, stride):
        if time.monotonic() > deadline:
            raise TimeoutError
        words = slice(start, start + stride)
        origins.extend(_advance(best, gains[words], allowed, kinds[words], sets, once))

    best[:, ~allowed[kinds[-1], edge]] = -np.inf
    seen, bit_of = np.arange(len(best)), dict(zip(tracked, bits, strict=True))
    for event, other in events.requirements:
        if event in bit_of and other in bit_of:
            best[(seen & bit_of[event] > 0) & (seen & bit_of[other] == 0)] = -np.inf
    if best.max() == -np.inf:
        raise Infeasible
    states, place = np.empty(n_words, np.int64), best.argmax()
    for word in reversed(range(n_words)):
        states[word], place = place % (edge + 1), origins[word][place]
    return states


@kernel
def _advance(
    best: np.ndarray,
    gains: np.ndarray,
    allowed: np.ndarray,
    kinds: np.ndarray,
    sets: np.ndarray,
    once: int,
) -> np.ndarray:
    """Carry `best[seen, state]` over some words; return each entry's flat origin."""
    n_masks, width = best.shape
    origins = np.zeros((len(gains), n_masks * width), np.int32)
    for word in range(len(gains)):
        earlier = best.copy()
        best[:] = -np.inf
        for seen in range(n_masks):
            leader = earlier[seen].argmax()
            for state in range(width - 1):
                if sets[state] & seen & once or gains[word, state] == -np.inf:
                    continue
                may_follow = allowed[kinds[word], state]
                source, score = leader, earlier[seen, leader]
                # Most states may follow anything, so the leader usually decides.
                if not may_follow[leader]:
                    score = -np.inf
                    for before in range(width):
                        if may_follow[before] and earlier[seen, before] > score:
                            source, score = before, earlier[seen, before]
                now = seen | sets[state]
                if score + gains[word, state] > best[now, state]:
                    best[now, state] = score + gains[word, state]
                    origins[word, now * width + state] = seen * width + source
    return origins
