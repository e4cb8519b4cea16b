"""Stored pickles of a grammar's `ReasoningParser` class name `adapter_class` by this module."""

from reasoning_parsers.legacy.generated import adapter_class

__all__ = ["adapter_class"]
