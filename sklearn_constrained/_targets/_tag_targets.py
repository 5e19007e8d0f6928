"""Translate between the tagger's y and codes."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .._utils import abridged, plain
from ..constraints import LabelIndex, find_scheme, is_sure_of_io, mark_spans, split_tags

# The number by which torch and Hugging Face mark a word without a tag.
IGNORED = -100
# The tags of one sentence, by task. A lone task is named None. A word has a tag, None, or
# a set of tags that it may have.
Tags = dict[Hashable, list[Any]]


def read_tags(item: Any, n_words: int, place: str) -> Tags | None:
    """Check one sentence's item of y; None if nothing is known of it."""
    by_task = {
        task: _checked(tags, n_words, place if task is None else f"{place}[{task!r}]")
        for task, tags in (
            item.items() if isinstance(item, Mapping) else [(None, item)]
        )
    }
    return (
        by_task if any(x is not None for own in by_task.values() for x in own) else None
    )


def _checked(tags: Any, n_words: int, place: str) -> list[Any]:
    if tags is None:
        return [None] * n_words
    if isinstance(tags, str | Mapping) or not isinstance(tags, Iterable):
        raise ValueError(f"{place} is {tags!r:.40}, not a list of tags.")
    checked = list(map(plain, tags.tolist() if hasattr(tags, "tolist") else tags))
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


def _options(tag: Any) -> Any:
    return tag if isinstance(tag, frozenset) and tag else [tag]


def learn_tags(targets: list[Tags], declared: Any) -> dict[str, Any]:
    """Find the tasks, their tags and their schemes. The result is part of the schema."""
    # The fullest dict sets the order of the tasks, and so which one is scored.
    seen: dict[Hashable, set[Any]] = {task: set() for task in max(targets, key=len)}
    for tags in targets:
        for task, own in tags.items():
            seen.setdefault(task, set()).update(own)
    seen = {
        task: {x for tag in own for x in _options(tag)} - {None}
        for task, own in seen.items()
    }
    if None in seen and len(seen) > 1:
        raise ValueError("y mixes lists of tags with dicts. Give dicts throughout.")
    if declared is not None and isinstance(declared, Mapping) == (None in seen):
        raise ValueError(
            "label_names must be a dict if y holds dicts, and else a list."
        )
    declared = (
        {} if declared is None else {None: declared} if None in seen else declared
    )
    schema: dict[str, Any] = {"tags": {}, "numbered": [], "schemes": {}}
    for task in seen | dict(declared):
        found = seen.get(task, set())
        names = list(map(plain, declared.get(task, ())))
        sentences = [tags[task] for tags in targets if task in tags]
        if (
            found
            and names
            and set(map(type, found)) == {int}
            and set(map(type, names)) == {str}
        ):
            if strangers := sorted(found - set(range(len(names)))):
                raise ValueError(
                    f"y has the tag {strangers[0]}, but label_names has only "
                    f"{len(names)} names."
                )
            schema["numbered"].append(task)
            sentences = [
                [names[x] if type(x) is int else None for x in found]
                for found in sentences
            ]
        else:
            names = sorted(
                found.union(names), key=lambda tag: (isinstance(tag, str), tag)
            )
        if names:
            schema["tags"][task] = names
            schema["schemes"][task] = _scheme(names, sentences)
    return schema


def _scheme(tags: list[Any], sentences: list[list[Any]]) -> str | None:
    if not mark_spans(parts := split_tags(tags)):
        return None
    if strays := [repr(tag) for tag, part in parts.items() if part is None]:
        warnings.warn(
            f"Most tags mark spans, but not {abridged(strays)}, which will count as outside "
            "of any span. Use None for an unknown tag.",
            stacklevel=2,
        )
    sentences = [
        [None if isinstance(x, frozenset) else x for x in own] for own in sentences
    ]
    name = find_scheme(parts, sentences)
    return "IOB2" if name == "IO" and not is_sure_of_io(parts, sentences) else name


def tag_index(schema: dict[str, Any]) -> LabelIndex:
    return LabelIndex(schema["tags"], exclusive=True, schemes=schema["schemes"])


def spellings(schema: dict[str, Any]) -> dict[Hashable, list[Any]]:
    """List each task's tags as y spells them."""
    return {
        task: list(range(len(tags))) if task in schema["numbered"] else tags
        for task, tags in schema["tags"].items()
    }


def encode_tags(
    targets: list[Tags | None],
    lengths: np.ndarray,
    schema: dict[str, Any],
    name: str,
    *,
    strict: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the codes of all words, and what sets of tags allow, if there are any."""
    spans = tag_index(schema).spans
    numbers = {
        task: {None: -1}
        | {tag: i for own in (tags, schema["tags"][task]) for i, tag in enumerate(own)}
        for task, tags in spellings(schema).items()
    }
    codes, allowed = np.full((lengths.sum(), len(numbers)), -1), None
    for row, (tags, end) in enumerate(zip(targets, lengths.cumsum(), strict=True)):
        for task, own in (tags or {}).items():
            if own.count(None) == len(own):
                continue
            if task not in numbers:
                found = "a plain list" if task is None else f"the task {task!r}"
                raise ValueError(
                    f"{name}[{row}] holds {found}, which the first fit lacked."
                )
            number, start = numbers[task], end - len(own)
            codes[start:end, list(numbers).index(task)] = [
                number.get(tag, -1) for tag in own
            ]
            for word, tag in enumerate(own, start):
                if tag in number:
                    continue
                if strict and (new := [x for x in _options(tag) if x not in number]):
                    raise ValueError(
                        f"{name}[{row}] has the tag {new[0]!r}, which the first fit lacked."
                    )
                if options := [number[x] for x in _options(tag) if x in number]:
                    if allowed is None:
                        allowed = np.ones(
                            (len(codes) + 1, sum(map(len, schema["tags"].values()))),
                            bool,
                        )
                    allowed[word, spans[task]] = False
                    allowed[word, spans[task]][options] = True
    return codes if len(numbers) > 1 else codes[:, 0], allowed
