"""Tags that mark spans, such as B-PER: their spellings and their schemes."""

import itertools
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from sklearn_constrained._core.rules.labels import LabelIndex

# Whatever its spelling, a tag is O, or it begins, is inside, ends or alone is a span.
_POSITIONS = {
    "B": "B",
    "I": "I",
    "M": "I",
    "E": "E",
    "L": "E",
    "S": "S",
    "U": "S",
    "W": "S",
}
# The positions of tags that begin a span, go on with one, let one go on, and end one.
BEGINS = "BS"
CONTINUES = "IE"
OPENS = "BI"
CLOSES = "ES"
_SPELLINGS = (
    re.compile(r"(?is)(?P<position>[BIMELSUW])(?:[-_:.](?P<role>.*))?"),
    re.compile(r"(?is)(?:(?P<role>.*)[-_:.])?(?P<position>[BIMELSUW])"),
)
_FIELD_NAME = re.compile(r"^\w{2,}=")
# Labels for padding, for special tokens and for a word's later pieces.
_PADDING = re.compile(r"\[\w+\]|</?\w+>|X|_|(?i:pad)")
# Fewer spans than this cannot show that data are in IOB1, and not just noisy.
_ENOUGH_SPANS = 3

# A tag's position and its role.
TagPart = tuple[str, str]
OUTSIDE: TagPart = ("O", "")
# The part of each tag, or None for a stray one that marks no span.
TagParts = Mapping[Hashable, TagPart | None]


class Scheme(NamedTuple):
    positions: str
    # Whether every span has a tag of its own at its first word, and at its last.
    marks_starts: bool
    marks_ends: bool


SCHEMES = {
    "IOB2": Scheme("BI", marks_starts=True, marks_ends=False),
    "IOB1": Scheme("BI", marks_starts=False, marks_ends=False),
    "IO": Scheme("I", marks_starts=False, marks_ends=False),
    "IOE2": Scheme("IE", marks_starts=False, marks_ends=True),
    "IOBES": Scheme("BIES", marks_starts=True, marks_ends=True),
}
_OTHER_NAMES = {
    "BIO2": "IOB2",
    "BIO1": "IOB1",
    "IOE": "IOE2",
    "IOB": "BIO",
} | dict.fromkeys(
    ["BIOES", "BIOUL", "BILOU", "BILUO", "BMES", "BMESO", "BMEWO", "BIES"], "IOBES"
)


def scheme_named(name: object) -> str:
    """Return a key of SCHEMES, "BIO" for any of IOB2, IOB1 and IO, or "AUTO"."""
    key = str(name).upper()
    key = _OTHER_NAMES.get(key, key)
    if key not in (*SCHEMES, "BIO", "AUTO"):
        names = ["auto", "BIO", *SCHEMES, *_OTHER_NAMES]
        raise ValueError(f"scheme must be one of {names}, got {name!r}.")
    return key


def split_tags(tags: Iterable[Hashable]) -> TagParts:
    """Split each tag, in the spelling that most of them have; None for a stray one."""
    distinct = dict.fromkeys(tags)
    readings = [{tag: _split(tag, x) for tag in distinct} for x in _SPELLINGS]
    return min(readings, key=_count_strays)


def _split(tag: Hashable, spelling: re.Pattern[str]) -> TagPart | None:
    if not isinstance(tag, str):
        return None
    # A column of attributes puts the name of its field before each tag.
    tag = _FIELD_NAME.sub("", tag)
    if tag in ("O", "o"):
        return OUTSIDE
    match = spelling.fullmatch(tag)
    if not match:
        return None
    return _POSITIONS.get(match["position"].upper(), "O"), match["role"] or ""


def _count_strays(parts: TagParts) -> int:
    return list(parts.values()).count(None)


def mark_spans(parts: TagParts) -> bool:
    """Tell a set of span tags, perhaps with a few strays, from plain tags."""
    inside = [part for part in parts.values() if part not in (None, OUTSIDE)]
    n_strays = _count_strays(parts)
    if any(role for _, role in inside):
        return n_strays < len(parts) - n_strays
    # Single letters could be anything, such as the sizes S, M and L.
    positions = {part[0] for part in parts.values() if part}
    if "B" in positions and not positions.isdisjoint(CONTINUES):
        return n_strays < len(inside)
    return bool(inside) and "O" in positions and not n_strays


