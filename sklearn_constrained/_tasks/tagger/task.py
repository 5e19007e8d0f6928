"""The tagger's targets, head and outputs."""

from typing import Any, ClassVar, cast

import numpy as np
from torch import nn

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._methods.hinge import unit_cost
from sklearn_constrained._tasks.sentences.network import TagHead
from sklearn_constrained._tasks.sentences.task import SentenceTask
from sklearn_constrained._tasks.tagger.head import TagOutputs
from sklearn_constrained._tasks.tagger.rules.span_formulas import TagOutsideSchemeError
from sklearn_constrained._tasks.tagger.targets import TagTargets, read_tags


class TagTask(SentenceTask):
    unit = "word"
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

    def bind_rules(
        self, outputs: Outputs, samples: Samples, *, is_new: bool
    ) -> RuleSet:
        try:
            return super().bind_rules(outputs, samples, is_new=is_new)
        except TagOutsideSchemeError as error:
            codes = samples.targets.reshape(len(samples.targets), -1)
            columns = codes + [span.start for span in outputs.labels.spans.values()]
            if not len(
                words := np.flatnonzero(
                    ((columns == error.column) & (codes >= 0)).any(1)
                )
            ):
                raise
            starts = cast(Sentences, samples).starts
            row = np.searchsorted(starts, words[0], "right") - 1
            raise ValueError(
                f"y[{row}], word {words[0] - starts[row] + 1}: {error}"
            ) from None

    def new_head(self, width: int) -> nn.Module:
        return TagHead(width, len(self.targets.labels))

    def new_outputs(self) -> TagOutputs:
        labels = self.targets.labels
        cost = unit_cost(
            self.params.cost, labels.keys if len(labels.outputs) == 1 else None
        )
        return TagOutputs(labels, self._choices(cost))
