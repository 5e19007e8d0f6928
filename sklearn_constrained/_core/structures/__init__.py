"""Sets of outputs that can be searched and summed over."""
