"""What a fit and a prediction ask of an estimator's kind of data."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import nn

from .._inputs import BatchSize, Samples
from .._outputs import Outputs
from .._training import PrimalDualNet, TrainingData
from .._utils import checked_device, has_float64
from ..constraints import RuleSet, Scope
from ._arguments import optimizer_arguments
from ._prepared import prepared

if TYPE_CHECKING:
    from ._base import NeuralEstimator

WARMUP = 0.1


class Prepared(NamedTuple):
    """The training data, split and encoded."""

    labelled: Samples
    # Samples of X of whose targets nothing is known, and those of which only some are.
    unlabelled: Samples
    partly_labelled: Samples
    # Raw X and y of the training samples, and of any that early stopping has split off.
    raw: Callable[[], tuple[object, object]]
    held_out: tuple[Any, Any] | None


class Given(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: Any
    X_unlabeled: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight: Any = None
    classes: Any = None
    is_partial: bool = False


class Task(ABC):
    """Reads the parameters of `model`, and gives it what a fit learns of X and y."""

    model: "NeuralEstimator"
    # The parameters that a warm start must find unchanged, and those that `new_outputs` reads.
    architecture_params: ClassVar[tuple[str, ...]] = (
        "module",
        "module_params",
        "label_names",
    )
    output_params: ClassVar[tuple[str, ...]] = (
        "constraints", "rescaling", "slack_search", "cost", "output_space", "inference",
        "inference_time_limit",
    )  # fmt: skip
    has_teacher: ClassVar[bool] = True
    warmup_for_teacher: ClassVar[float] = WARMUP

    @abstractmethod
    def prepare(
        self, given: Given, *, is_fresh: bool, split_seed: int | None
    ) -> Prepared:
        """Check and encode the training data; if fresh, learn the records from it."""

    @abstractmethod
    def samples(self, X: Any, y: Any = None, name: str = "X") -> Samples:
        """Check and encode data. Targets that training lacked become unknown."""

    def other_samples(self, labelled: Any, X: Any, y: Any, name: str) -> Samples:
        """Encode unlabelled or validation data. Unless it is None, check them by `labelled`."""
        return self.samples(X, y, name)

    @abstractmethod
    def new_module(self, samples: Samples | None) -> nn.Module:
        """Build the module; with `samples`, for a fresh fit on them."""

    def continued_module(self, module: nn.Module) -> nn.Module:
        return copy.deepcopy(module)

    @abstractmethod
    def new_outputs(self) -> Outputs: ...

    def check_outputs(self, outputs: Outputs) -> None:  # noqa: B027
        """Raise if the fitted module cannot keep a promise of the present rules."""

    def bind_rules(self, outputs: Outputs, samples: Samples) -> RuleSet:
        groups, context = self.model._record.groups, samples.flat_context(samples.rows)
        return RuleSet(
            self.model.constraints, Scope(outputs.labels, outputs.unit, groups, context)
        )

    @abstractmethod
    def automatic_batch_size(self, samples: Samples) -> BatchSize: ...

    @abstractmethod
    def automatic_epochs(self, data: TrainingData) -> int: ...

    def n_epochs(self, data: TrainingData) -> int:
        wanted = self.model.max_epochs
        return self.automatic_epochs(data) if wanted == "auto" else int(wanted)

    @abstractmethod
    def set_aside(
        self, data: TrainingData, outputs: Outputs, rules: RuleSet, *, is_partial: bool
    ) -> None:
        """Choose the samples that check rates or calibrate, and weigh the classes."""

    def may_learn_noise(self, data: TrainingData) -> bool:
        """Whether `max_epochs="auto"` should be found by a rehearsal."""
        return False

    def training_margin(self, outputs: Outputs) -> float:
        """The lead that the log loss asks of gold, if a rehearsal can calibrate afterwards."""
        return 0.0

    def averages(self, rules: RuleSet) -> bool:
        """Resolve `average="auto"`."""
        return True

    def optimizer_arguments(self, module: nn.Module) -> dict[str, Any]:
        return optimizer_arguments(
            self.model.optimizer, self.model.optimizer_params, [], module
        )

    def while_training(
        self, net: PrimalDualNet, labelled: Any
    ) -> AbstractContextManager[None]:
        return nullcontext()

    def module_for_prediction(self) -> tuple[nn.Module, torch.device]:
        """Return the module on `device`. Other threads may be running it, so it never moves."""
        net = self.model.net_

        def make() -> tuple[nn.Module, torch.device]:
            if (device := checked_device(self.model.device)) == torch.device(
                net.device
            ):
                return net.module_, device
            module = copy.deepcopy(net.module_)
            return (module if has_float64(device) else module.float()).to(
                device
            ), device

        return prepared(net.prepared_, "module", [str(self.model.device)], make)
