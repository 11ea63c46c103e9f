"""Score a detector on labelled pictures."""
