"""One choice of one request: vLLM's options go in, and vLLM's messages come out."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.tool_parsers.utils import get_function_tools

from reasoning_parsers import DelegatingParser, Delta, InvalidRequestError, Message, Parser, Problem, ToolCallDelta
from reasoning_parsers.monitoring import Monitor, RawTurn
from reasoning_parsers.parser import request_format

from ..shared import CallInvalidator, calls_to_send, joined

_UNENFORCED = Problem("unenforced_constraint", "Reasoning never ended, so the request's constraint never began.")


@dataclass
class RequestParser:
    """vLLM hands over a request's options one by one, so the parser is made only when it is needed.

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
    _invalidator: CallInvalidator = field(default_factory=CallInvalidator)
    _texts: list[str] | None = None  # of the stream, where turns are captured
    _token_ids: list[int] | None = None  # of the stream, where its constraint waits for the end of reasoning

    def parser(self, prompt: Sequence[int] | None = None, tools: Sequence[Any] | None = None) -> Parser:
        """A new parser for the options so far. A `prompt` or `tools` takes the place of the request's."""
        tools = tools or function_tools(self.request)
        if prompt is None:
            prompt = self._prompt_as_continued()
        try:
            return self.make(self.tokenizer, tools, self._tool_choice(tools), prompt or None, self._template_kwargs())
        except InvalidRequestError as error:
            raise bad_request(error) from error

    def _tool_choice(self, tools: Sequence[Any] | None) -> Any:
        if not tools:  # vLLM discards the calls of a request that has no tools, so their markup has to stay text
            return "none" if self.reads_calls else "auto"
        choice = self.request.tool_choice
        if isinstance(choice, str):
            return choice
        name = _forced_name(choice)
        return {"type": "function", "name": name} if name else "auto"

    def _template_kwargs(self) -> Mapping[str, Any]:
        """The template was given no others, so the key by which a model opts in to reasoning is false if absent."""
        given = self.chat_template_kwargs or {}
        return {self._opt_in: False, **given} if self._opt_in else given

    @functools.cached_property
    def _opt_in(self) -> str:
        return request_format(self.make(self.tokenizer)).format.start.opt_in

    def _prompt_as_continued(self) -> Sequence[int]:
        """The prompt, with its reasoning closed where vLLM lets the model write nothing but the answer."""
        if not (hides_reasoning(self.request) and _has_unframed_demand(self.request)):
            return self.prompt
        parser = self.parser(self.prompt)
        if isinstance(parser, DelegatingParser):
            is_open = not parser.is_reasoning_end(self.prompt)
        else:
            is_open = request_format(parser).start(for_tokens=True).thought is not None
        if not (is_open and parser.reasoning_end_str):
            return self.prompt
        return [*self.prompt, *self.tokenizer.encode(parser.reasoning_end_str, add_special_tokens=False)]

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
        self._report(message, text, token_ids if self._constraint_waits() else None)
        calls = [FunctionCall(id=call.id, name=call.name, arguments=call.arguments) for call in calls_to_send(message)]
        return message.reasoning or None, message.content or None, calls

    def open(self) -> Parser:
        """The parser of the stream. The first call fixes its options."""
        if self.stream is None:
            self.stream = self.parser()
            self._texts = [] if monitor().captures else None
            self._token_ids = [] if self._constraint_waits() else None
        return self.stream

    def feed(self, text: str, token_ids: Sequence[int] = ()) -> Delta:
        """Reads the stream's next `text`, with its `token_ids` where they are known."""
        delta = self.open().parse_delta(text, token_ids)
        if delta.reasoning:
            self._reasoning_tokens += len(token_ids)
        if self._texts is not None:
            self._texts.append(text)
        if self._token_ids is not None:
            self._token_ids += token_ids
        return self._invalidator.passing(delta)

    def finish(self) -> Delta:
        """Ends the stream: what was withheld, and any invalidating suffix. A second call gives nothing."""
        if self.stream is None or self.finished:
            return Delta()
        self.finished = True
        rest = self._invalidator.passing(self.stream.finish())
        self._report(self.stream.message, "".join(self._texts or ()), self._token_ids)
        return joined([rest, self._invalidator.close()])

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """How many of the output's `token_ids` are reasoning. It is an estimate until the stream has ended."""
        if self.stream is not None and not self.finished:
            return self._reasoning_tokens  # continuous usage asks at every token, and an exact count reads them all
        return self.parser().count_reasoning_tokens(token_ids)

    def _constraint_waits(self) -> bool:
        """Whether vLLM will hold the output to the request's demand only from the end of reasoning on."""
        if not _has_unframed_demand(self.request) or hides_reasoning(self.request):
            return False
        return not self.parser().is_reasoning_end(self.prompt)

    def _report(self, message: Message, output: str, token_ids: Sequence[int] | None) -> None:
        """Tells the operator of the turn's problems. `token_ids` are given where the constraint has waited."""
        if token_ids and self.parser().find_reasoning_end(token_ids).offset == len(token_ids):
            message = message.model_copy(update={"problems": [*message.problems, _UNENFORCED]})
        if not message.problems:
            return
        tools = function_tools(self.request)
        options = self._prompt_as_continued(), tools, self._tool_choice(tools), self._template_kwargs()
        monitor().report(message, _response_id(self.request), RawTurn(output, *options, self.tokenizer))


@functools.cache
def monitor() -> Monitor:
    """This process's. vLLM formats and filters what is logged under its name."""
    return Monitor(logging.getLogger("vllm.reasoning_parsers"))


def function_tools(request: Any) -> list[Any] | None:
    """The functions of `request` under the names that the model is shown, such as `namespace__name`."""
    return get_function_tools(request.tools) if request is not None and request.tools else None


def forces_a_call(request: Any) -> bool:
    """Whether the `tool_choice` of `request` is "required" or names a tool."""
    return bool(request.tools) and (request.tool_choice == "required" or bool(_forced_name(request.tool_choice)))


def hides_reasoning(request: Any) -> bool:
    """Whether `request` is a chat completion without its reasoning, which vLLM constrains from the first token."""
    return isinstance(request, ChatCompletionRequest) and not request.include_reasoning


def _has_unframed_demand(request: Any) -> bool:
    """Whether the answer must be a call or fit a schema, by a constraint that does not cover reasoning."""
    if request is None or request._grammar_from_parser:
        return False
    constraint = request.extract_structured_outputs()
    return constraint is not None and (constraint.structural_tag is None or forces_a_call(request))


def _response_id(request: Any) -> str | None:
    if request is None:
        return None
    return f"chatcmpl-{request.request_id}" if isinstance(request, ChatCompletionRequest) else str(request.request_id)


def bad_request(error: InvalidRequestError) -> VLLMValidationError:
    """`error` as vLLM answers it with a 400."""
    return VLLMValidationError(str(error), parameter=error.param)


def _forced_name(choice: Any) -> str | None:
    return getattr(getattr(choice, "function", choice), "name", None)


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
