"""A small network after the scores, which learns to obey the user's functions."""
