"""Arrays, data frames, dicts and Datasets as X."""
