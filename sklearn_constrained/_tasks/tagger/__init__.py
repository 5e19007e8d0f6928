"""The sequence tagger."""
