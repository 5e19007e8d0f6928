"""Attachment scores of dependency trees."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sklearn.metrics import make_scorer

from sklearn_constrained._data.sentences.tree import as_tree


class AttachmentScores(NamedTuple):
    """The result of :func:`attachment_scores`.

    Attributes
    ----------
    uas : float
        The share of words with the right head.
    las : float
        The share with the right head and relation. Where the gold relation is unknown,
        the head alone counts.
    """

    uas: float
    las: float


def attachment_scores(y_true: Iterable[Any], y_pred: Iterable[Any]) -> AttachmentScores:
    """Score trees as the official Universal Dependencies scorer does.

    Punctuation counts, and subtypes of relations (the ``:poss`` of ``nmod:poss``) do
    not.

    Parameters
    ----------
    y_true, y_pred : iterable of Tree or of lists of heads
        Sentences and words whose gold tree or head is None are skipped.

    Returns
    -------
    scores : AttachmentScores
        With ``uas`` and ``las``, from 0 to 1.

    Examples
    --------
    >>> from sklearn_constrained.datasets import Tree
    >>> gold = Tree([2, 0], ["nsubj", "root"])
    >>> attachment_scores([gold], [Tree([2, 0], ["obj", "root"])])
    AttachmentScores(uas=1.0, las=0.5)
    """
    y_true = list(y_true)
    y_pred = list(y_pred)
    if len(y_true) != len(y_pred):
        raise ValueError(
            f"Got {len(y_true)} gold trees but {len(y_pred)} predicted ones."
        )
    n_words = n_attached = n_labelled = 0
    for i, pair in enumerate(zip(y_true, y_pred, strict=True)):
        if pair[0] is None:
            continue
        gold = as_tree(pair[0], f"y_true[{i}]")
        guess = as_tree(pair[1], f"y_pred[{i}]")
        if len(gold) != len(guess):
            raise ValueError(
                f"y_true[{i}] has {len(gold)} words, but y_pred[{i}] has {len(guess)}."
            )
        right = list(map(_same_head, gold.heads, guess.heads))
        n_words += len(gold) - gold.heads.count(None)
        n_attached += sum(right)
        if gold.relations:
            same = map(
                _same_type, gold.relations, guess.relations or [None] * len(guess)
            )
            right = list(map(min, right, same))
        n_labelled += sum(right)
    if not n_words:
        raise ValueError("y_true has no tree to score.")
    return AttachmentScores(n_attached / n_words, n_labelled / n_words)


def _same_head(gold: int | None, guess: int | None) -> bool:
    return gold is not None and gold == guess


def _same_type(gold: str | None, guess: str | None) -> bool:
    return gold is None or gold.partition(":")[0] == (guess or "").partition(":")[0]


def uas_score(y_true: Iterable[Any], y_pred: Iterable[Any]) -> float:
    """Return the ``uas`` of :func:`attachment_scores`."""
    return attachment_scores(y_true, y_pred).uas


def las_score(y_true: Iterable[Any], y_pred: Iterable[Any]) -> float:
    """Return the ``las`` of :func:`attachment_scores`."""
    return attachment_scores(y_true, y_pred).las


uas_scorer = make_scorer(uas_score)
las_scorer = make_scorer(las_score)
