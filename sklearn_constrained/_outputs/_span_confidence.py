"""The probability of a whole span under the rules."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .._data._batches import Batch
from ..constraints._span_formulas import TaskTags
from ..constraints._tag_schemes import CONTINUES, OPENS, spans_of
from ._label_outputs import LabelOutputs

_SPANS_AT_ONCE = 128


class Span(NamedTuple):
    """The words ``sentence[start:end]``, their label, and how likely both are right."""

    label: str
    start: int
    end: int
    probability: float


def confident_spans(
    outputs: LabelOutputs,
    tags: TaskTags,
    scores: Tensor,
    codes: np.ndarray,
    batch: Batch,
) -> Iterator[tuple[int, Span]]:
    """Yield each span of `codes`, with its sentence's position in the batch."""
    structure, evidence = (
        outputs.valid.summable,
        outputs.gold_evidence(batch, outputs.valid),
    )
    scores = outputs.tempered(scores).cpu().double()
    total = structure.log_partition(scores, evidence)
    codes = codes.reshape(*codes.shape[:2], -1)[..., outputs.spans.index(tags.columns)]
    spans = [
        (i, *span)
        for i, n in enumerate(batch.lengths)
        for span in spans_of([tags.parts[code] for code in codes[i, :n]])
    ]
    opens, continues = tags.matrix(OPENS), tags.matrix(CONTINUES)
    for start in range(0, len(spans), _SPANS_AT_ONCE):
        some = spans[start : start + _SPANS_AT_ONCE]
        rows = [i for i, *_ in some]
        known: Any = evidence.known_or_open(tuple(scores.shape))[rows]
        for own, (i, label, first, last) in zip(
            known[..., tags.columns], some, strict=True
        ):
            role = tags.roles.index(label)
            own[np.arange(first, last + 1), codes[i, first : last + 1]] = 1
            # No neighbour may join the span.
            if first and continues[codes[i, first], role]:
                own[first - 1, opens[:, role]] = 0
            if last + 1 < batch.lengths[i] and opens[codes[i, last], role]:
                own[last + 1, continues[:, role]] = 0
        log_p = (
            structure.log_partition(scores[rows], evidence[rows].knowing(known))
            - total[rows]
        )
        for (i, label, first, last), p in zip(
            some, log_p.exp().clamp(max=1).tolist(), strict=True
        ):
            yield i, Span(label, first, last + 1, p)
