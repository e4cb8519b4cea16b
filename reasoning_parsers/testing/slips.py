"""One slip in a turn of good calls, and what a parser makes of it.

A slip drops or doubles a marker of a call or a closing bracket, or clips a marker's last character. It never touches
a string's own text, where it would only spell another string. To find that text, the turn is rendered a second time
with other letters in its strings: the two renderings differ just there.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..engine.compile.markers import is_marker, literals_in
from ..grammar.expressions import written
from ..grammar.format import Format
from ..message import Message, ToolCall
from ..parser import Parser, request_format
from ..render.input import read_output

Outcome = Literal["recovered", "flagged", "silent", "wrong"]

_CLOSING_BRACKETS = ("}", "]", ")")


class Slip(NamedTuple):
    """A turn's `text`, after the `part` of it that stood at `position` was dropped, doubled or clipped."""

    text: str
    kind: Literal["dropped", "doubled", "clipped"]
    part: str
    position: int


def call_markers(format: Format) -> list[str]:
    """The markers of the calls that the format writes."""
    return sorted(text for text in _call_literals(format) if is_marker(text))


def _call_literals(format: Format) -> set[str]:
    calls = format.canonical.calls
    literals = [written(literal) for literal in literals_in(calls)] if calls else []
    return {text.strip() for text in (*literals, format.notation.quote)} - {""}


def _parts(format: Format) -> re.Pattern[str]:
    """Matches, as the group `part`, what can slip. Other literals match too, so that no bracket is taken from one."""
    patterns = []
    for text in sorted(call_markers(format), key=len, reverse=True):
        is_open_tag = text.rfind("<") > text.rfind(">")
        patterns.append(re.escape(text) + ("[^<>\n]*>" if is_open_tag else ""))
    others = sorted(text for text in _call_literals(format) if not is_marker(text) and len(text) > 2)
    unless_other = "".join(f"{re.escape(text)}|" for text in others if text.startswith(_CLOSING_BRACKETS))
    return re.compile(f"{unless_other}(?P<part>{'|'.join([*patterns, *map(re.escape, _CLOSING_BRACKETS)])})")


def _with_other_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_other_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_other_strings(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"[a-zA-Z}\])]", lambda found: "y" if found[0] == "x" else "x", value)
    return value


def slips(parser: Parser, message: Message, parts: re.Pattern[str] | None = None) -> Iterator[Slip]:
    """Every slip in the message as the parser renders it, each text once.

    Args:
        parser: Has the tools that the message calls.
        message: Its strings hold no markup.
        parts: Matches what can slip, as the group `part`. By default it is derived from the grammar.
    """
    text = parser.render(message)
    other_calls = [
        ToolCall(call.id, call.name, json.dumps(_with_other_strings(json.loads(call.arguments))))
        for call in message.tool_calls
    ]
    twin = parser.render(message.model_copy(update={"tool_calls": other_calls}))
    seen = set()
    for found in (parts or _parts(request_format(parser).format)).finditer(text):
        if found["part"] and twin.startswith(found[0], found.start()):
            for slip in _slips_of_part(text, *found.span()):
                if slip.text not in seen:
                    seen.add(slip.text)
                    yield slip


def _slips_of_part(text: str, start: int, end: int) -> Iterator[Slip]:
    before, part, after = text[:start], text[start:end], text[end:]
    newline = "\n" if before.endswith("\n") and after.startswith("\n") else ""  # a line of its own goes along
    yield Slip(before + after.removeprefix(newline), "dropped", part, start)
    yield Slip(before + part + newline + part + after, "doubled", part, start)
    if len(part) > 1:
        yield Slip(before + part[:-1] + after, "clipped", part, start)


def outcome(message: Message, meant: Sequence[ToolCall]) -> Outcome:
    """What became of the calls that were `meant`.

    `recovered`: they are all complete, and no other call is. `wrong`: a complete call is not one of them.
    Otherwise one is lost or incomplete: `flagged` if the message has a problem, and `silent` if it has none.
    """
    complete = [call for call in message.tool_calls if call.complete]
    got = read_output(Message(tool_calls=complete)).calls
    due = read_output(Message(tool_calls=list(meant))).calls
    if got == due:
        return "recovered"
    if any(got.count(call) > due.count(call) for call in got):
        return "wrong"
    return "flagged" if message.problems else "silent"
