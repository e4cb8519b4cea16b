"""Hypothesis strategies for any grammar, and assertions for what every parser promises. See docs/testing.md."""

from importlib.util import find_spec

if find_spec("hypothesis") is None:
    raise ModuleNotFoundError('reasoning_parsers.testing needs hypothesis. In a clone, run: pip install ".[test]"')

from .assertions import (
    assert_calls_meant,
    assert_nothing_late,
    assert_only_complete_calls_parse,
    assert_promises,
    assert_round_trip,
    assert_streamed_equals_whole,
)
from .strategies import Output, chunkings, damaged, messages, outputs, slipped, truncated

__all__ = [
    "Output",
    "assert_calls_meant",
    "assert_nothing_late",
    "assert_only_complete_calls_parse",
    "assert_promises",
    "assert_round_trip",
    "assert_streamed_equals_whole",
    "chunkings",
    "damaged",
    "messages",
    "outputs",
    "slipped",
    "truncated",
]
