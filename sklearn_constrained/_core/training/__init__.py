"""The skorch net, its batches and its callbacks."""
