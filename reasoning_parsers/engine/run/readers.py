"""Sets up the reader of a value that ends by itself. Those that only markup can end are in tagged_values.py."""

from __future__ import annotations

from ...grammar.settings import Notation
from ..values import slips
from ..values.arguments import Arguments
from ..values.literals import LiteralReader
from ..values.reader import ValueReader
from ..values.scanner import JsonReader

_NOT_JSON = r"""[^\s\w.,:+\-\[\]{}"']"""


def json_reader(out: list[str], first: str, stops: str | None) -> ValueReader:
    """For a value that begins with `first`. With no `stops` for markup, it stops at anything that is not JSON."""
    if first == "'":
        return LiteralReader(out)
    return JsonReader(out, "[]" if first == "[" else "{}", stops or _NOT_JSON)


def literal_reader(
    out: list[str], arguments: Arguments, notation: Notation, key: str | None, *, hole: str
) -> ValueReader:
    """For Python or brace notation: the value of `key`, or with no key, all the arguments."""
    schema = arguments.schema if key is None else arguments.open_member(key)
    nested_quotes = "nested_quotes" in notation.tolerates
    return LiteralReader(out, notation.quote, nested_quotes=nested_quotes, is_arguments=hole == "ARGS", schema=schema)


def slips_of(reader: ValueReader, notation: Notation) -> tuple[str, ...]:
    """What a reader has mended, less what the format allows."""
    if "python_arguments" in notation.tolerates:
        return tuple(mend for mend in reader.mends if mend != slips.PYTHON_SPELLING)
    return reader.mends
