"""Check and encode X, and slice it into batches."""
