"""What the commands read: text and JSON, from files and from flags."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

import click

from ..errors import InvalidRequestError

NOT_UTF8 = "not UTF-8 text. Save it as UTF-8."
_FILE_NAME = re.compile(r"[\w./\\:~-]*[./\\][\w-]+")


class InputFile(click.File):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> IO[Any]:
        if value == "-" and sys.stdin is None:
            self.fail("standard input is closed", param, ctx)
        return super().convert(value, param, ctx)


file_argument = click.argument("file", type=InputFile("rb"), default="-")
keep_cr_option = click.option("--keep-cr", is_flag=True, help="Keep carriage returns. By default CRLF is read as LF.")


def read_pieces(file: io.BufferedReader, keep_cr: bool = False) -> Iterator[str]:
    """A file's text as it arrives. A character or a CRLF that two reads share comes with the second."""
    utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogatepass")
    decoder = io.IncrementalNewlineDecoder(utf8, translate=not keep_cr)
    try:
        while data := file.read1():
            yield decoder.decode(data)
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        raise InvalidRequestError(f"{getattr(file, 'name', 'the input')}: {NOT_UTF8}") from None


def read_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return "".join(read_pieces(file))
    except OSError as error:
        raise InvalidRequestError(f"cannot read {path!r}: {error.strerror}") from None


def text_or_file(value: str) -> str:
    """A mistyped file name is an error, and not a prompt that decides nothing."""
    return read_file(value) if os.path.exists(value) or _FILE_NAME.fullmatch(value) else value


def json_or_file(value: str) -> Any:
    return load_json(value if value.lstrip().startswith(("[", "{")) else read_file(value))


def load_json(text: str) -> Any:
    try:
        return json.loads(text, parse_int=_integer)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        near = f"near {text[max(error.pos - 10, 0) : error.pos + 15]!r}" if text.strip() else "it is empty"
        raise InvalidRequestError(f"not valid JSON: {error.msg} ({line}column {error.colno}, {near})") from None
    except RecursionError:
        raise InvalidRequestError("the JSON is nested too deeply") from None


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) <= 4300 else Decimal(digits)  # `int` refuses more
