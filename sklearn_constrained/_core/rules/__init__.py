"""The user's constraints, and what they see of a model."""
