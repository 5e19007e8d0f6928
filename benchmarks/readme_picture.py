"""Draw the README's picture, from the README's first example."""

import re
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.base import clone

ROOT = Path(__file__).parents[1]


def main():
    names = {}
    readme = (ROOT / "README.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.S)[1], names)
    X = names["X"]
    y = names["y"]
    search = names["search"]
    best = search.best_estimator_
    results = search.cv_results_
    worst = results["params"][results["mean_test_score"].argmin()]
    without_rule = clone(best).set_params(constraints=None, warmup="auto", d=0, beta=0)
    models = {
        "20 labelled pairs alone": without_rule.fit(X[:20], y[:20]),
        "with the rule: the search's worst": clone(best).set_params(**worst).fit(X, y),
        "with the rule: the search's best": best,
        "with the rule: default settings": clone(names["model"]).fit(X, y),
    }
    new = np.arange(1300, 1796).reshape(-1, 2)
    images = names["images"][new].reshape(-1, 128) / 16
    right = [
        100 * np.mean(x.predict(images) == names["digits"][new])
        for x in models.values()
    ]
    print(dict(zip(models, right, strict=True)), search.best_params_)
    figure, ax = pyplot.subplots(figsize=(7, 2), layout="constrained")
    bars = ax.barh(list(models), right, color=["0.65", "C0", "C0", "C2"])
    ax.bar_label(bars, fmt="%.1f", padding=3)
    ax.set(title="% of new digits right", xlim=(0, 105), xticks=[], ylim=(3.6, -0.6))
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "training.png", dpi=110)


if __name__ == "__main__":
    main()
