"""Rules around the estimators of other libraries."""
