"""One choice of one request: vLLM's terms go in, and vLLM's messages come out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall
from vllm.exceptions import VLLMValidationError
from vllm.tool_parsers.utils import get_function_tools

from reasoning_parsers import Delta, InvalidRequestError, Message, Parser, ToolCallDelta

from ..shared import invalidating_suffix

logger = logging.getLogger("vllm.reasoning_parsers")


@dataclass
class RequestParser:
    """vLLM hands over the terms one by one, so the parser is made only when it is needed."""

    make: Callable[..., Parser]
    tokenizer: Any
    chat_template_kwargs: Mapping[str, Any] | None = None
    reads_calls: bool = False
    prompt: Sequence[int] = ()
    request: Any = None
    stream: Parser | None = None
    finished: bool = False
    _reasoning_tokens: int = 0

    def parser(self, prompt: Sequence[int] | None = None) -> Parser:
        request = self.request
        tools = get_function_tools(request.tools) if request is not None and request.tools else None
        # vLLM discards the calls of a request that has no tools, so their markup has to stay text.
        choice = _tool_choice(request.tool_choice) if tools else "none" if self.reads_calls else "auto"
        prompt = self.prompt if prompt is None else prompt
        try:
            return self.make(self.tokenizer, tools, choice, prompt or None, self.chat_template_kwargs)
        except InvalidRequestError as error:
            raise bad_request(error) from error

    def adjust(self, request: Any) -> Any:
        self.request = request
        if self.parser().needs_special_tokens:
            request.skip_special_tokens = False
        request.spaces_between_special_tokens = False
        return request

    def parse(self, text: str, token_ids: Sequence[int] = ()) -> tuple[str | None, str | None, list[FunctionCall]]:
        message = self.parser().parse(text, token_ids)
        self._log(message)
        calls = [
            FunctionCall(id=c.id, name=c.name, arguments=c.arguments + invalidating_suffix(c))
            for c in message.tool_calls
        ]
        return message.reasoning or None, message.content or None, calls

    def open(self) -> Parser:
        if self.stream is None:
            self.stream = self.parser()
        return self.stream

    def feed(self, text: str, token_ids: Sequence[int] = ()) -> Delta:
        delta = self.open().parse_delta(text, token_ids)
        if delta.reasoning:
            self._reasoning_tokens += len(token_ids)
        return delta

    def finish(self) -> Delta:
        if self.stream is None or self.finished:
            return Delta()
        self.finished = True
        rest, message = self.stream.finish(), self.stream.message
        self._log(message)
        spoilers = [
            ToolCallDelta(n, text) for n, call in enumerate(message.tool_calls) if (text := invalidating_suffix(call))
        ]
        return joined([rest, Delta(tool_calls=spoilers)])

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        if self.stream is not None and not self.finished:
            return self._reasoning_tokens  # continuous usage asks at every token, and an exact count reads them all
        return self.parser().count_reasoning_tokens(token_ids)

    def _log(self, message: Message) -> None:
        for problem in message.problems:
            request_id = getattr(self.request, "request_id", "?")
            logger.warning("Request %s: %s: %s", request_id, problem.code, problem.message)


def bad_request(error: InvalidRequestError) -> VLLMValidationError:
    return VLLMValidationError(str(error), parameter=error.param)


def _tool_choice(choice: Any) -> Any:
    if isinstance(choice, str):
        return choice
    name = getattr(getattr(choice, "function", choice), "name", None)
    return {"type": "function", "name": name} if name else "auto"


def joined(deltas: Iterable[Delta]) -> Delta:
    """One delta for several, with one entry for each call."""
    reasoning, content, calls = [], [], dict[int, ToolCallDelta]()
    for delta in deltas:
        reasoning.append(delta.reasoning)
        content.append(delta.content)
        for call in delta.tool_calls:
            calls.setdefault(call.index, ToolCallDelta(call.index, "", call.id, call.name)).arguments += call.arguments
    return Delta("".join(reasoning), "".join(content), list(calls.values()))


def to_vllm(delta: Delta, kind: type[DeltaMessage] = DeltaMessage) -> DeltaMessage | None:
    """vLLM sends every field that was set, so only those with something in them are."""
    fields: dict[str, Any] = {}
    if delta.reasoning:
        fields["reasoning"] = delta.reasoning
    if delta.content:
        fields["content"] = delta.content
    if delta.tool_calls:
        fields["tool_calls"] = [_call_to_vllm(call) for call in delta.tool_calls]
    return kind(**fields) if fields else None


def _call_to_vllm(call: ToolCallDelta) -> DeltaToolCall:
    if call.name is None:
        return DeltaToolCall(index=call.index, function=DeltaFunctionCall(arguments=call.arguments))
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(index=call.index, id=call.id, type="function", function=function)
