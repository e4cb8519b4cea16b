"""`reasoning-parsers render`."""

from __future__ import annotations

import io
import sys
from dataclasses import dataclass
from typing import Any

import click

from ..errors import InvalidRequestError
from .options import MakeParser, parser_options, refuse_jsonl_options
from .reading import file_argument, load_json, read_pieces
from .records import RecordConverter, convert_records, jobs_option, request_of
from .writing import visible, write_line

_PARTS = {"content", "reasoning", "reasoning_content", "tool_calls"}


@click.command()
@file_argument
@parser_options
@click.option("--jsonl", is_flag=True, help="Read one JSON record a line, and add its text to each.")
@click.option("--message-field", default="parsed", metavar="KEY", show_default=True, help="A record's message.")
@click.option("--result-field", default="rendered", metavar="KEY", show_default=True, help="Where its text goes.")
@jobs_option
def render(
    file: io.BufferedReader, make_parser: MakeParser, jsonl: bool, message_field: str, result_field: str, jobs: int
) -> None:
    """Print a message as the model would write it.

    FILE holds an OpenAI assistant message, as parse prints one. Without it, standard input is read.
    """
    if jsonl:
        convert_records(file, RecordConverter(_RecordRenderer(make_parser, message_field), result_field), jobs)
        return
    refuse_jsonl_options("message_field", "result_field", "jobs")
    text = make_parser().render(_checked(load_json("".join(read_pieces(file))), "the input"))
    if sys.stdout.isatty():
        write_line(visible(text))
    else:
        write_line(text, end="")  # an escape or one more newline would change the training data


def _checked(message: Any, where: str) -> dict[str, Any]:
    """Any other object would pass for an empty message."""
    if not isinstance(message, dict) or _PARTS.isdisjoint(message):
        raise InvalidRequestError(f"no message in {where}: that is an object with content, reasoning or tool_calls")
    return message


@dataclass(frozen=True)
class _RecordRenderer:
    make_parser: MakeParser
    field: str

    def __call__(self, record: dict[str, Any]) -> str:
        message = record.get(self.field, record if "role" in record else None)
        # A record's prompt and kwargs are those of the model that it came from.
        request = request_of(record, ("tools", "tool_choice"))
        return self.make_parser(**request).render(_checked(message, f"the field {self.field!r} (--message-field)"))
