"""Translate between the tagger's y and codes."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    find_scheme,
    is_sure_of_io,
    mark_spans,
    split_tags,
)
from sklearn_constrained._utils.missing import IGNORED, is_missing
from sklearn_constrained._utils.names import abridged, names_by_number, plain

# The tags of one sentence, by task. A lone task is named None. A word has a tag, None, or
# a set of tags that it may have.
SentenceTags = dict[Hashable, list[Hashable]]


def read_tags(item: object, n_words: int, place: str) -> SentenceTags | None:
    """Check one sentence's item of y; None if nothing is known of it."""
    given = item if isinstance(item, Mapping) else {None: item}
    by_task = {}
    for task, tags in given.items():
        own_place = place if task is None else f"{place}[{task!r}]"
        by_task[task] = _checked(tags, n_words, own_place)
    is_known = any(tags.count(None) < n_words for tags in by_task.values())
    return by_task if is_known else None


def _checked(tags: object, n_words: int, place: str) -> list[Hashable]:
    """Return one task's tags for a sentence, each as a tag, None or a frozenset."""
    if tags is None:
        return [None] * n_words
    if isinstance(tags, str | Mapping) or not isinstance(tags, Iterable):
        raise ValueError(f"{place} is {tags!r:.40}, not a list of tags.")
    tags = tags.tolist() if hasattr(tags, "tolist") else tags
    checked = [None if is_missing(tag) else plain(tag) for tag in tags]
    if len(checked) != n_words:
        raise ValueError(
            f"{place} has {len(checked)} tags, but its sentence has {n_words} words."
        )
    for word, tag in enumerate(checked):
        if isinstance(tag, set | frozenset) and tag:
            options = frozenset(map(plain, tag))
            checked[word] = options if len(options) > 1 else next(iter(options))
        if not all(isinstance(x, str | int | None) for x in _options(checked[word])):
            raise ValueError(
                f"{place} holds {tag!r:.40}. A tag is a string, an integer, a set of such, "
                "or None if it is unknown."
            )
    return [None if tag == IGNORED else tag for tag in checked]


def _options(tag: Hashable) -> Iterable[Hashable]:
    """Return the tags that a word may have."""
    return tag if isinstance(tag, frozenset) and tag else (tag,)


def _scheme(tags: list[Hashable], sentences: list[list[Hashable]]) -> str | None:
    """Name the span scheme of a task, or return None if its tags mark no spans."""
    parts = split_tags(tags)
    if not mark_spans(parts):
        return None
    strays = [repr(tag) for tag, part in parts.items() if part is None]
    if strays:
        warnings.warn(
            f"Most tags mark spans, but not {abridged(strays)}, which will count as outside "
            "of any span. Use None for an unknown tag.",
            stacklevel=2,
        )
    sentences = [
        [None if isinstance(x, frozenset) else x for x in tags] for tags in sentences
    ]
    name = find_scheme(parts, sentences)
    return "IOB2" if name == "IO" and not is_sure_of_io(parts, sentences) else name


