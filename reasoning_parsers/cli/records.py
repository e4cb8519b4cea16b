"""`--jsonl`: a function is applied to each record, and a bad line is reported and left out."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from ..errors import GrammarError, InvalidRequestError, PluginError
from .reading import NOT_UTF8, load_json
from .writing import json_text, visible, write_line

_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)')
_REQUEST_FIELDS = ("prompt", "tools", "tool_choice", "chat_template_kwargs")
_INDEX = re.compile(r"-?[0-9]{1,9}")

jobs_option = click.option("--jobs", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes for --jsonl.")


RecordFunction = Callable[[dict[str, Any], str], Any]  # takes a record and its text, and may run in another process


@dataclass(frozen=True)
class Outcome:
    """What came of a line of `size` bytes: a result, a fault, or neither where it was blank."""

    size: int
    result: Any = None
    fault: str = ""


@dataclass(frozen=True)
class RecordConverter:
    """Gives a record's text, with a result added."""

    result_for: Callable[[dict[str, Any]], Any]
    result_field: str

    def __call__(self, record: dict[str, Any], text: str) -> str:
        if self.result_field in record:
            raise InvalidRequestError(f"the field {self.result_field!r} is taken. --result-field names another.")
        added = json_text({self.result_field: self.result_for(record)})
        return f"{_as_written(text)[:-1]}, {added[1:]}"


def _outcome(function: RecordFunction, line: bytes) -> Outcome:
    try:
        text = line.decode("utf-8-sig", "surrogatepass").rstrip()
        if not text:
            return Outcome(len(line))
        record = load_json(text)
        if not isinstance(record, dict):
            raise InvalidRequestError("a record must be a JSON object")
        return Outcome(len(line), function(record, text))
    except UnicodeDecodeError:
        return Outcome(len(line), fault=NOT_UTF8)
    except (GrammarError, InvalidRequestError, PluginError) as error:
        return Outcome(len(line), fault=str(error))


def field_of(record: dict[str, Any], path: str) -> Any:
    """The value at a `path` such as `choices.0.text`, or None. A key that is the whole path comes first."""
    if path in record:
        return record[path]
    value: Any = record
    for step in path.split("."):
        if isinstance(value, list) and _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value


def loaded(value: Any, field: str) -> Any:
    """The `value` of a `field` that holds a list or an object, which tables often write as JSON text."""
    try:
        return load_json(value) if isinstance(value, str) else value
    except InvalidRequestError as error:
        raise InvalidRequestError(f"the field {field!r}: {error}") from None


def request_of(record: dict[str, Any], names: tuple[str, ...] = _REQUEST_FIELDS) -> dict[str, Any]:
    """The fields that override flags. Tables write null for a missing one."""
    request = {name: record[name] for name in names if record.get(name) is not None}
    request |= {name: loaded(request[name], name) for name in ("tools", "chat_template_kwargs") if name in request}
    if isinstance(prompt := request.get("prompt"), list) and all(isinstance(item, dict) for item in prompt):
        del request["prompt"]  # chat messages do not say where the template left the turn
    return request


def _as_written(record: str) -> str:
    """The record's own text keeps long numbers and duplicate keys, which loading and dumping would change."""
    if "NaN" in record or "Infinity" in record:  # Python writes these, but JSON has them only as strings
        record = _STRING_OR_CONSTANT.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], record)
    return visible(record.replace("\t", " ").replace("\r", " ").lstrip())  # raw, those two are only layout


def convert_records(file: io.BufferedReader, convert: RecordConverter, jobs: int) -> None:
    map_records(file, convert, jobs, lambda number, text: write_line(text))


def map_records(
    file: io.BufferedReader,
    function: RecordFunction,
    jobs: int,
    take: Callable[[int, Any], None],
    at_end: Callable[[], None] | None = None,
) -> None:
    """Gives `take` the line number and the result of each record, in order, and reports the lines that are bad.

    A command that writes nothing until all is read gives `at_end`, which runs before bad lines end the command.
    """
    faults, read_line = 0, functools.partial(_outcome, function)
    with contextlib.ExitStack() as stack:
        outcomes: Iterator[Outcome] = map(read_line, file)
        if jobs > 1:
            from .workers import map_lines  # multiprocessing would slow every start

            outcomes = stack.enter_context(map_lines(read_line, file, jobs))
        advance = stack.enter_context(_progress(file, writes_meanwhile=at_end is None))
        for number, outcome in enumerate(outcomes, 1):
            if outcome.result is not None:
                take(number, outcome.result)
            elif outcome.fault:
                faults += 1
                print(f"line {number}: {visible(outcome.fault)}", file=sys.stderr)
            advance(outcome.size)
    if at_end:
        at_end()
    if faults:
        raise click.ClickException(f"{faults} bad {'line was' if faults == 1 else 'lines were'} left out.")


@contextlib.contextmanager
def _progress(file: io.BufferedReader, *, writes_meanwhile: bool) -> Iterator[Callable[[int], None]]:
    """A bar on the terminal, unless the records go there too: it would be drawn over them."""
    if not sys.stderr.isatty() or (writes_meanwhile and sys.stdout.isatty()):
        yield lambda size: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=os.fstat(file.fileno()).st_size if file.seekable() else None)
        yield lambda size: bar.advance(task, size)
