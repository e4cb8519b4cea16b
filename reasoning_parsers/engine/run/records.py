"""The other keys of a call's JSON record, so that no argument is dropped (rules 29 and 32).

{"name": "tide", "args": {"port": "Cork"}}                    the arguments stand under another key
{"name": "tide", "port": "Cork"}                              they stand beside the name
{"name": "tide", "arguments": {"port": "Cork"}, "days": 2}    one has slipped out: incomplete
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ...schema.types import Schema
from ..values.json_text import quoted

_OTHER_ARGUMENT_KEYS = frozenset({"args", "input", "params"})
_OWN_KEYS = frozenset({"type", "id"})
_KIND_OF_RECORD = ("type", '"function"')


@dataclass(frozen=True, slots=True)
class Member:
    key: str
    value: list[str]  # its JSON text, which a reader may still be writing


class RecordKeys:
    """`spellings` are the keys that the grammar gives a record, by the name of their hole."""

    def __init__(self, spellings: Mapping[str, frozenset[str]]) -> None:
        self._own = _OWN_KEYS | spellings["ID"]
        self._names = spellings["NAME"]
        self._arguments = spellings["ARGS"] | _OTHER_ARGUMENT_KEYS

    def is_own(self, key: str) -> bool:
        """Whether any record may have the key, whatever it calls."""
        return key in self._own

    def drops_argument(self, key: str, schema: Schema) -> bool:
        """Whether a key that stands beside the arguments may be one of them."""
        return key not in self._own | self._names and (key in self._arguments or schema.declares(key))

    def arguments_among(self, members: list[Member], schema: Schema) -> str | None:
        """Those of a record with no arguments key: "" where it has none, and None where they cannot be told."""
        pairs = [(member.key, "".join(member.value)) for member in members]
        pairs = [pair for pair in pairs if pair != _KIND_OF_RECORD]
        pairs = [(key, value) for key, value in pairs if key not in self._own or schema.declares(key)]
        if len(pairs) == 1 and pairs[0][0] in _OTHER_ARGUMENT_KEYS and pairs[0][1].startswith("{"):
            key, value = pairs[0]
            may_be_parameter = schema.declares(key) and "object" in schema.member(key).types()
            return None if may_be_parameter else value
        if not all(schema.declares(key) for key, _ in pairs):
            return None
        return "{" + ", ".join(f"{quoted(key)}: {value}" for key, value in pairs) + "}" if pairs else ""


def member_key(markup: str) -> str:
    """The key in markup such as `, "days":`."""
    return markup.strip(", \t\r\n").removesuffix(":").strip()[1:-1]
