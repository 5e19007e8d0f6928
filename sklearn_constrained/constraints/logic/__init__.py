"""Logic rules over labels and columns, and their text."""
