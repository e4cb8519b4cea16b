"""What comes out of a parser: a `Message` for a turn, a `Delta` for a piece of a stream."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, PlainSerializer

SpanKind = Literal["reasoning", "content", "tool_call", "markup"]

REASONING_KEYS = ("reasoning", "reasoning_content")  # under which chat APIs have a message's reasoning
TEMPLATE_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")  # and those that chat templates read
_NO_OTHER_STATE = {"__pydantic_extra__": None, "__pydantic_private__": None}


def _encodable(text: str) -> str:
    """pydantic writes JSON as UTF-8, which cannot hold a lone surrogate."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


_Text = Annotated[str, PlainSerializer(_encodable, str, "json")]


def _restore_slots(self: Any, state: tuple[None, dict[str, Any]]) -> None:
    """Unpickles through the constructor, so that a field which an earlier release lacked gets its default."""
    self.__init__(**state[1])


@dataclass(slots=True)
class ToolCall:
    """A call. `arguments` is a valid JSON object only where `complete` is true: never run any other.

    Attributes:
        id: The id that the model wrote, or a fresh one in its family's form.
        name: The tool's name.
        arguments: The arguments, as JSON text.
        complete: Whether the call can be run.
    """

    id: _Text
    name: _Text
    arguments: _Text
    complete: bool = True


@dataclass(slots=True)
class Problem:
    """Something odd in the output.

    Attributes:
        code: Its kind.
        message: What was met, and what was done.
        call: The index in `Message.tool_calls` of the call that it concerns, if any.
        position: Where in the output it was met, counted in characters, if at any one place.
    """

    code: str
    message: _Text
    call: int | None = None
    position: int | None = None

    __setstate__ = _restore_slots


@dataclass(slots=True)
class Span:
    """What `output[start:end]` is. The output is text in `Message.spans`, and token ids in `Message.token_spans`.

    Attributes:
        start: The index of its first character or token.
        end: The index after its last.
        kind: What it holds.
        call: For a `tool_call`, the index of that call in `Message.tool_calls`.
    """

    start: int
    end: int
    kind: SpanKind
    call: int | None = None

    __setstate__ = _restore_slots


class ReasoningEnd(NamedTuple):
    """The token that ends reasoning, by its `offset`. An `implicit` end is a token that belongs to what follows."""

    offset: int
    implicit: bool


class Message(BaseModel):
    """One assistant turn.

    Attributes:
        reasoning: The model's reasoning, without its markers.
        content: The answer.
        tool_calls: The calls, in order. Run only those that are `complete`.
        problems: What was odd in the output.
        spans: What each character of the output is.
        token_spans: What each token of the output is. Only `Parser.parse_ids` fills it.
        ended: Whether an end token closed the turn.
    """

    model_config = ConfigDict(defer_build=True)

    reasoning: _Text = ""
    content: _Text = ""
    tool_calls: list[ToolCall] = []
    problems: list[Problem] = []
    spans: list[Span] = []
    token_spans: list[Span] = []
    ended: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickles over the defaults, since an earlier release lacked some fields."""
        super().__setstate__(state | {"__dict__": vars(self.model_construct()) | state["__dict__"]})

    @property
    def finish_reason(self) -> Literal["stop", "length", "tool_calls"]:
        """`length` where a call was cut off, and `tool_calls` only where every call can be run."""
        if any(problem.code == "truncated_call" for problem in self.problems):
            return "length"
        return "tool_calls" if self.tool_calls and all(call.complete for call in self.tool_calls) else "stop"

    def to_openai(self, reasoning_key: str = "reasoning") -> dict[str, Any]:
        """The `message` of a chat completion. For `reasoning_key`, some clients expect "reasoning_content"."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or None}
        if self.reasoning:
            message[reasoning_key] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [_openai_call(call) for call in self.tool_calls]
        return message

    def to_chat_template(self) -> dict[str, Any]:
        """The message as `apply_chat_template` wants it: with content that is never None, and arguments as objects.

        Reasoning stands under each key that templates read. An incomplete call has no such form, and is left out.
        """
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message |= dict.fromkeys(TEMPLATE_REASONING_KEYS, self.reasoning)
        if calls := [_template_call(call) for call in self.tool_calls if call.complete]:
            message["tool_calls"] = calls
        return message


def trusted_message(**fields: Any) -> Message:
    """For the engine: a message of all its `fields`, made as unpickling makes one. `model_construct` is far slower."""
    message = Message.__new__(Message)
    BaseModel.__setstate__(message, {"__dict__": fields, "__pydantic_fields_set__": set(fields), **_NO_OTHER_STATE})
    return message


@dataclass(slots=True)
class ToolCallDelta:
    """More `arguments` of the call at `index`. Only a call's first delta has `id` and `name`."""

    index: int
    arguments: str = ""
    id: str | None = None
    name: str | None = None


@dataclass(slots=True)
class Delta:
    """What one piece of a stream adds to `reasoning`, `content` and `tool_calls`. It is falsy where that is nothing."""

    reasoning: str = ""
    content: str = ""
    tool_calls: Sequence[ToolCallDelta] = ()

    def __bool__(self) -> bool:
        return bool(self.reasoning or self.content or self.tool_calls)

    def to_openai(self, reasoning_key: str = "reasoning") -> dict[str, Any]:
        """The `delta` of a chat completion chunk, with reasoning under `reasoning_key`.

        The server adds `role` to the first one.
        """
        delta: dict[str, Any] = {}
        if self.reasoning:
            delta[reasoning_key] = self.reasoning
        if self.content:
            delta["content"] = self.content
        if self.tool_calls:
            delta["tool_calls"] = [{"index": call.index, **_openai_call(call)} for call in self.tool_calls]
        return delta


def _template_call(call: ToolCall) -> dict[str, Any]:
    arguments = json.loads(call.arguments, parse_int=_integer)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _integer(digits: str) -> int | str:
    """Python refuses to convert an integer of thousands of digits, so that one stays text."""
    try:
        return int(digits)
    except ValueError:
        return digits


def _openai_call(call: ToolCall | ToolCallDelta) -> dict[str, Any]:
    if call.name is None:
        return {"function": {"arguments": call.arguments}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
