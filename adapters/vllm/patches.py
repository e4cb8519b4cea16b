"""All that the adapter changes in vLLM, and what it needs of it. A release is judged by these needs, not by its number.

`wrap_get_parser` runs in every server, and passes on whatever is not ours. The wrappers in `_SERVER_PATCHES` are put in
place only once a server has selected one of our names. If a target is missing then, the start fails.

The entry point imports this in every process, so it imports vLLM only inside its functions.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from ..shared import INVALIDATING_SUFFIX, PREFIX, is_ours

_WAY_OUT = "Select one of vLLM's own parsers, or put `reasoning-parsers serve` in front of this server (docs/serve.md)."


class SelectionError(ValueError):
    """Why a name of ours cannot be used."""


class _Need(NamedTuple):
    """Something in vLLM, as `module:attribute`. A function must have the `parameters`."""

    target: str
    parameters: tuple[str, ...] = ()


# What vLLM must call, or let us set. What the adapter only imports fails by itself.
_PARSER_NEEDS = (
    _Need("vllm.parser:ParserManager.get_parser", ("is_harmony", "tokenizer")),
    _Need("vllm.parser.abstract_parser:Parser.always_adjust_request"),
    _Need("vllm.parser.abstract_parser:Parser.set_prompt_token_ids"),
    _Need("vllm.parser.abstract_parser:Parser.parse", ("model_output_token_ids",)),
    _Need("vllm.parser.abstract_parser:Parser.parse_delta", ("prompt_token_ids", "finished")),
    _Need("vllm.reasoning:ReasoningParser.has_engine_confirmed_reasoning_end"),
    _Need("vllm.tool_parsers:ToolParser.get_structural_tag", ("strict_level",)),
    _Need("vllm.entrypoints.openai.chat_completion.protocol:ChatCompletionRequest._grammar_from_parser"),
    _Need("vllm.entrypoints.openai.responses.protocol:ResponsesRequest._grammar_from_parser"),
    _Need("vllm.entrypoints.openai.responses.protocol:ResponsesRequest._parser_structured_outputs"),
)


def require_host(name: str) -> None:
    """Refuses the selected `name` where this vLLM cannot run our parsers."""
    from vllm import envs

    if getattr(envs, "VLLM_USE_RUST_FRONTEND", False):
        raise SelectionError(f"{name} cannot be used with vLLM's Rust front end, which loads no plugin. {_WAY_OUT}")
    for need in _PARSER_NEEDS:
        _require(need, name)


def unfit_host(name: str, fault: str) -> SelectionError:
    """The refusal of the selected `name` by a vLLM whose interface has this `fault`."""
    import vllm

    return SelectionError(f"{name} cannot be used with vLLM {vllm.__version__}: {fault}. {_WAY_OUT}")


def _require(need: _Need, name: str) -> None:
    try:
        found = pkgutil.resolve_name(need.target)
    except (ImportError, AttributeError) as error:
        raise unfit_host(name, f"it has no {need.target}") from error
    for parameter in need.parameters:
        if parameter not in inspect.signature(found).parameters:
            raise unfit_host(name, f"its {need.target} takes no `{parameter}`")


@functools.cache
def wrap_get_parser() -> None:
    """vLLM has no registry for a parser that fills both slots, so the class that it composes is replaced."""
    from vllm.parser import ParserManager

    compose = ParserManager.get_parser

    @functools.wraps(compose)
    def get_parser(*args: Any, **kwargs: Any) -> Any:
        try:
            composed = compose(*args, **kwargs)
        except TypeError as error:
            if isinstance(error.__cause__, SelectionError):  # vLLM would say that the name is not registered
                raise error.__cause__ from None
            _refuse_harmony(kwargs)
            raise
        _refuse_harmony(kwargs)
        return _as_ours(composed, kwargs.get("tokenizer"))

    ParserManager.get_parser = staticmethod(get_parser)


def _refuse_harmony(arguments: dict[str, Any]) -> None:
    names = [arguments.get("reasoning_parser_name")]
    if arguments.get("enable_auto_tools"):
        names.append(arguments.get("tool_parser_name"))
    for name in filter(None, names):
        if arguments.get("is_harmony") and name.startswith(PREFIX):
            fault = "vLLM reads gpt-oss with its Harmony parser, which takes no other"
            raise SelectionError(f"{name} cannot be used with this model: {fault}. {_WAY_OUT}") from None


def _slots_of(composed: Any) -> list[Any]:
    return [getattr(composed, slot, None) for slot in ("reasoning_parser_cls", "tool_parser_cls")]


def _as_ours(composed: Any, tokenizer: Any) -> Any:
    """What takes the place of `composed`, the class that vLLM has made from the two selected names."""
    slots = _slots_of(composed)
    ours = [slot for slot in slots if is_ours(slot)]
    if not ours:
        return composed
    name = ours[0].rp_name
    try:
        from . import unified
        from .request_parser import monitor
    except ImportError as error:
        raise unfit_host(name, str(error)) from error
    for need in _SERVER_PATCHES:
        _require(need, name)
    _patch_server()
    monitor()  # a bad setting stops the start
    if tokenizer is not None:
        for slot in ours:  # reads the vocabulary now, so that an unfit tokenizer stops the start
            _ = slot.make(tokenizer).needs_special_tokens
    if ours == [slot for slot in slots if slot is not None]:
        return unified.unify(composed)
    return unified.beside_vllms_own(composed) if is_ours(slots[0]) else composed


# Each of these takes a function of vLLM's, and gives what stands in its place.


def _reading_settings(warmup: Callable[..., None]) -> Callable[..., None]:
    """A parser is not told the server's chat template or its back end. The renderer knows both, and warms up once."""

    def wrapper(self: Any) -> None:
        from .request_parser import monitor

        warmup(self)
        names = [slot.rp_name.removeprefix(PREFIX) if is_ours(slot) else None for slot in _slots_of(self.parser)]
        if not any(names):
            return
        settings = self.renderer.config.structured_outputs_config
        self.parser.constrains_whole_turns = settings.backend in ("auto", "xgrammar") and not (
            settings.disable_any_whitespace or settings.enable_in_reasoning
        )
        monitor().register_metrics()
        if template := self.chat_template or self.renderer.tokenizer:
            monitor().check_template(template, names[0], names[1], name_prefix=PREFIX)

    return wrapper


