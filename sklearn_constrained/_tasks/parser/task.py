"""The parser's targets, head and outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import nn

from sklearn_constrained._core.loss import typical_cost
from sklearn_constrained._core.settings import is_projective, parser_sizes
from sklearn_constrained._core.task import Task
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._data.sentences.tree import Tree
from sklearn_constrained._methods.hinge import unit_cost
from sklearn_constrained._tasks.parser.head import TreeOutputs
from sklearn_constrained._tasks.parser.scorers import ParserHead
from sklearn_constrained._tasks.parser.targets import TreeTargets, checked_tree
from sklearn_constrained._tasks.sentences.encoder import DROPOUT, BiLSTMEncoder
from sklearn_constrained._tasks.sentences.task import SentenceTask
from sklearn_constrained._utils.frames import by_names
from sklearn_constrained._utils.names import unknown


class TreeTask(SentenceTask):
    architecture_params = (*SentenceTask.architecture_params, "arc_scorer", "tasks")
    output_params = (*Task.output_params, "decoder")
    unit = "arc"
    read_target = staticmethod(checked_tree)

    @property
    def decoder(self) -> str:
        chosen = "eisner" if self.targets.projective else "mst"
        return chosen if self.params.decoder == "auto" else self.params.decoder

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
        if both := [task for task in params.tasks if task in params.features]:
            raise ValueError(
                f"{both[0]!r} is in both tasks and features. The parser would read "
                "what it is to predict."
            )
        self.targets = TreeTargets.learn(
            targets, sentences, params.tasks, params.label_names, is_projective
        )
        sizes = parser_sizes(sum(map(len, targets)))
        self.inputs = replace(self.inputs, encoder_defaults=sizes)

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

    def samples_within(self, X: Any, known: object, brackets: Any) -> Sentences:
        samples = self.samples_knowing(X, known)
        if brackets is None:
            return samples
        samples.brackets = [list(() if spans is None else spans) for spans in brackets]
        if len(samples.brackets) != len(samples.lengths):
            raise ValueError(
                f"Got brackets for {len(samples.brackets)} of {len(samples.lengths)} sentences."
            )
        for row, n in enumerate(samples.lengths):
            for span in samples.brackets[row]:
                is_pair = np.shape(span) == (2,) and all(
                    isinstance(x, Integral) for x in span
                )
                if not (is_pair and 0 <= span[0] < span[1] <= n):
                    raise ValueError(
                        f"brackets[{row}] has {span!r}, not (start, end) within 0 to {n}."
                    )
        return samples

    def new_head(self, width: int) -> nn.Module:
        architecture = self.architecture
        targets = self.targets
        params = (
            self.encoder_params
            if architecture["module"] in (None, BiLSTMEncoder)
            else {}
        )
        return ParserHead(
            width,
            architecture["arc_scorer"],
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

    def new_outputs(self) -> TreeOutputs:
        _params = self.params
        cost = by_names(self.params.cost)
        targets = replace(self.targets, projective=self.decoder == "eisner")
        if isinstance(cost, Mapping):
            costs = self._in_units(_costs_by_relation(cost, targets.relations))
            return TreeOutputs(targets, self._choices(1.0), np.asarray(costs))
        return TreeOutputs(targets, self._choices(unit_cost(cost, None)))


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
