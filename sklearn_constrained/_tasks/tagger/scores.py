"""Scores of tag sequences."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sklearn_constrained._audit.any_model import stated
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    find_scheme,
    mark_spans,
    scheme_named,
    spans_in,
    split_tags,
)
from sklearn_constrained._utils.missing import IGNORED, is_missing
from sklearn_constrained._utils.names import abridged, names_by_number, plain


def _listed(items: Any) -> list[Any]:
    """Turn any sequence, array or tensor into a list of Python's own values."""
    return items.tolist() if hasattr(items, "tolist") else list(map(plain, items))


def _is_unknown(tag: object) -> bool:
    return isinstance(tag, set | frozenset) or is_missing(tag) or tag == IGNORED


def _known_tags(
    y_true: Iterable[object], y_pred: Iterable[object], task: Hashable
) -> Iterator[tuple[int, list[Hashable], list[Hashable]]]:
    """Yield the position, gold and predicted tags of each sentence with a known tag."""
    y_true = _listed(y_true)
    y_pred = _listed(y_pred)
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
        gold = _listed(() if gold is None else gold)
        guess = _listed(guess)
        if all(map(_is_unknown, gold)):
            continue
        if len(gold) != len(guess):
            raise ValueError(
                f"y_true[{i}] has {len(gold)} tags, but y_pred[{i}] has {len(guess)}."
            )
        is_scored = True
        # A subword or padding is no word at all, so it does not split a span.
        words = [word for word, tag in enumerate(gold) if tag != IGNORED]
        known = [None if _is_unknown(gold[word]) else gold[word] for word in words]
        yield i, known, [guess[word] for word in words]
    if not is_scored:
        raise ValueError("y_true has no tag to score.")


class SpanScores(NamedTuple):
    """The scores of one type of span, or of all. `support` counts its gold spans."""

    precision: float
    recall: float
    f1: float
    support: int

    @classmethod
    def _of(cls, n_right: int, n_gold: int, n_predicted: int) -> "SpanScores":
        f1 = 2 * n_right / max(n_gold + n_predicted, 1)
        return cls(n_right / max(n_predicted, 1), n_right / max(n_gold, 1), f1, n_gold)


class SpanCounts(NamedTuple):
    """The numbers of right, gold and predicted spans of each type."""

    right: Counter[str]
    gold: Counter[str]
    predicted: Counter[str]

    def total(self) -> SpanScores:
        return SpanScores._of(*(counts.total() for counts in self))


def span_counts(
    y_true: Iterable[object],
    y_pred: Iterable[object],
    task: Hashable,
    label_names: object,
    strict: str | None,
    known_tags: Iterable[Hashable] = (),
) -> SpanCounts:
    """Count spans by type. `known_tags` are a model's, whose strays its fit has reported."""
    names: dict[Hashable, Hashable] = {}
    if label_names is not None:
        names.update(names_by_number(label_names).items())
    rows = []
    used = []
    for i, gold, guess in _known_tags(y_true, y_pred, task):
        gold = [names.get(tag, tag) for tag in gold]
        pairs = zip(gold, guess, strict=True)
        guess = [
            "O" if wanted is None else names.get(tag, tag) for wanted, tag in pairs
        ]
        rows.append((i, gold, guess))
        used += [tag for tag in gold + guess if tag is not None]
    parts = split_tags([*known_tags, *used])
    strays = [
        tag for tag, part in parts.items() if part is None and tag not in known_tags
    ]
    if strays and not mark_spans(parts):
        stray = strays[0]
        i, gold = next((i, gold) for i, gold, guess in rows if stray in gold + guess)
        name = "y_true" if stray in gold else "y_pred"
        hint = (
            " Give the names of numbered tags as label_names."
            if isinstance(stray, int)
            else ""
        )
        raise ValueError(
            f"{name}[{i}] has the tag {stray!r}, which marks no span.{hint}"
        )
    if strays:
        warnings.warn(
            f"Most tags mark spans, but not {abridged(list(map(repr, strays)))}, "
            "which count as outside of any span.",
            stacklevel=3,
        )
    scheme = None if strict is None else scheme_named(strict)
    if scheme in ("AUTO", "BIO"):
        sentences = [gold for _, gold, _ in rows]
        in_gold = {tag: parts.get(tag) for gold in sentences for tag in gold}
        scheme = find_scheme(in_gold, sentences)
    counts = SpanCounts(Counter(), Counter(), Counter())
    for _, gold, guess in rows:
        true = set(spans_in(gold, parts, scheme))
        found = set(spans_in(guess, parts, scheme))
        for counter, spans in zip(counts, (true & found, true, found), strict=True):
            counter.update(role for role, _, _ in spans)
    return counts


