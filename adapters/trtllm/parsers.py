"""Our names in TensorRT-LLM's two factories. It has no entry point for them, so a launcher registers first."""

from __future__ import annotations

from typing import Any

from tensorrt_llm.llmapi import reasoning_parser
from tensorrt_llm.serve.tool_parser import core_types
from tensorrt_llm.serve.tool_parser.base_tool_parser import BaseToolParser
from tensorrt_llm.serve.tool_parser.tool_parser_factory import ToolParserFactory

from reasoning_parsers import InvalidRequestError, Message, Parser, ToolCall

from .. import shared
from ..stages import Segment, read_chunk, read_end, read_whole

_NEED_A_TOKENIZER = {shared.PREFIX + name for name in ("auto", "hf", "response_template", "response-template")}
_SOME_ARGUMENTS = '{"key": 1}'


def register() -> None:
    for name in set(shared.offered_names("reasoning")) - _NEED_A_TOKENIZER:
        reasoning_parser.register_reasoning_parser(name.lower(), name=name)(_ReasoningParser)
    for name in set(shared.offered_names("tool")) - _NEED_A_TOKENIZER:
        ToolParserFactory.parsers[name.lower()] = type(name, (_ToolParser,), {"rp_name": name})


class _ReasoningParser(reasoning_parser.BaseReasoningParser):
    needs_raw_special_tokens = True

    def __init__(self, *, name: str, chat_template_kwargs: dict[str, Any] | None = None) -> None:
        super().__init__(chat_template_kwargs=chat_template_kwargs)
        self._parser = shared.parser_factory(name, None)(chat_template_kwargs=chat_template_kwargs)

    def parse(self, text: str) -> Any:
        return _split(read_whole(self._parser, text))

    def parse_delta(self, delta_text: str) -> Any:
        return _split(self._parser.parse_delta(delta_text))

    def finish(self) -> Any:
        return _split(self._parser.finish())


def _split(read: Any) -> Any:
    return reasoning_parser.ReasoningParserResult(content=read.content, reasoning_content=read.reasoning)


class _ToolParser(BaseToolParser):
    rp_name: str
    needs_raw_special_tokens = True
    streaming_matches_whole_parse = True

    def __init__(self) -> None:
        super().__init__()
        self._make = shared.parser_factory(None, self.rp_name)
        self._stream: Parser | None = None

    def has_tool_call(self, text: str) -> bool:
        return bool(self._make().parse(text).tool_calls)

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        return _calls([read_whole(self._make(tools=tools), text)])

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> Any:
        self._stream = self._stream or self._make(tools=tools)
        return _calls(read_chunk(self._stream, new_text))

    def finish(self, tools: list[Any]) -> Any:
        return _calls(read_end(self._stream) if self._stream else [])

    def supports_structural_tag(self) -> bool:
        """TensorRT-LLM can constrain a call only where its arguments are one JSON object."""
        try:
            return _SOME_ARGUMENTS in self._render("f")
        except InvalidRequestError:
            return False

    def structure_info(self) -> Any:
        def around_arguments(name: str) -> Any:
            begin, _, end = self._render(name).lstrip().rpartition(_SOME_ARGUMENTS)
            return core_types.StructureInfo(begin=begin, end=end, trigger=begin)

        return around_arguments

    def _render(self, name: str) -> str:
        return self._make().render(Message(tool_calls=[ToolCall("", name, _SOME_ARGUMENTS)]))


def _calls(segments: list[Segment]) -> Any:
    calls = [
        core_types.ToolCallItem(tool_index=index, name=name, parameters=arguments)
        for segment in segments
        for index, name, arguments in segment.calls
    ]
    return core_types.StreamingParseResult(normal_text="".join([s.content for s in segments]), calls=calls)
