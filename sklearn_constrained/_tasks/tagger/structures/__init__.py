"""Tag sequences under rules."""
