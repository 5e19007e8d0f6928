"""What the displays share."""

import math
from typing import TYPE_CHECKING

from sklearn_constrained._utils.markup import printable
from sklearn_constrained._utils.optional import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> "Figure":
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.figure(figsize=(width, height), layout="constrained")


def new_panels(count: int) -> "list[Axes]":
    """Lay out axes in rows of up to three."""
    n_columns = min(count, 3)
    n_rows = math.ceil(count / n_columns)
    width, height = (6, 4) if count == 1 else (3.8 * n_columns, 3.2 * n_rows)
    figure = new_figure(width, height)
    return [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(count)]


def escaped(name: object, longest: int = 44) -> str:
    """Shorten a user's name in the middle, and keep matplotlib from reading it as math."""
    text = printable(" ".join(str(name).split()))
    if len(text) > longest:
        half = longest // 2
        text = f"{text[:half]}…{text[1 - half :]}"
    # A legend would skip a label that begins with an underscore.
    if text.startswith("_"):
        text = " " + text
    return text.replace("$", r"\$")
