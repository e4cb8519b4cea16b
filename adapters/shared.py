"""What the adapters of the servers share: our names there, incomplete calls, and the order of a delta's parts.

It imports no host. A host is assumed to have no field for `complete` or `problems`, and to send what it is given in a
fixed order: reasoning, content, calls. So a chunk in which text follows a call has to be given to it in two segments:

>>> stream = SegmentStream(parser_factory(None, "rp_hermes")())
>>> for segment in stream.read('<tool_call>{"name": "f", "arguments": {}}</tool_call>Done.'):
...     print(repr(segment.content), segment.calls)
'' [(0, 'f', '{}')]
'Done.' []
"""

from __future__ import annotations

import functools
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from reasoning_parsers import Delta, Message, Parser, ParserManager, PluginError, ToolCall, ToolCallDelta
from reasoning_parsers.grammar.files import name_key
from reasoning_parsers.monitoring import Monitor, RawTurn
from reasoning_parsers.selection import HOST_PREFIX

PREFIX = HOST_PREFIX
PLUGINS_VARIABLE = "REASONING_PARSERS_PLUGINS"
# Some clients run whatever begins a JSON object. Wherever one is cut, in a string too, this cannot continue it.
INVALIDATING_SUFFIX = "\n!"

_STEP = re.compile(r" ?\w+|.", re.DOTALL)  # too short to hold both the start of a call and text after it
_logger = logging.getLogger(__name__)


# Names and plugins


@functools.cache
def load_plugins() -> dict[str, PluginError]:
    """Loads the user's plugins, once. A broken one is logged, and its error is kept under its file's name."""
    broken = {}
    listed = os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep)
    for plugin in filter(None, map(str.strip, listed)):
        try:
            ParserManager.import_plugin(plugin)
        except PluginError as error:
            _logger.error("%s: %s", PLUGINS_VARIABLE, error)
            broken[name_key(Path(plugin).stem)] = error
    return broken


def offered_names(kind: Literal["reasoning", "tool"]) -> list[str]:
    """The prefixed names of this `kind` for a server's registry, which matches exactly, so in each likely spelling."""
    spellings: set[str] = set()
    for name in [*load_plugins(), *ParserManager.list_registered(kind)]:
        spellings.update((name, name_key(name), name_key(name).replace("_", "-")))
    return sorted(PREFIX + spelling for spelling in spellings)


def parser_factory(reasoning_name: str | None, tool_name: str | None) -> Callable[..., Parser]:
    """`ParserManager.get_parser` for prefixed names. The name of a broken plugin raises that plugin's error."""
    broken = load_plugins()
    reasoning, tool = (name and name.removeprefix(PREFIX) for name in (reasoning_name, tool_name))
    try:
        return ParserManager.get_parser(reasoning, tool)
    except KeyError:
        for name in filter(None, (reasoning, tool)):
            if name_key(name) in broken:
                raise broken[name_key(name)] from None
        raise


def is_ours(parser: object) -> bool:
    """Whether a host's `parser`, a class or an instance, is one that an adapter registered."""
    return hasattr(parser, "rp_name")


# Incomplete calls


def calls_to_send(message: Message) -> list[ToolCall]:
    """The calls of a whole `message`. An incomplete one ends in the suffix, so that no client runs it."""
    return [
        call if call.complete else ToolCall(call.id, call.name, call.arguments + INVALIDATING_SUFFIX, complete=False)
        for call in message.tool_calls
    ]


class CallInvalidator:
    """Ends each incomplete call of a stream with the suffix, before anything else is sent.

    An API whose stream is a sequence of items cannot add to a call once text or another call has begun. By then the
    parser has sent all of the call, and its arguments are a JSON object only if it is complete.
    """

    def __init__(self) -> None:
        self._index: int | None = None  # of the call that was sent last, if nothing has followed it
        self._arguments: list[str] = []

    def passing(self, delta: Delta) -> Delta:
        """The stream's next `delta`, with the suffix of any incomplete call that it leaves behind."""
        if self._index is None and not delta.tool_calls:
            return delta
        parts = []
        for part in in_written_order(delta):
            index = part.tool_calls[0].index if part.tool_calls else None
            if index != self._index:
                parts.append(self.close())
                self._index = index
            self._arguments += [call.arguments for call in part.tool_calls]
            parts.append(part)
        return delta if len(parts) == 1 else joined(parts)

    def close(self) -> Delta:
        """The suffix of the call that was sent last, if it is incomplete. Call it when the stream has ended."""
        index, arguments = self._index, "".join(self._arguments)
        self._index, self._arguments = None, []
        if index is None or _is_json_object(arguments):
            return Delta()
        return Delta(tool_calls=[ToolCallDelta(index, INVALIDATING_SUFFIX)])


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_int=str), dict)  # `int` refuses a very long number
    except (ValueError, RecursionError):
        return False


