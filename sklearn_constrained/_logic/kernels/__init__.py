"""Searches and sums under logic, on plain arrays."""
