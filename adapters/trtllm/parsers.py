"""Our parsers as the two stages of TensorRT-LLM, whose tool parser reads the content of its reasoning parser."""

from __future__ import annotations

from typing import Any

from tensorrt_llm.llmapi import reasoning_parser
from tensorrt_llm.serve.tool_parser import core_types
from tensorrt_llm.serve.tool_parser.base_tool_parser import BaseToolParser

from reasoning_parsers import Delta, InvalidRequestError, Message, Parser, ToolCall
from reasoning_parsers.parser import before_tool_stage

from .. import shared
from ..shared import Segment, read_chunk, read_end, read_whole

_SOME_ARGUMENTS = '{"key": 1}'


class ReasoningStage(reasoning_parser.BaseReasoningParser):
    """One request's reasoning parser.

    Args:
        name: The prefixed name that was selected.
        chat_template_kwargs: The request's, which may switch thinking on or off.
    """

    needs_raw_special_tokens = True

    def __init__(self, *, name: str, chat_template_kwargs: dict[str, Any] | None = None) -> None:
        super().__init__(chat_template_kwargs=chat_template_kwargs)
        # TensorRT-LLM does not say whether a tool parser follows.
        self._parser = before_tool_stage(shared.parser_factory(name, None)(chat_template_kwargs=chat_template_kwargs))

    def parse(self, text: str) -> Any:
        """Splits `text`, a whole output."""
        return _reasoning_result(read_whole(self._parser, text))

    def parse_delta(self, delta_text: str) -> Any:
        """Splits `delta_text`, the next chunk."""
        return _reasoning_result(self._parser.parse_delta(delta_text))

    def finish(self) -> Any:
        """Ends the stream, and returns what was withheld."""
        return _reasoning_result(self._parser.finish())


def _reasoning_result(read: Delta | Segment) -> Any:
    return reasoning_parser.ReasoningParserResult(content=read.content, reasoning_content=read.reasoning)


class ToolStage(BaseToolParser):
    """The base of each tool name's parser. In its methods, `tools` are the request's."""

    rp_name: str
    needs_raw_special_tokens = True
    streaming_matches_whole_parse = True

    def __init__(self) -> None:
        super().__init__()
        self._make = shared.parser_factory(None, self.rp_name)
        self._stream: Parser | None = None

    def has_tool_call(self, text: str) -> bool:
        """Whether `text`, a whole answer, holds a call."""
        return bool(self._make().parse(text).tool_calls)

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        """The content and the calls of `text`, a whole answer."""
        return _tool_result([read_whole(self._make(tools=tools), text)])

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> Any:
        """What the chunk `new_text` adds."""
        if self._stream is None:
            self._stream = self._make(tools=tools)
        return _tool_result(read_chunk(self._stream, new_text))

    def finish(self, tools: list[Any]) -> Any:
        """Ends the stream, and returns what was withheld."""
        return _tool_result(read_end(self._stream) if self._stream else [])

    def supports_structural_tag(self) -> bool:
        """TensorRT-LLM can constrain a call only where its arguments are one JSON object."""
        try:
            return _SOME_ARGUMENTS in self._render("f")
        except InvalidRequestError:
            return False

    def structure_info(self) -> Any:
        """A function from a tool's name to the text before and after its arguments."""

        def around_arguments(name: str) -> Any:
            begin, _, end = self._render(name).lstrip().rpartition(_SOME_ARGUMENTS)
            return core_types.StructureInfo(begin=begin, end=end, trigger=begin)

        return around_arguments

    def _render(self, name: str) -> str:
        return self._make().render(Message(tool_calls=[ToolCall("", name, _SOME_ARGUMENTS)]))


def _tool_result(segments: list[Segment]) -> Any:
    calls = [
        core_types.ToolCallItem(tool_index=index, name=name, parameters=arguments)
        for segment in segments
        for index, name, arguments in segment.calls
    ]
    content = "".join([segment.content for segment in segments])
    return core_types.StreamingParseResult(normal_text=content, calls=calls)
