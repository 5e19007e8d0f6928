"""What the estimators for tables share."""
