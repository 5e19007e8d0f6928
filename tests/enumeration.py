"""Brute-force references, which share no code with the package."""

import functools
import itertools

import numpy as np


def is_tree(heads):
    def reaches_root(word):
        for _ in heads:
            word = heads[word - 1]
            if word == 0:
                return True
        return False

    words = range(1, len(heads) + 1)
    return list(heads).count(0) == 1 and all(map(reaches_root, words))


def is_projective(heads):
    spans = [sorted(arc) for arc in enumerate(heads, start=1)]
    return not any(a < c < b < d for a, b in spans for c, d in spans)


@functools.cache
def all_trees(n, projective):
    candidates = itertools.product(range(n + 1), repeat=n)
    trees = (heads for heads in candidates if is_tree(heads))
    return np.array(
        [heads for heads in trees if not projective or is_projective(heads)]
    )


def tree_scores(arcs, trees):
    return arcs[np.arange(len(arcs)), trees].sum(-1)


def hinge_losses(margins, costs):
    """Return the largest loss over all outputs under each rescaling."""
    margin = max((costs - margins).max(), 0)
    slack = max((costs * (1 - margins))[costs > 0].max(initial=0), 0)
    return {"margin": margin, "slack": slack, "slack-margin": slack or margin}
