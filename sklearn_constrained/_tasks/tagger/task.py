"""The tagger's targets, head and outputs."""

from typing import Any, ClassVar

from torch import nn

from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._methods.hinge import unit_cost
from sklearn_constrained._tasks.sentences.network import TagHead
from sklearn_constrained._tasks.sentences.task import SentenceTask
from sklearn_constrained._tasks.tagger.head import TagsHead
from sklearn_constrained._tasks.tagger.rules.span_formulas import TagOutsideSchemeError
from sklearn_constrained._tasks.tagger.structures.tags import Tags
from sklearn_constrained._tasks.tagger.targets import TagTargets, read_tags


class TagTask(SentenceTask):
    targets: TagTargets
    # Tags need less of the sentence than trees do, and more of an unknown word's spelling.
    encoder_defaults: ClassVar = {
        "word_dim": 64,
        "character_dim": 96,
        "hidden_size": 96,
        "word_dropout": 1.0,
    }
    read_target = staticmethod(read_tags)

    def learn_targets(
        self, targets: list[Any], sentences: list[Sentence], *, is_fresh: bool
    ) -> None:
        if is_fresh:
            self.targets = TagTargets.learn(targets, self.params.label_names)

    def public_attributes(self) -> dict[str, object]:
        return {"tags_": self.targets.by_task(map(list, self.targets.tags.values()))}

    def bind_rules(self, labelled: Samples, *, is_new: bool) -> BoundRules:
        try:
            return super().bind_rules(labelled, is_new=is_new)
        except TagOutsideSchemeError as error:
            codes = labelled.targets.reshape(len(labelled.targets), -1)
            columns = codes + [
                span.start for span in self.targets.labels.spans.values()
            ]
            has_tag = ((columns == error.column) & (codes >= 0)).any(1)
            if not (has_tag.any() and isinstance(labelled, Sentences)):
                raise
            word = has_tag.argmax()
            starts = labelled.starts
            row = starts.searchsorted(word, "right") - 1
            raise ValueError(
                f"y[{row}], word {word - starts[row] + 1}: {error}"
            ) from None

    def top_layers(self, width: int) -> nn.Module:
        return TagHead(width, len(self.targets.labels))

    def scope(self) -> Scope:
        return Scope(self.targets.labels, "word")

    def new_valid(
        self, rules: BoundRules, unsummed: list[str] | None = None
    ) -> ValidOutputs:
        return ValidOutputs(Tags(self.targets.labels), rules, unsummed)

    def head_of(self, valid: ValidOutputs, choices: Choices) -> TagsHead:
        labels = valid.labels
        cost = unit_cost(
            self.params.cost, labels.keys if len(labels.outputs) == 1 else None
        )
        return TagsHead(valid, choices, loss=self._loss(cost))
