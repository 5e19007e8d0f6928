"""Rules about the spans of a tag sequence."""
