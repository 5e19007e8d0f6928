"""The parser's targets, head and outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import nn

from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.loss import typical_cost
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.settings import unless_given
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._core.task import Task
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._data.sentences.tree import Tree
from sklearn_constrained._methods.hinge import unit_cost
from sklearn_constrained._tasks.parser.head import TreeHead
from sklearn_constrained._tasks.parser.scorers import ParserHead
from sklearn_constrained._tasks.parser.structures.trees import Trees
from sklearn_constrained._tasks.parser.targets import TreeTargets, checked_tree
from sklearn_constrained._tasks.sentences.encoder import DROPOUT, BiLSTMEncoder
from sklearn_constrained._tasks.sentences.task import SentenceParams, SentenceTask
from sklearn_constrained._utils.frames import by_names
from sklearn_constrained._utils.names import unknown

# Eisner's algorithm is the more accurate until this share of trees is out of its reach.
_MOST_CROSSING_TREES = 0.1
# A treebank of this many words repays a wider encoder with more dropout.
_MANY_WORDS = 100_000
_LARGER_ENCODER = {"hidden_size": 160, "dropout": 0.4, "word_dropout": 1.0}


class TreeParams(SentenceParams):
    decoder: str
    tasks: tuple[str, ...]


class TreeTask(SentenceTask):
    params: TreeParams
    targets: TreeTargets
    architecture_params = (*SentenceTask.architecture_params, "arc_scorer", "tasks")
    head_params = (*Task.head_params, "decoder")
    has_arcs = True
    read_target = staticmethod(checked_tree)

    @property
    def decoder(self) -> str:
        return unless_given(
            self.params.decoder, "eisner" if self.targets.projective else "mst"
        )

    def _n_steps(self) -> int:
        # Tags that the parser must predict take longer to learn.
        return 8000 if self.params.tasks else super()._n_steps()

    def resolved(self) -> dict[str, object]:
        return super().resolved() | {"decoder": self.decoder}

    def public_attributes(self) -> dict[str, object]:
        return {"relations_": self.targets.relations}

    def learn_targets(
        self, targets: list[Tree], sentences: list[Sentence], *, is_fresh: bool
    ) -> None:
        params = self.params
        if not is_fresh:
            self.targets = self.targets.allowing(targets)
            return
        both = [task for task in params.tasks if task in params.features]
        if both:
            raise ValueError(
                f"{both[0]!r} is in both tasks and features. The parser would read "
                "what it is to predict."
            )
        self.targets = TreeTargets.learn(
            targets,
            sentences,
            params.tasks,
            params.label_names,
            lambda crossing: bool(crossing <= _MOST_CROSSING_TREES),
        )
        if sum(map(len, targets)) >= _MANY_WORDS:
            self.inputs = replace(self.inputs, encoder_defaults=dict(_LARGER_ENCODER))

    def _sentences(self, X: Any, name: str, *, allow_empty: bool) -> list[Sentence]:
        X = list(X) if isinstance(X, Iterator) else X
        sentences = super()._sentences(X, name, allow_empty=allow_empty)
        for row, doc in enumerate(X):
            is_spacy = hasattr(doc, "sents")
            if is_spacy and any(
                x.is_space or (x.is_sent_start and i) for i, x in enumerate(doc)
            ):
                raise ValueError(
                    f"{name}[{row}] has several sentences, or a line break as a token. Pass "
                    "[[x for x in sentence if not x.is_space] for sentence in doc.sents]."
                )
        return sentences

    def samples_within(self, X: object, known: object, brackets: Any) -> Sentences:
        samples = self.samples_knowing(X, known)
        if brackets is None:
            return samples
        brackets = [list(() if spans is None else spans) for spans in brackets]
        samples.brackets = brackets
        lengths = samples.lengths
        if len(brackets) != len(lengths):
            raise ValueError(
                f"Got brackets for {len(brackets)} of {len(lengths)} sentences."
            )
        for row, n in enumerate(lengths):
            for span in brackets[row]:
                is_pair = np.shape(span) == (2,) and all(
                    isinstance(x, Integral) for x in span
                )
                if not (is_pair and 0 <= span[0] < span[1] <= n):
                    raise ValueError(
                        f"brackets[{row}] has {span!r}, not (start, end) within 0 to {n}."
                    )
        return samples

    def top_layers(self, width: int) -> nn.Module:
        targets = self.targets
        params = self.encoder_params if self._encoder is BiLSTMEncoder else {}
        return ParserHead(
            width,
            self.first_params["arc_scorer"],
            params.get("dropout", DROPOUT),
            torch.tensor(targets.forbidden),
            sum(map(len, targets.task_tags.values())),
        )

    def continued_module(self, module: nn.Module) -> nn.Module:
        module = super().continued_module(module)
        if self.targets.relations:
            forbidden = torch.tensor(self.targets.forbidden)
            module.get_buffer("head.relations.forbidden").copy_(forbidden)
        return module

    def scope(self) -> Scope:
        return Scope(self.targets.labels, "arc")

    def new_valid(
        self, rules: BoundRules, unsummed: list[str] | None = None
    ) -> ValidOutputs:
        return ValidOutputs(Trees(projective=self.decoder == "eisner"), rules, unsummed)

    def head_of(self, valid: ValidOutputs, choices: Choices) -> TreeHead:
        cost = by_names(self.params.cost)
        targets = replace(self.targets, projective=self.decoder == "eisner")
        by_relation = None
        if isinstance(cost, Mapping):
            by_relation = np.asarray(
                self._in_units(_costs_by_relation(cost, targets.relations))
            )
            cost = None
        loss = self._loss(unit_cost(cost, None))
        return TreeHead(
            valid, choices, loss=loss, targets=targets, relation_costs=by_relation
        )


def _costs_by_relation(cost: Mapping[str, float], relations: list[str]) -> np.ndarray:
    """Return a cost for each relation and for an unknown one. Subtypes follow their type."""
    types = [str(name).partition(":")[0] for name in relations]
    for name, value in cost.items():
        if name not in relations and name not in types:
            raise unknown("relation in cost:", name, relations)
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"cost[{name!r}] must be a number above 0, got {value!r}.")
    pairs = zip(relations, types, strict=True)
    costs = [cost.get(name, cost.get(kind, 1)) for name, kind in pairs]
    return np.array([*costs, typical_cost(np.array(costs))])
