"""How the tagger and the parser read sentences, divide them, and build their network."""

import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, TypedDict, cast

import numpy as np
import torch
from sklearn.utils._param_validation import Interval, StrOptions
from torch import Tensor, nn

from sklearn_constrained._core.arguments import build_module
from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._core.parameters import (
    COUNT,
    POSITIVE,
    SEARCH_PARAMETERS,
    SHARED_PARAMETERS,
    Params,
)
from sklearn_constrained._core.settings import Settings, is_adaptive, unless_given
from sklearn_constrained._core.task import Split, Task
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import BatchSize, Samples
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.inputs import SentenceInputs, forms_of
from sklearn_constrained._data.sentences.sentence import Sentence, as_sentences
from sklearn_constrained._tasks.sentences.encoder import BiLSTMEncoder
from sklearn_constrained._tasks.sentences.network import SentenceNetwork
from sklearn_constrained._tasks.sentences.pretrained import PretrainedWords
from sklearn_constrained._utils.devices import own_device
from sklearn_constrained._utils.types import FilePath, ModuleMaker

_VECTOR_WIDTH = 50

SENTENCE_PARAMETERS = (
    SHARED_PARAMETERS
    | SEARCH_PARAMETERS
    | {
        "features": [list, tuple],
        "max_sentence_length": [COUNT],
        "encoder": [str, os.PathLike, None],
        "fine_tune": ["boolean"],
        "word_vectors": [
            StrOptions({"auto"}),
            Interval(Integral, 0, None, closed="left"),
        ],
        "alpha_encoder": [POSITIVE],
        "batch_unit": [StrOptions({"auto", "samples", "words"})],
    }
)


class SentenceParams(Params):
    features: tuple[str, ...]
    max_sentence_length: int
    encoder: FilePath | None
    fine_tune: bool
    alpha_encoder: float
    batch_unit: str
    word_vectors: int | str


class SentenceArchitecture(TypedDict):
    module: ModuleMaker
    module_params: dict[str, object] | None
    encoder: FilePath | None
    fine_tune: bool
    # Only for trees.
    arc_scorer: str


