"""The tags or the trees of a model of another library, as rules see them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sklearn_constrained._audit.predictions import Predictions, chunks_of
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.rules.bound_rules import bind
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.inputs import SentenceInputs
from sklearn_constrained._data.sentences.sentence import as_sentences
from sklearn_constrained._data.sentences.tree import Tree
from sklearn_constrained._tasks.parser.head import TreeHead
from sklearn_constrained._tasks.parser.rules import TreeRule
from sklearn_constrained._tasks.parser.structures.trees import Trees
from sklearn_constrained._tasks.parser.targets import TreeTargets, checked_tree
from sklearn_constrained._tasks.tagger.head import TagsHead
from sklearn_constrained._tasks.tagger.rules.span_rules import SequenceRule
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    OUTSIDE,
    mark_spans,
    split_tags,
)
from sklearn_constrained._tasks.tagger.structures.tags import Tags
from sklearn_constrained._tasks.tagger.targets import TagTargets, read_tags


def sentence_predictions(
    predicted: Any, y: object, X: object, rules: Rules, label_names: Any
) -> Predictions | None:
    """Wrap predicted tags or trees. None means that this is not about sentences."""
    is_list = (
        isinstance(predicted, list | tuple) or getattr(predicted, "dtype", None) == "O"
    )
    first = next(iter(predicted), None) if is_list else None
    are_trees = isinstance(first, Tree) or rules.count_of(TreeRule) > 0
    if not (
        are_trees
        or isinstance(first, Mapping)
        or rules.count_of(SequenceRule)
        or _are_span_tags(first, predicted)
    ):
        return None
    predicted = predicted.tolist() if hasattr(predicted, "tolist") else list(predicted)
    if X is None:
        X = [
            ["_"] * len(next(iter(x.values())) if isinstance(x, Mapping) else x)
            for x in predicted
        ]
    sentences = as_sentences(X, "X", allow_empty=True)
    read: Callable[[Any, int, str], Any] = checked_tree if are_trees else read_tags
    sides = {}
    for name, items in {"y_pred": predicted, "y_true": y}.items():
        if items is None:
            continue
        items = list(items)
        if len(items) != len(sentences):
            raise ValueError(
                f"{name} has {len(items)} items for {len(sentences)} sentences."
            )
        sides[name] = [
            read(x, len(sentences[i]), f"{name}[{i}]") for i, x in enumerate(items)
        ]
    known = [x for side in sides.values() for x in side if x is not None]
    if not known:
        raise ValueError("y_pred has no sentence with a prediction.")
    targets: TreeTargets | TagTargets
    head: Head
    if are_trees:
        named = [
            x
            for rule in rules.built_in
            if isinstance(rule, TreeRule)
            for x in rule.relations
        ]
        targets = TreeTargets.learn(
            known,
            sentences,
            (),
            named if label_names is None else label_names,
            lambda _: False,
        )
        no_rules = bind((), Scope(targets.labels, "arc"))
        head = TreeHead(
            ValidOutputs(Trees(projective=False), no_rules), targets=targets
        )
    else:
        targets = TagTargets.learn(known, label_names)
        labels = targets.labels
        no_rules = bind((), Scope(labels, "word"))
        head = TagsHead(ValidOutputs(Tags(labels), no_rules))
    samples = Sentences(
        sentences, SentenceInputs().encode(sentences, "X"), "X", has_arcs=are_trees
    )
    targets.encode(samples, sides["y_pred"], "y_pred", strict=True)
    codes = samples.targets
    samples.targets = None
    is_known = head.is_known(codes[:-1]).reshape(len(codes) - 1, -1)
    words = np.flatnonzero(~is_known.all(1))
    if len(words):
        word = words[0]
        starts = samples.starts
        row = np.searchsorted(starts, word, "right") - 1
        raise ValueError(
            f"y_pred[{row}] lacks a prediction for word {word - starts[row] + 1}."
        )
    if y is not None:
        targets.encode(samples, sides["y_true"], "y_true", strict=False)
    return Predictions(head, samples, chunks_of(head, samples, codes), rules)


def _are_span_tags(first: object, predicted: Any) -> bool:
    if not isinstance(first, list) or not all(isinstance(x, str) for x in first):
        return False
    parts = split_tags(
        tag for tags in predicted for tag in tags if isinstance(tag, str)
    )
    return OUTSIDE in parts.values() and mark_spans(parts)
