"""The course of a fit and of a prediction, whatever is predicted."""