def find_scheme(parts: TagParts, sentences: Iterable[Sequence[Hashable]] = ()) -> str:
    """Name the scheme of some span tags. Only sentences can tell IOB1 from IOB2."""
    positions = {part[0] for part in parts.values() if part}
    if positions & set(CLOSES):
        return "IOBES" if positions & set(BEGINS) else "IOE2"
    if "B" not in positions:
        return "IO"
    n_for_iob1 = 0
    n_for_iob2 = 0
    for tags in sentences:
        for before, tag in itertools.pairwise(["O", *tags]):
            if before is not None and tag is not None:
                position, role = parts.get(tag) or OUTSIDE
                if not _joins(parts.get(before) or OUTSIDE, ("I", role)):
                    n_for_iob1 += position == "I"
                    n_for_iob2 += position == "B"
    return "IOB1" if n_for_iob1 >= max(_ENOUGH_SPANS, 2 * n_for_iob2) else "IOB2"


def index_of_tags(tags: list[Hashable]) -> LabelIndex:
    """Index another model's tags, with the scheme and the padding that their names show."""
    padding = {tag for tag in tags if _PADDING.fullmatch(str(tag))}
    parts = split_tags(tag for tag in tags if tag not in padding)
    outputs: dict[Hashable, list[Hashable]] = {None: tags}
    if not mark_spans(parts):
        return LabelIndex(outputs, exclusive=True)
    # Only in IOB1 can a span do without a tag that begins it.
    found = set(filter(None, parts.values()))
    lacks_b = any(at == "I" and ("B", role) not in found for at, role in found)
    is_iob1 = lacks_b and find_scheme(parts) == "IOB2"
    return LabelIndex(
        outputs,
        exclusive=True,
        schemes={None: "IOB1"} if is_iob1 else None,
        padding=padding,
    )


def is_sure_of_io(parts: TagParts, sentences: Iterable[Sequence[Hashable]]) -> bool:
    """Tell whether there are enough spans to know that B- tags are not merely absent."""
    return sum(len(spans_in(tags, parts)) for tags in sentences) >= _ENOUGH_SPANS


def spans_in(
    tags: Sequence[Hashable], parts: TagParts, strict: str | None = None
) -> list[tuple[str, int, int]]:
    """Return `spans_of` one sentence's tags. A stray or unknown one lies outside of any."""
    return spans_of([parts.get(tag) or OUTSIDE for tag in tags], strict)


def _joins(before: TagPart, after: TagPart) -> bool:
    """Tell whether two adjacent tags belong to one span."""
    return before[0] in OPENS and after[0] in CONTINUES and before[1] == after[1]


def spans_of(
    parts: Sequence[TagPart], strict: str | None = None
) -> list[tuple[str, int, int]]:
    """Return (role, first, last) of each span.

    As in conlleval, a stray I- tag begins a span. If `strict` names a scheme, spans that
    break it are left out.
    """
    spans = []
    first = 0
    for word, (part, following) in enumerate(itertools.pairwise([*parts, OUTSIDE])):
        if not _joins(part, following):
            if part != OUTSIDE and (
                not strict or _is_whole(parts, first, word, strict)
            ):
                spans.append((part[1], first, word))
            first = word + 1
    return spans


def _is_whole(parts: Sequence[TagPart], first: int, last: int, name: str) -> bool:
    """Tell whether a span has the tags that a scheme demands."""
    positions, marks_starts, marks_ends = SCHEMES[name]
    start, role = parts[first]
    end, _ = parts[last]
    if name == "IOB1" and start == "B":
        return first > 0 and _joins(parts[first - 1], ("I", role))
    return (
        all(at in positions for at, _ in parts[first : last + 1])
        and (start in BEGINS or not marks_starts)
        and (end in CLOSES or not marks_ends)
    )
