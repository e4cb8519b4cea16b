"""What every parser promises, as assertions. They raise by themselves, so that `python -O` cannot turn them off."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..legacy.interface import ReasoningParser
from ..legacy.stream import Retokenizer
from ..message import Delta, Message, ToolCall
from ..parser import Parser, request_format
from ..render.input import read_arguments, read_message
from .slips import call_markers, outcome

NewParser = Callable[[], Parser | ReasoningParser]

_FIELDS = ("reasoning", "content")
_MARKER_START = 3  # so many characters
_PLAIN = "☃ ☃\n☃ ☃"  # no marker or name goes on like this, even where a repair ends one within it


def _equal(promise: str, chunks: Sequence[str], **sides: object) -> None:
    first, second = sides.values()
    if first != second:
        lines = [f"{name:>9}: {value!r}" for name, value in {"deltas": list(chunks), **sides}.items()]
        raise AssertionError("\n".join([promise, *lines]))


def _whole(parser: Parser | ReasoningParser, text: str) -> Message:
    if isinstance(parser, Parser):
        return parser.parse(text)
    reasoning, content = parser.extract_reasoning(text, None)
    return Message(reasoning=reasoning or "", content=content or "")


def _feed(parser: Parser | ReasoningParser, chunks: Sequence[str]) -> list[Any]:
    """The deltas, before any flush."""
    if isinstance(parser, Parser):
        return [parser.parse_delta(chunk) for chunk in chunks]
    steps: list[tuple[str, Sequence[int]]] = [(chunk, ()) for chunk in chunks]
    if hasattr(parser.model_tokenizer, "encode"):
        tokens = Retokenizer(parser.model_tokenizer)
        steps = [step for n, chunk in enumerate(chunks, 1) for step in tokens.steps(chunk, final=n == len(chunks))]
    deltas, text, ids = [], "", list[int]()
    for piece, new in steps:
        deltas.append(parser.extract_reasoning_streaming(text, text + piece, piece, ids, [*ids, *new], list(new)))
        text, ids = text + piece, [*ids, *new]
    return deltas


def _joined(deltas: list[Any]) -> dict[str, str]:
    return {field: "".join(getattr(delta, field) or "" for delta in deltas if delta) for field in _FIELDS}


def _joined_calls(deltas: list[Delta], chunks: Sequence[str]) -> list[ToolCall]:
    calls: list[ToolCall] = []
    for part in (part for delta in deltas for part in delta.tool_calls):
        is_first = part.index == len(calls)
        if is_first:
            calls.append(ToolCall(part.id or "", part.name or "", ""))
        got, due = (part.index, bool(part.id), bool(part.name)), (len(calls) - 1, is_first, is_first)
        _equal("calls must come in order, with id and name in the first delta alone", chunks, got=got, due=due)
        calls[-1].arguments += part.arguments
    return calls


def assert_streamed_equals_whole(new_parser: NewParser, chunks: Sequence[str]) -> None:
    """The deltas joined, the flush included, are the result for the whole text, fresh ids aside.

    Args:
        new_parser: Makes a fresh `Parser` or `ReasoningParser` each time that it is called.
        chunks: An output, in the pieces in which it is streamed.
    """
    whole, parser = _whole(new_parser(), "".join(chunks)), new_parser()
    deltas = _feed(parser, chunks)
    if flush := parser.finish if isinstance(parser, Parser) else getattr(parser, "finish_streaming", None):
        deltas.append(flush())
    promise = "the stream differs from the whole"
    _equal(promise, chunks, streamed=_joined(deltas), whole=_joined([whole]))
    if isinstance(parser, Parser):
        message, no_ids = parser.message, {"tool_calls": {"__all__": {"id"}}}
        _equal(promise, chunks, streamed=message.model_dump(exclude=no_ids), whole=whole.model_dump(exclude=no_ids))
        calls = [ToolCall(call.id, call.name, call.arguments) for call in message.tool_calls]
        _equal("the deltas differ from parser.message", chunks, streamed=_joined_calls(deltas, chunks), message=calls)


def assert_nothing_late(new_parser: NewParser, chunks: Sequence[str]) -> None:
    """Once plain text has followed, nothing of its field is still withheld.

    Args:
        new_parser: Makes a fresh `Parser` or `ReasoningParser` each time that it is called.
        chunks: An output, in the pieces in which it is streamed.
    """
    chunks = [*chunks, _PLAIN]
    whole = _whole(new_parser(), "".join(chunks))
    field = next((field for field in _FIELDS if getattr(whole, field).endswith(_PLAIN)), None)
    # After a brace, the plain text may be in a string of a record that has yet to name its tool.
    if field and "{" not in getattr(whole, field) and not _has_doubtful_value(new_parser(), whole):
        sent = _joined(_feed(new_parser(), chunks))[field]
        _equal(f"{field} that can no longer be markup is withheld", chunks, sent=sent, due=getattr(whole, field))


def _has_doubtful_value(parser: Parser | ReasoningParser, message: Message) -> bool:
    """After a slip, or markup in a value, any later text may be in a value whose closer is still to come."""
    if not (isinstance(parser, Parser) and message.tool_calls):
        return False
    has_slip = any(problem.code == "malformed_call" for problem in message.problems)
    starts = {marker[:_MARKER_START] for marker in call_markers(request_format(parser).format)}
    return has_slip or any(start in call.arguments for call in message.tool_calls for start in starts)


def _assert_spans(parser: Parser, text: str, message: Message) -> None:
    spans = message.spans
    starts, ends = [span.start for span in spans if span.start < span.end], [span.end for span in spans]
    _equal("the spans do not tile the output", [text], starts=[*starts, len(text)], ends=[0, *ends])
    start = request_format(parser).start()
    format = start.format
    spelled = {field: "".join(text[s.start : s.end] for s in spans if s.kind == field) for field in _FIELDS}
    spelled["content"] = start.content_prefix + spelled["content"]
    fields = _joined([message])
    if format.fallback and not spelled["content"].strip() and message.content.strip():
        spelled["content"] += message.reasoning
    if format.in_messages or format.newline:  # they add newlines that the output does not spell
        spelled, fields = ({key: value.replace("\n", "") for key, value in side.items()} for side in (spelled, fields))
    _equal("the spans do not spell the fields", [text], spans=spelled, fields=fields)


def assert_promises(new_parser: NewParser, chunks: Sequence[str]) -> None:
    """All that holds for any output. The stream is tried in these chunks, and character by character.

    Args:
        new_parser: Makes a fresh `Parser` or `ReasoningParser` each time that it is called.
        chunks: An output, in the pieces in which it is streamed.
    """
    text, parser = "".join(chunks), new_parser()
    message = _whole(parser, text)
    assert_streamed_equals_whole(new_parser, chunks)
    assert_streamed_equals_whole(new_parser, list(text))
    assert_nothing_late(new_parser, chunks)
    if isinstance(parser, Parser):
        _assert_spans(parser, text, message)
    assert_only_complete_calls_parse(new_parser, chunks)


def assert_only_complete_calls_parse(new_parser: NewParser, chunks: Sequence[str]) -> None:
    """A complete call's arguments are a JSON object, and no beginning of an incomplete call's arguments is one.

    A client that runs a call as soon as its arguments parse thus never runs an incomplete one.

    Args:
        new_parser: Makes a fresh `Parser` or `ReasoningParser` each time that it is called.
        chunks: An output, in the pieces in which it is streamed.
    """
    parser = new_parser()
    if not isinstance(parser, Parser):
        return
    streamed = _joined_calls([*_feed(parser, chunks), parser.finish()], chunks)
    for call, sent in zip(parser.message.tool_calls, streamed, strict=False):
        for arguments in dict.fromkeys((call.arguments, sent.arguments)):
            if call.complete:
                invalid = [call] if read_arguments(arguments) is None else []
                _equal("a complete call's arguments are no JSON object", chunks, calls=invalid, due=[])
            else:
                beginnings = (arguments[: n + 1] for n, character in enumerate(arguments) if character == "}")
                parsed = [text for text in beginnings if read_arguments(text) is not None]
                _equal("an incomplete call's arguments parse as a JSON object", chunks, parsed=parsed, due=[])


def assert_calls_meant(new_parser: Callable[[], Parser], chunks: Sequence[str], meant: Sequence[ToolCall]) -> None:
    """Each complete call is one that the model meant, and a problem reports any that is incomplete or lost.

    A call may become content in silence only where too little is left to tell it from prose: neither two markers
    with text between them, nor a marker and its tool's name.

    Args:
        new_parser: Makes a fresh `Parser`, with the request's tools, each time that it is called.
        chunks: An output, in the pieces in which it is streamed.
        meant: The calls that the model meant to make. Their ids are not compared.
    """
    parser = new_parser()
    _feed(parser, chunks)
    parser.finish()
    message = parser.message
    result = outcome(message, meant)
    got, due = ([(c.name, c.arguments) for c in calls if c.complete] for calls in (message.tool_calls, meant))
    if result == "wrong":
        _equal("a complete call is not one that the model meant", chunks, complete=got, meant=due)
    if result == "silent" and not _may_be_prose(parser, message, meant):
        _equal("a call is lost or incomplete, and no problem says so", chunks, complete=got, meant=due)
    assert_only_complete_calls_parse(new_parser, chunks)


def _may_be_prose(parser: Parser, message: Message, meant: Sequence[ToolCall]) -> bool:
    """Whether what is missing may stand in the content, with too little markup for promise 27 to report it."""
    request = request_format(parser)
    content = message.content.removeprefix(request.start().content_prefix)
    if not content.strip() or not all(call.complete for call in message.tool_calls):
        return False
    markers = sorted(call_markers(request.format), key=len, reverse=True)
    pieces = re.split("|".join(map(re.escape, markers)), content) if markers else [content]
    names_a_tool = any(call.name in re.findall(r"[\w.-]+", piece) for call in meant for piece in pieces)
    return len(pieces) == 1 or not (names_a_tool or "".join(pieces[1:-1]).strip())


def assert_round_trip(parser: Parser, message: Message | Mapping[str, Any]) -> None:
    """The message renders, and the text parses back to its reasoning, content, call names and arguments.

    Args:
        parser: Renders and parses. Its stream is left as it is.
        message: A `Message`, or an OpenAI assistant message.
    """
    text = parser.render(message)
    read = read_message(parser.parse(text))
    _equal("the text reads back as another message", [text], read=read, rendered=read_message(message))