# Order in a delta


def in_written_order(delta: Delta) -> Iterator[Delta]:
    """The parts of `delta`, one field or call each: the rest of an open call, reasoning, content, and new calls.

    That is the order in which the model wrote them, if the delta was made from too little text to hold both the start
    of a call and text after it.
    """
    new_indices = {call.index for call in delta.tool_calls if call.name is not None}
    for call in delta.tool_calls:
        if call.index not in new_indices:
            yield Delta(tool_calls=[call])
    if delta.reasoning:
        yield Delta(reasoning=delta.reasoning)
    if delta.content:
        yield Delta(content=delta.content)
    for call in delta.tool_calls:
        if call.index in new_indices:
            yield Delta(tool_calls=[call])


def joined(deltas: Iterable[Delta]) -> Delta:
    """One delta for several `deltas`, with one entry for each call."""
    reasoning, content = [], []
    pieces_by_index: dict[int, list[ToolCallDelta]] = {}
    for delta in deltas:
        reasoning.append(delta.reasoning)
        content.append(delta.content)
        for call in delta.tool_calls:
            pieces_by_index.setdefault(call.index, []).append(call)
    calls = [
        ToolCallDelta(index, "".join([piece.arguments for piece in pieces]), pieces[0].id, pieces[0].name)
        for index, pieces in pieces_by_index.items()
    ]
    return Delta("".join(reasoning), "".join(content), calls)


# For hosts that pass only text, from a reasoning parser on to a tool parser: SGLang and TensorRT-LLM


class Segment(NamedTuple):
    """Output whose parts were written in the order in which a host sends them.

    Attributes:
        reasoning: More reasoning.
        content: More content.
        calls: For each call its index, its name the first time, and more of its arguments.
        incomplete: The indices of the calls that must not be run. They are known when the output has ended.
    """

    reasoning: str = ""
    content: str = ""
    calls: Sequence[tuple[int, str | None, str]] = ()
    incomplete: Sequence[int] = ()


@functools.cache
def stage_monitor() -> Monitor:
    """Where the stages report their problems. Users' logging settings name its logger."""
    return Monitor(logging.getLogger("reasoning_parsers.adapters.stages"))


def read_whole(parser: Parser, text: str, request_id: str | None = None, turn: RawTurn | None = None) -> Segment:
    """Reads `text` as a whole output, and reports its problems with the `request_id` and the `turn` to capture."""
    message = parser.parse(text)
    stage_monitor().report(message, request_id, turn or RawTurn(text))
    calls = [(index, call.name, call.arguments) for index, call in enumerate(calls_to_send(message))]
    return Segment(message.reasoning, message.content, calls, _incomplete_indices(message))


class SegmentStream:
    """One streamed output, read into segments. An incomplete call gets its suffix before anything follows it.

    Args:
        parser: The parser of the stream.
        request_id: The id under which the stream's problems are reported.
        **options: The request's options, as `RawTurn` takes them, for a turn that is captured.
    """

    def __init__(self, parser: Parser, request_id: str | None = None, **options: Any) -> None:
        self._parser = parser
        self._request_id = request_id
        self._parser_options = options
        self._invalidator = CallInvalidator()
        self._output: list[str] = []  # kept only where turns are captured

    def read(self, text: str) -> list[Segment]:
        """Reads `text` as the next chunk. It is fed in steps, so that each delta has a known order."""
        if stage_monitor().captures:
            self._output.append(text)
        return _segments(self._invalidator.passing(self._parser.parse_delta(step)) for step in _STEP.findall(text))

    def finish(self) -> list[Segment]:
        """Ends the stream, reports its problems, and returns what was withheld."""
        segments = _segments([self._invalidator.passing(self._parser.finish()), self._invalidator.close()])
        message = self._parser.message
        stage_monitor().report(message, self._request_id, RawTurn("".join(self._output), **self._parser_options))
        if incomplete := _incomplete_indices(message):
            segments.append(Segment(incomplete=incomplete))
        return segments


def _segments(deltas: Iterable[Delta]) -> list[Segment]:
    """As few segments as keep text and calls in order: a new one begins where text follows a call."""
    groups: list[list[Delta]] = []
    for delta in filter(None, deltas):
        for part in in_written_order(delta):
            if not groups or (groups[-1][-1].tool_calls and not part.tool_calls):
                groups.append([])
            groups[-1].append(part)
    return [_segment(joined(group)) for group in groups]


def _segment(delta: Delta) -> Segment:
    calls = [(call.index, call.name, call.arguments) for call in delta.tool_calls]
    return Segment(delta.reasoning, delta.content, calls)


def _incomplete_indices(message: Message) -> list[int]:
    return [index for index, call in enumerate(message.tool_calls) if not call.complete]
