"""Check and encode X and y, and slice them into batches."""
