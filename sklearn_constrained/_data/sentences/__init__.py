"""Sentences and trees, their files, and their encoding."""
