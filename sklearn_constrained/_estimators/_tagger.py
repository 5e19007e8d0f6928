"""The sequence tagger."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from .._inputs import Sentences
from .._outputs import Span, TagOutputs
from .._sentences import Sentence
from .._targets import encode_tags, learn_tags, read_tags, spellings, tag_index
from .._utils import object_array
from ..constraints import (
    RuleSet,
    TagOutsideSchemeError,
    TaskTags,
    mark_spans,
    split_tags,
)
from ..metrics import span_counts, word_accuracy
from ..modules import TagHead
from ..structures import Tags
from ._arguments import unit_cost
from ._docstrings import with_shared_docs
from ._sentence_estimator import SentenceEstimator


@with_shared_docs
class ConstrainedSequenceTagger(SentenceEstimator):
    """A neural tagger that learns to obey rules about its tags.

    X holds sentences. For each, y holds a list of tags, or a dict of such lists for
    several tasks on one encoder. None stands for an unknown tag, task or sentence, as
    does the tag -100. A set of tags means that one of them is right.

    Parameters
    ----------
    {constraint_parameters}
    alpha_w : float, default=0.003
        The learning rate of the weights.
    rescaling : {"margin", "slack", "slack-margin"} or None, default=None
        The structured hinge loss of a sentence, or None for the log loss of each word.
    cost : float or array-like of shape (n_tags, n_tags), default=None
        The cost of a wrong tag under `rescaling`; None means 1. In a matrix, rows are
        true and columns predicted tags of a single task, in the order of `tags_`.
    label_names : list or dict, default=None
        Tags to know besides those in y, so that a rule can name one that a fold lacks.
        If y holds numbers, the name of each. For several tasks, a dict of such lists.
    {sentence_parameters}
    {training_parameters}

    Attributes
    ----------
    tags_ : list or dict
        The sorted tags, or the names of numbered ones. If y held dicts, a dict from
        each task to its tags.
    {fitted_attributes}

    Examples
    --------
    >>> from sklearn_constrained.constraints import ValidTransitions
    >>> X = [["Ada", "Lovelace", "wrote"], ["notes", "by", "Ada"]]
    >>> y = [["B-PER", "I-PER", "O"], ["O", "O", "B-PER"]]
    >>> tagger = ConstrainedSequenceTagger(constraints=ValidTransitions(), random_state=0)
    >>> tagger.fit(X, y).predict([["notes", "by", "Ada", "Lovelace"]])[0]
    ['O', 'O', 'B-PER', 'I-PER']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SentenceEstimator._parameter_constraints,
        "label_names": ["array-like", Mapping, None],
    }
    # Tags need less of the sentence than trees do, and more of an unknown word's spelling.
    _encoder_defaults: ClassVar = {
        "word_dim": 64,
        "character_dim": 96,
        "hidden_size": 96,
        "word_dropout": 1.0,
    }

    def __init__(
        self,
        *,
        constraints: Any = None,
        warmup: float | str = "auto",
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 3e-3,
        alpha_lambda: float | str = "auto",
        rescaling: str | None = None,
        cost: Any = None,
        slack_search: str = "hull",
        inference: str = "argmax",
        inference_time_limit: float | None = 10.0,
        label_names: Any = None,
        features: tuple[str, ...] = ("form",),
        max_sentence_length: int = 2000,
        encoder: Any = None,
        fine_tune: bool = False,
        alpha_encoder: float = 2e-5,
        module: Any = None,
        module_params: dict[str, Any] | None = None,
        optimizer: Any = torch.optim.Adam,
        optimizer_params: dict[str, Any] | None = None,
        average: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Any = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        max_grad_norm: float | None = None,
        warm_start: bool = False,
        checkpoint_dir: Any = None,
        callbacks: list[Any] | None = None,
        device: str | torch.device = "cpu",
        random_state: Any = None,
        verbose: int = 0,
        output_space: str = "all",
        self_training: float | str = "auto",
    ) -> None:
        self._store(locals())

    def predict(self, X: Any, *, known: Any = None) -> np.ndarray:
        """Tag sentences.

        Parameters
        ----------
        X : list of sentences
            Each a list of strings, dicts or tokens, or a ``Sentence``.
        known : list, default=None
            In the form of y: tags that are certain, sets of allowed tags, and None elsewhere.

        Returns
        -------
        tags : ndarray of shape (n_sentences,)
            For each sentence a list of tags, or a dict of such lists, as in :meth:`fit`.
        """
        model = self._fitted()
        tags = spellings(model._schema).values()
        decode = partial(model._decode, model._outputs(), given=known is not None)
        results = []
        for codes in model._by_sentence(
            model._samples_knowing(X, known), decode, np.zeros(0, int)
        ):
            columns = zip(
                tags, codes.reshape(len(codes), len(tags)).T.tolist(), strict=True
            )
            results.append(
                model._by_task([names[i] for i in own] for names, own in columns)
            )
        return object_array(results)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each word's probabilities, which `inference` does not change.

        With ``output_space="valid"`` they are marginals over the valid sequences.

        Parameters
        ----------
        X : list of sentences
            As in :meth:`predict`.

        Returns
        -------
        probabilities : ndarray of shape (n_sentences,)
            For each sentence an array of shape (n_words, n_tags) in the order of
            `tags_`, or a dict of such arrays.
        """
        model = self._fitted()
        outputs = model._outputs()
        tables = model._by_sentence(
            model._samples(X),
            outputs.marginals,
            np.zeros((0, outputs.n_parts), np.float32),
        )
        return object_array(
            [model._by_task(p[:, x].copy() for x in outputs.spans) for p in tables]
        )

    def predict_spans(
        self, X: Any, *, task: Any = None, known: Any = None
    ) -> np.ndarray:
        """Find the spans of the best tags under the rules, and how likely each one is.

        Parameters
        ----------
        X, known
            As in :meth:`predict`.
        task : str, default=None
            One of the tasks. None means the first.

        Returns
        -------
        spans : ndarray of shape (n_sentences,)
            For each sentence a list of named tuples ``(label, start, end, probability)``.
            The span is ``sentence[start:end]``, and the probability is that of exactly this
            span with this label.
        """
        model = self._fitted()
        outputs, samples = model._outputs(), model._samples_knowing(X, known)
        tags = TaskTags(outputs.labels, task, None)
        if not tags.has_scheme:
            raise ValueError("predict_spans needs tags that mark spans, such as B-PER.")
        results: list[list[Span]] = [[] for _ in samples.sentences]
        for scores, batch in model._scores(samples, outputs):
            codes = outputs.enforce(
                scores, batch, model.inference_time_limit, given=True
            )
            for i, span in outputs.confident_spans(tags, scores, codes, batch):
                results[batch.rows[i]].append(span)
        return object_array(results)

    def score(self, X: Any, y: Any) -> float:
        """Return span F1 on the first task, or word accuracy if it has no span scheme.

        Parameters
        ----------
        X, y
            As in :meth:`fit`. Unknown tags are skipped, and a tag that training lacked
            counts as wrong.

        Returns
        -------
        score : float
            From 0 to 1.
        """
        model = self._fitted()
        predicted = model.predict(X)
        task, tags = next(iter(model._schema["tags"].items()))
        if not mark_spans(split_tags(tags)):
            return word_accuracy(y, predicted, task)
        names = tags if task in model._schema["numbered"] else None
        return span_counts(y, predicted, task, names, None, known_tags=tags).total().f1

    def _by_task(self, values: Iterable[Any]) -> Any:
        by_task = dict(zip(self._schema["tags"], values, strict=True))
        return by_task.get(None, by_task)

    def _read_targets(
        self, y: list[Any], sentences: list[Sentence], name: str
    ) -> list[Any]:
        pairs = enumerate(zip(y, sentences, strict=True))
        return [
            read_tags(item, len(sentence), f"{name}[{i}]")
            for i, (item, sentence) in pairs
        ]

    def _learn_targets(self, targets: list[Any], sentences: list[Sentence]) -> None:
        self._schema |= learn_tags(targets, self.label_names)
        self.tags_ = self._by_task(map(list, self._schema["tags"].values()))

    def _set_targets(
        self, samples: Sentences, targets: list[Any], name: str, *, strict: bool
    ) -> None:
        codes, samples.allowed = encode_tags(
            targets, samples.lengths, self._schema, name, strict=strict
        )
        samples.set_targets(codes)

    def _bind_rules(self, outputs: Any, samples: Any) -> RuleSet:
        try:
            return super()._bind_rules(outputs, samples)
        except TagOutsideSchemeError as error:
            codes = samples.targets.reshape(len(samples.targets), -1)
            columns = codes + [span.start for span in outputs.labels.spans.values()]
            words = np.flatnonzero(((columns == error.column) & (codes >= 0)).any(1))
            if not len(words):
                raise
            row = np.searchsorted(samples.starts, words[0], "right") - 1
            raise ValueError(
                f"y[{row}], word {words[0] - samples.starts[row] + 1}: {error}"
            ) from None

    def _head(self, width: int) -> nn.Module:
        return TagHead(width, sum(map(len, self._schema["tags"].values())))

    def _new_outputs(self) -> TagOutputs:
        labels = tag_index(self._schema)
        cost = unit_cost(self.cost, len(labels) if len(labels.outputs) == 1 else None)
        return TagOutputs(labels, Tags(labels), self._choices(cost))
