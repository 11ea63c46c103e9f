"""Turn the torch module into another runtime's model, and check that it agrees."""
