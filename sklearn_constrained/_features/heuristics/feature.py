"""Learn from heuristics."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import compress
from types import MappingProxyType

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.forward_pass import Term
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._features.heuristics.rules import Usually, labels_named
from sklearn_constrained._features.heuristics.votes import (
    SoftRulePenalty,
    Votes,
    corrected_confidences,
)
from sklearn_constrained._logic.inequalities import LogicRule


class Heuristics(Feature):
    """Adds their votes to the loss, or a bounded penalty where an output is no single class."""

    kind = Usually
    teaches_labels = replaces_labels = True
    term: Votes | SoftRulePenalty
    confidences: Mapping[str, float] = MappingProxyType({})

    def named_classes(self) -> list[Hashable]:
        rules = (x for x in self.rules.built_in if isinstance(x, Usually | LogicRule))
        return [
            x
            for rule in rules
            if getattr(rule, "_names_classes", True)
            for x in labels_named(rule)
        ]

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        settings = replace(settings, average=True, is_noisy=True)
        if not isinstance(data.labelled, Table):
            return settings
        # Three passes. 2,000 steps learn the heuristics' mistakes by heart, and lose 6 points
        # on YouTube and 4 on TREC, though they gain 2 on SMS.
        per_step = data.batch_size.count * (2 if data.unlabelled else 1)
        n_steps = max(200, 3 * (len(data) + data.n_unlabelled) / per_step)
        return replace(settings, max_epochs=data.epochs_for(n_steps, 1))

    def prepare(self, fit: Fit) -> Fit:
        rules = fit.rules
        data = replace(fit.data, has_weak_labels=True)
        labelled = data.labelled
        members = getattr(fit.head, "class_members", None)
        confidences = corrected_confidences(rules, fit.head, labelled, members)
        self.confidences = dict(
            zip(compress(rules.names, rules.is_soft), confidences.tolist(), strict=True)
        )
        if members is None:
            self.term = SoftRulePenalty(rules, confidences)
            return replace(fit, data=data)
        self.term = votes = Votes(
            rules, confidences, [labelled, *data.unlabelled], members
        )
        settings = fit.settings.noting(label_weight=votes.label_weight(data))
        return replace(
            fit, data=data, settings=settings, label_weight=votes.label_weight
        )

    def terms(self, fit: Fit, net: PrimalDualNet) -> list[Term]:
        return [self.term]

    def attributes(self) -> dict[str, object]:
        return {"confidences_": dict(self.confidences)}