def _noting_the_id(create_chat_completion: Callable[..., Any]) -> Callable[..., Any]:
    """A parser sees no headers, and `X-Request-Id` takes the place of the request's own id in the response."""

    async def wrapper(self: Any, request: Any, raw_request: Any = None, **kwargs: Any) -> Any:
        request.request_id = self._base_request_id(raw_request, request.request_id)
        return await create_chat_completion(self, request, raw_request, **kwargs)

    return wrapper


def _keeping_written_order(split_delta: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For the Responses API vLLM splits a delta into reasoning, content and calls. Ours have their own order."""

    def wrapper(delta: Any) -> Any:
        parts = getattr(delta, "_parts_in_order", None)
        if parts is None:
            return split_delta(delta)
        kept = {call.index for call in delta.tool_calls}  # parallel_tool_calls=false has removed the others
        return [part for part in parts if all(call.index in kept for call in part.tool_calls)]

    return wrapper


def _ending_calls_first(message_stream_converter: Callable[..., Any]) -> Callable[..., Any]:
    """`/v1/messages` sends a chunk's reasoning first, which closes the open call and loses the rest of it."""

    async def in_order(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for chunk in chunks:
            delta = chunk.choices[0].delta if getattr(chunk, "choices", None) else None
            if delta and delta.reasoning and delta.tool_calls and delta.tool_calls[0].id is None:
                rest_of_call = type(delta)(tool_calls=[delta.tool_calls.pop(0)])
                choice = chunk.choices[0].model_copy(update={"delta": rest_of_call, "finish_reason": None})
                yield chunk.model_copy(update={"choices": [choice]})
            yield chunk

    def wrapper(self: Any, generator: AsyncIterator[Any], **kwargs: Any) -> Any:
        return message_stream_converter(self, in_order(generator), **kwargs)

    return wrapper


def _with_incomplete_calls_as_text(messages_full_converter: Callable[..., Any]) -> Callable[..., Any]:
    """A whole response of `/v1/messages` holds arguments as an object, so an incomplete call would fail the request."""

    def wrapper(self: Any, generator: Any, **kwargs: Any) -> Any:
        choice = generator.choices[0]
        message = choice.message
        for call in list(message.tool_calls):
            name, arguments = call.function.name, call.function.arguments
            if arguments.endswith(INVALIDATING_SUFFIX):
                message.tool_calls.remove(call)
                text = f"{name} {arguments.removesuffix(INVALIDATING_SUFFIX)}"
                message.content = f"{message.content}\n{text}" if message.content else text
        if choice.finish_reason == "tool_calls" and not message.tool_calls:
            choice.finish_reason = "stop"
        return messages_full_converter(self, generator, **kwargs)

    return wrapper


_CHAT = "vllm.entrypoints.openai.chat_completion.serving:OpenAIServingChat"
_MESSAGES = "vllm.entrypoints.anthropic.serving:AnthropicServingMessages"
# Each need, with its wrapper if it gets one.
_SERVER_PATCHES: dict[_Need, Callable[[Any], Any] | None] = {
    _Need("vllm.renderers.online_renderer:OnlineRenderer.warmup"): _reading_settings,
    _Need(f"{_CHAT}.create_chat_completion", ("request", "raw_request")): _noting_the_id,
    _Need(f"{_CHAT}._base_request_id"): None,
    _Need("vllm.entrypoints.openai.responses.serving:split_delta"): _keeping_written_order,
    _Need(f"{_MESSAGES}.message_stream_converter", ("generator",)): _ending_calls_first,
    _Need(f"{_MESSAGES}.messages_full_converter", ("generator",)): _with_incomplete_calls_as_text,
}


@functools.cache
def _patch_server() -> None:
    for need, wrap in _SERVER_PATCHES.items():
        if wrap is not None:
            module, _, path = need.target.partition(":")
            holder, _, attribute = path.rpartition(".")
            original = pkgutil.resolve_name(need.target)
            setattr(pkgutil.resolve_name(f"{module}:{holder}"), attribute, functools.wraps(original)(wrap(original)))
