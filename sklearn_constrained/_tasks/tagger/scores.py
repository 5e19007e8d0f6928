"""Scores of tag sequences."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sklearn_constrained._audit.any_model import stated
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    OUTSIDE,
    find_scheme,
    mark_spans,
    scheme_named,
    spans_of,
    split_tags,
)
from sklearn_constrained._utils.missing import IGNORED, is_missing
from sklearn_constrained._utils.names import abridged, names_by_number, plain


def _listed(items: Any) -> list[Any]:
    return items.tolist() if hasattr(items, "tolist") else list(map(plain, items))


def _is_unknown(tag: object) -> bool:
    return isinstance(tag, set | frozenset) or is_missing(tag) or tag == IGNORED


def _known_tags(
    y_true: Iterable[Any], y_pred: Iterable[Any], task: Hashable
) -> Iterator[tuple[int, list[Any], list[Any]]]:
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
        yield (
            i,
            [None if _is_unknown(gold[x]) else gold[x] for x in words],
            [guess[x] for x in words],
        )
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
    right: Counter[str]
    gold: Counter[str]
    predicted: Counter[str]

    def total(self) -> SpanScores:
        return SpanScores._of(*(counts.total() for counts in self))


def span_counts(
    y_true: Iterable[Any],
    y_pred: Iterable[Any],
    task: Hashable,
    label_names: object,
    strict: str | None,
    known_tags: Iterable[object] = (),
) -> SpanCounts:
    """Count spans by type. `known_tags` are a model's, whose strays its fit has reported."""
    rows = list(_known_tags(y_true, y_pred, task))
    if label_names is not None:
        names = names_by_number(label_names)
        rows = [
            (i, [names.get(x, x) for x in one], [names.get(x, x) for x in other])
            for i, one, other in rows
        ]
    rows = [
        (i, gold, ["O" if g is None else x for g, x in zip(gold, guess, strict=True)])
        for i, gold, guess in rows
    ]
    used = (
        tag for _, *sides in rows for side in sides for tag in side if tag is not None
    )
    parts = split_tags([*known_tags, *used])
    if strays := [
        tag for tag, part in parts.items() if part is None and tag not in known_tags
    ]:
        if not mark_spans(parts):
            i, gold, _ = next(row for row in rows if strays[0] in row[1] + row[2])
            hint = " Give the names of numbered tags as label_names." * isinstance(
                strays[0], int
            )
            name = "y_true" if strays[0] in gold else "y_pred"
            raise ValueError(
                f"{name}[{i}] has the tag {strays[0]!r}, which marks no span.{hint}"
            )
        warnings.warn(
            f"Most tags mark spans, but not {abridged(list(map(repr, strays)))}, "
            "which count as outside of any span.",
            stacklevel=3,
        )
    if strict is not None and (strict := scheme_named(strict)) in ("AUTO", "BIO"):
        in_gold = {
            tag: parts[tag] for _, gold, _ in rows for tag in gold if tag is not None
        }
        strict = find_scheme(in_gold, [gold for _, gold, _ in rows])
    counts = SpanCounts(Counter(), Counter(), Counter())
    for _, *sides in rows:
        wanted, found = (
            set(spans_of([parts.get(x) or OUTSIDE for x in side], strict))
            for side in sides
        )
        for counter, spans in zip(counts, (wanted & found, wanted, found), strict=True):
            counter.update(role for role, _, _ in spans)
    return counts


def span_f1_score(
    y_true: Iterable[Any],
    y_pred: Iterable[Any],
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
    return (
        span_counts(y_true, y_pred, task, label_names, scheme if strict else None)
        .total()
        .f1
    )


def span_report(
    y_true: Iterable[Any],
    y_pred: Iterable[Any],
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
    return {
        name: x._asdict()
        for name, x in (by_role | {"micro avg": counts.total()}).items()
    }


def word_accuracy(
    y_true: Iterable[Any], y_pred: Iterable[Any], task: Hashable
) -> float:
    hits = [
        wanted == tag
        for _, gold, guess in _known_tags(y_true, y_pred, task)
        for wanted, tag in zip(gold, guess, strict=True)
        if wanted is not None
    ]
    return float(sum(hits) / len(hits))


def span_f1_scorer(estimator: Any, X: Any, y: Any) -> float:
    """Score a tagger by :func:`span_f1_score`, with its own names for numbered tags."""
    predicted = estimator.predict(X)
    names = stated(estimator, "label_names")
    if isinstance(names, Mapping) and isinstance(
        first := next(iter(predicted)), Mapping
    ):
        names = names.get(next(iter(first)))
    return span_f1_score(y, predicted, label_names=names)
