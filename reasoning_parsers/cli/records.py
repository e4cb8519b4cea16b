"""`--jsonl`: each record is written back with a result added."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from ..errors import GrammarError, InvalidRequestError, PluginError
from .options import MakeParser
from .reading import NOT_UTF8, load_json
from .writing import json_text, result, visible, write_line

_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)')

jobs_option = click.option("--jobs", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes for --jsonl.")


@dataclass(frozen=True)
class Outcome:
    """What came of a line of `size` bytes: a record, a fault, or neither where it was blank."""

    size: int
    record: str = ""
    fault: str = ""


@dataclass(frozen=True)
class RecordParser:
    make_parser: MakeParser
    reasoning_key: str
    output_field: str

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(record.get(self.output_field), str):
            raise InvalidRequestError(f"no text in the field {self.output_field!r}. --output-field names another.")
        request = request_of(record, ("prompt", "tools", "tool_choice", "chat_template_kwargs"))
        return result(self.make_parser(**request).parse(record[self.output_field]), self.reasoning_key)


@dataclass(frozen=True)
class RecordConverter:
    result_for: Callable[[dict[str, Any]], Any]
    result_field: str

    def __call__(self, line: bytes) -> Outcome:
        try:
            text = line.decode("utf-8-sig", "surrogatepass").rstrip()
            return Outcome(len(line), text and self._with_result(text))
        except UnicodeDecodeError:
            return Outcome(len(line), fault=NOT_UTF8)
        except (GrammarError, InvalidRequestError, PluginError) as error:
            return Outcome(len(line), fault=str(error))

    def _with_result(self, text: str) -> str:
        record = load_json(text)
        if not isinstance(record, dict):
            raise InvalidRequestError("a record must be a JSON object")
        if self.result_field in record:
            raise InvalidRequestError(f"the field {self.result_field!r} is taken. --result-field names another.")
        added = json_text({self.result_field: self.result_for(record)})
        return f"{_as_written(text)[:-1]}, {added[1:]}"


def request_of(record: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """The fields that override flags. Tables write null for a missing one, and often a nested one as JSON text."""
    request = {name: record[name] for name in names if record.get(name) is not None}
    for name in ("tools", "chat_template_kwargs"):
        if isinstance(request.get(name), str):
            try:
                request[name] = load_json(request[name])
            except InvalidRequestError as error:
                raise InvalidRequestError(f"the field {name!r}: {error}") from None
    if isinstance(prompt := request.get("prompt"), list) and all(isinstance(item, dict) for item in prompt):
        del request["prompt"]  # chat messages do not say where the template left the turn
    return request


def _as_written(record: str) -> str:
    """The record's own text keeps long numbers and duplicate keys, which loading and dumping would change."""
    if "NaN" in record or "Infinity" in record:  # Python writes these, but JSON has them only as strings
        record = _STRING_OR_CONSTANT.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], record)
    return visible(record.replace("\t", " ").replace("\r", " ").lstrip())  # raw, those two are only layout


def convert_records(file: io.BufferedReader, convert: RecordConverter, jobs: int) -> None:
    faults = 0
    with contextlib.ExitStack() as stack:
        outcomes: Iterator[Outcome] = map(convert, file)
        if jobs > 1:
            from .workers import map_lines  # multiprocessing would slow every start

            outcomes = stack.enter_context(map_lines(convert, file, jobs))
        advance = stack.enter_context(_progress(file))
        for number, outcome in enumerate(outcomes, 1):
            if outcome.record:
                write_line(outcome.record)
            elif outcome.fault:
                faults += 1
                print(f"line {number}: {visible(outcome.fault)}", file=sys.stderr)
            advance(outcome.size)
    if faults:
        raise click.ClickException(f"{faults} bad {'line was' if faults == 1 else 'lines were'} left out.")


@contextlib.contextmanager
def _progress(file: io.BufferedReader) -> Iterator[Callable[[int], None]]:
    """A bar on the terminal, unless the records go there too: it would be drawn over them."""
    if not sys.stderr.isatty() or sys.stdout.isatty():
        yield lambda size: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=os.fstat(file.fileno()).st_size if file.seekable() else None)
        yield lambda size: bar.advance(task, size)
