"""`reasoning-parsers parse`."""

from __future__ import annotations

import io
import sys

import click

from .options import MakeParser, parser_options, reasoning_key_option, refuse_jsonl_options
from .reading import file_argument, keep_cr_option, read_pieces
from .records import RecordConverter, RecordParser, convert_records, jobs_option
from .writing import ending, json_text, result, write_line


@click.command()
@file_argument
@parser_options
@reasoning_key_option
@keep_cr_option
@click.option("--stream", is_flag=True, help="Print deltas, one a line, as input arrives.")
@click.option("--jsonl", is_flag=True, help="Read one JSON record a line, and add its message to each.")
@click.option("--output-field", default="output", metavar="KEY", show_default=True, help="A record's model output.")
@click.option("--result-field", default="parsed", metavar="KEY", show_default=True, help="Where its message goes.")
@jobs_option
def parse(
    file: io.BufferedReader,
    make_parser: MakeParser,
    reasoning_key: str,
    keep_cr: bool,
    stream: bool,
    jsonl: bool,
    output_field: str,
    result_field: str,
    jobs: int,
) -> None:
    """Print an output as an OpenAI assistant message.

    FILE holds what the model wrote. Without it, standard input is read.
    """
    if stream and jsonl:
        raise click.UsageError("--stream reads one output and --jsonl reads many: choose one.")
    if not jsonl:
        refuse_jsonl_options("output_field", "result_field", "jobs")
    if jsonl:
        parse_record = RecordParser(make_parser, reasoning_key, output_field)
        convert_records(file, RecordConverter(parse_record, result_field), jobs)
    elif stream:
        parser = make_parser()
        for delta in parser.stream(read_pieces(file, keep_cr=keep_cr)):
            write_line(json_text(delta.to_openai(reasoning_key)))
        write_line(json_text(ending(parser.message)))
    else:
        message = make_parser().parse("".join(read_pieces(file, keep_cr=keep_cr)))
        write_line(json_text(result(message, reasoning_key), indent=2 if sys.stdout.isatty() else None))
