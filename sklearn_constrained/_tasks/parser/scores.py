"""Attachment scores of dependency trees."""

from collections.abc import Iterable
from typing import NamedTuple

from sklearn.metrics import make_scorer

from sklearn_constrained._data.sentences.tree import Tree, as_tree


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


def attachment_scores(
    y_true: Iterable[object], y_pred: Iterable[object]
) -> AttachmentScores:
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
    n_words = 0
    n_attached = 0
    n_labelled = 0
    for i, item in enumerate(y_true):
        if item is None:
            continue
        gold = as_tree(item, f"y_true[{i}]")
        guess = as_tree(y_pred[i], f"y_pred[{i}]")
        if len(gold) != len(guess):
            raise ValueError(
                f"y_true[{i}] has {len(gold)} words, but y_pred[{i}] has {len(guess)}."
            )
        for word, head in enumerate(gold.heads):
            if head is None:
                continue
            n_words += 1
            if head == guess.heads[word]:
                n_attached += 1
                wanted = _relation_type(gold, word)
                n_labelled += wanted is None or wanted == (
                    _relation_type(guess, word) or ""
                )
    if not n_words:
        raise ValueError("y_true has no tree to score.")
    return AttachmentScores(n_attached / n_words, n_labelled / n_words)


def _relation_type(tree: Tree, word: int) -> str | None:
    """Return a word's relation without its subtype, or None if it is unknown."""
    relation = tree.relations[word] if tree.relations else None
    return relation and relation.partition(":")[0]


def uas_score(y_true: Iterable[object], y_pred: Iterable[object]) -> float:
    """Return the ``uas`` of :func:`attachment_scores`."""
    return attachment_scores(y_true, y_pred).uas


def las_score(y_true: Iterable[object], y_pred: Iterable[object]) -> float:
    """Return the ``las`` of :func:`attachment_scores`."""
    return attachment_scores(y_true, y_pred).las


uas_scorer = make_scorer(uas_score)
las_scorer = make_scorer(las_score)
