"""The dependency tree of a sentence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from sklearn_constrained._data.sentences.diagram import ArcDiagram, draw
from sklearn_constrained._data.sentences.sentence import (
    SPACY_FIELDS,
    Sentence,
    spaces_after,
)


@dataclass(frozen=True, init=False)
class Tree:
    """The head of each word and, optionally, its relation to that head.

    A notebook shows a tree as an arc diagram, with its words if a parser made it.

    Parameters
    ----------
    heads : sequence of int or None
        ``heads[i]`` is the head of word ``i + 1``. The root has head 0, and None is an
        unknown head.
    relations : sequence of str or None, default=None
        One relation for each word, with None for an unknown one.

    Examples
    --------
    >>> Tree([2, 0, 2], ["nsubj", "root", "obj"])
    Tree(heads=(2, 0, 2), relations=('nsubj', 'root', 'obj'))
    """

    # There is no `__getitem__`, so that NumPy and scikit-learn take a tree as one item.
    heads: tuple[Any, ...]
    relations: tuple[Any, ...] | None

    def __init__(
        self, heads: Sequence[int | None], relations: Sequence[str | None] | None = None
    ) -> None:
        for word, head in enumerate(heads, start=1):
            if not isinstance(head, Integral | None):
                raise TypeError(f"The head of word {word} is {head!r}, not an integer.")
        if relations is not None:
            if isinstance(relations, str) or len(relations) != len(heads):
                raise ValueError(
                    f"Expected one relation for each of {len(heads)} heads, "
                    f"got {relations!r}."
                )
            for word, relation in enumerate(relations, start=1):
                if not isinstance(relation, str | None):
                    raise TypeError(
                        f"The relation of word {word} is {relation!r}, not a string."
                    )
            relations = tuple(None if x is None else str(x) for x in relations)
        heads = tuple(None if head is None else int(head) for head in heads)
        # The class is frozen, so plain assignment would raise.
        vars(self).update(heads=heads, relations=relations)

    def __len__(self) -> int:
        return len(self.heads)

    @property
    def tags(self) -> dict[str, tuple[Any, ...]]:
        """What a parser predicted for each of its ``tasks``. Equality ignores it."""
        return dict(getattr(self, "_tags", ()))

    @classmethod
    def _parsed(
        cls, heads: list[int], relations: list[str] | None, words: object, tags: object
    ) -> "Tree":
        """Make a parser's tree without checks. Its words serve only for drawing."""
        tree = object.__new__(cls)
        vars(tree).update(
            heads=tuple(heads),
            relations=None if relations is None else tuple(relations),
            _words=words,
            _tags=tags,
        )
        return tree

    def draw(
        self, sentence: Iterable[object] | None = None, *, gold: object = None
    ) -> ArcDiagram:
        """Draw the tree as an SVG arc diagram.

        Parameters
        ----------
        sentence : Sentence, list of str or list of dict, default=None
            The words. By default those that were parsed, or else numbers.
        gold : Tree or list of heads, default=None
            Arcs that differ from it are red, and its own are drawn below the words.

        Returns
        -------
        diagram : ArcDiagram
        """
        n_words = len(self)
        words = getattr(self, "_words", None) or range(1, n_words + 1)
        if sentence is not None:
            words = Sentence(sentence).field("form")
        gold = None if gold is None else as_tree(gold, "gold")
        for name, other in (("sentence", words), ("gold", gold)):
            if other is not None and len(other) != n_words:
                raise ValueError(
                    f"{name} has {len(other)} words, but the tree {n_words}."
                )
        return draw(self, words, gold)

    def annotate(self, tokens: Iterable[Any]) -> None:
        """Put the heads, relations and :attr:`tags` on the tokens of a spaCy ``Doc``.

        The root gets spaCy's relation ``"ROOT"``, and a token that is space hangs from the word
        before it. spaCy then takes the sentences from the trees, so annotate all of them.

        Parameters
        ----------
        tokens : spaCy Doc, Span or list of Token
            The sentence that was parsed, with or without the tokens that are space.
        """
        tokens = list(tokens)
        words = [x for x in tokens if not x.is_space]
        if len(words) != len(self):
            raise ValueError(f"Got {len(words)} words, but the tree has {len(self)}.")
        if not words:
            return
        defect = "a head is unknown" if None in self.heads else find_defect(self.heads)
        if defect:
            raise ValueError(f"spaCy needs a whole tree, but {defect}.")
        for name, tags in self.tags.items():
            for word, tag in zip(words, tags, strict=True):
                _set_tag(word, name, tag)
        doc = words[0].doc
        arcs = doc.to_array(["HEAD", "DEP"])
        # spaCy counts a head from its dependent, in unsigned numbers.
        offsets = arcs.view(np.int64)[:, 0]

        def attach(token: Any, head: Any, relation: str) -> None:
            offsets[token.i] = head.i - token.i
            arcs[token.i, 1] = doc.vocab.strings.add(relation)

        relations = self.relations or [None] * len(words)
        for word, head, relation in zip(words, self.heads, relations, strict=True):
            if head:
                attach(word, words[head - 1], relation or "dep")
            else:
                attach(word, word, "ROOT")
            for space in spaces_after(word):
                attach(space, word, "dep")
        before = doc[: words[0].i]
        if all(x.is_space for x in before):
            for space in before:
                attach(space, words[0], "dep")
        doc.from_array(["HEAD", "DEP"], arcs)

    def _repr_svg_(self) -> str:
        return self.draw().svg


def _set_tag(token: Any, name: str, tag: str) -> None:
    if name == "feats":
        token.set_morph(tag)
    elif name in ("lemma", "upos", "xpos"):
        setattr(token, SPACY_FIELDS[name], "" if tag == "_" else tag)


def as_tree(item: object, place: str) -> Tree:
    """Accept a `Tree` or a plain list of heads; `place` names it in an error."""
    if isinstance(item, Tree):
        return item
    if not isinstance(item, list | tuple | np.ndarray):
        raise ValueError(f"{place} is {item!r}, not a Tree or a list of heads.")
    try:
        return Tree(list(item))
    except TypeError as error:
        raise ValueError(f"{place}: {error}") from None


def find_defect(heads: Sequence[int | None], *, single_root: bool = True) -> str | None:
    """Say why the known heads fit no tree, or return None if they do."""
    n_words = len(heads)
    for word, head in enumerate(heads, start=1):
        if head is not None and not 0 <= head <= n_words:
            return f"word {word} has head {head}, outside 0 to {n_words}"
    first_walk = [0] * (n_words + 1)
    for start in range(1, n_words + 1):
        word = start
        while word and not first_walk[word]:
            first_walk[word] = start
            word = heads[word - 1] or 0
        if word and first_walk[word] == start:
            return f"word {word} lies on a cycle"
    roots = [word for word, head in enumerate(heads, start=1) if head == 0]
    if single_root and len(roots) > 1:
        return (
            f"words {roots} all have head 0, but a tree has one root. Attach the others "
            "to the first, give them the head None, or split the sentence"
        )
    return None


def has_crossing_arcs(heads: Sequence[int | None]) -> bool:
    """Tell whether two arcs cross, counting the arc from the root."""
    spans = sorted(
        (min(word, head), -max(word, head))
        for word, head in enumerate(heads, start=1)
        if head is not None
    )
    open_ends: list[int] = []
    for start, minus_end in spans:
        end = -minus_end
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        if open_ends and end > open_ends[-1]:
            return True
        open_ends.append(end)
    return False
