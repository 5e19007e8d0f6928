"""The estimators: parameters, validation, and fit, predict and score."""
