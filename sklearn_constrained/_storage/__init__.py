"""Model files, pickles, checkpoints and migrations."""
