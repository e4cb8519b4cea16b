"""`reasoning-parsers parse`."""

from __future__ import annotations

import functools
import io
import sys
from dataclasses import asdict, dataclass
from typing import Any

import click

from ..completion import ending
from ..errors import InvalidRequestError
from ..message import Message
from .options import MakeParser, is_given, parser_options, reasoning_key_option, refuse_jsonl_options, strict_option
from .reading import file_argument, keep_cr_option, read_pieces
from .records import RecordConverter, convert_records, field_of, jobs_option, loaded, map_records, request_of
from .summary import Summary, Traits
from .writing import json_text, result, write_line


@click.command()
@file_argument
@parser_options
@strict_option
@reasoning_key_option
@keep_cr_option
@click.option("--stream", is_flag=True, help="Print deltas, one a line, as input arrives.")
@click.option("--jsonl", is_flag=True, help="Read one JSON record a line, and add its message to each.")
@click.option("--output-field", default="output", metavar="PATH", show_default=True, help="A record's model output.")
@click.option("--ids-field", metavar="PATH", help="A record's token ids, to parse in place of its text. Needs --model.")
@click.option("--result-field", default="parsed", metavar="KEY", show_default=True, help="Where its message goes.")
@click.option("--summary", is_flag=True, help="Print counts of problems, finish reasons and tools, not the records.")
@jobs_option
def parse(
    file: io.BufferedReader,
    make_parser: MakeParser,
    strict: bool,
    reasoning_key: str,
    keep_cr: bool,
    stream: bool,
    jsonl: bool,
    output_field: str,
    ids_field: str | None,
    result_field: str,
    summary: bool,
    jobs: int,
) -> None:
    """Print an output as an OpenAI assistant message.

    FILE holds what the model wrote. Without it, standard input is read. A PATH is a key, or keys and indexes with dots
    between them, such as choices.0.text.
    """
    if stream and jsonl:
        raise click.UsageError("--stream reads one output and --jsonl reads many: choose one.")
    if not jsonl:
        refuse_jsonl_options("output_field", "ids_field", "result_field", "summary", "jobs")
    if ids_field is not None and not is_given("model"):
        raise click.UsageError("--ids-field needs the tokenizer. Name the model with --model.")
    make_parser = functools.partial(make_parser, strict=strict)
    parser = make_parser()  # a broken schema in --tools is reported once, before any input is read
    if jsonl:
        reads_text = ids_field is None or is_given("output_field")
        records = _RecordParser(make_parser, reasoning_key, output_field if reads_text else None, ids_field)
        if summary:
            counts = Summary()
            map_records(file, records.traits, jobs, counts.add, at_end=counts.show)
        else:
            convert_records(file, RecordConverter(records.result, result_field), jobs)
    elif stream:
        for delta in parser.stream(read_pieces(file, keep_cr=keep_cr)):
            write_line(json_text(delta.to_openai(reasoning_key)))
        write_line(json_text(ending(parser.message)))
    else:
        message = parser.parse("".join(read_pieces(file, keep_cr=keep_cr)))
        write_line(json_text(result(message, reasoning_key), indent=2 if sys.stdout.isatty() else None))


@dataclass(frozen=True)
class _RecordParser:
    """Parses a record's text, its ids, or the two together: a field that is None is not read."""

    make_parser: MakeParser
    reasoning_key: str
    output_field: str | None
    ids_field: str | None

    def result(self, record: dict[str, Any]) -> dict[str, Any]:
        message = self._message(record)
        parsed = result(message, self.reasoning_key)
        if self.output_field is None:
            parsed |= {"ended": message.ended, "token_spans": [asdict(span) for span in message.token_spans]}
        return parsed

    def traits(self, record: dict[str, Any], text: str) -> Traits:
        return Traits.of(self._message(record))

    def _message(self, record: dict[str, Any]) -> Message:
        ids = [] if self.ids_field is None else _ids_in(record, self.ids_field)
        parser = self.make_parser(**request_of(record))
        if self.output_field is None:
            return parser.parse_ids(ids)
        if not isinstance(output := field_of(record, self.output_field), str):
            raise InvalidRequestError(f"no text in the field {self.output_field!r}. --output-field names another.")
        return parser.parse(output, ids)


def _ids_in(record: dict[str, Any], path: str) -> list[int]:
    ids = loaded(field_of(record, path), path)
    if not isinstance(ids, list) or not all(type(token_id) is int for token_id in ids):
        raise InvalidRequestError(f"no list of token ids in the field {path!r}. --ids-field names another.")
    return ids
