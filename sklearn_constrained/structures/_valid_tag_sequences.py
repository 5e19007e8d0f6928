"""The valid tag sequences, for any tagger's scores."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .._inputs import Context, fields_of
from .._sentences import as_sentences
from .._utils import IGNORED, abridged, names_in_order
from ..constraints import Constraints, LabelIndex, TaskTags
from ._distribution import Distribution
from ._face import as_given, as_tensor, check_scores, checked_mask, hinge_loss, log_prob
from ._packing import Packing
from ._rules import ValidOutputs, bind_enforceable, refuse_callables
from ._sentence_face import BoundSentences, checked_gold
from ._spans import Span, confidences, find_spans
from ._structure import TIME_LIMIT, Evidence
from ._tags import Tags


class ValidTagSequences:
    """All sequences of tags that satisfy some rules, to search and to sum over.

    A sequence scores the sum of its tags' scores, and has the probability
    ``exp(score) / Z``. Tensors give differentiable tensors, and arrays give arrays.
    Each method takes:

    - `scores` of shape (sentences, positions, tags), such as a model's logits.
    - `mask` of shape (sentences, positions). A position where it is false, such as padding
      or a later subword, is skipped wherever it lies.
    - `words`, if a rule such as a ``Gazetteer`` reads them: for each sentence a string or a
      dict of fields for each position that is not skipped.

    Gold `y` holds the number of each position's tag. -100 skips a position as the mask does,
    and -1 is a word whose tag is unknown.

    Parameters
    ----------
    constraints : rule, str or list of them
        Span rules and logic rules. ``AtMostOnce`` and ``Requires`` cannot be summed over, so
        that with them `log_partition`, `marginals`, `log_prob` and `spans` raise.
    label_names : list or dict
        The tags in the order of the scores, or a model's ``id2label``.
    time_limit : float or None, default=10.0
        The seconds that a search may take for one sentence before it raises.

    Examples
    --------
    >>> valid = ValidTagSequences("valid_transitions()", ["O", "B-X", "I-X"])
    >>> scores = [[[0.0, 1.0, 2.0], [9.0, 0.0, 0.0], [0.0, 0.0, 1.0]]]
    >>> valid.argmax(scores, mask=[[True, False, True]])
    array([[   1, -100,    2]])
    """

    def __init__(
        self,
        constraints: Constraints,
        label_names: Iterable[Hashable] | Mapping[Any, Any],
        time_limit: float | None = TIME_LIMIT,
    ) -> None:
        self.constraints, self.time_limit = constraints, time_limit
        self.label_names = names_in_order(label_names)
        refuse_callables(
            constraints, "ValidTagSequences", "Give it to a Lagrangian.", and_rates=True
        )
        self._labels = labels = LabelIndex({None: self.label_names}, exclusive=True)
        self._valid = ValidOutputs(
            Tags(labels), bind_enforceable(constraints, labels, "word")
        )
        self._valid.refuse_unenforced()

    def __getstate__(self) -> tuple[object, ...]:
        return self.constraints, self.label_names, self.time_limit

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        ValidTagSequences.__init__(self, *state)

    def __repr__(self) -> str:
        n_rules, n_tags = len(self._valid.names), len(self.label_names)
        return f"ValidTagSequences({n_rules} constraints, {n_tags} tags)"

    def log_partition(
        self, scores: object, mask: object = None, *, words: Any = None
    ) -> Any:
        """Return ``log Z``, of shape (sentences,)."""
        return self._bind(scores, mask, words, sums=True)[0].per_sentence(
            Distribution.log_partition
        )

    def marginals(
        self, scores: object, mask: object = None, *, words: Any = None
    ) -> Any:
        """Return each tag's probability, in the shape of the scores, and 0 where skipped."""
        return as_given(
            self._bind(scores, mask, words, sums=True)[0].marginals(), scores
        )

    def argmax(self, scores: object, mask: object = None, *, words: Any = None) -> Any:
        """Return the best tags, of shape (sentences, positions), with -100 where skipped."""
        return self._bind(scores, mask, words)[0].argmax()

    def top_k(
        self, scores: object, k: int, mask: object = None, *, words: Any = None
    ) -> Any:
        """Return the `k` best sequences, best first, of shape (sentences, k, positions)."""
        return self._bind(scores, mask, words)[0].top_k(k, lambda _: len(self._labels))

    def log_prob(
        self, scores: object, y: object, mask: object = None, *, words: Any = None
    ) -> Any:
        """Return the log probability of each gold sequence; minus infinity if it is invalid."""
        bound, known = self._bind(scores, mask, words, y, sums=True)
        return bound.per_sentence(lambda valid: log_prob(valid, known))

    def hinge_loss(
        self,
        scores: object,
        y: object,
        mask: object = None,
        *,
        rescaling: str = "margin",
        cost: object = None,
        words: Any = None,
    ) -> Any:
        """Return each sentence's structured hinge loss against the valid sequences.

        `rescaling` is "margin", "slack" or "slack-margin". `cost` is that of a wrong tag:
        a number, or a matrix ``cost[true, predicted]``. None means 1.
        """
        bound, known = self._bind(scores, mask, words, y)
        return bound.per_sentence(
            lambda valid: hinge_loss(valid, known, rescaling, cost, self.label_names)
        )

    def spans(
        self, scores: object, mask: object = None, *, words: Any = None
    ) -> list[list[Span]]:
        """List each sentence's best spans, as tuples ``(label, start, end, probability)``.

        A span has the positions from `start` up to, but without, `end`.
        """
        if not (tags := TaskTags(self._labels, None, None)).has_scheme:
            raise ValueError("spans needs tags that mark spans, such as B-PER.")
        bound = self._bind(scores, mask, words, sums=True)[0]
        packing, codes = bound.packing, bound.choices()
        found = find_spans(tags, codes, packing.lengths)
        results: list[list[Span]] = [[] for _ in packing.mask]
        for (i, label, first, last), p in zip(
            found, confidences(tags, bound.valid, codes, found), strict=True
        ):
            start, end = packing.positions[i, [first, last]].tolist()
            results[packing.rows[i]].append(Span(label, start, end + 1, p))
        return results

    def _bind(
        self,
        scores: object,
        mask: object,
        words: object,
        y: object = None,
        *,
        sums: bool = False,
    ) -> tuple[BoundSentences, Any]:
        tensor, n_tags = as_tensor(scores), len(self._labels)
        if tensor.ndim != 3 or tensor.shape[2] != n_tags:
            raise ValueError(
                f"scores must have the shape (sentences, positions, {n_tags}), got "
                f"{tuple(tensor.shape)}."
            )
        if sums and self._valid.unsummed:
            raise ValueError(
                f"Sequences cannot be summed over under {abridged(self._valid.unsummed)}. "
                f"argmax, top_k and hinge_loss work."
            )
        is_kept = checked_mask(mask, tuple(tensor.shape[:2]))
        if y is not None:
            gold = checked_gold(y, is_kept, n_tags)
            is_kept = is_kept & (gold != IGNORED)
        packing = Packing(is_kept)
        packed = packing.packed(tensor)
        if packed.numel() and not packed.max().item() < np.inf:
            check_scores(packing.by_position(packed, 0))
        evidence = Evidence(None, packing.lengths, self._facts(words, packing))
        ((chain, _),) = self._valid.structure.independent_factors()
        valid = Distribution(chain, packed, evidence)
        bound = BoundSentences(
            valid, packing, scores, "valid sequence", self.time_limit
        )
        return bound, None if y is None else bound.known(gold)

    def _facts(self, words: object, packing: Packing) -> dict[Hashable, np.ndarray]:
        if not self._valid.conditions or not len(packing.rows):
            return {}
        if words is None:
            raise ValueError("A rule reads the words, so pass them as words=.")
        return self._valid.facts(context_of_words(words, packing))


def context_of_words(words: object, packing: Packing) -> Context:
    sentences, lengths = (
        as_sentences(words, "words", allow_empty=True),
        packing.mask.sum(1),
    )
    if len(sentences) != len(lengths):
        raise ValueError(
            f"words has {len(sentences)} sentences, but scores has {len(lengths)}."
        )
    for row, (sentence, length) in enumerate(zip(sentences, lengths, strict=True)):
        if len(sentence) != length:
            raise ValueError(
                f"words[{row}] has {len(sentence)} words, for {length} positions that are not "
                f"skipped."
            )
    numbers = packing.mask.cumsum().reshape(packing.mask.shape) - 1
    return Context(fields_of(sentences), packing.packed(numbers))