class SentenceTask(Task):
    """Something is predicted for each word."""

    params: SentenceParams
    inputs: SentenceInputs
    architecture_params: ClassVar[tuple[str, ...]] = (
        *Task.architecture_params,
        "features",
        "encoder",
        "fine_tune",
        "word_vectors",
    )
    # Whether each word gets a score for each other word.
    has_arcs: ClassVar[bool] = False
    # The `module_params` of the default module.
    encoder_defaults: ClassVar[dict[str, float]] = {}

    @property
    def first_params(self) -> SentenceArchitecture:
        """The `architecture`, with keys that a type checker knows."""
        return cast(SentenceArchitecture, self.architecture)

    @abstractmethod
    def read_target(self, item: object, n_words: int, place: str) -> object:
        """Check one item of y; None if nothing is known of it."""

    @abstractmethod
    def learn_targets(
        self, targets: list[Any], sentences: list[Sentence], *, is_fresh: bool
    ) -> None: ...

    @abstractmethod
    def top_layers(self, width: int) -> nn.Module:
        """Make the layers that turn word vectors and lengths into scores."""

    def _sentences(self, X: object, name: str, *, allow_empty: bool) -> list[Sentence]:
        sentences = as_sentences(X, name, allow_empty=allow_empty)
        limit = self.params.max_sentence_length
        for row, sentence in enumerate(sentences):
            if len(sentence) > limit:
                raise ValueError(
                    f"{name}[{row}] has {len(sentence)} words, more than "
                    f"max_sentence_length={limit}."
                )
        return sentences

    def _read_y(
        self, y: object, sentences: list[Sentence], x_name: str, name: str
    ) -> list[Any]:
        if isinstance(y, str | Mapping) or not isinstance(y, Iterable):
            raise ValueError(
                f"{self.name} requires y to be passed as a list with an item "
                f"for each sentence, but the target {name} is {y!r:.40}."
            )
        y = list(y)
        if len(y) != len(sentences):
            raise ValueError(
                f"{x_name} and {name} have inconsistent numbers of samples: "
                f"{len(sentences)} and {len(y)}."
            )
        return [
            self.read_target(item, len(sentences[i]), f"{name}[{i}]")
            for i, item in enumerate(y)
        ]

    def _encode(self, sentences: list[Sentence], name: str) -> Sentences:
        words = self.inputs.encode(sentences, name)
        return Sentences(sentences, words, name, has_arcs=self.has_arcs)

    def samples(self, X: object, y: object = None, name: str = "X") -> Sentences:
        samples = self._encode(self._sentences(X, name, allow_empty=True), name)
        if y is not None:
            y_name = "y" + name[1:]
            targets = self._read_y(y, samples.sentences, name, y_name)
            self.targets.encode(samples, targets, y_name, strict=False)
        return samples

    def samples_knowing(self, X: object, known: object) -> Sentences:
        samples = self.samples(X)
        if known is not None:
            targets = self._read_y(known, samples.sentences, "X", "known")
            self.targets.encode(samples, targets, "known", strict=True)
        return samples

    def _check_params(self) -> None:
        params = self.params
        features = params.features
        if not features or not all(isinstance(name, str) for name in features):
            raise ValueError(
                f"features must name at least one field, got {features!r}."
            )
        encoder = params.encoder
        if encoder is None and params.fine_tune:
            raise ValueError(
                "fine_tune=True trains a pretrained encoder, but encoder is None."
            )
        if encoder is not None and "form" not in features:
            raise ValueError(f"encoder={encoder!r} needs 'form' among the features.")

    def split(self, given: FitArguments) -> Split:
        self._check_params()
        params = self.params
        sentences = self._sentences(given.X, "X", allow_empty=False)
        targets = self._read_y(given.y, sentences, "X", "y")
        is_labelled = np.array([target is not None for target in targets], bool)
        rows = np.flatnonzero(is_labelled)
        is_fresh = self.inputs is None
        if not len(rows):
            raise ValueError("X and y hold no labelled sentence.")

        def raw(some: np.ndarray) -> tuple[object, object]:
            items = list(given.y)
            return [sentences[i] for i in some], [items[i] for i in some]

        rows, held = self._held_out(rows, given, may_calibrate=is_fresh)
        if is_fresh:
            self.inputs = SentenceInputs.learn(sentences, rows, params.features)
            self._learn_word_vectors(
                sentences, np.flatnonzero(is_labelled), given.X_unlabeled
            )
        known = [x for x in targets if x is not None]
        self.learn_targets(known, sentences, is_fresh=is_fresh)
        samples = self._encode(sentences, "X")
        unlabelled = samples.only(np.flatnonzero(~is_labelled))
        self.targets.encode(samples, targets, "y", strict=True)
        is_known = self.bare_head().is_known(samples.targets[:-1])
        is_whole = is_known.reshape(len(is_known), -1).all(1)
        is_open = ~np.logical_and.reduceat(is_whole, samples.starts)
        partly = samples.only(rows[is_open[rows]])
        return Split(samples.only(rows), samples.only(held), unlabelled, partly, raw)

    def _learn_word_vectors(
        self, sentences: list[Sentence], rows: np.ndarray, X_unlabeled: object
    ) -> None:
        params = self.params
        is_default = is_adaptive(params) and params.encoder is None
        width = unless_given(params.word_vectors, _VECTOR_WIDTH if is_default else 0)
        if not width or "form" not in params.features:
            return
        texts = forms_of(sentences, "X")
        # The forms of labelled sentences would be better known than those of new text.
        labelled = {texts[i] for i in rows}
        if X_unlabeled is not None:
            more = self._sentences(X_unlabeled, "X_unlabeled", allow_empty=True)
            texts += forms_of(more, "X_unlabeled")
        texts = [x for x in texts if x and x not in labelled]
        if texts:
            self.inputs = self.inputs.with_word_vectors(texts, width)

    @property
    def _encoder(self) -> object:
        module = self.first_params["module"]
        return BiLSTMEncoder if module is None else module

    def resolved(self) -> dict[str, object]:
        return {
            "module": self._encoder,
            "module_params": self.encoder_params,
            "word_vectors": self.inputs.vector_width,
        }

    def batch_size(self, labelled: Samples) -> BatchSize:
        params = self.params
        n_words = labelled.size_of(labelled.rows)
        count = min(max(n_words // 50, 100), 600)
        unit = unless_given(
            params.batch_unit, "words" if params.batch_size == "auto" else "samples"
        )
        if unit == "words":
            return BatchSize(count, in_words=True)
        return BatchSize(math.ceil(count * len(labelled.rows) / n_words))

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        return replace(settings, max_epochs=data.epochs_for(self._n_steps(), 10, 40))

    def _n_steps(self) -> int:
        return 6000

    @property
    def encoder_params(self) -> dict[str, Any]:
        first = self.first_params
        given = first["module_params"] or {}
        if first["module"] is not None:
            return dict(given)
        return self.encoder_defaults | self.inputs.encoder_defaults | given

    def new_module(self, samples: Samples | None) -> nn.Module:
        pretrained = self._pretrained(download=samples is not None)
        inputs = self.inputs
        encoder = build_module(
            self._encoder,
            self.encoder_params,
            **inputs.sizes(),
            pretrained_dim=pretrained.width if pretrained else 0,
        )
        network = SentenceNetwork(pretrained, encoder)
        if samples is not None:
            device = own_device(self.params.device)
            batch = samples.take(samples.rows[:1], device).inputs
            with torch.no_grad():
                vectors = network.to(device).eval().encode(batch)
            shape = tuple(vectors.shape) if isinstance(vectors, Tensor) else ()
            wanted = tuple(batch.counts.shape)
            if len(shape) != 3 or shape[:2] != wanted:
                raise ValueError(
                    "`module` must return a tensor of shape (batch, word, dim), but for "
                    f"{wanted} it returned "
                    f"{shape or type(vectors).__name__}."
                )
            self.inputs = replace(inputs, encoder_width=shape[2])
        network.head = self.top_layers(self.inputs.encoder_width)
        return network

    def _pretrained(self, *, download: bool) -> PretrainedWords | None:
        first = self.first_params
        name = first["encoder"]
        fine_tune = bool(first["fine_tune"])
        inputs = self.inputs
        description = inputs.pretrained
        if description is not None and not download:
            return PretrainedWords.rebuild(description, fine_tune=fine_tune)
        if name is None:
            return None
        pretrained = PretrainedWords.download(name, fine_tune=fine_tune)
        self.inputs = replace(inputs, pretrained=pretrained.description)
        return pretrained

    def optimizer_params(self, settings: Settings) -> dict[str, object]:
        options: dict[str, Any] = super().optimizer_params(settings)
        if self.inputs.pretrained is not None:
            group = "pretrained.*", {"lr": self.params.alpha_encoder}
            options["param_groups"] = [*options.get("param_groups", []), group]
        return options

    def while_training(
        self, net: PrimalDualNet, labelled: Any
    ) -> AbstractContextManager[None]:
        pretrained = net.module_.pretrained
        if pretrained is None:
            return nullcontext()
        return pretrained.remembering(
            labelled.sentences[i].field("form") for i in labelled.rows
        )
