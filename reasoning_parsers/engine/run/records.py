"""The other keys of a call's JSON record, so that no argument is dropped (rules 29 and 32).

{"name": "tide", "args": {"port": "Cork"}}                    the arguments stand under another key
{"name": "tide", "port": "Cork"}                              they stand beside the name
{"name": "tide", "arguments": {"port": "Cork"}, "days": 2}    one has slipped out: incomplete
"""

from __future__ import annotations

from .. import problems
from ..compile.markers import CallMarkers
from ..values.json_text import is_arguments, quoted
from ..values.literals import python_as_json
from .calls import CallBuilder, Calls, Member
from .words import Words

OTHER_ARGUMENT_KEYS = frozenset({"args", "input", "params"})
OWN_KEYS = frozenset({"type", "id"})
_KIND_OF_RECORD = ("type", '"function"')


class Records:
    __slots__ = ("_calls", "_markers")

    def __init__(self, calls: Calls, markers: CallMarkers) -> None:
        self._calls = calls
        self._markers = markers

    def is_own(self, words: Words) -> bool:
        """Whether any record may have the key that a transition has met, whatever it calls."""
        return _key_in(words) in self._own_keys

    def add_member(self, words: Words, *, is_bare: bool) -> None:
        """For a key that the grammar does not name."""
        key, calls = _key_in(words), self._calls
        if is_bare and key not in self._own_keys:
            calls.invalidate(problems.KEY_OF_ITS_OWN)
        elif calls.open:
            scalar = words.get("SCALAR")
            calls.open.members.append(Member(key, [python_as_json(scalar) or scalar] if scalar else []))
        elif self._may_be_argument(key):
            calls.invalidate(problems.LATE_ARGUMENT)

    def place_members(self, call: CallBuilder, position: int) -> None:
        """The other keys of the record that began at `position` become its arguments, or invalidate the call."""
        if str(call):
            if any(self._may_be_argument(member.key) for member in call.members):
                call.invalidate(problems.LATE_ARGUMENT)
        elif (text := self._arguments_among(call.members)) is None or not is_arguments(text):
            call.invalidate(problems.NO_ARGUMENTS_KEY)
        elif text:
            call.fresh.append(text)
            self._calls.report_mend("the arguments are taken from the record's other keys", position)

    @property
    def _own_keys(self) -> frozenset[str]:
        return OWN_KEYS | self._markers.record_keys["ID"]

    def _may_be_argument(self, key: str) -> bool:
        """Of a key that stands beside the arguments."""
        spellings = self._markers.record_keys
        if key in self._own_keys | spellings["NAME"]:
            return False
        return key in spellings["ARGS"] | OTHER_ARGUMENT_KEYS or self._calls.arguments.schema.declares(key)

    def _arguments_among(self, members: list[Member]) -> str | None:
        """Those of a record with no arguments key: "" where it has none, and None where they cannot be told."""
        schema = self._calls.arguments.schema
        pairs = [(member.key, "".join(member.value)) for member in members]
        pairs = [pair for pair in pairs if pair != _KIND_OF_RECORD]
        pairs = [(key, value) for key, value in pairs if key not in self._own_keys or schema.declares(key)]
        if len(pairs) == 1 and pairs[0][0] in OTHER_ARGUMENT_KEYS and pairs[0][1].startswith("{"):
            key, value = pairs[0]
            may_be_parameter = schema.declares(key) and "object" in schema.member(key).types()
            return None if may_be_parameter else value
        if not all(schema.declares(key) for key, _ in pairs):
            return None
        return "{" + ", ".join(f"{quoted(key)}: {value}" for key, value in pairs) + "}" if pairs else ""


def _key_in(words: Words) -> str:
    """The key in markup such as `, "days":`."""
    return words["MEMBER"].strip(", \t\r\n").removesuffix(":").strip()[1:-1]
