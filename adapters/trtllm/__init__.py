"""TensorRT-LLM: its reasoning parser interface, which needs no TensorRT-LLM, and the way into its server."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reasoning_parsers import Grammar, Parser, ParserManager

_NO_CUT = 'thought = "<think>" REASONING "</think>"'
_OPENS_ITS_OWN = "%starts outside\n%switch"
_OFF_UNLESS_ON = f"{_NO_CUT}\n%starts outside\n%unsplit\n%unsplit no if thinking\n%unsplit no if enable_thinking"
# The keys that mean something else in TensorRT-LLM than our names of the same spelling.
_MEANINGS = {
    "deepseek_v4": f"use deepseek_v4\n{_OFF_UNLESS_ON}",
    "deepseek_v41": f"use deepseek_v41\n{_OFF_UNLESS_ON}",
    "gemma4": 'use gemma4\nthought = "<|channel>" REASONING ("<channel|>" | &calls)',
    "glm45": f"use glm47\n{_OPENS_ITS_OWN}",
    "kimi_k2": f"use kimi_k2\n{_OPENS_ITS_OWN}",
    "minimax_m2_append_think": "use minimax_m2",
    "minimax_m3": "use minimax_m3\n%starts inside if enable_thinking\n%starts outside if enable_thinking = false",
    "qwen3": f"use qwen3\n{_OPENS_ITS_OWN}",
    "qwen3_5": f"use qwen3_5\n{_NO_CUT}\n%switch",
}
# With no tool parser a call's opener is content, but these keys drop one that ends the output.
_DROPPED_AT_THE_END = dict.fromkeys(("kimi_k2", "kimi_k25"), "<|tool_calls_section_begin|>")


@functools.cache
def _meaning(key: str) -> Grammar:
    return Grammar(_MEANINGS[key], f"<{key}>")


@dataclass(slots=True)
class ReasoningParserResult:
    content: str = ""
    reasoning_content: str = ""


class _ReasoningParser:
    def __init__(self, parser: Parser, dropped: str) -> None:
        self._parser, self._dropped, self._held = parser, dropped, ""

    def parse(self, text: str) -> ReasoningParserResult:
        message = self._parser.parse(text)
        return ReasoningParserResult(message.content.removesuffix(self._dropped), message.reasoning)

    def parse_delta(self, delta_text: str) -> ReasoningParserResult:
        delta = self._parser.parse_delta(delta_text)
        content = self._held + delta.content
        start = content.rfind(self._dropped[0]) if self._dropped else -1
        self._held = content[start:] if start >= 0 and self._dropped.startswith(content[start:]) else ""
        return ReasoningParserResult(content.removesuffix(self._held), delta.reasoning)

    def finish(self) -> ReasoningParserResult:
        delta = self._parser.finish()
        content, self._held = self._held + delta.content, ""
        return ReasoningParserResult(content.removesuffix(self._dropped), delta.reasoning)


class ReasoningParserFactory:
    @staticmethod
    def create_reasoning_parser(name: str, chat_template_kwargs: Mapping[str, Any] | None = None) -> _ReasoningParser:
        """A parser for one request. `name` is one of TensorRT-LLM's keys, or any reasoning parser's name."""
        key = name.lower().replace("-", "_")
        make = ParserManager.get_parser(_meaning(key) if key in _MEANINGS else name)
        parser = make(chat_template_kwargs=chat_template_kwargs, whitespace="keep", interleaved=True)
        return _ReasoningParser(parser, _DROPPED_AT_THE_END.get(key, ""))


def register() -> None:
    """Puts our `rp_` names in the factories of an installed TensorRT-LLM."""
    from . import parsers

    parsers.register()


def _serve() -> None:
    """`trtllm-serve`, whose choices of parser are fixed when it is imported."""
    try:
        register()
    except ImportError as error:
        raise SystemExit(f"This launcher needs TensorRT-LLM in the same environment: {error}") from error
    from tensorrt_llm.commands.serve import main

    main()
