"""Writes a message as the model would."""
