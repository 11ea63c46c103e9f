"""Fine-tune a detector on the module that runs it, and write Darknet weights."""
