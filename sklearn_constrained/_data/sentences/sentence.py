"""A sentence as a sequence of words with named fields."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, takewhile
from types import NoneType
from typing import Any, overload

from sklearn_constrained._utils.frames import is_frame

# The attribute of a spaCy token that fills each field.
SPACY_FIELDS = {
    "form": "text", "lemma": "lemma_", "upos": "pos_", "xpos": "tag_", "feats": "morph",
    "shape": "shape_",
}  # fmt: skip
_STANZA_FIELDS = {"form": "text", "start_char": "start_char", "end_char": "end_char"}
_ESCAPES = {" ": r"\s", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


class Sentence(Sequence[dict[str, Any]]):
    """Words with named fields, such as ``"form"`` and ``"upos"``.

    Indexing gives a copy of a word's fields as a dict. A sentence from
    :func:`read_conllu` also keeps its comments, multiword tokens and empty nodes for
    :func:`write_conllu`.

    Parameters
    ----------
    words : iterable of str, dict or token
        A string is short for ``{"form": string}``. So is any object with a ``text``.
        A token of spaCy also gives ``start_char``, ``end_char`` and ``shape``, and where it has
        them ``lemma``, ``upos``, ``xpos`` and ``feats``. Its ``misc`` holds its spacing.
        A word of Stanza gives its offsets.

    Examples
    --------
    >>> sentence = Sentence([{"form": "Dogs", "upos": "NOUN"}, "bark"])
    >>> sentence[0]
    {'form': 'Dogs', 'upos': 'NOUN'}
    >>> sentence.field("form")
    ('Dogs', 'bark')
    """

    # The columns of the CoNLL-U Plus file that it came from, if any.
    _declared_columns: tuple[str, ...] = ()

    def __init__(self, words: Iterable[Any]) -> None:
        if not isinstance(words, Iterable):
            # A sentence of Stanza keeps them in an attribute.
            words = getattr(words, "words", words)
        if isinstance(words, str | bytes | Mapping) or not isinstance(words, Iterable):
            raise TypeError(
                f"A sentence is a list of words, not {words!r:.60}. "
                "Split text into words first."
            )
        words = tuple(words)
        self._length = len(words)
        # Lines that are no word, each with the number of words that precede it.
        self._other_lines: tuple[tuple[int, str], ...] = ()
        # Columns take a fraction of the memory of a dict per word. None is "absent".
        self._columns: dict[str, tuple[object, ...]] = {"form": words}
        kinds = set(map(type, words))
        if kinds == {str}:
            return
        rows = words if kinds == {dict} else list(map(_fields_of, words, count(1)))
        names = dict.fromkeys(chain.from_iterable(rows))
        self._columns = {name: tuple([row.get(name) for row in rows]) for name in names}

    @classmethod
    def _from_columns(
        cls,
        columns: Mapping[str, Sequence[object]],
        other_lines: Iterable[tuple[int, str]] = (),
    ) -> "Sentence":
        sentence = cls(())
        sentence._columns = {name: tuple(values) for name, values in columns.items()}
        sentence._length = len(next(iter(columns.values())))
        sentence._other_lines = tuple(other_lines)
        return sentence

    def field(self, name: str) -> tuple[Any, ...]:
        """Return one field of all words; raise KeyError if a word lacks it."""
        values = self._columns.get(name, (None,) * self._length)
        # Arrays among the values cannot be compared with None.
        kinds = list(map(type, values))
        if NoneType in kinds:
            word = kinds.index(NoneType)
            raise KeyError(
                f"word {word + 1} has no field {name!r}, only {list(self[word])}"
            )
        return values

    def with_fields(self, **fields: Sequence[object]) -> "Sentence":
        """Return a copy in which each keyword is a field, with a value for each word."""
        for name, values in fields.items():
            if len(values) != len(self):
                raise ValueError(
                    f"{name} has {len(values)} values for {len(self)} words."
                )
        sentence = copy.copy(self)
        sentence._columns = self._columns | {k: tuple(v) for k, v in fields.items()}
        return sentence

    @property
    def metadata(self) -> dict[str, str]:
        """The comments of the form ``# key = value``, such as ``sent_id``."""
        comments = (line[1:] for _, line in self._other_lines if line[0] == "#")
        parts = (comment.partition("=") for comment in comments)
        return {key.strip(): value.strip() for key, equals, value in parts if equals}

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> object:
        positions = range(self._length)[index]
        if isinstance(positions, range):
            return [self[position] for position in positions]
        fields = ((name, values[positions]) for name, values in self._columns.items())
        return {name: value for name, value in fields if value is not None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sentence) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Sentence({[word.get('form', word) for word in self]})"


def spaces_after(token: object) -> list[Any]:
    """List the tokens that spaCy has made of the line breaks and further spaces after one."""
    doc = getattr(token, "doc", ())
    later = (doc[i] for i in range(getattr(token, "i", 0) + 1, len(doc)))
    return list(takewhile(lambda x: x.is_space, later))


def _spacing_after(token: object) -> str:
    """Say in the words of CoNLL-U what follows a token of spaCy, unless it is one space."""
    blanks = (x.text_with_ws for x in spaces_after(token))
    gap = getattr(token, "whitespace_", " ") + "".join(blanks)
    if gap == " ":
        return ""
    escaped = (_ESCAPES.get(x, f"\\u{ord(x):04X}") for x in gap)
    return f"SpacesAfter={''.join(escaped)}" if gap else "SpaceAfter=No"


def _fields_of(word: object, number: int) -> Mapping[str, object]:
    if hasattr(word, "idx") and hasattr(word, "text"):
        fields = {name: str(getattr(word, x, "")) for name, x in SPACY_FIELDS.items()}
        place = {"start_char": word.idx, "end_char": word.idx + len(word.text)}
        fields["misc"] = _spacing_after(word)
        # spaCy leaves empty what no component of its pipeline has set.
        return {name: text for name, text in fields.items() if text} | place
    if getattr(word, "start_char", None) is not None:
        return {name: getattr(word, x) for name, x in _STANZA_FIELDS.items()}
    word = getattr(word, "text", word)
    if isinstance(word, str):
        return {"form": word}
    if not isinstance(word, Mapping):
        raise TypeError(f"Word {number} is {word!r}, not a string or a dict.")
    return word


def as_sentences(X: object, name: str, *, allow_empty: bool = False) -> list[Sentence]:
    """Convert each item of `X`; an error names the item as `name[i]`."""
    if (
        is_frame(X)
        or isinstance(X, str | bytes | Mapping)
        or not isinstance(X, Iterable)
    ):
        raise ValueError(f"{name} must be a list of sentences, not {type(X).__name__}.")
    sentences = []
    for position, words in enumerate(X):
        try:
            sentence = words if isinstance(words, Sentence) else Sentence(words)
        except TypeError as error:
            raise ValueError(f"{name}[{position}]: {error}") from None
        if not sentence and not allow_empty:
            raise ValueError(f"{name}[{position}] is an empty sentence.")
        sentences.append(sentence)
    return sentences


def read_field(
    sentences: Sequence[Sentence],
    field: str,
    name: str,
    rows: Iterable[int] | None = None,
) -> list[object]:
    """Return a field of all words, end to end; an error names the sentence."""
    values: list[object] = []
    for row in range(len(sentences)) if rows is None else rows:
        try:
            values += sentences[row].field(field)
        except KeyError as error:
            raise ValueError(f"{name}[{row}]: {error.args[0]}.") from None
    return values
