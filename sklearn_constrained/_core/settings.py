"""What each `"auto"` comes to. The task and the features add their own defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TypeVar, cast

import torch

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.parameters import Params

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Settings:
    """How a fit trains. A field that is named like a parameter holds what that came to."""

    output_space: str
    penalize: str
    alpha_lambda: float | str
    # For each process, counted in "samples" or in "words".
    batch_size: int
    batch_unit: str
    optimizer: Callable[..., torch.optim.Optimizer]
    n_held_out: int
    max_epochs: int = 1
    warmup: int | float = 0.1
    average: bool = True
    # Whether something other than the labels makes the steps waver.
    is_noisy: bool = False
    # What the task and the features have decided beside these.
    details: Mapping[str, object] = field(default_factory=dict)

    def noting(self, **details: object) -> "Settings":
        """Add to what `settings_` shows."""
        return replace(self, details={**self.details, **details})

    def as_data(self) -> dict[str, object]:
        """Return what a model file holds of `settings_`."""
        shown = vars(self) | dict(self.details)
        return {k: v for k, v in shown.items() if k not in ("optimizer", "details")}


def unless_given(given: object, automatic: _Value) -> _Value:
    """Return a parameter's value, or `automatic` if that is "auto"."""
    return automatic if given == "auto" else cast(_Value, given)


def is_adaptive(params: Params) -> bool:
    """Tell the default dual step from a number, which asks for the paper's algorithm."""
    return isinstance(params.alpha_lambda, str)


def choose_space(params: Params, head: Head) -> tuple[str, str]:
    """Resolve `output_space` and `penalize`.

    By default, rules that are enforced do without multipliers, which could only bias the model.
    """
    is_default = is_adaptive(params) and params.inference != "argmax"
    wants_valid = (
        unless_given(params.output_space, "valid" if is_default else "all") == "valid"
    )
    valid = head.valid
    can_sum = wants_valid and len(valid.unsummed) < len(valid.names)
    output_space = unless_given(params.output_space, "valid" if can_sum else "all")
    return output_space, unless_given(
        params.penalize, "unenforced" if wants_valid else "all"
    )


def with_given(settings: Settings, params: Params, *, is_partial: bool) -> Settings:
    """Let the user's values replace the defaults of the task and the features."""
    warmup = unless_given(params.warmup, settings.warmup)
    max_epochs = unless_given(params.max_epochs, settings.max_epochs)
    return replace(
        settings,
        warmup=int(warmup) if isinstance(warmup, Integral) else float(warmup),
        average=bool(unless_given(params.average, settings.average)),
        max_epochs=1 if is_partial else int(max_epochs),
    )
