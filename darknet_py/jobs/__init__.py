"""Long jobs: their outputs, resuming them, and spreading them over a cluster."""
