"""Logic over labels and columns, from its text to its circuits."""
