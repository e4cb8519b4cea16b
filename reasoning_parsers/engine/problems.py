"""Every problem that a parser reports: its code, and the text that says what was met and what was done.

A new problem is one entry here and one call of it. A new code also needs a row in docs/behaviour.md, which a test
compares with `CODES`.
"""

from __future__ import annotations

from dataclasses import dataclass

from .. import limits
from ..message import Problem

CODES: set[str] = set()


@dataclass(frozen=True)
class ProblemKind:
    """Calling it gives the `Problem`, with the details filled into its text."""

    code: str
    text: str

    def __post_init__(self) -> None:
        CODES.add(self.code)

    def __call__(self, position: int | None = None, call: int | None = None, **details: object) -> Problem:
        if position is not None:
            position = max(position, 0)  # what began in the prompt is met where the output starts
        return Problem(self.code, self.text.format(position=position, **details), call, position)


def _incomplete(reason: str) -> ProblemKind:
    return ProblemKind("malformed_call", f"{reason}. The call is incomplete.")


UNCLOSED_REASONING = ProblemKind("unclosed_reasoning", "The output ends inside reasoning.")
STRAY_MARKER = ProblemKind("stray_marker", "The closer at {position} closes nothing, and is text.")
TOKEN_MISMATCH = ProblemKind("token_mismatch", "The token ids do not spell the text, so the text is parsed alone.")
IDS_WITHOUT_TEXT = ProblemKind(
    "token_mismatch", "The text is empty, although the token ids spell some. For ids alone, use parse_ids()."
)

DRAFT = ProblemKind("quoted_call", "The call at {position} is a draft, since more follows it, and stays reasoning.")
EXAMPLE = ProblemKind("quoted_call", "The call at {position} stands in code that more follows, and stays text.")
UNPARSED_MARKUP = ProblemKind("unparsed_call", "The markup of a call at {position} makes no call, and stays content.")
UNPARSED_RECORD = ProblemKind("unparsed_call", "The content is a record that calls {name!r} without a call's markup.")
EARLY_OPENER = ProblemKind("malformed_call", "Text follows the opener at {position}. That text is content.")
LEFTOVER_CLOSERS = ProblemKind("malformed_call", "The closers at {position} close no call, and are markup.")

CUT_BEFORE_NAME = ProblemKind("truncated_call", "The output ends before a call has its name.")
CUT_IN_ARGUMENTS = ProblemKind("truncated_call", "The output ends inside the arguments of {name!r}.")
INVALID_ARGUMENTS = ProblemKind("invalid_arguments", "The arguments of {name!r} are not a valid JSON object.")
UNKNOWN_TOOL = ProblemKind("unknown_tool", "The model called {name!r}, which was not offered.")

LONG_NAME = ProblemKind("malformed_call", f"A name of over {limits.WORD_LENGTH} characters is read as text.")
TEXT_BEFORE_CLOSER = ProblemKind("malformed_call", "Text stands between a call's arguments and its closer.")
MENDED = ProblemKind("malformed_call", "In the call of {name!r}, {mend}.")
AMBIGUOUS_VALUE = _incomplete("The markup in the call of {name!r} leaves open where a value ends")
UNBALANCED_VALUE = _incomplete("The brackets of a list or object in the call of {name!r} do not balance")
AMBIGUOUS_BRACE = _incomplete("The call of {name!r} lacks a closing brace, which could go in two places")
LATE_ARGUMENT = _incomplete("An argument of {name!r} stands outside its arguments")
NO_ARGUMENTS_KEY = _incomplete("The record of {name!r} has no arguments key, and its other keys are not the tool's")
KEY_OF_ITS_OWN = _incomplete("The record of {name!r} has no opener, and a key that no call has")
PROSE_AFTER_CALL = _incomplete("Prose follows the call of {name!r} on its line, so it may be only a mention")
DEEP_VALUE = ProblemKind("malformed_call", "A value in the call of {name!r} nests too deep, and is a string.")


def _off_format(text: str) -> ProblemKind:
    return ProblemKind("off_format", text)


# Only a strict parser reports the rest.
UNEXPECTED_MARKUP = _off_format("At {position} the output has {found!r}{hint}.")
EARLY_END = _off_format("The output ends at {position}{hint}.")
MARKER_IN_TEXT = _off_format("The marker {marker!r} at {position} stands in text, and outside code.")
TEXT_AFTER_END = _off_format("The output goes on after the end token at {position}.")
EMPTY_TURN = _off_format("The turn has no answer and no call.")
ARGUMENTS_IN_STRING = _off_format("The arguments of {name!r} stand in a string.")
WRAPPED_ARGUMENTS = _off_format("The arguments of {name!r} stand inside one parameter.")
REPEATED_KEY = _off_format("The call of {name!r} has the key {key!r} twice.")
LOOSE_NOTATION = _off_format("The value at {position}, in the call of {name!r}, is not in the format's notation.")
LOOSE_NAME = _off_format("The name at {position} was read as {name!r}, which the format spells otherwise.")
SCHEMA_VIOLATION = ProblemKind("schema_violation", "The arguments of {name!r} fail its schema: {fault}.")
ANSWER_VIOLATION = ProblemKind("schema_violation", "The answer fails the constraint of the request: {fault}.")
MISSING_CALL = ProblemKind("missing_call", "tool_choice demands a call of {tool}, and the turn has none.")
