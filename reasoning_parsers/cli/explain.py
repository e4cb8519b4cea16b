"""`reasoning-parsers explain`."""

from __future__ import annotations

import functools
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import click

from ..errors import InvalidRequestError
from ..message import Message, Problem
from ..parser import Parser, request_format
from .options import MakeParser, parser_options, strict_option
from .reading import file_argument, keep_cr_option, read_pieces
from .records import map_records, request_of
from .writing import visible, write_line

_Row = tuple[str, str, str]  # a label, a text and a style
_STYLES = {"reasoning": "cyan", "content": "green", "tool_call": "yellow", "markup": "magenta", "problem": "red"}
_MOST_HINTS = 3
_MAY_HOLD_A_CALL = re.compile(r"[<{\[]")  # plain prose spares loading every grammar
_GUTTER = len("reasoning │ ")


@click.command()
@file_argument
@parser_options
@strict_option
@keep_cr_option
@click.option("--jsonl", is_flag=True, help="Explain the output of each record, as a server's capture file has them.")
def explain(file: io.BufferedReader, make_parser: MakeParser, strict: bool, keep_cr: bool, jsonl: bool) -> None:
    """Show what each part of an output was read as.

    FILE holds what the model wrote. Without it, standard input is read.
    """
    make_parser = functools.partial(make_parser, strict=strict)
    if not jsonl:
        output = "".join(read_pieces(file, keep_cr=keep_cr))
        _show(_rows(output, make_parser()))
        return
    map_records(file, functools.partial(_explain_record, make_parser), 1, _show_record)


def _explain_record(make_parser: MakeParser, record: dict[str, Any], text: str) -> tuple[Any, list[_Row]]:
    """The record's request id, and the rows of its output."""
    if not isinstance(output := record.get("output"), str):
        raise InvalidRequestError("a record must be a JSON object with text in the field 'output'")
    return record.get("request_id"), list(_rows(output, make_parser(**request_of(record))))


def _show_record(number: int, explained: tuple[Any, list[_Row]]) -> None:
    request_id, rows = explained
    title = f"line {number}" + (f", request {request_id}" if request_id else "")
    _show([("record", title.replace("\n", "↵"), "bold"), *rows, ("", "", "")])


def _show(rows: Iterable[_Row]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console()
    with console.capture() as shown:
        for label, line, style in rows:
            text = Text(visible(line), style)  # a Text is never read as rich's markup
            parts = text.wrap(console, max(console.width - _GUTTER, 20)) if console.is_terminal else [text]
            for index, part in enumerate(parts):
                gutter = f"{'' if index else label:9} │ " if label else ""
                console.print(Text.assemble(gutter, part), soft_wrap=True)
    write_line(shown.get().removesuffix("\n"))


def _rows(output: str, parser: Parser) -> Iterator[_Row]:
    """Each line names its kind, so that colour adds nothing that is needed."""
    message = parser.parse(output)
    yield from _output_rows(output, message)
    yield "", "", ""
    for call in message.tool_calls:
        line = f"{call.name} {call.arguments}{'' if call.complete else ' (incomplete)'}"
        yield "call", line.replace("\n", "↵"), _STYLES["tool_call"]
    for problem in message.problems:
        line = f"{problem.code}: {problem.message}{_whereabouts(problem)}"
        yield "problem", line.replace("\n", "↵"), _STYLES["problem"]
    yield "finish", message.finish_reason + ("" if message.problems else ", no problems"), ""
    if names := _other_readers(message, parser):
        others = f" (also {', '.join(names[1:_MOST_HINTS])})" if names[1:] else ""
        yield "hint", f"--tool-call-parser {names[0]} would read a call in the content{others}", "bold"


def _other_readers(message: Message, parser: Parser) -> list[str]:
    """The names that read a call which was left as text, unless the request or a rule meant it to stay text."""
    request = request_format(parser)
    is_meant = not request.options.calls_allowed or any(problem.code == "quoted_call" for problem in message.problems)
    if is_meant or not _MAY_HOLD_A_CALL.search(message.content):
        return []
    from ..detection.outputs import Sample, readers_of_call

    schemas = request.tools
    tools = None if schemas is None else [{"name": name, "parameters": schema} for name, schema in schemas.items()]
    return readers_of_call(Sample(message.content, {"tools": tools}), other_than=request.format)


def _output_rows(output: str, message: Message) -> Iterator[_Row]:
    """The spans, broken by a row wherever a problem was met. Unlike a caret, that row survives wrapping and escapes."""
    marks = deque(sorted((p.position, p.code + _whereabouts(p)) for p in message.problems if p.position is not None))
    for span in message.spans:
        start = span.start
        while marks and marks[0][0] < span.end:
            position, note = marks.popleft()
            yield from _text_rows(span.kind, output[start:position])
            yield "here", f"↓ {note}", _STYLES["problem"]
            start = position
        yield from _text_rows(span.kind, output[start : span.end])
    for _, note in marks:
        yield "here", f"↑ {note}", _STYLES["problem"]


def _text_rows(kind: str, text: str) -> Iterator[_Row]:
    if text:
        for line in text.replace("\n", "↵\n").removesuffix("\n").split("\n"):
            yield kind, line, _STYLES[kind]


def _whereabouts(problem: Problem) -> str:
    known = {"call": problem.call, "position": problem.position}
    details = ", ".join(f"{label} {number}" for label, number in known.items() if number is not None)
    return f" ({details})" if details else ""
