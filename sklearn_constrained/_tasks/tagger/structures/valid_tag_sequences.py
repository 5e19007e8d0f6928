"""The valid tag sequences, for any tagger's scores."""

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.packing import Packing
from sklearn_constrained._core.structures.public_structure import (
    RestrictedStructure,
    as_tensor,
    check_scores,
    checked_mask,
)
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._core.structures.valid_outputs import (
    ValidOutputs,
    bind_enforceable,
)
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.sentences.encoded import fields_of
from sklearn_constrained._data.sentences.sentence import as_sentences
from sklearn_constrained._methods.hinge import unit_cost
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
        self._labels = labels = index_of_tags(self.label_names)
        rules = bind_enforceable(self.constraints, labels, "word", is_new=True)
        self._valid = ValidOutputs(Tags(labels), rules)
        self._valid.refuse_unenforced()
        self._is_padding = np.array([x in labels.padding for x in self.label_names])

    def _check_summable(self) -> None:
        if self._valid.unsummed:
            raise ValueError(
                f"Sequences cannot be summed over under {abridged(self._valid.unsummed)}. "
                f"argmax, top_k and hinge_loss work."
            )

    def _checked_cost(self, cost: object, bound: Any) -> float | np.ndarray:
        return unit_cost(cost, self.label_names)

    def spans(
        self,
        scores: object,
        mask: object = None,
        *,
        words: Any = None,
        word_ids: Any = None,
    ) -> list[list[Span]]:
        """List each sentence's best spans, as tuples ``(label, start, end, probability)``.

        A span has the positions from `start` up to, but without, `end`. In place of a
        `mask`, `word_ids` takes each sentence's ``word_ids`` from a tokenizer. A word then has
        the tag of its first piece, and a span covers all pieces of its last word.
        """
        if not (tags := TaskTags(self._labels, None, None)).has_scheme:
            raise ValueError("spans needs tags that mark spans, such as B-PER.")
        self._check_summable()
        if word_ids is not None:
            if mask is not None:
                raise ValueError("Pass either mask or word_ids.")
            mask, ends = _pieces(word_ids, tuple(as_tensor(scores).shape[:2]))
        bound = self._bind(scores, None, mask, words=words)
        packing = bound.packing
        codes = bound.choices(self.time_limit)
        found = find_spans(tags, codes, packing.lengths)
        results: list[list[Span]] = [[] for _ in packing.mask]
        for (i, label, first, last), p in zip(
            found, confidences(tags, bound.valid, codes, found), strict=True
        ):
            start, end = packing.positions[i, [first, last]].tolist()
            row = packing.rows[i]
            end = end + 1 if word_ids is None else ends[row][end]
            results[row].append(Span(label, start, end, p))
        return results

    def _bind(
        self, scores: object, y: object, mask: object = None, *, words: object = None
    ) -> BoundSentences:
        tensor = as_tensor(scores)
        n_tags = len(self._labels)
        if tensor.ndim != 3 or tensor.shape[2] != n_tags:
            raise ValueError(
                f"scores must have the shape (sentences, positions, {n_tags}), got "
                f"{tuple(tensor.shape)}."
            )
        is_kept = checked_mask(mask, tuple(tensor.shape[:2]))
        gold = None
        if y is not None:
            gold = checked_gold(y, is_kept, n_tags)
            is_kept = (
                is_kept
                & (gold != IGNORED)
                & ~np.isin(gold, np.flatnonzero(self._is_padding))
            )
        packing = Packing(is_kept)
        packed = packing.packed(tensor)
        if packed.numel() and not packed.max().item() < np.inf:
            check_scores(packing.by_position(packed, 0))
        if self._is_padding.any():
            is_padding = torch.from_numpy(self._is_padding).to(packed.device)
            packed = packed.masked_fill(is_padding, -torch.inf)
        evidence = Evidence(None, packing.lengths, self._facts(words, packing))
        ((chain, _),) = self._valid.structure.independent_factors()
        valid = Distribution(chain, packed, evidence)
        return BoundSentences(valid, "valid sequence", packing, gold)

    def _facts(self, words: object, packing: Packing) -> dict[Hashable, np.ndarray]:
        if not self._valid.conditions or not len(packing.rows):
            return {}
        if words is None:
            raise ValueError("A rule reads the words, so pass them as words=.")
        return self._valid.facts(context_of_words(words, packing))


def _pieces(
    word_ids: Any, shape: tuple[int, ...]
) -> tuple[np.ndarray, list[dict[int, int]]]:
    """Mark each word's first piece, and tell for each where its word ends."""
    rows = word_ids.tolist() if hasattr(word_ids, "tolist") else list(word_ids)
    if len(rows) != shape[0] or any(np.ndim(x) != 1 or len(x) > shape[1] for x in rows):
        raise ValueError(
            f"word_ids must hold {shape[0]} lists of up to {shape[1]} numbers or None."
        )
    mask = np.zeros(shape, bool)
    ends = [dict[int, int]() for _ in rows]
    for row, ids in enumerate(rows):
        end = 0
        for word, pieces in itertools.groupby(ids):
            start = end
            end = end + len(list(pieces))
            mask[row, start] = word is not None and word >= 0
            ends[row][start] = end
    return mask, ends


def context_of_words(words: object, packing: Packing) -> Context:
    sentences = as_sentences(words, "words", allow_empty=True)
    lengths = packing.mask.sum(1)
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
