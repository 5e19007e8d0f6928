"""Scores under evidence, which fixes parts at 0 or 1 and leaves those at -1 open."""

import numpy as np


def ruled_out(known: np.ndarray) -> np.ndarray:
    """Mark the options on the last axis that cannot be the one that is chosen."""
    is_fixed = known == 1
    return (known == 0) | (is_fixed.sum(-1, keepdims=True) > is_fixed)


def only_possible(scores: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """Give minus infinity to the options that `known` rules out."""
    return scores if known is None else np.where(ruled_out(known), -np.inf, scores)
