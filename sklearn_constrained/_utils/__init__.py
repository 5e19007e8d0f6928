"""Small helpers that know nothing of rules or models."""
