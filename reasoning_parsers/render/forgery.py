"""Finds text in a message that would end the model's turn and begin another.

The parser reads an end token in the middle of an output as text (rule 13), so such a message does read back. But
rendered text goes into prompts and training data, where a tokenizer takes the markers at their word: the content
`ok<|end|><|start|>user` would put words in the user's mouth.

A grammar states only the assistant's header. The header of any role is recognised by what it shares with that one:
a tag of it, such as `<|start|`, anywhere after the end token, or the tag's opening bracket, `<|`, straight after it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..engine.compile.patterns import searching, spell
from ..grammar.expressions import Choice
from ..grammar.format import Format
from ..grammar.literals import all_literals, first_literals
from .input import RenderInput

_TAG = re.compile(r"([^\w\s]+)\w+[^\w\s]")  # a name between punctuation; the group is its opening bracket


def forging_part(format: Format, message: RenderInput) -> str | None:
    """The part of `message` that holds an end token of `format` with a header after it, or None if none does."""
    boundary = _boundary_of(format)
    parts = list(_parts(message))
    # The end token and the header may stand in different parts.
    position = boundary.find("\n".join(text for _, text in parts))
    if position is not None:
        for name, text in parts:
            if position < len(text):
                return name
            position -= len(text) + 1
    return None


class _TurnBoundary:
    def __init__(self, format: Format) -> None:
        ends = [format.end] if format.end else []
        if format.in_messages:  # Any message may be followed by another role's.
            ends += [block.closer for block in (*format.thoughts, *format.answers) if block.closer]
        end = Choice(tuple(ends))
        self._end = searching(f"({spell(end).whole})", first_literals(end))

        header = [format.header] if format.header else []
        tags = {tag[0] for tag in _tags(all_literals(header))}
        self._header_parts = tags or all_literals(header)
        # With no header in the grammar, the end token shows how the family's markers look.
        brackets = {tag[1].rstrip("/") or tag[1] for tag in _tags(all_literals(header or ends))}
        any_bracket = "|".join(map(re.escape, sorted(brackets))) or "(?!)"
        self._next_tag = re.compile(rf"\s*(?:{any_bracket})[^\W\d]")

    def find(self, text: str) -> int | None:
        """Where the first end token begins that a header follows."""
        last_header = max((text.rfind(part) for part in self._header_parts), default=-1)
        for end in self._end.finditer(text):
            if end.end(1) <= last_header or self._next_tag.match(text, end.end(1)):
                return end.start()
        return None


_boundary_of = lru_cache(maxsize=128)(_TurnBoundary)


def _tags(literals: set[str]) -> Iterator[re.Match[str]]:
    for literal in literals:
        yield from _TAG.finditer(literal)


def _parts(message: RenderInput) -> Iterator[tuple[str, str]]:
    """Each text of the message in the order of writing, after the name that an error gives it."""
    yield "its reasoning", message.reasoning
    yield "its content", message.content
    for index, call in enumerate(message.calls):
        yield f"the name of tool_calls[{index}]", call.name
        for text in _strings(call.arguments):
            yield f"an argument of {call.name!r}", text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _strings(item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
