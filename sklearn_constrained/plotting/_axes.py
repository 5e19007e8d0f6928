"""What the displays share."""

from typing import Any

from .._utils import import_extra, printable


def new_axes(n_rows: int = 1, *, width: float = 7, height: float = 4) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(
        n_rows, sharex=True, figsize=(width, height), layout="constrained"
    )[1]


def as_text(name: object, longest: int = 44) -> str:
    """Shorten a user's name in the middle, and keep matplotlib from reading it as math."""
    text = printable(" ".join(str(name).split()))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    # A legend would skip a label that begins with an underscore.
    return (" " * text.startswith("_") + text).replace("$", r"\$")
