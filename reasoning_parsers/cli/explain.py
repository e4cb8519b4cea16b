"""`reasoning-parsers explain`."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterator

import click

from ..message import Message, Problem
from .options import MakeParser, parser_options
from .reading import file_argument, keep_cr_option, read_pieces
from .writing import visible, write_line

_STYLES = {"reasoning": "cyan", "content": "green", "tool_call": "yellow", "markup": "magenta", "problem": "red"}
_GUTTER = len("reasoning │ ")


@click.command()
@file_argument
@parser_options
@keep_cr_option
def explain(file: io.BufferedReader, make_parser: MakeParser, keep_cr: bool) -> None:
    """Show what each part of an output was read as.

    FILE holds what the model wrote. Without it, standard input is read.
    """
    from rich.console import Console
    from rich.text import Text

    output = "".join(read_pieces(file, keep_cr=keep_cr))
    console = Console()
    with console.capture() as shown:
        for label, line, style in _rows(output, make_parser().parse(output)):
            text = Text(visible(line), style)  # a Text is never read as rich's markup
            parts = text.wrap(console, max(console.width - _GUTTER, 20)) if console.is_terminal else [text]
            for index, part in enumerate(parts):
                gutter = f"{'' if index else label:9} │ " if label else ""
                console.print(Text.assemble(gutter, part), soft_wrap=True)
    write_line(shown.get().removesuffix("\n"))


def _rows(output: str, message: Message) -> Iterator[tuple[str, str, str]]:
    """Label, text and style. Each line names its kind, so that colour adds nothing that is needed."""
    yield from _output_rows(output, message)
    yield "", "", ""
    for call in message.tool_calls:
        line = f"{call.name} {call.arguments}{'' if call.complete else ' (incomplete)'}"
        yield "call", line.replace("\n", "↵"), _STYLES["tool_call"]
    for problem in message.problems:
        line = f"{problem.code}: {problem.message}{_whereabouts(problem)}"
        yield "problem", line.replace("\n", "↵"), _STYLES["problem"]
    yield "finish", message.finish_reason + ("" if message.problems else ", no problems"), ""


def _output_rows(output: str, message: Message) -> Iterator[tuple[str, str, str]]:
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


def _text_rows(kind: str, text: str) -> Iterator[tuple[str, str, str]]:
    if text:
        for line in text.replace("\n", "↵\n").removesuffix("\n").split("\n"):
            yield kind, line, _STYLES[kind]


def _whereabouts(problem: Problem) -> str:
    known = {"call": problem.call, "position": problem.position}
    details = ", ".join(f"{label} {number}" for label, number in known.items() if number is not None)
    return f" ({details})" if details else ""
