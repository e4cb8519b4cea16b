"""TensorRT-LLM: its reasoning parser interface, which needs no TensorRT-LLM, and the way into its server.

Some of TensorRT-LLM's keys mean something else than our names of the same spelling. Each of those has a file in
`grammars/`, beside this one. Only `ReasoningParserFactory` reads them: they are no parser names.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reasoning_parsers import Grammar, Parser, ParserManager
from reasoning_parsers.grammar.files import name_key

# With no tool parser a call's opener is content, but these keys drop one that ends the output.
_DROPPED_AT_THE_END = dict.fromkeys(("kimi_k2", "kimi_k25"), "<|tool_calls_section_begin|>")


@functools.cache
def _grammar_files() -> dict[str, Path]:
    return {path.stem: path for path in Path(__file__).with_name("grammars").glob("*.grammar")}


@functools.cache
def _grammar_of(key: str) -> Grammar:
    return Grammar.load(_grammar_files()[key])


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
    """

    def __init__(self, parser: Parser, dropped: str) -> None:
        self._parser = parser
        self._dropped = dropped
        self._withheld = ""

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
        key = name_key(name)
        make = ParserManager.get_parser(_grammar_of(key) if key in _grammar_files() else name)
        parser = make(chat_template_kwargs=chat_template_kwargs, whitespace="keep", interleaved=True)
        return StandaloneReasoningParser(parser, _DROPPED_AT_THE_END.get(key, ""))


def register() -> None:
    """Puts our `rp_` names in the factories of an installed TensorRT-LLM."""
    from .patches import add_to_factories

    add_to_factories()


def _serve() -> None:
    """`trtllm-serve`, whose choices of parser are fixed when it is imported."""
    try:
        register()
    except ImportError as error:
        raise SystemExit(f"This launcher needs TensorRT-LLM in the same environment: {error}") from error
    from tensorrt_llm.commands.serve import main

    main()
