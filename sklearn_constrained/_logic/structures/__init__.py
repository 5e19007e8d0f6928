"""Classes and sets of labels under logic."""
