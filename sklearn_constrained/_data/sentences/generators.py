"""Synthetic data for demos and tests."""

from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_params

from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._data.sentences.tree import Tree

_WORDS = {
    "NOUN": "dog cat child farmer pilot cook judge nurse telescope hammer spoon key "
    "rope brush ladder camera garden kitchen harbour market forest station bridge "
    "tower hat coat letter basket apple lamp map coin",
    "VERB": "sees finds paints opens carries follows draws watches lifts cleans hides "
    "measures",
    "ADJ": "old small red quiet heavy bright wooden strange",
    "ADP": "with in near behind from under",
    "DET": "the a every this",
    "ADV": "today slowly again often",
    "CCONJ": "and or",
    "PUNCT": ". !",
}
_LEXICON = {upos: words.split() for upos, words in _WORDS.items()}
# How much each word attracts each preposition. It is the same for every
# `random_state`, so that all generated treebanks share one language.
_ATTRACTION = {
    (word, preposition): float(np.exp(2 * np.sin(7.0 * i * (j + 1) + j)))
    for i, word in enumerate(_LEXICON["NOUN"] + _LEXICON["VERB"], start=1)
    for j, preposition in enumerate(_LEXICON["ADP"])
}


@dataclass(eq=False)
class _Word:
    form: str
    upos: str
    relation: str
    head: "_Word | None" = None


@dataclass
class _Clause:
    """A sentence that grows from left to right."""

    rng: np.random.RandomState
    words: list[_Word] = field(default_factory=list)

    def draw(self, upos: str, relation: str, head: _Word | None) -> _Word:
        return _Word(str(self.rng.choice(_LEXICON[upos])), upos, relation, head)

    def add_noun_phrase(self, relation: str, head: _Word, *before: _Word) -> _Word:
        noun = self.draw("NOUN", relation, head)
        for word in before:
            word.head = noun
        determiner = self.draw("DET", "det", noun)
        n_adjectives = self.rng.binomial(2, 0.2)
        adjectives = [self.draw("ADJ", "amod", noun) for _ in range(n_adjectives)]
        self.words += [*before, determiner, *adjectives, noun]
        return noun

    def add_modifiers(self, site: _Word, count: int) -> None:
        """Attach phrases to `site` or its ancestors, the places where no arcs cross."""
        rng = self.rng
        for _ in range(count):
            sites = [site]
            while site.head is not None:
                site = site.head
                sites.append(site)
            if rng.rand() < 0.2:
                # All sites but the last, which is the verb, are nouns.
                first = sites[rng.randint(len(sites) - 1)]
                site = self.add_noun_phrase(
                    "conj", first, self.draw("CCONJ", "cc", None)
                )
                continue
            case = self.draw("ADP", "case", None)
            odds = np.array([_ATTRACTION[word.form, case.form] for word in sites])
            head = sites[rng.choice(len(sites), p=odds / odds.sum())]
            site = self.add_noun_phrase("nmod" if head.head else "obl", head, case)


@validate_params(
    {
        "n_sentences": [Interval(Integral, 1, None, closed="left")],
        "crossing": [Interval(Real, 0, 1, closed="both")],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_treebank(
    n_sentences: int = 500,
    *,
    crossing: float = 0.0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[list[Sentence], list[Tree]]:
    """Generate English-like sentences whose attachments are ambiguous.

    As in "the child sees a dog with a telescope", a phrase may attach to the verb or
    to any open noun. The choice is random, with odds that depend on the words, so a
    parser can learn preferences but cannot be right every time.

    Parameters
    ----------
    n_sentences : int, default=500
        The number of sentences.
    crossing : float, default=0.0
        The share of sentences that end with a modifier of the subject, whose arc
        crosses another.
    random_state : int, RandomState or None, default=None
        Seeds the sentences. The language is the same for every seed.

    Returns
    -------
    sentences : list of Sentence
        Words have the fields ``form`` and ``upos``.
    trees : list of Tree

    Examples
    --------
    >>> sentences, trees = make_treebank(10, random_state=0)
    >>> len(sentences), trees[0].heads.count(0)
    (10, 1)
    """
    rng = check_random_state(random_state)
    sentences = []
    trees = []
    for _ in range(n_sentences):
        words = _make_clause(rng, crossing)
        number = {word: i for i, word in enumerate(words, start=1)}
        heads = [number[word.head] if word.head else 0 for word in words]
        sentences.append(Sentence({"form": w.form, "upos": w.upos} for w in words))
        trees.append(Tree(heads, [word.relation for word in words]))
    return sentences, trees


def _make_clause(rng: np.random.RandomState, crossing: float) -> list[_Word]:
    clause = _Clause(rng)
    verb = clause.draw("VERB", "root", None)
    subject = clause.add_noun_phrase("nsubj", verb)
    if rng.rand() < 0.3:
        clause.words.append(clause.draw("ADV", "advmod", verb))
    clause.words.append(verb)
    clause.add_modifiers(clause.add_noun_phrase("obj", verb), rng.randint(5))
    if rng.rand() < crossing:
        clause.add_noun_phrase("nmod", subject, _Word("of", "ADP", "case"))
    return [*clause.words, clause.draw("PUNCT", "punct", verb)]
