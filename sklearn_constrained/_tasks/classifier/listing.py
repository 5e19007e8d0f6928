"""List all outputs of a row where they are few, and try rules on each."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from sklearn_constrained._core.rules.bound_rules import broken, per_sample
from sklearn_constrained._core.rules.protocol import BoundRule
from sklearn_constrained._core.structures.valid_outputs import no_output
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.label_head import LabelHead

MOST_OUTPUTS = 1024
_ROWS_AT_ONCE = 8192


def all_codes(head: LabelHead) -> np.ndarray | None:
    """Return the codes of all outputs, or None if they are too many."""
    sizes = (
        [2] * head.n_parts if head.is_set else [x.stop - x.start for x in head.spans]
    )
    if math.prod(sizes) > MOST_OUTPUTS:
        return None
    codes = np.array(list(itertools.product(*map(range, sizes))))
    return codes[:, 0] if isinstance(head.space, Classes) else codes


def obeying(
    rules: Sequence[BoundRule], head: LabelHead, batch: Batch, codes: np.ndarray
) -> np.ndarray:
    """Mark, in (row, output), which of some outputs obey the rules."""
    n_rows = len(batch)
    step = _ROWS_AT_ONCE // n_rows + 1
    marks = []
    for some in np.split(codes, range(step, len(codes), step)):
        copies = batch.source.take(np.tile(batch.rows, len(some)), batch.device)
        (p,) = head.indicators(some.repeat(n_rows, 0), copies)
        is_broken = [per_sample(broken(x, p)).any(1).cpu().numpy() for x in rules]
        marks.append(~np.any(is_broken, 0).reshape(-1, n_rows))
    return np.concatenate(marks).T


def marginals_under_functions(
    head: LabelHead, logits: np.ndarray, batch: Batch
) -> np.ndarray | None:
    """Sum over the outputs that obey all enforced rules, if functions are among those.

    A single class needs no list, and gets None too.
    """
    functions = head.choices.functions.rules
    codes = (
        all_codes(head) if functions and not isinstance(head.space, Classes) else None
    )
    if codes is None:
        return None
    head.probe_functions(batch.parts[0])
    is_valid = obeying([*head.valid.rules.to_enforce, *functions], head, batch, codes)
    has_none = ~is_valid.any(1)
    if has_none.any():
        raise no_output(batch.rows[has_none], head.enforced, False)
    parts = head.known(codes) == 1
    totals = logits.astype(np.float64).clip(min=-1e30) @ parts.T
    chances = special.softmax(np.where(is_valid, totals, -np.inf), 1)
    return (chances @ parts).clip(max=1).astype(logits.dtype)
