"""What rules ask of the input's columns."""
