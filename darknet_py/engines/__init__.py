"""What runs a converted model, and the facts that go with it. Nothing here imports torch."""
