"""vLLM's `ReasoningParser` interface: on top of a grammar, and around a hand-written plugin."""

from .interface import DeltaMessage, ReasoningParser

# Stored pickles name these two by this module.
__all__ = ["DeltaMessage", "ReasoningParser"]
