"""What the engine does with token ids."""
