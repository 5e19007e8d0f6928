"""What the parser and the tagger share."""

import copy
import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from torch import Tensor, nn

from .._data._batches import BatchSize, Samples
from .._data._encoded_sentences import Sentences, learn_vocabulary, vocabulary_sizes
from .._data._splitting import hold_out
from ..datasets._sentence import Sentence, as_sentences
from ..modules import BiLSTMEncoder
from ..modules._network import SentenceNetwork
from ..modules._pretrained import PretrainedWords
from ._arguments import build_module
from ._base import ConstrainedEstimator, Prepared
from ._docstrings import with_shared_docs
from ._parameters import POSITIVE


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
    def _learn_targets(self, targets: list[Any]) -> None: ...

    @abstractmethod
    def _encode_targets(
        self, targets: list[Any], lengths: np.ndarray, *, strict: bool
    ) -> np.ndarray:
        """Return the codes of all words, end to end. `strict` refuses new labels."""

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

    def _read_sentences(self, X: Any, name: str) -> list[Sentence]:
        sentences = as_sentences(X, name)
        for row, sentence in enumerate(sentences):
            if len(sentence) > self.max_sentence_length:
                raise ValueError(
                    f"{name}[{row}] has {len(sentence)} words, more than "
                    f"max_sentence_length={self.max_sentence_length}."
                )
        return sentences

    def _checked_targets(
        self, y: Any, sentences: list[Sentence], x_name: str
    ) -> list[Any]:
        name = "y" + x_name[1:]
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

    def _prediction_samples(self, X: Any, y: Any = None) -> Sentences:
        return super()._prediction_samples(X, y)  # type: ignore[return-value]

    def _encode(self, sentences: list[Sentence], name: str) -> Sentences:
        return Sentences(sentences, self._schema["vocabulary"], name, self._n_axes)

    def _samples(self, X: Any, y: Any = None, name: str = "X") -> Sentences:
        sentences = self._read_sentences(X, name)
        samples = self._encode(sentences, name)
        if y is not None:
            targets = self._checked_targets(y, sentences, name)
            samples.set_targets(
                self._encode_targets(targets, samples.lengths, strict=False)
            )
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
        sentences = self._read_sentences(X, "X")
        targets = self._checked_targets(y, sentences, "X")
        is_labelled = np.array([target is not None for target in targets], bool)
        rows, held_out = np.flatnonzero(is_labelled), None
        if not len(rows):
            raise ValueError("X and y hold no labelled sentence.")
        if split_seed is not None:
            rows, held = hold_out(rows, self.validation_fraction, split_seed)
            y = list(y)
            held_out = [sentences[i] for i in held], [y[i] for i in held]
        if is_fresh:
            self._schema["vocabulary"] = learn_vocabulary(
                sentences, rows, self.features
            )
            self._learn_targets([target for target in targets if target is not None])
        labelled = self._encode(sentences, "X")
        unlabelled = copy.copy(labelled)
        labelled.rows, unlabelled.rows = rows, np.flatnonzero(~is_labelled)
        labelled.set_targets(
            self._encode_targets(targets, labelled.lengths, strict=True)
        )
        return Prepared(
            labelled, unlabelled if len(unlabelled.rows) else None, held_out
        )

    def _new_module(self, samples: Samples | None) -> nn.Module:
        pretrained = self._pretrained(download=samples is not None)
        module = self._architecture["module"]
        params = self._architecture["module_params"]
        encoder = build_module(
            module or BiLSTMEncoder,
            params if module else self._encoder_defaults | (params or {}),
            **vocabulary_sizes(self._schema["vocabulary"]),
            pretrained_dim=pretrained.width if pretrained else 0,
        )
        network = SentenceNetwork(pretrained, encoder)
        if samples is not None:
            batch = samples.take(samples.rows[:1], self.device).inputs
            with torch.no_grad():
                vectors = network.to(self.device).eval().encode(batch)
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

    def _parameter_groups(self) -> list[tuple[str, dict[str, Any]]]:
        has_encoder = self._architecture["encoder"] is not None
        return [("pretrained.*", {"lr": self.alpha_encoder})] if has_encoder else []

    def _while_training(self, labelled: Sentences) -> AbstractContextManager[None]:
        if (pretrained := self.net_.module_.pretrained) is None:
            return nullcontext()
        return pretrained.remembering(
            labelled.sentences[i].field("form") for i in labelled.rows
        )

    def _automatic_batch_size(self, samples: Sentences) -> BatchSize:
        n_words = int(samples.lengths[samples.rows].sum())
        return BatchSize(min(max(n_words // 50, 100), 600), in_words=True)

    def _automatic_epochs(self, steps_per_epoch: int) -> int:
        return min(max(math.ceil(6000 / steps_per_epoch), 10), 40)

    def _decoded(self, X: Any) -> Iterator[tuple[int, Sentence, np.ndarray]]:
        """Yield each sentence with its position and predicted codes, in any order."""
        samples, outputs = self._prediction_samples(X), self._outputs()
        decode = self._decoder(outputs)
        for scores, batch in self._scores(samples, outputs):
            codes = decode(scores, batch).cpu().numpy()
            for row, length, own in zip(
                batch.rows.tolist(),
                samples.lengths[batch.rows].tolist(),
                codes,
                strict=True,
            ):
                yield row, samples.sentences[row], own[:length]
