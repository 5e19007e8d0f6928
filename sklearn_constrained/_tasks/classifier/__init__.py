"""The neural classifier."""
