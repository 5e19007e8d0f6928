"""The tags or the trees of a model of another library, as rules see them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sklearn_constrained._audit.predictions import Predictions, chunks_of
from sklearn_constrained._core.head import Choices, Outputs
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import list_rules, unwrap
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.inputs import SentenceInputs
from sklearn_constrained._data.sentences.sentence import as_sentences
from sklearn_constrained._data.sentences.tree import Tree
from sklearn_constrained._tasks.parser.head import TreeOutputs
from sklearn_constrained._tasks.parser.rules import TreeRule
from sklearn_constrained._tasks.parser.targets import TreeTargets, checked_tree
from sklearn_constrained._tasks.tagger.head import TagOutputs
from sklearn_constrained._tasks.tagger.rules.span_rules import SequenceRule
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    OUTSIDE,
    mark_spans,
    split_tags,
)
from sklearn_constrained._tasks.tagger.targets import TagTargets, read_tags


def sentence_predictions(
    predicted: Any, y: Any, X: Any, constraints: Constraints, label_names: Any
) -> Predictions | None:
    """Return None unless the predictions, or the rules, are about sentences."""
    rules = list(map(unwrap, list_rules(constraints)))
    is_list = (
        isinstance(predicted, list | tuple) or getattr(predicted, "dtype", None) == "O"
    )
    first = next(iter(predicted), None) if is_list else None
    are_trees = isinstance(first, Tree) or any(isinstance(x, TreeRule) for x in rules)
    if not (
        are_trees
        or isinstance(first, Mapping)
        or any(isinstance(x, SequenceRule) for x in rules)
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
        if len(items := list(items)) != len(sentences):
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
    outputs: Outputs
    if are_trees:
        named = [
            x for rule in rules if isinstance(rule, TreeRule) for x in rule.relations
        ]
        targets = TreeTargets.learn(
            known,
            sentences,
            (),
            named if label_names is None else label_names,
            lambda _: False,
        )
        outputs = TreeOutputs(targets, Choices(None))
    else:
        targets = TagTargets.learn(known, label_names)
        outputs = TagOutputs(targets.labels, Choices(None))
    samples = Sentences(
        sentences, SentenceInputs().encode(sentences, "X"), "X", has_arcs=are_trees
    )
    targets.encode(samples, sides["y_pred"], "y_pred", strict=True)
    codes = samples.targets
    samples.targets = None
    is_known = outputs.is_known(codes[:-1]).reshape(len(codes) - 1, -1)
    if len(words := np.flatnonzero(~is_known.all(1))):
        row = np.searchsorted(samples.starts, words[0], "right") - 1
        raise ValueError(
            f"y_pred[{row}] lacks a prediction for word {words[0] - samples.starts[row] + 1}."
        )
    if y is not None:
        targets.encode(samples, sides["y_true"], "y_true", strict=False)
    return Predictions(
        outputs, samples, chunks_of(outputs, samples, codes), constraints
    )


def _are_span_tags(first: object, predicted: Any) -> bool:
    if not isinstance(first, list) or not all(isinstance(x, str) for x in first):
        return False
    parts = split_tags(
        tag for tags in predicted for tag in tags if isinstance(tag, str)
    )
    return OUTSIDE in parts.values() and mark_spans(parts)
