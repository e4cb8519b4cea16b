"""TensorRT-LLM: its reasoning parser interface, which needs no TensorRT-LLM, and the way into its server."""

from __future__ import annotations

import sys
from collections.abc import KeysView, Mapping
from dataclasses import dataclass
from typing import Any

from reasoning_parsers import Parser, ParserManager
from reasoning_parsers.grammar.files import name_key

from ..shared import PREFIX
from .keys import NEED_A_TOKENIZER, own_meaning, resolve_auto_reasoning_parser
from .patches import UnsupportedTensorRTError, add_to_factories

__all__ = [
    "ReasoningParserFactory",
    "ReasoningParserResult",
    "StandaloneReasoningParser",
    "register",
    "resolve_auto_reasoning_parser",
]

# The keys whose markers are known to be no special tokens.
_WITH_PLAIN_MARKERS = {
    *("deepseek_r1", "deepseek_v4", "deepseek_v41", "glm", "glm45", "glm47", "glm_moe_dsa", "k_exaone", "kimi_k2"),
    *("kimi_k25", "laguna", "minimax_m2", "minimax_m2_append_think", "minimax_m3", "nano_v3", "nemotron_v3"),
    *("poolside_v1", "qwen3", "qwen3_5"),
}
# With no tool parser a call's opener is content, but these keys drop one that ends the output.
_DROPPED_AT_THE_END = dict.fromkeys(("kimi_k2", "kimi_k25"), "<|tool_calls_section_begin|>")


@dataclass(slots=True)
class ReasoningParserResult:
    """What a whole output holds, or what a piece of a stream adds.

    Attributes:
        content: The text outside reasoning.
        reasoning_content: The reasoning.
    """

    content: str = ""
    reasoning_content: str = ""


class StandaloneReasoningParser:
    """One request's parser, as `ReasoningParserFactory` makes it.

    Args:
        parser: The parser that splits the output.
        dropped: A marker that is left out where it ends the content, or "".

    Attributes:
        reasoning_start: The reasoning opener, or "".
        reasoning_end: The reasoning closer, or "".
    """

    def __init__(self, parser: Parser, dropped: str) -> None:
        self._parser = parser
        self._dropped = dropped
        self._withheld = ""
        self.reasoning_start = parser.reasoning_start_str or ""
        self.reasoning_end = parser.reasoning_end_str or ""

    def parse(self, text: str) -> ReasoningParserResult:
        """Splits `text`, a whole output."""
        message = self._parser.parse(text)
        return ReasoningParserResult(message.content.removesuffix(self._dropped), message.reasoning)

    def parse_delta(self, delta_text: str) -> ReasoningParserResult:
        """Reads `delta_text`, the next piece of the output, and returns what is now certain."""
        delta = self._parser.parse_delta(delta_text)
        content = self._withheld + delta.content
        self._withheld = self._droppable_end(content)
        return ReasoningParserResult(content.removesuffix(self._withheld), delta.reasoning)

    def finish(self) -> ReasoningParserResult:
        """Ends the stream, and returns what was withheld."""
        delta = self._parser.finish()
        content = self._withheld + delta.content
        self._withheld = ""
        return ReasoningParserResult(content.removesuffix(self._dropped), delta.reasoning)

    def _droppable_end(self, content: str) -> str:
        """The end of `content`, where it is the dropped marker or the start of it."""
        if not self._dropped:
            return ""
        start = content.rfind(self._dropped[0])
        if start >= 0 and self._dropped.startswith(content[start:]):
            return content[start:]
        return ""


class ReasoningParserFactory:
    """TensorRT-LLM's way from a key to a reasoning parser."""

    @staticmethod
    def create_reasoning_parser(
        name: str, chat_template_kwargs: Mapping[str, Any] | None = None
    ) -> StandaloneReasoningParser:
        """A parser for one request.

        Args:
            name: One of TensorRT-LLM's keys, or any reasoning parser's name.
            chat_template_kwargs: The request's, which may switch thinking on or off.
        """
        make = ParserManager.get_parser(own_meaning(name) or name)
        parser = make(chat_template_kwargs=chat_template_kwargs, whitespace="keep", interleaved=True)
        return StandaloneReasoningParser(parser, _DROPPED_AT_THE_END.get(name_key(name), ""))

    @staticmethod
    def keys() -> KeysView[str]:
        """Each key that `create_reasoning_parser` takes, with underscores and with hyphens."""
        keys = {name_key(name) for name in ParserManager.list_registered("reasoning")} - NEED_A_TOKENIZER
        return dict.fromkeys(sorted(keys | {key.replace("_", "-") for key in keys})).keys()

    @classmethod
    def needs_raw_special_tokens(cls, name: str) -> bool:
        """Whether the parser of the key `name` may need special tokens kept in the text. An unknown key does not."""
        return name_key(name) in cls.keys() - _WITH_PLAIN_MARKERS


def register() -> None:
    """Puts our `rp_` names in the factories of an installed TensorRT-LLM.

    Raises:
        RuntimeError: That release lacks a class or a method that the parsers need.
    """
    add_to_factories()


def _serve() -> None:
    """`trtllm-serve`, whose choices of parser are fixed when it is imported."""
    try:
        register()
    except ImportError as error:
        raise SystemExit(f"This launcher needs TensorRT-LLM in the same environment: {error}") from error
    except UnsupportedTensorRTError as error:
        if any(argument.rpartition("=")[2].lower().startswith(PREFIX) for argument in sys.argv[1:]):
            raise SystemExit(str(error)) from error
    from tensorrt_llm.commands.serve import main

    main()
