"""All that the adapter changes in SGLang, and all that it needs of SGLang beyond the two detector interfaces.

Two hooks go in with the entry point. The wrappers of the chat handler, which also serves Responses and Messages, go in
only once one of our names is selected. At that point a missing target stops the start. Each wrapper leaves SGLang's own
parsers alone.

    target                                       what it gives us
    ReasoningParser.__init__                     the request, for the reasoning detector
    runtime_context.publish                      the moment at which a process learns its flags
    OpenAIServingChat
      __init__                                   the tokenizer, for the check of the chat template
      _requires_response_template_detokenization the special tokens, and a call of the next
      _set_response_parser_context               the prompt, the request's id, and the gate's start and closer
      _process_tool_call_id                      ids in the family's form
      the methods in _BY_PARSER_NAME             the prompt that SGLang's own parser of the family would get
"""

from __future__ import annotations

import copy
import functools
import pkgutil
import sys
import uuid
from collections.abc import Callable
from typing import Any

from sglang.srt.plugins.hook_registry import HookRegistry

from reasoning_parsers.grammar.ids import DEFAULT_IDS
from reasoning_parsers.parser import request_format

from .. import shared
from .names import if_ours, own_name, selected_of_ours

_TESTED_RELEASE = "1.0.1"
_CHAT_MODULE = "sglang.srt.entrypoints.openai.serving_chat"
_CHAT = f"{_CHAT_MODULE}.OpenAIServingChat"
_SET_CLOSER = "sglang.srt.sampling.sampling_params.set_request_reasoning_end_token_ids"
_SET_OPEN = "sglang.srt.sampling.sampling_params.set_request_reasoning_open"
_REQUEST_POSITION = 3  # among the arguments of ReasoningParser()
# These prepare the prompt by comparing the selected names with SGLang's own. They change only the request.
_BY_PARSER_NAME = (
    "_apply_request_defaults",
    "_get_reasoning_from_request",
    "_resolve_chat_encoding_spec",
    "apply_reasoning_enabled",
)


class UnsupportedSGLangError(RuntimeError):
    """SGLang lacks what our parsers need. This is no `ValueError`, which SGLang would log and go on from."""


def hook_entry_points() -> None:
    """Called from the entry point, after which SGLang applies the hooks itself."""
    for target, hook in _HOOKS.items():
        if _exists(target):  # otherwise SGLang would log an error, also for those who never select us
            HookRegistry.register(target, hook)


def patch_chat(*, serves_chat: bool = False) -> None:
    """Called once a name of ours is selected. `serves_chat` says that this process will, whatever it has imported."""
    if serves_chat or _CHAT_MODULE in sys.modules:
        _check_targets()
        _wrap_chat()


@functools.cache
def _check_targets() -> None:
    targets = [*_HOOKS, *(f"{_CHAT}.{method}" for method in _WRAPPERS), _SET_CLOSER, _SET_OPEN]
    if missing := [target for target in targets if not _exists(target)]:
        raise UnsupportedSGLangError(
            f"The {shared.PREFIX} parsers cannot work with this SGLang, which lacks {', '.join(missing)}. "
            f"Install SGLang {_TESTED_RELEASE}, or select SGLang's own parsers."
        )


def _exists(target: str) -> bool:
    try:
        pkgutil.resolve_name(target)
    except AttributeError:
        return False
    return True


@functools.cache
def _wrap_chat() -> None:
    # SGLang's registry of hooks would pass over a method that another plugin has hooked already.
    chat_class = pkgutil.resolve_name(_CHAT)
    for method, wrapper in _WRAPPERS.items():
        setattr(chat_class, method, _wrapped(getattr(chat_class, method), wrapper))


