"""A chat request. An option that is not listed here is refused, so that none is ever ignored."""

from __future__ import annotations

import codecs
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from ..errors import InvalidRequestError
from ..message import TEMPLATE_REASONING_KEYS
from ..render.input import is_text_part

SAMPLING = frozenset(
    {"temperature", "top_p", "top_k", "min_p", "seed", "logit_bias"}
    | {"presence_penalty", "frequency_penalty", "repetition_penalty"}
)
EFFORT = "reasoning_effort"
CONSTRAINTS = (
    "response_format",
    "structured_outputs",
    "guided_choice",
    "guided_json",
    "guided_regex",
    "guided_grammar",
)
# Renderers take these beside the template's variables, so a request could choose the template or replace the chat.
_NOT_VARIABLES = frozenset(
    {"chat_template", "conversation", "conversations", "messages", "tools", "self", "tokenize"}
    | {"add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask"}
)
_Stop = Annotated[str, Field(min_length=1)]


class _ClosedObject(BaseModel, extra="forbid", strict=True):
    pass


class _StreamOptions(_ClosedObject):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class _Function(BaseModel, strict=True):
    name: str
    arguments: Any = None


class _EarlierCall(BaseModel, strict=True):
    id: str = ""
    function: _Function


class _HistoryMessage(BaseModel, strict=True):
    """Clients send back whatever a response held, so other keys are dropped here and not refused."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = None
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_EarlierCall] | None = None
    tool_call_id: str | None = None
    function_call: None = None
    audio: None = None


class ChatRequest(_ClosedObject):
    """The body of a request. `Parser` and `StructuredOutputsParams` check the fields that are typed `Any`."""

    messages: list[_HistoryMessage] = Field(min_length=1)
    model: str = ""
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    chat_template_kwargs: dict[str, Any] = {}
    reasoning_effort: str | None = None

    tools: list[dict[str, Any]] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    response_format: Any = None
    structured_outputs: Any = None
    guided_choice: Any = None
    guided_json: Any = None
    guided_regex: Any = None
    guided_grammar: Any = None

    max_tokens: int | None = Field(None, gt=0)
    max_completion_tokens: int | None = Field(None, gt=0)
    stop: _Stop | list[_Stop] = []
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = None
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    logit_bias: dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], float] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = Field(None, gt=0)

    # These are honoured only at their defaults.
    n: Literal[1] = 1
    logprobs: Literal[False] = False
    top_logprobs: Literal[0] = 0
    store: Literal[False] = False
    # These label a request, and ask nothing of the answer.
    user: str = ""
    metadata: dict[str, Any] = {}
    safety_identifier: str = ""
    prompt_cache_key: str = ""

    @classmethod
    def read(cls, body: bytes) -> ChatRequest:
        """The request in `body`, in which null stands for an option's default."""
        try:
            fields = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
        except ValueError as error:
            raise InvalidRequestError(f"The body is not valid JSON: {error}.") from None
        if not isinstance(fields, dict):
            raise InvalidRequestError("The body of a request must be a JSON object.")
        try:
            return cls.model_validate({name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            fault = "this server cannot honour it" if first["type"] == "extra_forbidden" else first["msg"]
            raise InvalidRequestError(f"Invalid `{place}`: {fault}.", str(first["loc"][0])) from None

    def sampling(self) -> dict[str, Any]:
        """The sampling options that the request sets."""
        return self.model_dump(include=set(SAMPLING), exclude_none=True)

    def variables(self, effort_variables: Sequence[str]) -> dict[str, Any]:
        """What the request tells the chat template, in which `effort_variables` stand for `reasoning_effort`."""
        if reserved := _NOT_VARIABLES & self.chat_template_kwargs.keys():
            fault = f"Invalid `chat_template_kwargs`: a request cannot set `{min(reserved)}`."
            raise InvalidRequestError(fault, "chat_template_kwargs")
        effort = self.reasoning_effort
        if effort is None:
            return self.chat_template_kwargs
        if not effort_variables:
            raise cannot_honour(EFFORT, "the chat template has no such variable, and no switch for reasoning")
        values = {name: effort if name == EFFORT else effort != "none" for name in effort_variables}
        return values | self.chat_template_kwargs

    def history(self) -> list[dict[str, Any]]:
        """The messages in the form that every template reads, with each call's arguments as a JSON object's text."""
        history = []
        result_ids: set[str | None] = set()  # of the tools' messages that follow
        for index, message in reversed(list(enumerate(self.messages))):
            history.append(_rewritten(message, f"messages.{index}", result_ids))
            if message.role == "tool":
                result_ids.add(message.tool_call_id)
            else:
                result_ids = set()
        return history[::-1]


def cannot_honour(option: str, reason: str) -> InvalidRequestError:
    """The error for an `option` that is valid, but that this server must refuse for the given `reason`."""
    return InvalidRequestError(f"Cannot honour `{option}`: {reason}.", option)


def _rewritten(message: _HistoryMessage, place: str, result_ids: set[str | None]) -> dict[str, Any]:
    found = message.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
    found["role"] = "system" if message.role == "developer" else message.role
    found["content"] = _text(message.content, place)
    if reasoning := message.reasoning or message.reasoning_content:
        found |= dict.fromkeys(TEMPLATE_REASONING_KEYS, reasoning)
    if calls := _rewritten_calls(message.tool_calls or [], result_ids):
        found["tool_calls"] = calls
    return found


def _text(content: Any, place: str) -> str:
    if isinstance(content, str | None):
        return content or ""
    if not isinstance(content, list) or not all(map(is_text_part, content)):
        raise InvalidRequestError(f"Invalid `{place}.content`: this server takes only text.", "messages")
    return "\n".join(part["text"] for part in content)


def _rewritten_calls(calls: list[_EarlierCall], result_ids: set[str | None]) -> list[dict[str, Any]]:
    """An incomplete call is left out, as in `Message.to_chat_template`, unless a tool's message may answer it.

    Templates refuse a result that has no call, so such a call stays, with no arguments.
    """
    has_unmatched_result = bool(result_ids - {call.id for call in calls})
    kept = []
    for call in calls:
        arguments = _arguments(call.function.arguments)
        if arguments is not None or call.id in result_ids or has_unmatched_result:
            function = {"name": call.function.name, "arguments": json.dumps(arguments or {}, ensure_ascii=False)}
            kept.append({"id": call.id, "type": "function", "function": function})
    return kept


def _arguments(given: Any) -> dict[str, Any] | None:
    """A call's arguments, or None where they are no JSON object. Some clients send nothing for an empty one."""
    if given and isinstance(given, str):
        try:
            given = from_json(given, allow_inf_nan=False)
        except ValueError:
            return None
    if not given:
        return {}
    return given if isinstance(given, dict) else None
