"""Make up scores that break the functions, and find the best valid output for each."""

import numpy as np
from torch import Tensor

from sklearn_constrained._core.rules.enforcing import Enforcer, some_of
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.structures.distribution import has_no_output
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.arrays import as_array, like

_SEARCHED_AT_ONCE = 32
# Rounding must not make the same output seem better.
_LEAD = 1e-4


def make_probes(
    logits: Tensor, count: int, rng: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """Move the logits of rows up to half of the way to those of others, and add noise.

    Return the probes, and the row that each comes from.
    """
    own, other = rng.integers(len(logits), size=(2, count))
    mixed = logits[own].lerp(
        logits[other], like(rng.uniform(0, 0.5, (count, 1)), logits)
    )
    size = logits.std(0).mean().clamp(max=1)
    return mixed + size * like(rng.normal(size=mixed.shape), logits), own


def breaks(
    functions: Enforcer, head: ClassHead, outputs: np.ndarray, batch: Batch
) -> np.ndarray:
    """Mark the outputs that break a function. The functions get nothing but the outputs."""
    p = Probabilities._of(batch.tensor(outputs > 0), head.labels)
    return np.asarray(functions.broken(p).any(1))


def best_valid(
    head: ClassHead, probes: Tensor, batch: Batch, pool: np.ndarray, most_searched: int
) -> np.ndarray:
    """Return the best valid output for as many of the first probes as `most_searched` allows.

    The probes break the functions that `head` enforces. `pool` holds valid outputs. Once it has
    been as good as a search for a whole chunk, it answers for the rest.
    """
    scores = as_array(probes)
    best = pool[(scores @ pool.T).argmax(1)]
    for start in range(0, len(scores), _SEARCHED_AT_ONCE):
        if start >= most_searched:
            return best[:start]
        chunk = np.arange(start, min(start + _SEARCHED_AT_ONCE, len(scores)))
        part = some_of(batch.parts[0], chunk)
        valid = head.deciding(probes[chunk], part.batch)
        found = head.search(valid, part).briefly()[:, 0]
        lead = (scores[chunk] * (found - best[chunk])).sum(1)
        is_better = (lead > _LEAD) & ~has_no_output(found)
        if not is_better.any():
            break
        best[chunk[is_better]] = found[is_better]
    return best
