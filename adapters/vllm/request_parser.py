"""One choice of one request: vLLM's terms go in, and vLLM's messages come out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall
from vllm.exceptions import VLLMValidationError
from vllm.tool_parsers.utils import get_function_tools

from reasoning_parsers import Delta, InvalidRequestError, Message, Parser, ToolCallDelta

from ..shared import calls_to_send, invalidating_delta, joined

logger = logging.getLogger("vllm.reasoning_parsers")


@dataclass
class RequestParser:
    """vLLM hands over a request's terms one by one, so the parser is made only when it is needed.

    Attributes:
        make: The factory of the selected parsers.
        tokenizer: The model's tokenizer.
        chat_template_kwargs: The request's, which may switch thinking on or off.
        reads_calls: Whether the tool slot is ours.
        prompt: The prompt's token ids, once vLLM has given them.
        request: vLLM's request, once vLLM has given it.
        stream: The parser of the stream, once that has begun.
        finished: Whether the stream has ended.
    """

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
        """A new parser for the terms so far. A `prompt` takes the place of the request's."""
        request = self.request
        tools = get_function_tools(request.tools) if request is not None and request.tools else None
        if tools:
            choice = _tool_choice(request.tool_choice)
        elif self.reads_calls:
            choice = "none"  # vLLM discards the calls of a request that has no tools, so their markup has to stay text
        else:
            choice = "auto"
        if prompt is None:
            prompt = self.prompt
        try:
            return self.make(self.tokenizer, tools, choice, prompt or None, self.chat_template_kwargs)
        except InvalidRequestError as error:
            raise bad_request(error) from error

    def adjust(self, request: Any) -> Any:
        """Takes `request` as the current one, and sets its detokenization so that markers reach the parser."""
        self.request = request
        if self.parser().needs_special_tokens:
            request.skip_special_tokens = False
        request.spaces_between_special_tokens = False
        return request

    def parse(self, text: str, token_ids: Sequence[int] = ()) -> tuple[str | None, str | None, list[FunctionCall]]:
        """The reasoning, content and calls of a whole output, given as `text` and its `token_ids`."""
        message = self.parser().parse(text, token_ids)
        self._log(message)
        calls = [FunctionCall(id=call.id, name=call.name, arguments=call.arguments) for call in calls_to_send(message)]
        return message.reasoning or None, message.content or None, calls

    def open(self) -> Parser:
        """The parser of the stream. The first call fixes its terms."""
        if self.stream is None:
            self.stream = self.parser()
        return self.stream

    def feed(self, text: str, token_ids: Sequence[int] = ()) -> Delta:
        """Reads the stream's next `text`, with its `token_ids` where they are known."""
        delta = self.open().parse_delta(text, token_ids)
        if delta.reasoning:
            self._reasoning_tokens += len(token_ids)
        return delta

    def finish(self) -> Delta:
        """Ends the stream: what was withheld, and the invalidating suffixes. A second call gives nothing."""
        if self.stream is None or self.finished:
            return Delta()
        self.finished = True
        rest = self.stream.finish()
        message = self.stream.message
        self._log(message)
        return joined([rest, invalidating_delta(message)])

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """How many of the output's `token_ids` are reasoning. It is an estimate until the stream has ended."""
        if self.stream is not None and not self.finished:
            return self._reasoning_tokens  # continuous usage asks at every token, and an exact count reads them all
        return self.parser().count_reasoning_tokens(token_ids)

    def _log(self, message: Message) -> None:
        for problem in message.problems:
            request_id = getattr(self.request, "request_id", "?")
            logger.warning("Request %s: %s: %s", request_id, problem.code, problem.message)


def bad_request(error: InvalidRequestError) -> VLLMValidationError:
    """`error` as vLLM answers it with a 400."""
    return VLLMValidationError(str(error), parameter=error.param)


def _tool_choice(choice: Any) -> Any:
    if isinstance(choice, str):
        return choice
    name = getattr(getattr(choice, "function", choice), "name", None)
    return {"type": "function", "name": name} if name else "auto"


def to_vllm(delta: Delta, message_type: type[DeltaMessage] = DeltaMessage) -> DeltaMessage | None:
    """`delta` as a `message_type`. vLLM sends every field that was set, so empty ones are left unset."""
    fields: dict[str, Any] = {}
    if delta.reasoning:
        fields["reasoning"] = delta.reasoning
    if delta.content:
        fields["content"] = delta.content
    if delta.tool_calls:
        fields["tool_calls"] = [_call_to_vllm(call) for call in delta.tool_calls]
    return message_type(**fields) if fields else None


def _call_to_vllm(call: ToolCallDelta) -> DeltaToolCall:
    if call.name is None:
        return DeltaToolCall(index=call.index, function=DeltaFunctionCall(arguments=call.arguments))
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(index=call.index, id=call.id, type="function", function=function)
