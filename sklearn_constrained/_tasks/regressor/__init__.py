"""The neural regressor."""
