"""Our parsers as the two stages of TensorRT-LLM, whose tool parser reads the content of its reasoning parser."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from tensorrt_llm.llmapi import reasoning_parser
from tensorrt_llm.serve.tool_parser import core_types
from tensorrt_llm.serve.tool_parser.base_tool_parser import BaseToolParser

from reasoning_parsers import Delta, InvalidRequestError, Message, Parser, ParserManager, ToolCall
from reasoning_parsers.grammar.files import name_key
from reasoning_parsers.grammar.literals import opening_markers
from reasoning_parsers.monitoring import RawTurn
from reasoning_parsers.parser import before_tool_stage, request_format

from .. import shared
from ..shared import Segment, SegmentStream, read_whole
from .keys import own_meaning

_SOME_ARGUMENTS = '{"key": 1}'
# As TensorRT-LLM means these keys, a call in unclosed reasoning never reaches the tool parser. Only their start counts.
_KEYS_THAT_LOSE_CALLS = ("deepseek_v4", "deepseek_v41", "qwen3_5")


class ReasoningStage(reasoning_parser.BaseReasoningParser):
    """The base of each reasoning name's parser. TensorRT-LLM makes one for each request.

    A parser never sees the prompt. The server looks for the class's two markers at the end of it, and passes on whether
    reasoning is open by setting both `thinking` and `enable_thinking` among the template's variables.

    Args:
        chat_template_kwargs: The request's, which may switch thinking on or off.
    """

    rp_name: str
    reasoning_start = reasoning_end = ""
    needs_raw_special_tokens = True

    def __init__(self, *, chat_template_kwargs: dict[str, Any] | None = None) -> None:
        super().__init__(chat_template_kwargs=chat_template_kwargs)
        make, variables = _factory(self.rp_name), chat_template_kwargs or {}
        parser = make(chat_template_kwargs=variables)
        self.reasoning_start = parser.reasoning_start_str or ""
        self.reasoning_end = parser.reasoning_end_str or ""
        prompt = None
        is_open = self._is_open(variables)
        if request_format(parser).format.thoughts and is_open != _starts_inside(parser):
            prompt = self.reasoning_start if is_open else self.reasoning_end
            parser = make(chat_template_kwargs=variables, prompt=prompt)
        self._parser = before_tool_stage(parser)  # TensorRT-LLM does not say whether a tool parser follows
        self._parser_options: dict[str, Any] = {"prompt": prompt, "chat_template_kwargs": chat_template_kwargs}
        self._output: list[str] = []  # kept only where turns are captured

    def _is_open(self, variables: Mapping[str, Any]) -> bool:
        """Whether the prompt has left reasoning open, as far as the template's `variables` and the key tell."""
        thinking = variables.get("thinking")
        if thinking is variables.get("enable_thinking") and isinstance(thinking, bool):
            return thinking
        parser = shared.parser_factory(self.rp_name, None)(chat_template_kwargs=variables)
        grammar = own_meaning(self.rp_name.removeprefix(shared.PREFIX))
        # Some keys ignore the switch. A template that is told not to think has closed reasoning all the same.
        if grammar is None or request_format(parser).switched is False:
            return _starts_inside(parser)
        return _starts_inside(ParserManager.get_parser(grammar)(chat_template_kwargs=variables))

    @classmethod
    def resolve_unmarked_prompt(cls, tail: str) -> bool | None:
        """Whether reasoning is open after the prompt's `tail`, which ends in neither marker. None leaves that open."""
        request = request_format(_factory(cls.rp_name)(prompt=tail))
        start = request.start()
        if start.prompt_tail is None or (not start.prompt_tail and request.format.start.inside):
            return None  # the request's switch decides
        return start.thought is not None

    def parse(self, text: str) -> Any:
        """Splits `text`, a whole output."""
        return _reasoning_result(read_whole(self._parser, text, turn=RawTurn(text, **self._parser_options)))

    def parse_delta(self, delta_text: str) -> Any:
        """Splits `delta_text`, the next chunk."""
        if shared.stage_monitor().captures:
            self._output.append(delta_text)
        return _reasoning_result(self._parser.parse_delta(delta_text))

    def finish(self) -> Any:
        """Ends the stream, and returns what was withheld."""
        withheld = self._parser.finish()
        shared.stage_monitor().report(self._parser.message, turn=RawTurn("".join(self._output), **self._parser_options))
        return _reasoning_result(withheld)


def reasoning_stage(name: str) -> type[ReasoningStage]:
    """The class for the prefixed `name`. TensorRT-LLM reads its markers as soon as it is registered."""
    members: dict[str, Any] = {"rp_name": name}
    with contextlib.suppress(ValueError):  # a broken plugin raises again if it is selected
        parser = _factory(name)()
        start, end = parser.reasoning_start_str, parser.reasoning_end_str
        if start and end and request_format(parser).format.thoughts:  # a hand-written parser is told nothing
            members |= {"reasoning_start": start, "reasoning_end": end, "resolves_thinking_from_prompt": True}
    return type(name, (ReasoningStage,), members)


def _factory(name: str) -> Callable[..., Parser]:
    key = name_key(name.removeprefix(shared.PREFIX))
    grammar = None if key in _KEYS_THAT_LOSE_CALLS else own_meaning(key)
    return ParserManager.get_parser(grammar) if grammar else shared.parser_factory(name, None)


def _starts_inside(parser: Parser) -> bool:
    return request_format(parser).start().thought is not None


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
        self._stream: SegmentStream | None = None

    def has_tool_call(self, text: str) -> bool:
        """Whether `text`, a whole answer, holds a call."""
        return bool(self._make().parse(text).tool_calls)

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        """The content and the calls of `text`, a whole answer."""
        return _tool_result([read_whole(self._make(tools=tools), text, turn=RawTurn(text, tools=tools))])

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> Any:
        """What the chunk `new_text` adds."""
        if self._stream is None:
            self._stream = SegmentStream(self._make(tools=tools), tools=tools)
        return _tool_result(self._stream.read(new_text))

    def finish(self, tools: list[Any]) -> Any:
        """Ends the stream, and returns what was withheld."""
        return _tool_result(self._stream.finish() if self._stream else [])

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
            return core_types.StructureInfo(begin=begin, end=end, trigger=self._trigger(begin))

        return around_arguments

    def _trigger(self, begin: str) -> str:
        """The opener of a call that starts as `begin`. With more, a call in another layout would escape its schema."""
        calls = request_format(self._make()).format.canonical.calls
        openers = (
            [opener for opener in opening_markers(calls, at_start=True) if begin.startswith(opener)] if calls else []
        )
        opener = max(openers, key=len, default="")
        # Where a bracket opens a call, it also opens any answer in JSON, which must not be forced to be a call.
        return opener if len(opener) > 1 else begin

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
