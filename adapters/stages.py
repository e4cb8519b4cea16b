"""For hosts that pass only text, from a reasoning parser on to a tool parser: SGLang and TensorRT-LLM."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reasoning_parsers import Delta, Message, Parser

from .shared import invalidating_suffix

_STEP = re.compile(r" ?\w+|.", re.DOTALL)  # too short to hold both the start of a call and text after it
_logger = logging.getLogger(__name__)


class Segment(NamedTuple):
    """A host sends its parts in this order. A call is an index, a name the first time, and more of its arguments."""

    reasoning: str = ""
    content: str = ""
    calls: Sequence[tuple[int, str | None, str]] = ()
    incomplete: Sequence[int] = ()


def read_whole(parser: Parser, text: str) -> Segment:
    message = parser.parse(text)
    calls = [(n, call.name, call.arguments + invalidating_suffix(call)) for n, call in enumerate(message.tool_calls)]
    return Segment(message.reasoning, message.content, calls, _report(message))


def read_chunk(parser: Parser, text: str) -> list[Segment]:
    """A delta has no inner order, so the chunk is fed in steps."""
    return _in_order(map(parser.parse_delta, _STEP.findall(text)))


def read_end(parser: Parser) -> list[Segment]:
    rest, message = _in_order([parser.finish()]), parser.message
    spoilers = [(n, None, text) for n, call in enumerate(message.tool_calls) if (text := invalidating_suffix(call))]
    incomplete = _report(message)
    return [*rest, Segment("", "", spoilers, incomplete)] if incomplete else rest


def _in_order(deltas: Iterable[Delta]) -> list[Segment]:
    """As few segments as keep text and calls in the order in which the model wrote them."""
    groups: list[tuple[list[str], list[str], dict[int, tuple[str | None, list[str]]]]] = []
    for delta in filter(None, deltas):
        # The rest of an open call comes before a delta's text, and a new call after it.
        old = [call for call in delta.tool_calls if call.name is None]
        for part in filter(
            None, (Delta(tool_calls=old), Delta(delta.reasoning, delta.content, delta.tool_calls[len(old) :]))
        ):
            if not groups or (groups[-1][2] and (part.reasoning or part.content)):
                groups.append(([], [], {}))
            reasoning, content, calls = groups[-1]
            reasoning.append(part.reasoning)
            content.append(part.content)
            for call in part.tool_calls:
                calls.setdefault(call.index, (call.name, []))[1].append(call.arguments)
    return [
        Segment("".join(reasoning), "".join(content), [(n, name, "".join(more)) for n, (name, more) in calls.items()])
        for reasoning, content, calls in groups
    ]


def _report(message: Message) -> list[int]:
    """Logs the problems, for which no host has a field, and lists the calls that must not be run."""
    for problem in message.problems:
        _logger.warning("%s: %s", problem.code, problem.message)
    return [n for n, call in enumerate(message.tool_calls) if not call.complete]
