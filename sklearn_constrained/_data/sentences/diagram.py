"""Draw a dependency tree as an SVG arc diagram."""

import html
import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from sklearn_constrained._utils.markup import printable


class _Tree(Protocol):
    """What a picture shows of a `Tree`."""

    @property
    def heads(self) -> Sequence[int | None]: ...

    @property
    def relations(self) -> Sequence[str | None] | None: ...


_WORD_SIZE = 15
_LABEL_SIZE = 11
_LEVEL_HEIGHT = 24
_MARGIN = 12
_LONGEST_TEXT = 40
_INK = "#222"
_WRONG = "#c2352b"
_GOLD = "#1a7f4b"

# An arc: the dependent, its head, its relation and its colour. Words count from 1.
_Arc = tuple[int, int, str, str]


class ArcDiagram:
    """The result of :meth:`Tree.draw`, which a notebook shows as a picture.

    Attributes
    ----------
    svg : str
        The picture, ready to be written to a file.
    """

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def _repr_svg_(self) -> str:
        return self.svg


def draw(tree: _Tree, words: Sequence[object], gold: _Tree | None) -> ArcDiagram:
    """Put the tree's arcs above the words, and the gold arcs that it misses below."""
    above = _arcs(tree, _INK)
    below = []
    if gold is not None:
        gold_arcs = {arc[0]: arc for arc in _arcs(gold, _GOLD)}
        for i, arc in enumerate(above):
            word, head, relation, _ = arc
            gold_arc = gold_arcs.get(word, arc)
            _, gold_head, gold_relation, _ = gold_arc
            is_mislabelled = relation and gold_relation and relation != gold_relation
            if head != gold_head or is_mislabelled:
                above[i] = word, head, relation, _WRONG
                below.append(gold_arc)
    texts = list(map(str, words))
    centres, width = _place(texts, above + below)
    levels_above = _levels(above)
    levels_below = _levels(below)
    baseline = _MARGIN + _LEVEL_HEIGHT * max(levels_above, default=0) + _WORD_SIZE + 4
    height = baseline + _LEVEL_HEIGHT * max(levels_below, default=0) + _MARGIN + 8

    lines = []
    labels = []
    sides = (
        (above, levels_above, baseline - _WORD_SIZE - 2, -1),
        (below, levels_below, baseline + 8, 1),
    )
    for arcs, levels, foot, outward in sides:
        for (word, head, relation, colour), level in zip(arcs, levels, strict=True):
            end = centres[word - 1]
            top = foot + outward * _LEVEL_HEIGHT * level
            start = centres[head - 1] if head else end
            # Arcs leave a head beside the arrow that enters it.
            start += 6 * ((end > start) - (end < start))
            route = (
                f"M{start:.1f} {foot}V{top}H{end:.1f}" if head else f"M{end:.1f} {top}"
            )
            lines.append(
                f'<path d="{route}V{foot}" fill="none" stroke="{colour}" '
                'stroke-linejoin="round"/>'
                f'<path d="M{end:.1f} {foot}l-3.5 {7 * outward}h7z" fill="{colour}"/>'
            )
            labels.append(
                _text(relation, (start + end) / 2, top + 4, _LABEL_SIZE, colour)
            )
    labels += [
        _text(t, x, baseline, _WORD_SIZE, _INK)
        for t, x in zip(texts, centres, strict=True)
    ]
    return ArcDiagram(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-family="sans-serif" text-anchor="middle">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(lines + labels)}</svg>'
    )


def _arcs(tree: _Tree, colour: str) -> list[_Arc]:
    n_words = len(tree.heads)
    arcs = []
    for word, head in enumerate(tree.heads, start=1):
        if head is None:
            continue
        if not 0 <= head <= n_words:
            raise ValueError(f"Word {word} has head {head}, outside 0 to {n_words}.")
        relation = tree.relations[word - 1] if tree.relations else None
        arcs.append((word, head, relation or "", colour))
    return arcs


def _shortest_first(arcs: list[_Arc]) -> list[_Arc]:
    """Sort the arcs between two words by their length, and leave out the root's."""
    between = [arc for arc in arcs if arc[1]]
    return sorted(between, key=lambda arc: abs(arc[0] - arc[1]))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _width(text: str, size: int) -> float:
    """Estimate the width of a text, generously, since the viewer chooses the font."""
    return size * sum(map(_character_width, _shortened(text)))


def _character_width(character: str) -> float:
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@":
        return 1
    return 0.72 if character.isupper() else 0.6


def _place(words: list[str], arcs: list[_Arc]) -> tuple[list[float], float]:
    """Return the middle of each word and the total width. Labels fit inside their arcs."""
    half = [_width(word, _WORD_SIZE) / 2 for word in words]
    for word, head, relation, _ in arcs:
        if head == 0:
            half[word - 1] = max(half[word - 1], _width(relation, _LABEL_SIZE) / 2)
    gaps = [a + b + 18 for a, b in itertools.pairwise([0, *half, 0])]
    for word, head, relation, _ in _shortest_first(arcs):
        first, last = sorted((word, head))
        lacking = _width(relation, _LABEL_SIZE) + 22 - sum(gaps[first:last])
        gaps[first] += max(lacking, 0)
    *centres, width = itertools.accumulate(gaps)
    directions = Counter(map(unicodedata.bidirectional, "".join(words)))
    if directions["R"] + directions["AL"] > directions["L"]:
        centres = [width - x for x in centres]
    return centres, width


def _levels(arcs: list[_Arc]) -> list[int]:
    """Lift each arc above the shorter ones that it overlaps, and the root's above all."""
    levels: dict[int, int] = {}
    highest: dict[int, int] = {}
    for word, head, _, _ in _shortest_first(arcs):
        gaps = range(*sorted((word, head)))
        level = 1 + max((highest.get(gap, 0) for gap in gaps), default=0)
        levels[word] = level
        highest |= dict.fromkeys(gaps, level)
    top = max(levels.values(), default=0) + 1
    return [levels.get(word, top) for word, _, _, _ in arcs]


def _text(text: str, x: float, y: float, size: int, colour: str) -> str:
    shown = html.escape(printable(_shortened(text)))
    # A white outline keeps a label readable on top of a line.
    return (
        f'<text x="{x:.1f}" y="{y}" font-size="{size}" fill="{colour}" stroke="white" '
        f'stroke-width="5" stroke-linejoin="round" paint-order="stroke" '
        f'style="unicode-bidi:plaintext">{shown}</text>'
    )
