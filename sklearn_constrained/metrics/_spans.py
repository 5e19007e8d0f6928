"""Scores of tag sequences."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from sklearn.metrics import make_scorer

from ..constraints._tag_schemes import SCHEMES, spans_of, split_tag


def known_tags(
    y_true: Iterable[Any], y_pred: Iterable[Any], task: Hashable
) -> Iterator[tuple[int, list[Any], list[Any]]]:
    """Yield the position, gold and predicted tags of each sentence with a known tag."""
    y_true, y_pred = list(y_true), list(y_pred)
    if len(y_true) != len(y_pred):
        raise ValueError(
            f"Got gold tags for {len(y_true)} sentences, predicted for {len(y_pred)}."
        )
    is_scored = False
    for i, (gold, guess) in enumerate(zip(y_true, y_pred, strict=True)):
        if isinstance(guess, Mapping):
            task = next(iter(guess)) if task is None else task
            if task not in guess:
                raise ValueError(
                    f"y_pred[{i}] has no task {task!r}, only {list(guess)}."
                )
            guess = guess[task]
        if isinstance(gold, Mapping):
            gold = gold.get(next(iter(gold), None) if task is None else task)
        if isinstance(gold, str) or isinstance(guess, str):
            raise ValueError(
                f"Item {i} is a string. Give a list of tags for each sentence."
            )
        if gold is None or all(tag is None for tag in gold):
            continue
        if len(gold) != len(guess):
            raise ValueError(
                f"y_true[{i}] has {len(gold)} tags, but y_pred[{i}] has {len(guess)}."
            )
        is_scored = True
        yield i, list(gold), list(guess)
    if not is_scored:
        raise ValueError("y_true has no tag to score.")


def span_f1_score(
    y_true: Iterable[Any], y_pred: Iterable[Any], *, task: Hashable = None
) -> float:
    """Return the micro-averaged F1 of whole spans, as conlleval and seqeval do.

    Parameters
    ----------
    y_true, y_pred : iterable of lists of tags, or of dicts of such lists
        In BIO, BIOUL or IOBES. A stray ``I-`` tag begins a span. A word whose gold tag
        is None counts as ``O`` on both sides.
    task : str, default=None
        The key of the dicts. None means the first.

    Returns
    -------
    f1 : float
        From 0 to 1, and 0 if neither side has a span.

    Examples
    --------
    >>> span_f1_score([["B-PER", "I-PER", "B-LOC"]], [["B-PER", "O", "B-LOC"]])
    0.5
    """
    n_shared = n_spans = 0
    for i, gold, guess in known_tags(y_true, y_pred, task):
        sides = []
        for name, tags in (("y_true", gold), ("y_pred", guess)):
            tags = [
                "O" if g is None else tag for g, tag in zip(gold, tags, strict=True)
            ]
            if strays := [tag for tag in tags if split_tag(tag) is None]:
                raise ValueError(
                    f"{name}[{i}] has the tag {strays[0]!r}, which fits none of "
                    f"{list(SCHEMES)}."
                )
            sides.append(spans_of(tags))
        n_shared += len(sides[0] & sides[1])
        n_spans += len(sides[0]) + len(sides[1])
    return 2 * n_shared / n_spans if n_spans else 0.0


def word_accuracy(
    y_true: Iterable[Any], y_pred: Iterable[Any], task: Hashable
) -> float:
    hits = [
        wanted == tag
        for _, gold, guess in known_tags(y_true, y_pred, task)
        for wanted, tag in zip(gold, guess, strict=True)
        if wanted is not None
    ]
    return float(sum(hits) / len(hits))


span_f1_scorer = make_scorer(span_f1_score)
