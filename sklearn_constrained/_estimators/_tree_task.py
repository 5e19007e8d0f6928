"""The parser's targets, head and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from .._inputs import Sentences
from .._losses import typical_cost
from .._outputs import TreeOutputs
from .._sentences import Sentence, Tree
from .._targets import TreeTargets, checked_tree
from .._utils import by_names, unknown
from ..modules import DROPOUT, BiLSTMEncoder, ParserHead, int8_twin
from ..structures import unit_cost
from ._prepared import prepared
from ._sentence_task import SentenceTask
from ._task import Task

if TYPE_CHECKING:
    from ._parser import StructuredSVMParser

# A treebank of this many words repays a wider encoder with more dropout.
_MANY_WORDS = 100_000
_LARGER_ENCODER = {"hidden_size": 160, "dropout": 0.4, "word_dropout": 1.0}


@dataclass
class TreeTask(SentenceTask):
    model: "StructuredSVMParser"
    architecture_params = (*SentenceTask.architecture_params, "arc_scorer", "tasks")
    output_params = (*Task.output_params, "decoder")
    has_arcs = True
    read_target = staticmethod(checked_tree)

    def n_held_out(self, n_sentences: int) -> float:
        # Every word has an arc, so a small treebank can spare fewer sentences than for spans.
        return min(super().n_held_out(n_sentences), max(50, n_sentences / 50))

    def learn_targets(
        self, targets: list[Tree], sentences: list[Sentence], *, is_fresh: bool
    ) -> None:
        model = self.model
        if not is_fresh:
            model._targets = model._targets.allowing(targets)
            return
        if both := [task for task in model.tasks if task in model.features]:
            raise ValueError(
                f"{both[0]!r} is in both tasks and features. The parser would read "
                "what it is to predict."
            )
        model._targets = TreeTargets.learn(
            targets, sentences, model.tasks, model.label_names
        )
        model.relations_ = model._targets.relations
        if sum(map(len, targets)) >= _MANY_WORDS:
            model._inputs = replace(
                model._inputs, encoder_defaults=dict(_LARGER_ENCODER)
            )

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

    @property
    def wanted_steps(self) -> int:
        """Tags that the parser must predict take longer to learn than tags that it reads."""
        return 8000 if self.model.tasks else super().wanted_steps

    def new_head(self, width: int) -> nn.Module:
        architecture, targets = self.model._architecture, self.model._targets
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
        if self.model.relations_:
            forbidden = torch.tensor(self.model._targets.forbidden)
            module.get_buffer("head.relations.forbidden").copy_(forbidden)
        return module

    def module_for_prediction(self) -> tuple[nn.Module, torch.device]:
        net, (module, device) = self.model.net_, super().module_for_prediction()
        if self.model.inference_precision == "float32":
            return module, device
        # Validation predicts while the weights still change.
        key = [str(device), net.dual_.primal_steps]
        return prepared(net.prepared_, "int8", key, lambda: int8_twin(module)), device

    def new_outputs(self) -> TreeOutputs:
        model, cost = self.model, by_names(self.model.cost)
        targets = replace(model._targets, projective=model.decoder_ == "eisner")
        if isinstance(cost, Mapping):
            costs = model._in_units(_costs_by_relation(cost, targets.relations))
            return TreeOutputs(targets, model._choices(1.0), np.asarray(costs))
        return TreeOutputs(targets, model._choices(unit_cost(cost, None)))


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
