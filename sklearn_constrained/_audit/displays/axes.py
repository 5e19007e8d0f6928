"""What the displays share."""

import math
from typing import Any

from sklearn_constrained._utils.markup import printable
from sklearn_constrained._utils.optional import import_extra


def new_axes(n_rows: int = 1, *, width: float = 7, height: float = 4) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(
        n_rows, sharex=True, figsize=(width, height), layout="constrained"
    )[1]


def new_panels(count: int) -> Any:
    """Lay out axes in rows of up to three."""
    if count == 1:
        return new_axes(width=6)
    pyplot = import_extra("matplotlib.pyplot", "plot")
    n_columns = min(count, 3)
    n_rows = math.ceil(count / n_columns)
    figure = pyplot.figure(
        figsize=(3.8 * n_columns, 3.2 * n_rows), layout="constrained"
    )
    return [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(count)]


def escaped(name: object, longest: int = 44) -> str:
    """Shorten a user's name in the middle, and keep matplotlib from reading it as math."""
    text = printable(" ".join(str(name).split()))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    # A legend would skip a label that begins with an underscore.
    return (" " * text.startswith("_") + text).replace("$", r"\$")
