"""The one training engine: Algorithm 1 as a skorch net."""
