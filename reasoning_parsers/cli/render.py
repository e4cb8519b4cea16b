"""`reasoning-parsers render`."""

from __future__ import annotations

import io
import sys
from dataclasses import dataclass
from typing import Any

import click

from ..errors import InvalidRequestError
from ..message import REASONING_KEYS
from ..parser import Parser
from .options import MakeParser, parser_options, refuse_jsonl_options
from .reading import file_argument, load_json, read_pieces
from .records import RecordConverter, convert_records, field_of, jobs_option, request_of
from .writing import visible, write_line

_PARTS = {"content", *REASONING_KEYS, "tool_calls"}


@click.command()
@file_argument
@parser_options
@click.option("--jsonl", is_flag=True, help="Read one JSON record a line, and add its text to each.")
@click.option("--message-field", default="parsed", metavar="PATH", show_default=True, help="A record's message.")
@click.option("--result-field", default="rendered", metavar="KEY", show_default=True, help="Where its text goes.")
@click.option("--drop-reasoning", is_flag=True, help="Leave out reasoning that the format cannot hold.")
@jobs_option
def render(
    file: io.BufferedReader,
    make_parser: MakeParser,
    jsonl: bool,
    message_field: str,
    result_field: str,
    drop_reasoning: bool,
    jobs: int,
) -> None:
    """Print a message as the model would write it.

    FILE holds an OpenAI assistant message, as parse prints one. Without it, standard input is read.
    """
    if jsonl:
        renderer = _RecordRenderer(make_parser, message_field, drop_reasoning)
        convert_records(file, RecordConverter(renderer, result_field), jobs)
        return
    refuse_jsonl_options("message_field", "result_field", "jobs")
    message = _checked(load_json("".join(read_pieces(file))), "the input")
    text = _rendered(make_parser(), message, drops_reasoning=drop_reasoning)
    if sys.stdout.isatty():
        write_line(visible(text))
    else:
        write_line(text, end="")  # an escape or one more newline would change the training data


def _rendered(parser: Parser, message: dict[str, Any], *, drops_reasoning: bool) -> str:
    try:
        return parser.render(message)
    except InvalidRequestError as error:
        rest = {key: value for key, value in message.items() if key not in REASONING_KEYS}
        if rest == message or not (rest.get("content") or rest.get("tool_calls")):
            raise
        text = parser.render(rest)  # if this fails too, the reasoning is not what must be mended first
        if not drops_reasoning:
            raise InvalidRequestError(f"{error}. --drop-reasoning leaves the reasoning out.") from None
        return text


def _checked(message: Any, where: str) -> dict[str, Any]:
    """Any other object would pass for an empty message."""
    if not isinstance(message, dict) or _PARTS.isdisjoint(message):
        raise InvalidRequestError(f"no message in {where}: that is an object with content, reasoning or tool_calls")
    return message


@dataclass(frozen=True)
class _RecordRenderer:
    make_parser: MakeParser
    field: str
    drops_reasoning: bool

    def __call__(self, record: dict[str, Any]) -> str:
        message = field_of(record, self.field)
        if message is None and self.field not in record and "role" in record:
            message = record
        # A record's prompt and kwargs are those of the model that it came from.
        request = request_of(record, ("tools", "tool_choice"))
        message = _checked(message, f"the field {self.field!r} (--message-field)")
        return _rendered(self.make_parser(**request), message, drops_reasoning=self.drops_reasoning)
