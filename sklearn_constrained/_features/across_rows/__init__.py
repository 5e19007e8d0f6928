"""Counts among the rows that share a value."""
