"""The two soft forms of an inequality between probabilities."""

from dataclasses import dataclass, field

from torch import Tensor

from sklearn_constrained._core.rules.protocol import BuiltInRule

FORMS = ("log", "linear")
# How fast a value changes with a logit, at most. Automatic multipliers divide by it.
SLOPES = {"log": 1.0, "linear": 0.25}
# Added to both sides of a log form, so that negligible probabilities are left alone.
FLOOR = 0.01


def excess(left: Tensor, right: Tensor | float, *, in_logs: bool) -> Tensor:
    """Return a value that is above 0 where `left` is above `right`."""
    if not in_logs:
        return left - right
    return ((left + FLOOR) / (right + FLOOR)).log()


def forbidden(probability: Tensor, *, in_logs: bool) -> Tensor:
    """Return a value that is above 0 where an event has any probability."""
    return -(-probability / (1 + FLOOR)).log1p() if in_logs else probability


@dataclass(repr=False)
class SampleRule(BuiltInRule):
    """A built-in rule that each sample must obey."""

    form: str = field(default="log", kw_only=True)

    def __post_init__(self) -> None:
        if self.form not in FORMS:
            raise ValueError(
                f"The form of {type(self).__name__} must be one of {FORMS}, "
                f"got {self.form!r}."
            )
