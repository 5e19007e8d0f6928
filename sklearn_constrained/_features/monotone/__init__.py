"""Predictions that only rise, or only fall, with a column."""
