"""Dependency trees, and their kernels."""
