"""Translate between the parser's trees and codes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._data.sentences.tree import (
    Tree,
    as_tree,
    find_defect,
    has_crossing_arcs,
)
from sklearn_constrained._utils.missing import is_missing

# The columns of the codes. Those of any tags follow.
HEADS = 0
RELATIONS = 1
FIRST_TAG = 2
_UNKNOWN = {None, "_"}


def checked_tree(item: object, n_words: int, place: str) -> Tree | None:
    """Check one sentence's item of y; None if nothing is known of it."""
    if item is None:
        return None
    tree = as_tree(item, place)
    heads = tree.heads
    if len(heads) != n_words:
        raise ValueError(
            f"{place} has {len(heads)} heads, but its sentence has {n_words} words."
        )
    defect = find_defect(heads)
    if defect:
        raise ValueError(f"{place} is not a tree: {defect}.")
    is_blank = heads.count(None) == n_words and not any(tree.relations or ())
    return None if is_blank else tree


@dataclass(frozen=True)
class TreeTargets:
    relations: list[str]
    # The relations that were never seen on an arc from the root, and never on another.
    forbidden: np.ndarray
    projective: bool
    # The values of each field that the parser learns to predict.
    task_tags: dict[str, list[Hashable]]
    # A hinge on the relations costs a small treebank several points of LAS. Models of
    # format version 1 have one, and keep it.
    hinge_on_relations: bool = False

    @classmethod
    def learn(
        cls,
        trees: list[Tree],
        sentences: list[Sentence],
        tasks: Iterable[str],
        declared: Iterable[object] | None,
        is_projective: Callable[[float], bool],
    ) -> Self:
        named = {relation for tree in trees for relation in tree.relations or ()}
        named.update(() if declared is None else map(str, declared))
        relations = sorted(named - _UNKNOWN)
        is_seen = _places(trees, relations)
        forbidden = is_seen.any(0) & ~is_seen
        forbidden[forbidden.all(1)] = False
        crossing = np.mean([has_crossing_arcs(tree.heads) for tree in trees])
        task_tags = {task: _tags_of(task, sentences) for task in tasks}
        return cls(relations, forbidden, is_projective(float(crossing)), task_tags)

    def allowing(self, trees: list[Tree]) -> Self:
        """Let relations stand where further trees have them."""
        return replace(self, forbidden=self.forbidden & ~_places(trees, self.relations))

    @cached_property
    def labels(self) -> LabelIndex:
        return LabelIndex({None: self.relations}, exclusive=False)

    def by_task(self, tag_logits: Tensor) -> tuple[Tensor, ...]:
        """Split the logits of all tags into those of each task."""
        sizes = list(map(len, self.task_tags.values()))
        return tag_logits.split(sizes, -1) if sizes else ()

    def encode(
        self, samples: Sentences, trees: list[Tree | None], name: str, *, strict: bool
    ) -> None:
        """Give the words their codes. `strict` refuses new relations and tags."""
        code_of = _codes_of(self.relations)
        heads: list[int] = []
        relations: list[int] = []
        for row, (tree, length) in enumerate(
            zip(trees, samples.lengths.tolist(), strict=True)
        ):
            unknown = [-1] * length
            heads += [-1 if x is None else x for x in tree.heads] if tree else unknown
            if tree and tree.relations:
                subject = f"{name}[{row}] has the relation"
                relations += _encoded(tree.relations, code_of, subject, strict)
            else:
                relations += unknown
        columns = [heads, relations]
        for task, tags in self.task_tags.items():
            if name == "known":
                # What is known at prediction comes from `known` alone, and never from X.
                columns.append([-1] * len(heads))
            else:
                values = _values_of(task, samples.sentences)
                subject = f"X has the {task} tag"
                columns.append(_encoded(values, _codes_of(tags), subject, strict))
        samples.set_targets(np.array(columns, np.int64).T)

    def decode(self, codes: np.ndarray, sentence: Sentence) -> Tree:
        heads, relations, *columns = codes.T.tolist()
        names = [self.relations[i] for i in relations] if self.relations else None
        tasks = zip(self.task_tags.items(), columns, strict=True)
        tags = {
            task: tuple(values[i] for i in column) for (task, values), column in tasks
        }
        return Tree._parsed(heads, names, sentence._columns.get("form"), tags)


def _codes_of(names: Iterable[Hashable]) -> dict[Hashable, int]:
    """Number some names, and give -1 to what stands for an unknown one."""
    return dict.fromkeys(_UNKNOWN, -1) | {name: i for i, name in enumerate(names)}


def _encoded(
    values: Sequence[Hashable], code_of: dict[Hashable, int], subject: str, strict: bool
) -> list[int]:
    """Return the code of each value. A new one gets -1, or raises if `strict`."""
    for value in values:
        if strict and value not in code_of:
            raise ValueError(f"{subject} {value!r}, which the first fit lacked.")
    return [code_of.get(value, -1) for value in values]


def _places(trees: list[Tree], relations: list[str]) -> np.ndarray:
    """Mark the relations that occur on an arc from the root, and those on any other."""
    seen = {
        (relation, head == 0)
        for tree in trees
        for head, relation in zip(tree.heads, tree.relations or (), strict=False)
        if head is not None
    }
    return np.array(
        [[(x, at_root) in seen for x in relations] for at_root in (True, False)], bool
    )


def _values_of(task: str, sentences: list[Sentence]) -> list[Hashable]:
    """List one field of all words, with None where it is missing."""
    values = (
        x for words in sentences for x in words._columns.get(task, [None] * len(words))
    )
    return [None if is_missing(value) else value for value in values]


def _tags_of(task: str, sentences: list[Sentence]) -> list[Hashable]:
    """List the distinct values of one field, in order."""
    tags = set(_values_of(task, sentences))
    if tags <= _UNKNOWN:
        raise ValueError(
            f"tasks has {task!r}, but no word of X has a value in that field."
        )
    # Among features, "_" is a word that has none.
    unknown = {None} if task == "feats" else _UNKNOWN
    return sorted(tags - unknown, key=str)
