"""What the parser and the tagger share."""

import math
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from torch import Tensor, nn

from .._inputs import (
    Batch,
    BatchSize,
    Samples,
    Sentences,
    hold_out,
    learn_vocabulary,
    vocabulary_sizes,
)
from .._sentences import Sentence, as_sentences
from .._training import Peers, TrainingData
from .._utils import own_device
from ..constraints import RuleSet
from ..modules import BiLSTMEncoder, PretrainedWords, SentenceNetwork
from ._arguments import build_module, optimizer_arguments
from ._docstrings import with_shared_docs
from ._fitting import ConstrainedEstimator, Prepared
from ._parameters import POSITIVE

# To calibrate confidences, a share of the sentences, within limits, joins the training only
# for its last part. Smaller data sets and shorter fits cannot spare any.
_CALIBRATION_SHARE, _MOST_FOR_CALIBRATION, _CALIBRATION_TIME = 0.1, 200, 0.75
_FEWEST_SENTENCES, _FEWEST_EPOCHS = 100, 4


class SentenceEstimator(ConstrainedEstimator):
    """An estimator that predicts something for each word."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **ConstrainedEstimator._parameter_constraints,
        "features": [list, tuple],
        "max_sentence_length": [Interval(Integral, 1, None, closed="left")],
        "encoder": [str, os.PathLike, None],
        "fine_tune": ["boolean"],
        "alpha_encoder": [POSITIVE],
    }
    _architecture_params: ClassVar[tuple[str, ...]] = (
        *ConstrainedEstimator._architecture_params,
        "encoder",
        "fine_tune",
    )
    # The `module_params` of the default module.
    _encoder_defaults: ClassVar[dict[str, Any]] = {}
    _has_arcs: ClassVar[bool] = False
    # An encoder learns slowly, and an early teacher would fix its first mistakes in place.
    _warmup_for_teacher = 0.6

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = tags.input_tags.dict = True
        tags.target_tags.required = True
        return tags

    @abstractmethod
    def _read_targets(
        self, y: list[Any], sentences: list[Sentence], name: str
    ) -> list[Any]:
        """Check each item of y against its sentence; None is one with nothing known."""

    @abstractmethod
    def _learn_targets(self, targets: list[Any], sentences: list[Sentence]) -> None: ...

    @abstractmethod
    def _set_targets(
        self, samples: Sentences, targets: list[Any], name: str, *, strict: bool
    ) -> None:
        """Give the samples their codes. `strict` refuses new labels."""

    @abstractmethod
    def _head(self, width: int) -> nn.Module:
        """Make the layers that turn word vectors and lengths into scores."""

    @with_shared_docs
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        X_unlabeled: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train the network and the multipliers.

        Parameters
        ----------
        X : list of sentences
            Each a list of strings, a list of dicts or a ``Sentence``.
        y : list
            The target of each sentence. None makes a sentence unlabelled.
        {fit_parameters}

        Returns
        -------
        self : object
        """
        return self._fit(X, y, X_unlabeled, X_val, y_val)

    def _read_sentences(
        self, X: Any, name: str, *, allow_empty: bool
    ) -> list[Sentence]:
        sentences = as_sentences(X, name, allow_empty=allow_empty)
        for row, sentence in enumerate(sentences):
            if len(sentence) > self.max_sentence_length:
                raise ValueError(
                    f"{name}[{row}] has {len(sentence)} words, more than "
                    f"max_sentence_length={self.max_sentence_length}."
                )
        return sentences

    def _checked_targets(
        self, y: Any, sentences: list[Sentence], x_name: str, name: str
    ) -> list[Any]:
        if isinstance(y, str | Mapping) or not isinstance(y, Iterable):
            raise ValueError(
                f"{type(self).__name__} requires y to be passed as a list with an item "
                f"for each sentence, but the target {name} is {y!r:.40}."
            )
        y = list(y)
        if len(y) != len(sentences):
            raise ValueError(
                f"{x_name} and {name} have inconsistent numbers of samples: "
                f"{len(sentences)} and {len(y)}."
            )
        return self._read_targets(y, sentences, name)

    def _encode(self, sentences: list[Sentence], name: str) -> Sentences:
        return Sentences(
            sentences, self._schema["vocabulary"], name, has_arcs=self._has_arcs
        )

    def _samples(self, X: Any, y: Any = None, name: str = "X") -> Sentences:
        sentences = self._read_sentences(X, name, allow_empty=True)
        samples = self._encode(sentences, name)
        if y is not None:
            y_name = "y" + name[1:]
            targets = self._checked_targets(y, sentences, name, y_name)
            self._set_targets(samples, targets, y_name, strict=False)
        return samples

    def _samples_knowing(self, X: Any, known: Any) -> Sentences:
        samples = self._samples(X)
        if known is not None:
            targets = self._checked_targets(known, samples.sentences, "X", "known")
            self._set_targets(samples, targets, "known", strict=True)
        return samples

    def _prepare(
        self, X: Any, y: Any, *, is_fresh: bool, split_seed: int | None, **extra: Any
    ) -> Prepared:
        if not self.features or not all(
            isinstance(name, str) for name in self.features
        ):
            raise ValueError(
                f"features must name at least one field, got {self.features!r}."
            )
        sentences = self._read_sentences(X, "X", allow_empty=False)
        y = list(y) if isinstance(y, Iterator) else y
        targets = self._checked_targets(y, sentences, "X", "y")
        is_labelled = np.array([target is not None for target in targets], bool)
        rows, held_out = np.flatnonzero(is_labelled), None
        if not len(rows):
            raise ValueError("X and y hold no labelled sentence.")

        def raw(own: np.ndarray) -> tuple[Any, Any]:
            items = list(y)
            return [sentences[i] for i in own], [items[i] for i in own]

        if split_seed is not None:
            rows, held = hold_out(rows, self.validation_fraction, split_seed)
            held_out = raw(held)
        if is_fresh:
            self._schema["vocabulary"] = learn_vocabulary(
                sentences, rows, self.features
            )
            self._learn_targets([x for x in targets if x is not None], sentences)
        samples = self._encode(sentences, "X")
        unlabelled = samples.only(np.flatnonzero(~is_labelled))
        self._set_targets(samples, targets, "y", strict=True)
        codes = self._new_outputs().required(samples.targets[:-1])  # type: ignore[index]
        is_open = (codes < 0).reshape(len(codes), -1).any(1)
        partly = samples.only(
            rows[np.logical_or.reduceat(is_open, samples.starts)[rows]]
        )
        return Prepared(
            samples.only(rows), unlabelled, partly, lambda: raw(rows), held_out
        )

    def _set_aside(
        self, data: TrainingData, outputs: Any, rules: RuleSet, *, partial: bool
    ) -> None:
        """Choose the sentences that set the temperature of the confidences."""
        labelled: Any = data.labelled
        n_epochs = self._n_epochs(data)
        if data.validation is not None:
            data.for_calibration = data.validation.at_most(2 * _MOST_FOR_CALIBRATION)
        elif (
            not self.__sklearn_is_fitted__()
            and len(data) >= _FEWEST_SENTENCES
            and n_epochs >= _FEWEST_EPOCHS
        ):
            share = min(_CALIBRATION_SHARE, _MOST_FOR_CALIBRATION / len(data))
            held = hold_out(labelled.rows, share, self._schema["seed"] + 1)[1]
            data.for_calibration = labelled.only(held).as_new_text()
            data.withhold_from_teacher(held)
            data.calibration_epoch = int(_CALIBRATION_TIME * n_epochs)

    def _new_module(self, samples: Samples | None) -> nn.Module:
        pretrained = self._pretrained(download=samples is not None)
        module = self._architecture["module"]
        params = self._architecture["module_params"]
        encoder = build_module(
            BiLSTMEncoder if module is None else module,
            self._encoder_defaults | self._schema["module_defaults"] | (params or {})
            if module is None
            else params,
            **vocabulary_sizes(self._schema["vocabulary"]),
            pretrained_dim=pretrained.width if pretrained else 0,
        )
        network = SentenceNetwork(pretrained, encoder)
        if samples is not None:
            device = own_device(self.device)
            batch = samples.take(samples.rows[:1], device).inputs
            with torch.no_grad():
                vectors = network.to(device).eval().encode(batch)
            shape = tuple(vectors.shape) if isinstance(vectors, Tensor) else ()
            if len(shape) != 3 or shape[:2] != batch.counts.shape:
                raise ValueError(
                    "`module` must return a tensor of shape (batch, word, dim), but for "
                    f"{tuple(batch.counts.shape)} it returned "
                    f"{shape or type(vectors).__name__}."
                )
            self._schema["encoder_width"] = shape[2]
        network.head = self._head(self._schema["encoder_width"])
        return network

    def _pretrained(self, *, download: bool) -> PretrainedWords | None:
        name = self._architecture["encoder"]
        fine_tune = bool(self._architecture["fine_tune"])
        if name is None:
            return None
        if not download:
            return PretrainedWords.rebuild(
                self._schema["pretrained"], fine_tune=fine_tune
            )
        if "form" not in self.features:
            raise ValueError(f"encoder={name!r} needs 'form' among the features.")
        pretrained = PretrainedWords.download(name, fine_tune=fine_tune)
        self._schema["pretrained"] = pretrained.description
        return pretrained

    def _optimizer_arguments(
        self, module: Any, data: TrainingData, peers: Peers
    ) -> dict[str, Any]:
        has_encoder = self._architecture["encoder"] is not None
        groups = [("pretrained.*", {"lr": self.alpha_encoder})] * has_encoder
        return optimizer_arguments(
            self.optimizer, self.optimizer_params, groups, module
        )

    def _while_training(self, labelled: Sentences) -> AbstractContextManager[None]:
        if (pretrained := self.net_.module_.pretrained) is None:
            return nullcontext()
        return pretrained.remembering(
            labelled.sentences[i].field("form") for i in labelled.rows
        )

    def _automatic_batch_size(self, samples: Sentences) -> BatchSize:
        n_words = int(samples.lengths[samples.rows].sum())
        return BatchSize(min(max(n_words // 50, 100), 600), in_words=True)

    def _wanted_steps(self) -> int:
        return 6000

    def _automatic_epochs(self, data: TrainingData) -> int:
        n_epochs = math.ceil(self._wanted_steps() / data.steps_per_epoch)
        return min(max(n_epochs, 10), 40)

    def _by_sentence(
        self,
        samples: Sentences,
        compute: Callable[[Any, Batch], np.ndarray],
        empty: Any,
    ) -> list[np.ndarray]:
        """Compute something padded for each batch, and list it by sentence without padding."""
        results = [empty] * len(samples.sentences)
        for scores, batch in self._scores(samples, self._outputs()):
            rows = zip(
                batch.rows.tolist(),
                batch.lengths.tolist(),
                compute(scores, batch),
                strict=True,
            )
            for row, length, own in rows:
                results[row] = own[:length]
        return results
