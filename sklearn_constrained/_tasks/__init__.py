"""A folder for each estimator, and for what several of them share."""