def span_f1_score(
    y_true: Iterable[object],
    y_pred: Iterable[object],
    *,
    task: Hashable = None,
    strict: bool = False,
    scheme: str = "auto",
    label_names: object = None,
) -> float:
    """Return the micro-averaged F1 of whole spans, as conlleval and seqeval do.

    Parameters
    ----------
    y_true, y_pred : iterable of lists of tags, or of dicts of such lists
        In any scheme of :class:`~sklearn_constrained.constraints.ValidTransitions`, spelt
        like ``B-PER``, ``b_per`` or ``PER-B``. A word whose gold tag is None or a set
        counts as ``O`` on both sides, and a position with -100 is left out.
    task : str, default=None
        The key of the dicts. None means the first.
    strict : bool, default=False
        Whether a span that breaks the scheme is left out. If not, a stray ``I-`` tag
        begins a span.
    scheme : str, default="auto"
        The scheme for `strict`. By default that of `y_true`.
    label_names : list or dict, default=None
        The name of each tag, if tags are numbers. A dict may be either way round.

    Returns
    -------
    f1 : float
        From 0 to 1, and 0 if neither side has a span.

    Examples
    --------
    >>> span_f1_score([["B-PER", "I-PER", "B-LOC"]], [["B-PER", "O", "B-LOC"]])
    0.5
    """
    counts = span_counts(y_true, y_pred, task, label_names, scheme if strict else None)
    return counts.total().f1


def span_report(
    y_true: Iterable[object],
    y_pred: Iterable[object],
    *,
    task: Hashable = None,
    strict: bool = False,
    scheme: str = "auto",
    label_names: object = None,
) -> dict[str, dict[str, float]]:
    """Return the precision, recall and F1 of each type of span.

    Parameters
    ----------
    y_true, y_pred, task, strict, scheme, label_names
        As in :func:`span_f1_score`.

    Returns
    -------
    report : dict
        From each type, and from ``"micro avg"``, to its ``precision``, ``recall``, ``f1``
        and ``support``. ``pandas.DataFrame(report).T`` makes a table of it.

    Examples
    --------
    >>> span_report([["B-PER", "B-LOC"]], [["B-PER", "B-PER"]])["PER"]
    {'precision': 0.5, 'recall': 1.0, 'f1': 0.666..., 'support': 1}
    """
    counts = span_counts(y_true, y_pred, task, label_names, scheme if strict else None)
    roles = sorted(counts.gold | counts.predicted)
    by_role = {role: SpanScores._of(*(x[role] for x in counts)) for role in roles}
    by_role["micro avg"] = counts.total()
    return {name: scores._asdict() for name, scores in by_role.items()}


def word_accuracy(
    y_true: Iterable[object], y_pred: Iterable[object], task: Hashable
) -> float:
    """Return the share of words with a known gold tag that got that tag."""
    hits = [
        wanted == tag
        for _, gold, guess in _known_tags(y_true, y_pred, task)
        for wanted, tag in zip(gold, guess, strict=True)
        if wanted is not None
    ]
    return float(sum(hits) / len(hits))


def span_f1_scorer(estimator: Any, X: object, y: Iterable[object]) -> float:
    """Score a tagger by :func:`span_f1_score`, with its own names for numbered tags."""
    predicted = estimator.predict(X)
    names = stated(estimator, "label_names")
    if isinstance(names, Mapping):
        first = next(iter(predicted))
        if isinstance(first, Mapping):
            names = names.get(next(iter(first)))
    return span_f1_score(y, predicted, label_names=names)
