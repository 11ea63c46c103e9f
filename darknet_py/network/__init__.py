"""The torch module: its layers, loading and saving, and the engine that runs it."""
