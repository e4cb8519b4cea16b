"""The three hooks that give a reasoning detector of ours what SGLang's interface does not: the request and the prompt.

SGLang runs a hook after its target, and gives it the target's result and then the target's arguments. A hook that
returns a value replaces that result. Each of these leaves SGLang's own detectors alone.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from sglang.srt.plugins.hook_registry import HookRegistry

from ..shared import is_ours

_REASONING_PARSER = "sglang.srt.parser.reasoning_parser.ReasoningParser"
_CHAT_MODULE = "sglang.srt.entrypoints.openai.serving_chat"
_CHAT = f"{_CHAT_MODULE}.OpenAIServingChat"
_REQUEST_POSITION = 3  # among the arguments of ReasoningParser()


def hook_reasoning_parser() -> None:
    """Called from the entry point, after which SGLang applies the hooks itself."""
    HookRegistry.register(f"{_REASONING_PARSER}.__init__", _pass_request)


def hook_chat() -> None:
    """Called once a name of ours is selected. It does nothing in a process that does not serve chat."""
    if _CHAT_MODULE in sys.modules:
        _hook_chat_once()


@functools.cache
def _hook_chat_once() -> None:
    HookRegistry.register(f"{_CHAT}._requires_response_template_detokenization", _keep_markup)
    HookRegistry.register(f"{_CHAT}._set_response_parser_context", _start_gate)
    HookRegistry.apply_hooks()


def _pass_request(_: None, parser: Any, *args: Any, **kwargs: Any) -> None:
    if is_ours(parser.detector):
        request = args[_REQUEST_POSITION] if len(args) > _REQUEST_POSITION else kwargs.get("request")
        prompt = kwargs.get("prefix") or getattr(request, "_response_parser_prefix", None)
        parser.detector.bind(request, prompt)


def _keep_markup(required: bool, chat: Any, *_: Any, **__: Any) -> bool:
    """Makes SGLang keep the prompt and the special tokens."""
    return required or is_ours(chat._reasoning_detector)


def _start_gate(_: None, chat: Any, request: Any, generation: Any, **__: Any) -> None:
    """Where the prompt opens or closes reasoning, that replaces SGLang's guess at when a constraint may start."""
    if not is_ours(chat._reasoning_detector):
        return
    detector = type(chat._reasoning_detector)(tokenizer=chat.tokenizer_manager.tokenizer)
    detector.bind(request, request._response_parser_prefix)
    requires_reasoning = detector.requires_reasoning()
    if requires_reasoning is not None:
        generation.require_reasoning = requires_reasoning
