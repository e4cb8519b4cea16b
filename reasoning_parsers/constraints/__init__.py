"""Decoding constraints: what a request asks for, and what is derived from a format for tool calls.

`params.py` and `spec.py` hold a request's constraint. The rest derives one, in three steps:

1. `arguments.py` takes a tool's schema apart into options of one type each.
2. `tool_calls.py` builds a turn as a tree of the nodes in `form.py`, with `names.py` where a name is a marker.
   `wrappers.py` walks the format's grammar for the calls in it. It leaves one tool's holes
   to `calls.py`, which leaves values to `tagged.py` and `literals.py`, and they leave raw text to `strings.py`.
3. `for_xgrammar.py` or `for_guidance.py` writes that tree in a back end's language.

A tool is exact or relaxed. An exact one allows only values of its schema, and raises where it cannot. A relaxed one,
from `best_effort`, allows all values of its schema, and notes in `Parameters.left_out` what it does not enforce.
"""
