"""Learning from rules that usually hold, and from class shares."""
