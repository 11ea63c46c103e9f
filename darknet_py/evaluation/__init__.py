"""Score a detector or a classifier on labelled pictures."""
