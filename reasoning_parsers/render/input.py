"""A message that is to be written: read from what a caller gives, and checked."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NoReturn

from ..engine.problems import MENDED
from ..errors import InvalidRequestError
from ..message import REASONING_KEYS, Message


@dataclass(frozen=True)
class Number:
    """A number that is equal by its `value`, but written as the `text` in which it was spelled."""

    value: Decimal
    text: str = field(compare=False)


@dataclass
class InputCall:
    """A call to write. Two are equal where their `name` and `arguments` are, whatever their `id` and `spelling`."""

    name: str
    arguments: dict[str, Any]
    id: str = field(default="", compare=False)
    # Which spelling is written, where it is not the first: of an argument by its key, of the call itself by None.
    spelling: dict[str | None, int] = field(default_factory=dict, compare=False)


@dataclass
class RenderInput:
    """The parts of a message that are written, and that must read back: `reasoning`, `content` and `calls`."""

    reasoning: str = ""
    content: str = ""
    calls: list[InputCall] = field(default_factory=list)


def refuse(cause: str) -> NoReturn:
    """Raises the error for a message that cannot be written, with its `cause`."""
    raise InvalidRequestError(f"cannot render the message: {cause}", "message") from None


def read_arguments(given: Any) -> dict[str, Any] | None:
    """The object, from JSON text or a dict. None where it is no JSON object."""

    def number(text: str) -> Number:
        return Number(Decimal(text), text)

    try:
        text = given if isinstance(given, str) else json.dumps(given)
        # `int` is there to reject NaN and Infinity.
        value = json.loads(text, parse_int=number, parse_float=number, parse_constant=int)
    except (ValueError, TypeError, ArithmeticError):
        return None
    return value if isinstance(value, dict) else None


def read_message(given: Any) -> RenderInput:
    """From a `Message`, or from an OpenAI message as a dict or as the SDK's object."""
    message = given.model_dump() if hasattr(given, "model_dump") else given
    if not isinstance(message, Mapping):
        refuse(f"it must be a Message or an object, not {type(given).__name__}")
    if message.get("role", "assistant") != "assistant":
        refuse(f"its role is {message['role']!r}, and only an assistant's turn has a format")
    for key in ("function_call", "refusal", "audio"):
        if message.get(key):
            refuse(f"its `{key}` would be lost: only reasoning, content and tool_calls are written")
    reasoning = {_text(message, key) for key in REASONING_KEYS} - {""}
    if len(reasoning) > 1:
        refuse("`reasoning` and `reasoning_content` differ")
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list | tuple):
        refuse("`tool_calls` must be a list")
    return RenderInput("".join(reasoning), _text(message, "content"), [_call(call, n) for n, call in enumerate(calls)])


def read_output(message: Message) -> RenderInput:
    """What the parser read in `message`, to compare with what was written."""
    mended = {problem.call for problem in message.problems if problem.code == MENDED.code}
    calls = []
    for index, call in enumerate(message.tool_calls):
        arguments = read_arguments(call.arguments) if call.complete and index not in mended else None
        # A call that is incomplete, or that was read as a slip, has no name here, and so equals none that was given.
        calls.append(InputCall("", {}) if arguments is None else InputCall(call.name, arguments))
    return RenderInput(message.reasoning, message.content, calls)


def is_text_part(part: Any) -> bool:
    """Whether one `part` of an OpenAI message's content is text."""
    return isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _text(message: Mapping[str, Any], key: str) -> str:
    given = message.get(key)
    if given is None or isinstance(given, str):
        return given or ""
    if not isinstance(given, list) or not all(map(is_text_part, given)):
        refuse(f"`{key}` must be text, or a list of text parts")
    return "".join(part["text"] for part in given)


def _call(call: Any, index: int) -> InputCall:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not function.get("name") or not isinstance(function["name"], str):
        refuse(f"tool_calls[{index}] has no function name")
    if not call.get("complete", True):
        refuse(f"the call of {function['name']!r} is incomplete")
    given = function.get("arguments")
    if given == "":
        refuse(f"the call of {function['name']!r} was cut off before its arguments. A call with none has {{}}")
    arguments = {} if given is None else read_arguments(given)
    if arguments is None:
        refuse(f"the arguments of {function['name']!r} are not a valid JSON object")
    return InputCall(function["name"], arguments, str(call.get("id") or ""))
