"""How the tagger and the parser read sentences, divide them, and build their network."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import sklearn.utils
import torch
from torch import Tensor, nn

from .._inputs import Batch, BatchSize, Samples, SentenceInputs, Sentences, hold_out
from .._outputs import Outputs
from .._sentences import Sentence, as_sentences
from .._training import PrimalDualNet, TrainingData
from .._utils import own_device
from ..constraints import RuleSet
from ..modules import BiLSTMEncoder, PretrainedWords, SentenceNetwork
from ._arguments import build_module, optimizer_arguments
from ._task import Given, Prepared, Task

if TYPE_CHECKING:
    from ._parser import StructuredSVMParser
    from ._tagger import ConstrainedSequenceTagger

# A tenth of the sentences, within these limits, calibrate the confidences in place of
# training. Smaller data sets cannot spare any.
_FEWEST_TO_CALIBRATE, _MOST_TO_CALIBRATE = 10, 200
_FEWEST_SENTENCES, _FEWEST_EPOCHS = 50, 4


class SentenceTask(Task):
    """Something is predicted for each word."""

    model: "ConstrainedSequenceTagger | StructuredSVMParser"
    architecture_params: ClassVar[tuple[str, ...]] = (
        *Task.architecture_params,
        "features",
        "encoder",
        "fine_tune",
    )
    # An encoder learns slowly, and an early teacher would fix its first mistakes in place.
    warmup_for_teacher = 0.6
    # The `module_params` of the default module.
    encoder_defaults: ClassVar[dict[str, float]] = {}
    has_arcs: ClassVar[bool] = False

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
        limit = self.model.max_sentence_length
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
                f"{type(self.model).__name__} requires y to be passed as a list with an item "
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
        words = self.model._inputs.encode(sentences, name)
        return Sentences(sentences, words, name, has_arcs=self.has_arcs)

    def samples(self, X: Any, y: Any = None, name: str = "X") -> Sentences:
        samples = self._encode(self._sentences(X, name, allow_empty=True), name)
        if y is not None:
            y_name = "y" + name[1:]
            targets = self._read_y(y, samples.sentences, name, y_name)
            self.model._targets.encode(samples, targets, y_name, strict=False)
        return samples

    def samples_knowing(self, X: Any, known: object) -> Sentences:
        samples = self.samples(X)
        if known is not None:
            targets = self._read_y(known, samples.sentences, "X", "known")
            self.model._targets.encode(samples, targets, "known", strict=True)
        return samples

    def _check_params(self) -> None:
        model = self.model
        if not model.features or not all(
            isinstance(name, str) for name in model.features
        ):
            raise ValueError(
                f"features must name at least one field, got {model.features!r}."
            )
        if model.encoder is None and model.fine_tune:
            raise ValueError(
                "fine_tune=True trains a pretrained encoder, but encoder is None."
            )
        if model.encoder is not None and "form" not in model.features:
            raise ValueError(
                f"encoder={model.encoder!r} needs 'form' among the features."
            )

    def prepare(
        self, given: Given, *, is_fresh: bool, split_seed: int | None
    ) -> Prepared:
        self._check_params()
        model, sentences = self.model, self._sentences(given.X, "X", allow_empty=False)
        targets = self._read_y(given.y, sentences, "X", "y")
        is_labelled = np.array([target is not None for target in targets], bool)
        rows, held_out = np.flatnonzero(is_labelled), None
        if not len(rows):
            raise ValueError("X and y hold no labelled sentence.")

        def raw(some: np.ndarray) -> tuple[object, object]:
            items = list(given.y)
            return [sentences[i] for i in some], [items[i] for i in some]

        if split_seed is not None:
            rows, held = hold_out(rows, model.validation_fraction, split_seed)
            held_out = raw(held)
        if is_fresh:
            model._inputs = SentenceInputs.learn(sentences, rows, model.features)
        self.learn_targets(
            [x for x in targets if x is not None], sentences, is_fresh=is_fresh
        )
        samples = self._encode(sentences, "X")
        unlabelled = samples.only(np.flatnonzero(~is_labelled))
        model._targets.encode(samples, targets, "y", strict=True)
        is_known = self.new_outputs().is_known(samples.targets[:-1])
        is_whole = is_known.reshape(len(is_known), -1).all(1)
        is_open = ~np.logical_and.reduceat(is_whole, samples.starts)
        partly = samples.only(rows[is_open[rows]])
        return Prepared(
            samples.only(rows), unlabelled, partly, lambda: raw(rows), held_out
        )

    def n_held_out(self, n_sentences: int) -> float:
        return np.clip(n_sentences / 10, _FEWEST_TO_CALIBRATE, _MOST_TO_CALIBRATE)

    def set_aside(
        self, data: TrainingData, outputs: Outputs, rules: RuleSet, *, is_partial: bool
    ) -> None:
        """Choose the sentences that set the temperature of the confidences."""
        labelled, n_epochs = cast(Sentences, data.labelled), self.n_epochs(data)
        if data.validation is not None:
            data.for_calibration = data.validation.at_most(2 * _MOST_TO_CALIBRATE)
        elif self.model.__sklearn_is_fitted__() or len(data) < _FEWEST_SENTENCES:
            return
        elif n_epochs < _FEWEST_EPOCHS:
            # So short a fit has learned no sentence by heart.
            data.for_calibration = labelled.at_most(_MOST_TO_CALIBRATE).as_new_text()
        else:
            share = self.n_held_out(len(data)) / len(data)
            kept, held = hold_out(labelled.rows, share, self.model._record.seed + 1)
            data.labelled = labelled.only(kept)
            data.for_calibration = labelled.only(held).as_new_text()
            data.withhold_from_teacher(held)

    @property
    def encoder_params(self) -> dict[str, Any]:
        architecture = self.model._architecture
        defaults = self.encoder_defaults | self.model._inputs.encoder_defaults
        return (defaults if architecture["module"] is None else {}) | (
            architecture["module_params"] or {}
        )

    def new_module(self, samples: Samples | None) -> nn.Module:
        model, pretrained = self.model, self._pretrained(download=samples is not None)
        module = model._architecture["module"]
        encoder = build_module(
            BiLSTMEncoder if module is None else module,
            self.encoder_params,
            **model._inputs.sizes(),
            pretrained_dim=pretrained.width if pretrained else 0,
        )
        network = SentenceNetwork(pretrained, encoder)
        if samples is not None:
            device = own_device(model.device)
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
            model._inputs = replace(model._inputs, encoder_width=shape[2])
        network.head = self.new_head(model._inputs.encoder_width)
        return network

    def _pretrained(self, *, download: bool) -> PretrainedWords | None:
        model = self.model
        name = model._architecture["encoder"]
        fine_tune = bool(model._architecture["fine_tune"])
        if (description := model._inputs.pretrained) is not None and not download:
            return PretrainedWords.rebuild(description, fine_tune=fine_tune)
        if name is None:
            return None
        pretrained = PretrainedWords.download(name, fine_tune=fine_tune)
        model._inputs = replace(model._inputs, pretrained=pretrained.description)
        return pretrained

    def optimizer_arguments(self, module: nn.Module) -> dict[str, object]:
        model = self.model
        groups = [("pretrained.*", {"lr": model.alpha_encoder})] * (
            model._inputs.pretrained is not None
        )
        return optimizer_arguments(
            model.optimizer, model.optimizer_params, groups, module
        )

    def while_training(
        self, net: PrimalDualNet, labelled: Sentences
    ) -> AbstractContextManager[None]:
        if (pretrained := net.module_.pretrained) is None:
            return nullcontext()
        return pretrained.remembering(
            labelled.sentences[i].field("form") for i in labelled.rows
        )

    def automatic_batch_size(self, samples: Samples) -> BatchSize:
        return BatchSize(
            min(max(samples.size_of(samples.rows) // 50, 100), 600), in_words=True
        )

    @property
    def wanted_steps(self) -> int:
        return 6000

    def automatic_epochs(self, data: TrainingData) -> int:
        return min(max(math.ceil(self.wanted_steps / data.steps_per_epoch), 10), 40)

    def by_sentence(
        self,
        samples: Sentences,
        compute: Callable[[object, Batch], np.ndarray],
        empty: np.ndarray,
    ) -> list[np.ndarray]:
        """Compute something padded for each batch, and list it by sentence without padding."""
        results = [empty] * len(samples.sentences)
        for scores, batch in self.model._scores(samples, self.model._outputs()):
            rows = zip(
                batch.rows.tolist(),
                batch.lengths.tolist(),
                compute(scores, batch),
                strict=True,
            )
            for row, length, padded in rows:
                results[row] = padded[:length]
        return results


def with_sentence_tags(tags: sklearn.utils.Tags) -> sklearn.utils.Tags:
    tags.input_tags.two_d_array = False
    tags.input_tags.string = tags.input_tags.dict = True
    tags.target_tags.required = True
    return tags
