"""What the tagger and the parser share."""
