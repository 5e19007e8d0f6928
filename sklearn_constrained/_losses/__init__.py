"""The log loss and the rescaled hinges, written against the contract of a structure."""
