"""Output spaces: all that differs between one label, label sets, tags and trees."""
