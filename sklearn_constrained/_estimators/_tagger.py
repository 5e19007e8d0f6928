"""The sequence tagger."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from .._spaces._classes import Classes
from .._spaces._enforcing_tags import TagEnforcer
from .._spaces._outputs import Outputs, SideBySide
from ..constraints._labels import LabelIndex, plain
from ..constraints._rule_set import RuleSet
from ..constraints._tag_schemes import TagOutsideSchemeError, mark_spans
from ..datasets._sentence import Sentence, object_array
from ..metrics._spans import span_f1_score, word_accuracy
from ..modules._network import TagHead
from ._arguments import unit_cost
from ._docstrings import with_shared_docs
from ._sentence_estimator import SentenceEstimator

# The tags of one sentence, by task. A lone task is named None.
Tags = dict[Hashable, list[Any]]


@with_shared_docs
class ConstrainedSequenceTagger(SentenceEstimator):
    """A neural tagger that learns to obey rules about its tags.

    X holds sentences. For each, y holds a list of tags, or a dict of such lists for
    several tasks on one encoder. None stands for an unknown tag, task or sentence.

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
        For several tasks, a dict of such lists.
    {sentence_parameters}
    {training_parameters}

    Attributes
    ----------
    tags_ : list or dict
        The sorted tags. If y held dicts, a dict from each task to its tags.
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
    _n_axes = 2
    _enforcer = TagEnforcer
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
        warmup: float = 0.1,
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
    ) -> None:
        self._store(locals())

    def predict(self, X: Any) -> np.ndarray:
        """Tag sentences, under the rules if ``inference="constrained"``.

        Parameters
        ----------
        X : list of sentences
            Each a list of strings, a list of dicts or a ``Sentence``.

        Returns
        -------
        tags : ndarray of shape (n_sentences,)
            For each sentence a list of tags, or a dict of such lists, as in :meth:`fit`.
        """
        results = {}
        for row, _, codes in self._decoded(X):
            columns = zip(
                self._schema["tags"].values(),
                codes.reshape(len(codes), -1).T.tolist(),
                strict=True,
            )
            results[row] = self._by_task(
                [tags[i] for i in own] for tags, own in columns
            )
        return object_array([results[row] for row in range(len(results))])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each word's probabilities, which `inference` does not change.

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
        samples, outputs, results = self._prediction_samples(X), self._outputs(), {}
        for scores, batch in self._scores(samples, outputs):
            tasks = [
                own.softmax(-1).cpu().numpy() for _, own in outputs.by_space(scores)
            ]
            for i, row in enumerate(batch.rows.tolist()):
                results[row] = self._by_task(
                    p[i, : samples.lengths[row]].copy() for p in tasks
                )
        return object_array([results[row] for row in range(len(results))])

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
        predicted = self.predict(X)
        task, tags = next(iter(self._schema["tags"].items()))
        if mark_spans(tags):
            return span_f1_score(y, predicted, task=task)
        return word_accuracy(y, predicted, task)

    def _by_task(self, values: Iterable[Any]) -> Any:
        by_task = dict(zip(self._schema["tags"], values, strict=True))
        return by_task.get(None, by_task)

    def _read_targets(
        self, y: list[Any], sentences: list[Sentence], name: str
    ) -> list[Tags | None]:
        targets: list[Tags | None] = []
        for i, (item, sentence) in enumerate(zip(y, sentences, strict=True)):
            by_task = {}
            for task, tags in (
                item.items() if isinstance(item, Mapping) else [(None, item)]
            ):
                place = f"{name}[{i}]" + ("" if task is None else f"[{task!r}]")
                by_task[task] = _checked_tags(tags, len(sentence), place)
            is_known = any(tag is not None for tags in by_task.values() for tag in tags)
            targets.append(by_task if is_known else None)
        return targets

    def _learn_targets(self, targets: list[Tags]) -> None:
        # The fullest dict sets the order of the tasks, and so which one is scored.
        seen: dict[Hashable, set[Any]] = {task: set() for task in max(targets, key=len)}
        for tags in targets:
            for task, own in tags.items():
                seen.setdefault(task, set()).update(own)
        if None in seen and len(seen) > 1:
            raise ValueError("y mixes lists of tags with dicts. Give dicts throughout.")
        declared = self.label_names
        if declared is not None:
            if isinstance(declared, Mapping) == (None in seen):
                raise ValueError(
                    "label_names must be a dict if y holds dicts, and else a list."
                )
            for task, own in ({None: declared} if None in seen else declared).items():
                seen.setdefault(task, set()).update(map(plain, own))
        self._schema["tags"] = {
            task: sorted(own - {None}, key=lambda tag: (isinstance(tag, str), tag))
            for task, own in seen.items()
            if own - {None}
        }
        self.tags_ = self._by_task(map(list, self._schema["tags"].values()))

    def _encode_targets(
        self, targets: list[Tags | None], lengths: np.ndarray, *, strict: bool
    ) -> np.ndarray:
        numbers = {
            task: {None: -1} | {tag: i for i, tag in enumerate(tags)}
            for task, tags in self._schema["tags"].items()
        }
        codes = np.full((lengths.sum(), len(numbers)), -1)
        for row, (tags, end) in enumerate(zip(targets, lengths.cumsum(), strict=True)):
            for task, own in (tags or {}).items():
                if own.count(None) == len(own):
                    continue
                if task not in numbers:
                    found = "a plain list" if task is None else f"the task {task!r}"
                    raise ValueError(
                        f"y[{row}] holds {found}, which the first fit lacked."
                    )
                if strict and (new := [tag for tag in own if tag not in numbers[task]]):
                    raise ValueError(
                        f"y[{row}] has the tag {new[0]!r}, which the first fit lacked."
                    )
                codes[end - len(own) : end, list(numbers).index(task)] = [
                    numbers[task].get(tag, -1) for tag in own
                ]
        return codes if len(numbers) > 1 else codes[:, 0]

    def _bind_rules(
        self,
        constraints: Any,
        outputs: Outputs,
        samples: Any,
        groups: dict[Any, Any],
        *,
        widen: bool = False,
    ) -> RuleSet:
        try:
            return super()._bind_rules(
                constraints, outputs, samples, groups, widen=widen
            )
        except TagOutsideSchemeError as error:
            if samples.targets is None:
                raise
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

    def _outputs(self) -> SideBySide:
        tasks = self._schema["tags"]
        labels = LabelIndex(tasks, exclusive=True)
        cost = unit_cost(self.cost, len(labels) if len(tasks) == 1 else None)
        spaces: list[Any] = [Classes(len(tags), cost) for tags in tasks.values()]
        return SideBySide(spaces, labels, self._loss_settings(), torch.float32)


def _checked_tags(tags: Any, n_words: int, place: str) -> list[Any]:
    if tags is None:
        return [None] * n_words
    if isinstance(tags, str | Mapping) or not isinstance(tags, Iterable):
        raise ValueError(f"{place} is {tags!r:.40}, not a list of tags.")
    checked = list(map(plain, tags))
    if len(checked) != n_words:
        raise ValueError(
            f"{place} has {len(checked)} tags, but its sentence has {n_words} words."
        )
    for tag in checked:
        if not isinstance(tag, str | int | None):
            raise ValueError(
                f"{place} holds {tag!r:.40}. A tag is a string, an integer or None."
            )
    return checked