def _wrapped(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return method


# Hooks. SGLang runs one after its target, with the target's result and then the target's arguments.


def _pass_request(_: None, parser: Any, *args: Any, **kwargs: Any) -> None:
    if shared.is_ours(parser.detector):
        request = args[_REQUEST_POSITION] if len(args) > _REQUEST_POSITION else kwargs.get("request")
        prompt = kwargs.get("prefix") or getattr(request, "_response_parser_prefix", None)
        parser.detector.bind(request, prompt)


def _check_selection(*_: Any, role: str, **__: Any) -> None:
    """SGLang makes no tool detector before the first request, so this is what checks a tool name at the start."""
    names = selected_of_ours("reasoning_parser"), selected_of_ours("tool_call_parser")
    if any(names):
        shared.parser_factory(*names)
        patch_chat(serves_chat=role == "tokenizer")


_HOOKS: dict[str, Callable[..., None]] = {
    "sglang.srt.parser.reasoning_parser.ReasoningParser.__init__": _pass_request,
    "sglang.srt.runtime_context.publish": _check_selection,
}


# Wrappers. Each is given the original method, and then that method's arguments.


def _start_monitoring(original: Callable[..., None], chat: Any, *args: Any, **kwargs: Any) -> None:
    original(chat, *args, **kwargs)
    reasoning, tool = if_ours(chat.reasoning_parser), if_ours(chat.tool_call_parser)
    if not (reasoning or tool):
        return
    shared.stage_monitor().register_metrics()  # SGLang has by now chosen the folder that its processes count in
    template = getattr(chat.tokenizer_manager.tokenizer, "chat_template", None)
    writes_prompts = chat.template_manager.chat_template_name is None and chat.chat_encoding_spec is None
    if isinstance(template, str) and writes_prompts:
        _check_template(chat.tokenizer_manager.tokenizer, reasoning, tool)


@functools.lru_cache(maxsize=1)  # each endpoint has a handler of its own
def _check_template(tokenizer: Any, reasoning: str | None, tool: str | None) -> None:
    reasoning, tool = (name and name.removeprefix(shared.PREFIX) for name in (reasoning, tool))
    shared.stage_monitor().check_template(tokenizer, reasoning, tool, name_prefix=shared.PREFIX)


def _keep_markup(original: Callable[..., bool], chat: Any, *args: Any, **kwargs: Any) -> bool:
    return original(chat, *args, **kwargs) or shared.is_ours(chat._reasoning_detector)


def _prepare_generation(original: Callable[..., None], chat: Any, request: Any, generation: Any, **kwargs: Any) -> None:
    original(chat, request, generation, **kwargs)
    if not shared.is_ours(chat._reasoning_detector):
        return
    if hasattr(request, "rid") and request.n == 1:  # SGLang would draw the id later, where no detector can see it
        request.rid = generation.rid = generation.rid or uuid.uuid4().hex
    _steer_gate(chat, request, generation)


def _steer_gate(chat: Any, request: Any, generation: Any) -> None:
    """What the prompt says of reasoning replaces SGLang's guess at when a constraint may start."""
    tokenizer = chat.tokenizer_manager.tokenizer
    detector = type(chat._reasoning_detector)(tokenizer=tokenizer)
    detector.bind(request, request._response_parser_prefix)
    requires_reasoning = detector.requires_reasoning()
    if requires_reasoning is not None:
        generation.require_reasoning = requires_reasoning
    if requires_reasoning and detector.get_optional_think_start_token_id(tokenizer) is not None:
        pkgutil.resolve_name(_SET_OPEN)(generation.sampling_params, enabled=True)  # or the gate awaits an opener
    if detector.think_end_token and detector.think_end_token != chat._reasoning_detector.think_end_token:
        pkgutil.resolve_name(_SET_CLOSER)(generation.sampling_params, detector.get_think_end_token_ids(tokenizer))


def _id_in_the_familys_form(
    original: Callable[..., str], chat: Any, call_item: Any, history_tool_calls_cnt: int
) -> str:
    """Some templates write only a call's id into the history, or refuse one of another form."""
    if name := if_ours(chat.tool_call_parser):
        parser = shared.parser_factory(None, name)(chat.tokenizer_manager.tokenizer)
        notation = request_format(parser).format.notation
        if notation.ids != DEFAULT_IDS:
            return notation.id_form.fresh(call_item.name, history_tool_calls_cnt + call_item.tool_index)
    return original(chat, call_item, history_tool_calls_cnt)


def _under_own_names(original: Callable[..., Any], chat: Any, *args: Any, **kwargs: Any) -> Any:
    tokenizer = chat.tokenizer_manager.tokenizer
    reasoning = own_name(chat.reasoning_parser, "reasoning", tokenizer)
    tool = own_name(chat.tool_call_parser, "tool", tokenizer)
    if reasoning or tool:
        chat = copy.copy(chat)
        chat.reasoning_parser = reasoning or chat.reasoning_parser
        chat.tool_call_parser = tool or chat.tool_call_parser
    return original(chat, *args, **kwargs)


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "__init__": _start_monitoring,
    "_requires_response_template_detokenization": _keep_markup,
    "_set_response_parser_context": _prepare_generation,
    "_process_tool_call_id": _id_in_the_familys_form,
    **dict.fromkeys(_BY_PARSER_NAME, _under_own_names),
}
