"""The sequence tagger."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch

from sklearn_constrained._core.feature import FitArguments, FitOnlyRules
from sklearn_constrained._core.parameters import takes_nested
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._features.heuristics.feature import Heuristics
from sklearn_constrained._features.teacher import SELF_TRAINING, TagTeacher
from sklearn_constrained._tasks.docstrings import with_shared_docs
from sklearn_constrained._tasks.sentences.estimator import SentenceEstimator
from sklearn_constrained._tasks.sentences.task import (
    SENTENCE_PARAMETERS,
    SentenceParams,
)
from sklearn_constrained._tasks.sentences.temperatures import Temperatures
from sklearn_constrained._tasks.tagger.head import TagsHead
from sklearn_constrained._tasks.tagger.rules.span_formulas import TaskTags
from sklearn_constrained._tasks.tagger.rules.tag_schemes import mark_spans, split_tags
from sklearn_constrained._tasks.tagger.scores import span_counts, word_accuracy
from sklearn_constrained._tasks.tagger.structures.spans import Span
from sklearn_constrained._tasks.tagger.targets import TagTargets
from sklearn_constrained._tasks.tagger.task import TagTask
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.types import (
    Cost,
    Device,
    FilePath,
    LabelNames,
    ModuleMaker,
    OptimizerMaker,
    RandomSeed,
    Scoring,
)


@with_shared_docs
class ConstrainedSequenceTagger(SentenceEstimator[TagTask, TagsHead], SentenceParams):
    """A neural tagger that learns to obey rules about its tags.

    X holds sentences. For each, y holds a list of tags, or a dict of such lists for
    several tasks on one encoder. None stands for an unknown tag, task or sentence, as
    does the tag -100. A set of tags means that one of them is right.

    Parameters
    ----------
    {constraint_parameters}
    {dual_parameters}
    alpha_w : float, default=0.003
        The learning rate of the weights.
    rescaling : {"margin", "slack", "slack-margin"} or None, default=None
        The structured hinge loss of a sentence, or None for the log loss of each word.
    cost : float or array-like of shape (n_tags, n_tags), default=None
        The cost of a wrong tag under `rescaling`; None means 1. In a matrix, rows are
        true and columns predicted tags of a single task, by name or in the order of `tags_`.
    label_names : list or dict, default=None
        Tags to know besides those in y, so that a rule can name one that a fold lacks.
        If y holds numbers, the name of each. For several tasks, a dict of such lists.
    {sentence_parameters}
    {search_parameters}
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

    _parameter_constraints: ClassVar = SENTENCE_PARAMETERS | SELF_TRAINING

    tags_: list[Hashable] | dict[Hashable, list[Hashable]]
    _targets: TagTargets
    _task_class = TagTask
    _features = FitOnlyRules, Heuristics, TagTeacher, Temperatures

    @takes_nested
    def __init__(
        self,
        *,
        constraints: Constraints = None,
        warmup: float | str = "auto",
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 3e-3,
        alpha_lambda: float | str = "auto",
        rescaling: str | None = None,
        cost: Cost = None,
        slack_search: str = "hull",
        inference: str = "auto",
        inference_time_limit: float | None = 10.0,
        label_names: LabelNames = None,
        features: tuple[str, ...] = ("form",),
        max_sentence_length: int = 2000,
        encoder: FilePath | None = None,
        fine_tune: bool = False,
        alpha_encoder: float = 2e-5,
        module: ModuleMaker = None,
        module_params: dict[str, object] | None = None,
        optimizer: OptimizerMaker = torch.optim.Adam,
        optimizer_params: dict[str, object] | None = None,
        average: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Scoring = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        max_grad_norm: float | None = None,
        warm_start: bool = False,
        checkpoint_dir: FilePath | None = None,
        callbacks: list[object] | None = None,
        device: Device = "cpu",
        random_state: RandomSeed = None,
        verbose: int = 0,
        output_space: str = "auto",
        self_training: float | str = "auto",
        penalize: str = "auto",
        batch_unit: str = "auto",
        word_vectors: int | str = "auto",
    ) -> None:
        super().__init__(
            constraints=constraints,
            warmup=warmup,
            d=d,
            beta=beta,
            alpha_w=alpha_w,
            alpha_lambda=alpha_lambda,
            inference=inference,
            module=module,
            module_params=module_params,
            optimizer=optimizer,
            optimizer_params=optimizer_params,
            average=average,
            early_stopping=early_stopping,
            scoring=scoring,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            max_epochs=max_epochs,
            batch_size=batch_size,
            max_grad_norm=max_grad_norm,
            warm_start=warm_start,
            checkpoint_dir=checkpoint_dir,
            callbacks=callbacks,
            device=device,
            random_state=random_state,
            verbose=verbose,
            label_names=label_names,
            output_space=output_space,
            penalize=penalize,
        )
        self.self_training = self_training
        self.rescaling = rescaling
        self.cost = cost
        self.slack_search = slack_search
        self.inference_time_limit = inference_time_limit
        self.features = features
        self.batch_unit = batch_unit
        self.word_vectors = word_vectors
        self.max_sentence_length = max_sentence_length
        self.encoder = encoder
        self.fine_tune = fine_tune
        self.alpha_encoder = alpha_encoder

    @with_shared_docs
    def fit(
        self,
        X: object,
        y: object,
        *,
        X_unlabeled: object = None,
        X_val: object = None,
        y_val: object = None,
    ) -> Self:
        """Train the network and the multipliers.

        Parameters
        ----------
        X : list of sentences
            Each a list of strings, a list of dicts or a ``Sentence``.
        y : list
            The tags of each sentence. None makes a sentence unlabelled.
        {fit_parameters}

        Returns
        -------
        self : object
        """
        return self._fit(FitArguments(X, y, X_unlabeled, X_val, y_val))

    def predict(self, X: object, *, known: object = None) -> np.ndarray:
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
        task = model._task
        predict = partial(model._head().predict, given=known is not None)
        codes = model._by_sentence(
            task.samples_knowing(X, known), predict, np.zeros(0, int)
        )
        return object_array(list(map(model._targets.decode, codes)))

    def predict_proba(self, X: object, *, known: object = None) -> np.ndarray:
        """Return each word's probabilities.

        Where ``output_space_`` is ``"valid"``, they are marginals over the valid sequences.

        Parameters
        ----------
        X, known
            As in :meth:`predict`. The probabilities are those given what is known.

        Returns
        -------
        probabilities : ndarray of shape (n_sentences,)
            For each sentence an array of shape (n_words, n_tags) in the order of
            `tags_`, or a dict of such arrays.
        """
        model = self._fitted()
        task = model._task
        head = model._head()
        empty = np.zeros((0, head.n_parts), np.float32)
        tables = model._by_sentence(
            task.samples_knowing(X, known),
            partial(head.marginals, given=known is not None),
            empty,
        )
        return object_array(
            [model._targets.by_task(p[:, x].copy() for x in head.spans) for p in tables]
        )

    def predict_spans(
        self, X: object, *, task: object = None, known: object = None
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
            span with this label. Each also has ``text``, and if the words came from spaCy or
            have such fields, ``start_char`` and ``end_char``.
        """
        model = self._fitted()
        head = model._head()
        samples = model._task.samples_knowing(X, known)
        tags = TaskTags(head.labels, task, None)
        if not tags.has_scheme:
            raise ValueError("predict_spans needs tags that mark spans, such as B-PER.")
        sentences = samples.sentences
        results: list[list[Span]] = [[] for _ in sentences]
        for scores, batch in model._scores(samples, head):
            codes = head.codes(head.top_k(scores, batch, 1, given=True)[:, 0])
            for i, span in head.confident_spans(tags, scores, codes, batch):
                row = batch.rows[i]
                results[row].append(span.located(sentences[row]))
        return object_array(results)

    def score(self, X: object, y: Iterable[object]) -> float:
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
        targets = model._targets
        task, tags = next(iter(targets.tags.items()))
        if not mark_spans(split_tags(tags)):
            return word_accuracy(y, predicted, task)
        names = tags if task in targets.numbered else None
        return span_counts(y, predicted, task, names, None, known_tags=tags).total().f1