@dataclass(frozen=True)
class TagTargets:
    """The tags of each task, the tasks whose y numbers them, and the span schemes."""

    tags: dict[Hashable, list[Hashable]]
    numbered: list[Hashable]
    schemes: dict[Hashable, str | None]

    @classmethod
    def learn(cls, targets: list[SentenceTags], declared: object) -> Self:
        # The fullest dict sets the order of the tasks, and so which one is scored.
        seen: dict[Hashable, list[list[Hashable]]] = {
            task: [] for task in max(targets, key=len)
        }
        for by_task in targets:
            for task, tags in by_task.items():
                seen.setdefault(task, []).append(tags)
        is_lone = None in seen
        if is_lone and len(seen) > 1:
            raise ValueError("y mixes lists of tags with dicts. Give dicts throughout.")
        if declared is None:
            declared = {}
        elif is_lone:
            declared = {None: declared}
        if not isinstance(declared, Mapping):
            raise ValueError(
                "label_names must be a dict if y holds dicts, and else a list."
            )
        learned = cls({}, [], {})
        for task in seen | dict(declared):
            learned._add(task, declared.get(task, ()), seen.get(task, []))
        return learned

    def _add(
        self, task: Hashable, declared: object, sentences: list[list[Any]]
    ) -> None:
        """Record one task's tags and scheme, from its `label_names` and its sentences."""
        found: set[Any] = {
            x for tag in set().union(*sentences) for x in _options(tag)
        } - {None}
        by_number = names_by_number(declared)
        numbers = range(len(by_number))
        if sorted(by_number) != list(numbers):
            raise ValueError("The numbers in label_names must count up from 0.")
        names = [by_number[number] for number in numbers]
        if set(map(type, found)) == {int} and set(map(type, names)) == {str}:
            strangers = found.difference(numbers)
            if strangers:
                raise ValueError(
                    f"y has the tag {min(strangers)}, but label_names has only "
                    f"{len(names)} names."
                )
            self.numbered.append(task)
            sentences = [list(map(by_number.get, tags)) for tags in sentences]
        else:
            names = sorted(
                found.union(names), key=lambda tag: (isinstance(tag, str), tag)
            )
        if names:
            self.tags[task] = names
            self.schemes[task] = _scheme(names, sentences)

    @cached_property
    def labels(self) -> LabelIndex:
        return LabelIndex(self.tags, exclusive=True, schemes=self.schemes)

    @cached_property
    def spellings(self) -> dict[Hashable, list[Hashable]]:
        """Each task's tags as y spells them."""
        return {
            task: list(range(len(tags))) if task in self.numbered else tags
            for task, tags in self.tags.items()
        }

    def by_task(self, values: Iterable[object]) -> object:
        """Lay out a value for each task as y does."""
        by_task = dict(zip(self.tags, values, strict=True))
        return by_task.get(None, by_task)

    def decode(self, codes: np.ndarray) -> object:
        """Return the tags of one sentence."""
        columns = codes.reshape(len(codes), len(self.tags)).T.tolist()
        pairs = zip(self.spellings.values(), columns, strict=True)
        return self.by_task([names[i] for i in column] for names, column in pairs)

    def encode(
        self,
        samples: Sentences,
        targets: list[SentenceTags | None],
        name: str,
        *,
        strict: bool,
    ) -> None:
        """Give the words their codes and allowed tags. `strict` refuses new tags."""
        numbers = {}
        for task, spellings in self.spellings.items():
            by_spelling = {
                x: i
                for names in (spellings, self.tags[task])
                for i, x in enumerate(names)
            }
            numbers[task] = {None: -1} | by_spelling
        n_words = samples.lengths.sum()
        codes = np.full((n_words, len(numbers)), -1)
        allowed = None
        for row, (by_task, start) in enumerate(
            zip(targets, samples.starts, strict=True)
        ):
            for task, tags in (by_task or {}).items():
                if tags.count(None) == len(tags):
                    continue
                if task not in numbers:
                    found = "a plain list" if task is None else f"the task {task!r}"
                    raise ValueError(
                        f"{name}[{row}] holds {found}, which the first fit lacked."
                    )
                number = numbers[task]
                words = slice(start, start + len(tags))
                codes[words, list(numbers).index(task)] = [
                    number.get(x, -1) for x in tags
                ]
                for word, tag in enumerate(tags, start):
                    if tag in number:
                        continue
                    options = []
                    for option in _options(tag):
                        if option in number:
                            options.append(number[option])
                        elif strict:
                            raise ValueError(
                                f"{name}[{row}] has the tag {option!r}, which the first "
                                "fit lacked."
                            )
                    if options:
                        if allowed is None:
                            allowed = np.ones((n_words + 1, len(self.labels)), bool)
                        own = allowed[word, self.labels.spans[task]]
                        own[:] = False
                        own[options] = True
        samples.allowed = allowed
        samples.set_targets(codes if len(numbers) > 1 else codes[:, 0])
