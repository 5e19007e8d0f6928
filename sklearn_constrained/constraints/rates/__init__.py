"""Rules about rates over a data set."""
