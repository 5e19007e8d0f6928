"""How the tagger and the parser read sentences, divide them, and build their network."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_constrained._core.arguments import build_module
from sklearn_constrained._core.task import FitArguments, Split, Task
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._data.sentences.inputs import SentenceInputs
from sklearn_constrained._data.sentences.sentence import Sentence, as_sentences
from sklearn_constrained._tasks.sentences.encoder import BiLSTMEncoder
from sklearn_constrained._tasks.sentences.network import SentenceNetwork
from sklearn_constrained._tasks.sentences.pretrained import PretrainedWords
from sklearn_constrained._utils.devices import own_device


class SentenceTask(Task):
    """Something is predicted for each word."""

    inputs: SentenceInputs
    architecture_params: ClassVar[tuple[str, ...]] = (
        *Task.architecture_params,
        "features",
        "encoder",
        "fine_tune",
    )
    # The `module_params` of the default module.
    encoder_defaults: ClassVar[dict[str, float]] = {}

    @abstractmethod
    def read_target(self, item: object, n_words: int, place: str) -> object:
        """Check one item of y; None if nothing is known of it."""

    @abstractmethod
    def learn_targets(
        self, targets: list[Any], sentences: list[Sentence], *, is_fresh: bool
    ) -> None: ...

    @abstractmethod
    def new_head(self, width: int) -> nn.Module:
        """Make the layers that turn word vectors and lengths into scores."""

    def _sentences(self, X: Any, name: str, *, allow_empty: bool) -> list[Sentence]:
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
        self, y: Any, sentences: list[Sentence], x_name: str, name: str
    ) -> list[Any]:
        if isinstance(y, str | Mapping) or not isinstance(y, Iterable):
            raise ValueError(
                f"{self.name} requires y to be passed as a list with an item "
                f"for each sentence, but the target {name} is {y!r:.40}."
            )
        if len(y := list(y)) != len(sentences):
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
        return Sentences(sentences, words, name, has_arcs=self.unit == "arc")

    def samples(self, X: Any, y: Any = None, name: str = "X") -> Sentences:
        samples = self._encode(self._sentences(X, name, allow_empty=True), name)
        if y is not None:
            y_name = "y" + name[1:]
            targets = self._read_y(y, samples.sentences, name, y_name)
            self.targets.encode(samples, targets, y_name, strict=False)
        return samples

    def samples_knowing(self, X: Any, known: object) -> Sentences:
        samples = self.samples(X)
        if known is not None:
            targets = self._read_y(known, samples.sentences, "X", "known")
            self.targets.encode(samples, targets, "known", strict=True)
        return samples

    def _check_params(self) -> None:
        params = self.params
        if not params.features or not all(
            isinstance(name, str) for name in params.features
        ):
            raise ValueError(
                f"features must name at least one field, got {params.features!r}."
            )
        if params.encoder is None and params.fine_tune:
            raise ValueError(
                "fine_tune=True trains a pretrained encoder, but encoder is None."
            )
        if params.encoder is not None and "form" not in params.features:
            raise ValueError(
                f"encoder={params.encoder!r} needs 'form' among the features."
            )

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
        self.learn_targets(
            [x for x in targets if x is not None], sentences, is_fresh=is_fresh
        )
        samples = self._encode(sentences, "X")
        unlabelled = samples.only(np.flatnonzero(~is_labelled))
        self.targets.encode(samples, targets, "y", strict=True)
        is_known = self.new_outputs().is_known(samples.targets[:-1])
        is_whole = is_known.reshape(len(is_known), -1).all(1)
        is_open = ~np.logical_and.reduceat(is_whole, samples.starts)
        partly = samples.only(rows[is_open[rows]])
        return Split(samples.only(rows), samples.only(held), unlabelled, partly, raw)

    def resolved(self) -> dict[str, object]:
        module = self.architecture["module"]
        module = BiLSTMEncoder if module is None else module
        return {
            "module": type(module) if isinstance(module, nn.Module) else module,
            "module_params": self.encoder_params,
            "context_columns": [],
        }

    @property
    def encoder_params(self) -> dict[str, Any]:
        architecture = self.architecture
        defaults = self.encoder_defaults | self.inputs.encoder_defaults
        return (defaults if architecture["module"] is None else {}) | (
            architecture["module_params"] or {}
        )

    def new_module(self, samples: Samples | None) -> nn.Module:
        params = self.params
        pretrained = self._pretrained(download=samples is not None)
        module = self.architecture["module"]
        encoder = build_module(
            BiLSTMEncoder if module is None else module,
            self.encoder_params,
            **self.inputs.sizes(),
            pretrained_dim=pretrained.width if pretrained else 0,
        )
        network = SentenceNetwork(pretrained, encoder)
        if samples is not None:
            device = own_device(params.device)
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
            self.inputs = replace(self.inputs, encoder_width=shape[2])
        network.head = self.new_head(self.inputs.encoder_width)
        return network

    def _pretrained(self, *, download: bool) -> PretrainedWords | None:
        name = self.architecture["encoder"]
        fine_tune = bool(self.architecture["fine_tune"])
        if (description := self.inputs.pretrained) is not None and not download:
            return PretrainedWords.rebuild(description, fine_tune=fine_tune)
        if name is None:
            return None
        pretrained = PretrainedWords.download(name, fine_tune=fine_tune)
        self.inputs = replace(self.inputs, pretrained=pretrained.description)
        return pretrained

    def parameter_groups(self) -> list[Any]:
        group = "pretrained.*", {"lr": self.params.alpha_encoder}
        return [] if self.inputs.pretrained is None else [group]

    def while_training(
        self, net: PrimalDualNet, labelled: Sentences
    ) -> AbstractContextManager[None]:
        if (pretrained := net.module_.pretrained) is None:
            return nullcontext()
        return pretrained.remembering(
            labelled.sentences[i].field("form") for i in labelled.rows
        )
