"""Draw the README's picture, from the README's first example."""

import re
from pathlib import Path

from matplotlib import pyplot
from sklearn.base import clone

from sklearn_constrained.metrics import violation_report

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    names = {}
    exec(
        re.search(
            r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S
        )[1],
        names,
    )
    X, Y, enforced = names["X"], names["Y"], names["model"]
    trained = clone(enforced).set_params(inference="auto")
    models = {
        "no rule": clone(trained).set_params(constraints=None).fit(X[:400], Y[:400]),
        "trained on the rule": trained.fit(X[:400], Y[:400]),
        "and enforced": enforced,
    }
    panels = {
        "% of digits right": lambda x: x.score(X[400:], Y[400:]),
        "% that break the rule": lambda x: (
            violation_report(x, X[400:], constraints=names["one_digit"]).n_violating
            / len(X[400:])
        ),
    }
    figure, axes = pyplot.subplots(
        1, 2, figsize=(8, 1.9), sharey=True, layout="constrained"
    )
    for ax, (title, measure) in zip(axes, panels.items(), strict=True):
        bars = ax.barh(
            list(models),
            [100 * measure(x) for x in models.values()],
            color=["0.65", "C0", "C2"],
        )
        ax.bar_label(bars, fmt="%.1f", padding=3)
        ax.set(title=title, xlim=(0, 100), xticks=[], ylim=(2.6, -0.6))
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "guarantee.png", dpi=110)
