"""The valid tag sequences, for any tagger's scores."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.packing import Packing
from sklearn_constrained._core.structures.public_structure import (
    RestrictedStructure,
    as_given,
    as_tensor,
    check_hinge,
    check_k,
    check_scores,
    checked_mask,
    gold_hinge_loss,
    gold_log_prob,
)
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._core.structures.valid_outputs import (
    ValidOutputs,
    bind_enforceable,
)
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.sentences.encoded import fields_of
from sklearn_constrained._data.sentences.sentence import as_sentences
from sklearn_constrained._tasks.sentences.bound_sentences import (
    BoundSentences,
    checked_gold,
)
from sklearn_constrained._tasks.tagger.rules.span_formulas import TaskTags
from sklearn_constrained._tasks.tagger.rules.tag_schemes import index_of_tags
from sklearn_constrained._tasks.tagger.structures.spans import (
    Span,
    confidences,
    find_spans,
)
from sklearn_constrained._tasks.tagger.structures.tags import Tags
from sklearn_constrained._utils.missing import IGNORED
from sklearn_constrained._utils.names import abridged

# For each sentence and position, the number of its word, if it has one.
WordIds = Iterable[Sequence[int | None]] | np.ndarray | torch.Tensor


class ValidTagSequences(RestrictedStructure):
    """All sequences of tags that satisfy some rules, to search and to sum over.

    A sequence scores the sum of its tags' scores, and has the probability
    ``exp(score) / Z``. Tensors give differentiable tensors, and arrays give arrays.
    Each method takes:

    - `scores` of shape (sentences, positions, tags), such as a model's logits.
    - `mask` of shape (sentences, positions). A position where it is false, such as padding
      or a later subword, is skipped wherever it lies.
    - `words`, if a rule such as a ``Gazetteer`` reads them: for each sentence a string or a
      dict of fields for each position that is not skipped.

    Outputs and gold `y` hold each position's tag by number. -100 skips a position as the mask
    does, and -1 is a word whose tag is unknown.

    Parameters
    ----------
    constraints : rule, str or list of them
        Span rules and logic rules. ``AtMostOnce`` and ``Requires`` cannot be summed over, so
        that with them `log_partition`, `marginals`, `log_prob` and `spans` raise.
    label_names : list or dict
        The tags in the order of the scores, or a model's ``id2label``. No word gets a label
        for padding, such as ``[PAD]`` or ``X``, and in `y` one skips its position.
    time_limit : float or None, default=10.0
        The seconds that a search may take for one sentence before it raises.

    Examples
    --------
    >>> valid = ValidTagSequences("valid_transitions()", ["O", "B-X", "I-X"])
    >>> scores = [[[0.0, 1.0, 2.0], [9.0, 0.0, 0.0], [0.0, 0.0, 1.0]]]
    >>> valid.argmax(scores, mask=[[True, False, True]])
    array([[   1, -100,    2]])
    """

    def _restrict(self) -> None:
        labels = index_of_tags(self.label_names)
        self._labels = labels
        rules = bind_enforceable(self.constraints, Scope(labels, "word", is_new=True))
        self._valid = ValidOutputs(Tags(labels), rules)
        self._valid.refuse_unenforced()
        self._padding = [
            i for i, tag in enumerate(self.label_names) if tag in labels.padding
        ]

    def _check_summable(self) -> None:
        unsummed = self._valid.unsummed
        if unsummed:
            raise ValueError(
                f"Sequences cannot be summed over under {abridged(unsummed)}. "
                f"argmax, top_k and hinge_loss work."
            )

    def log_partition(
        self, scores: object, mask: object = None, *, words: object = None
    ) -> Any:
        """Return ``log Z`` for each sentence, in the shape (sentences,).

        Parameters
        ----------
        scores, mask, words
            As in :class:`ValidTagSequences`.
        """
        self._check_summable()
        bound = self._bind(scores, mask, words)
        return as_given(bound.per_sentence(Distribution.log_partition), scores)

    def marginals(
        self, scores: object, mask: object = None, *, words: object = None
    ) -> Any:
        """Return the probability of each tag, in the shape of the scores.

        Parameters
        ----------
        scores, mask, words
            As in :class:`ValidTagSequences`.
        """
        self._check_summable()
        return as_given(self._bind(scores, mask, words).marginals(), scores)

    def argmax(
        self, scores: object, mask: object = None, *, words: object = None
    ) -> Any:
        """Return the best sequence of each sentence, in the form of `y`.

        Parameters
        ----------
        scores, mask, words
            As in :class:`ValidTagSequences`.
        """
        return as_given(self._bind(scores, mask, words).argmax(self.time_limit), scores)

    def top_k(
        self, scores: object, k: int, mask: object = None, *, words: object = None
    ) -> Any:
        """Return the `k` best sequences of each sentence on a second axis, best first.

        Parameters
        ----------
        scores, mask, words
            As in :class:`ValidTagSequences`.
        k : int
            A sentence with fewer sequences raises ValueError.
        """
        k = check_k(k)
        bound = self._bind(scores, mask, words)
        return as_given(bound.top_k(k, self.time_limit), scores)

    def log_prob(
        self, scores: object, y: object, mask: object = None, *, words: object = None
    ) -> Any:
        """Return the log probability of each gold sequence, summed over unknown tags.

        Gold that agrees with no valid sequence gives minus infinity, and no gradient.

        Parameters
        ----------
        scores, y, mask, words
            As in :class:`ValidTagSequences`.
        """
        self._check_summable()
        bound = self._bind(scores, mask, words, y)
        return as_given(bound.per_sentence(gold_log_prob, bound.known), scores)

    def hinge_loss(
        self,
        scores: object,
        y: object,
        mask: object = None,
        *,
        rescaling: str = "margin",
        cost: object = None,
        words: object = None,
    ) -> Any:
        """Return each sentence's structured hinge loss against all valid sequences.

        Where `y` is unknown, gold is the best valid sequence that agrees with the rest.

        Parameters
        ----------
        scores, y, mask, words
            As in :class:`ValidTagSequences`.
        rescaling : {"margin", "slack", "slack-margin"}, default="margin"
            How the cost enters the loss.
        cost : float or matrix, default=None
            The cost of a wrong tag, or ``cost[true, predicted]``. None means 1.
        """
        check_hinge(rescaling, cost)
        bound = self._bind(scores, mask, words, y)
        losses = bound.per_sentence(
            gold_hinge_loss, bound.known, rescaling, cost, self.label_names
        )
        return as_given(losses, scores)

    def spans(
        self,
        scores: object,
        mask: object = None,
        *,
        words: object = None,
        word_ids: WordIds | None = None,
    ) -> list[list[Span]]:
        """List each sentence's best spans, as tuples ``(label, start, end, probability)``.

        A span has the positions from `start` up to, but without, `end`. In place of a
        `mask`, `word_ids` takes each sentence's ``word_ids`` from a tokenizer. A word then has
        the tag of its first piece, and a span covers all pieces of its last word.
        """
        tags = TaskTags(self._labels, None, None)
        if not tags.has_scheme:
            raise ValueError("spans needs tags that mark spans, such as B-PER.")
        self._check_summable()
        if word_ids is not None:
            if mask is not None:
                raise ValueError("Pass either mask or word_ids.")
            mask, ends = _pieces(word_ids, as_tensor(scores).shape[:2])
        bound = self._bind(scores, mask, words)
        packing = bound.packing
        codes = bound.choices(self.time_limit)
        found = find_spans(tags, codes, packing.lengths)
        probabilities = confidences(tags, bound.valid, codes, found)
        results: list[list[Span]] = [[] for _ in packing.mask]
        for (i, label, first, last), p in zip(found, probabilities, strict=True):
            start, end = packing.positions[i, [first, last]].tolist()
            row = packing.rows[i]
            end = end + 1 if word_ids is None else ends[row, end]
            results[row].append(Span(label, start, end, p))
        return results

    def _bind(
        self, scores: object, mask: object, words: object, y: object = None
    ) -> BoundSentences:
        tensor = as_tensor(scores)
        shape = tuple(tensor.shape)
        n_tags = len(self._labels)
        if shape[2:] != (n_tags,):
            raise ValueError(
                f"scores must have the shape (sentences, positions, {n_tags}), got {shape}."
            )
        is_kept = checked_mask(mask, shape[:2])
        gold = checked_gold(y, is_kept, n_tags)
        padding = self._padding
        if y is not None:
            is_kept &= ~np.isin(gold, [IGNORED, *padding])
        packing = Packing(is_kept)
        packed = packing.packed(tensor)
        if packed.numel() and not packed.max().item() < np.inf:
            check_scores(packing.by_position(packed, 0))
        if padding:
            columns = torch.tensor(padding, device=packed.device)
            packed = packed.index_fill(2, columns, -torch.inf)
        outputs = self._valid
        facts = {}
        if outputs.conditions and len(packed):
            facts = outputs.facts(_context_of_words(words, packing))
        ((chain, _),) = outputs.structure.independent_factors()
        valid = Distribution(chain, packed, Evidence(None, packing.lengths, facts))
        return BoundSentences(valid, "valid sequence", packing, gold)


def _pieces(
    word_ids: WordIds, shape: tuple[int, ...]
) -> tuple[np.ndarray, dict[tuple[int, int], int]]:
    """Mark each word's first piece, and map its (row, position) to where the word ends."""
    n_rows, width = shape
    rows = word_ids.tolist() if hasattr(word_ids, "tolist") else list(word_ids)
    if len(rows) != n_rows or any(
        np.asarray(x).ndim != 1 or len(x) > width for x in rows
    ):
        raise ValueError(
            f"word_ids must hold {n_rows} lists of up to {width} numbers or None."
        )
    mask = np.zeros(shape, bool)
    ends = {}
    for row, ids in enumerate(rows):
        end = 0
        for word, pieces in itertools.groupby(ids):
            start = end
            end = start + len(list(pieces))
            mask[row, start] = word is not None and word >= 0
            ends[row, start] = end
    return mask, ends


def _context_of_words(words: object, packing: Packing) -> Context:
    """Check the user's words, and lay out their fields like the packed scores."""
    if words is None:
        raise ValueError("A rule reads the words, so pass them as words=.")
    sentences = as_sentences(words, "words", allow_empty=True)
    mask = packing.mask
    if len(sentences) != len(mask):
        raise ValueError(
            f"words has {len(sentences)} sentences, but scores has {len(mask)}."
        )
    for row, length in enumerate(mask.sum(1)):
        n_words = len(sentences[row])
        if n_words != length:
            raise ValueError(
                f"words[{row}] has {n_words} words, for {length} positions that are not "
                "skipped."
            )
    return Context(fields_of(sentences), packing.numbers)
