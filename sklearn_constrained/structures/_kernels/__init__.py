"""Searches and sums on plain arrays."""
