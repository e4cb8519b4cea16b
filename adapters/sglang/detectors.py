"""Our parsers as SGLang's two detectors. They may assume that `patches` calls `bind` with each request.

SGLang passes text from a reasoning detector on to a tool detector. Two parsers in a row could not tell a mention
from a call, so where both names are ours the first detector reads the whole turn, and hands its result over as text.
For the answer `Hi.` and a call of `f`, the tool detector is given a random mark and then the rest of the segment:

    5f0c...e1["Hi.", [[0, "f", "{}"]], []]

Text without that mark comes from a detector of SGLang's own, or from none, and the tool detector parses it.
"""

from __future__ import annotations

import contextlib
import json
import secrets
from collections.abc import Iterable
from typing import Any

from sglang.srt.function_call import core_types
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.parser import reasoning_parser
from sglang.srt.runtime_context import get_serving

from reasoning_parsers import DelegatingParser, InvalidRequestError, Parser
from reasoning_parsers.parser import before_tool_stage, request_format

from .. import shared
from ..shared import Segment, read_chunk, read_end, read_whole
from . import patches

_HAND_OVER_MARK = secrets.token_hex(16)  # precedes each parsed segment; no model can write it


def _selected(flag: str) -> str:
    """The parser name that the server was given for this flag, or ""."""
    try:
        return getattr(get_serving(), flag) or ""
    except ValueError:  # the parser classes are used without a server
        return ""


def _selected_of_ours(flag: str) -> str | None:
    name = _selected(flag)
    return name if name.startswith(shared.PREFIX) else None


def _offered_tools(request: Any) -> list[Any]:
    of_responses = getattr(getattr(request, "_tool_state", None), "chat_tools", None)
    tools = list(of_responses or getattr(request, "tools", None) or ())
    for message in getattr(request, "messages", ()):
        tools += getattr(message, "tools", None) or ()
    return tools


class ReasoningDetector(reasoning_parser.BaseReasoningFormatDetector):
    """The base of each reasoning name's detector. SGLang makes one for each request.

    Args:
        stream_reasoning: Whether reasoning is sent as it comes, rather than when other text follows it.
        tokenizer: The model's tokenizer, if SGLang has one.
        tool_call_parser_active: Whether a tool detector reads what this one passes on.
        **_: Ignored. `force_reasoning` says that thinking is on, not that the prompt has opened it.
    """

    rp_name: str

    def __init__(
        self, stream_reasoning: bool = True, tokenizer: Any = None, tool_call_parser_active: bool = False, **_: Any
    ) -> None:
        super().__init__("", "", stream_reasoning=stream_reasoning)
        self._tokenizer = tokenizer
        self._tool_detector_follows = tool_call_parser_active
        self._unsent_reasoning: list[str] = []
        self.bind(request=None, prompt=None)
        # For the gate, and so that a pair of names that cannot work is refused at start-up.
        make = shared.parser_factory(self.rp_name, _selected_of_ours("tool_call_parser"))
        with contextlib.suppress(InvalidRequestError):  # no tokenizer, or a slow one: the gate waits for the closer
            openers = make(tokenizer).implicit_reasoning_end_token_ids
            self.tool_start_token = tokenizer.decode(min(openers)) if openers else None
        patches.hook_chat()

    def bind(self, request: Any, prompt: str | None) -> None:
        """Makes the parser for SGLang's `request` and its rendered `prompt`. Either may be `None`."""
        tools = _offered_tools(request)
        self._prompt = prompt or ""
        self._tool_name = None  # of our tool detector, where this one parses the calls for it
        tool_choice = "auto"
        if self._tool_detector_follows:
            if tools:
                self._tool_name = _selected_of_ours("tool_call_parser")
        elif request is not None and (tools or _selected("tool_call_parser")):
            tool_choice = "none"  # nothing will read the calls of this request, so their markup is text
        self._parser = shared.parser_factory(self.rp_name, self._tool_name)(
            self._tokenizer,
            tools=tools or None,
            tool_choice=tool_choice,
            prompt=prompt or None,
            chat_template_kwargs=getattr(request, "chat_template_kwargs", None),
        )
        if self._tool_detector_follows and not self._tool_name:
            before_tool_stage(self._parser)
        self.think_start_token = self._parser.reasoning_start_str or ""
        self.think_end_token = self._parser.reasoning_end_str or ""

    def requires_reasoning(self) -> bool | None:
        """Whether a constraint must wait for the end of reasoning, or `None` where the model may yet choose."""
        terms = request_format(self._parser)
        if isinstance(self._parser, DelegatingParser) or terms.format.unsplit:  # no stream of ours follows reasoning
            is_open = bool(self._parser.parse("x").reasoning)
            is_closed = self._prompt.rstrip().endswith(self.think_end_token)
        else:
            start = terms.start()
            is_open = start.thought is not None
            is_closed = start.reasoning_is_over and bool(start.prompt_tail)
        if is_open:
            return True
        if is_closed or not self.think_end_token:  # without a closer, the gate would wait for ever
            return False
        return None

    def detect_and_parse(self, text: str) -> Any:
        """Splits `text`, a whole output."""
        whole = read_whole(self._parser, text)
        passed_on = whole.content
        # SGLang sends text on unread where the tool detector sees no call in it, and warns where it wrongly sees one.
        if self._tool_name and (whole.calls or _has_markup(self._tool_name, self._tokenizer, whole.content)):
            passed_on = _hand_over([whole])
        return reasoning_parser.StreamingParseResult(passed_on, whole.reasoning)

    def parse_streaming_increment(self, new_text: str) -> Any:
        """Splits `new_text`, the next chunk."""
        passed_on = self._pass_on(read_chunk(self._parser, new_text))
        if not (passed_on or self.stream_reasoning):
            return reasoning_parser.StreamingParseResult()
        return reasoning_parser.StreamingParseResult(passed_on, self._take_reasoning())

    def finish(self) -> Any:
        """Ends the stream, and returns what was withheld."""
        passed_on = self._pass_on(read_end(self._parser))
        return reasoning_parser.StreamingParseResult(passed_on, self._take_reasoning())

    def _pass_on(self, segments: list[Segment]) -> str:
        """Puts the reasoning aside, and gives the text for the next stage."""
        self._unsent_reasoning += [segment.reasoning for segment in segments]
        if self._tool_name:
            return _hand_over(segments)
        return "".join([segment.content for segment in segments])

    def _take_reasoning(self) -> str:
        reasoning = "".join(self._unsent_reasoning)
        self._unsent_reasoning.clear()
        return reasoning


def _hand_over(segments: Iterable[Segment]) -> str:
    fields = ((segment.content, segment.calls, segment.incomplete) for segment in segments)
    return "".join([_HAND_OVER_MARK + json.dumps(values) for values in fields if any(values)])


def _take_over(text: str) -> list[Segment]:
    fields = map(json.loads, text.split(_HAND_OVER_MARK)[1:])
    return [Segment("", content, calls, incomplete) for content, calls, incomplete in fields]


def _has_markup(tool_name: str, tokenizer: Any, text: str) -> bool:
    return shared.parser_factory(None, tool_name)(tokenizer).parse(text).content != text


class _RefusedTag:
    """SGLang swallows an error in making a tag, and would leave the call unforced. One in reading it is a 400."""

    def __init__(self, error: InvalidRequestError) -> None:
        self._error = error

    def model_dump(self, **_: Any) -> None:
        raise self._error


class ToolDetector(BaseFormatDetector):
    """The base of each tool name's detector. In its methods, `tools` are the request's.

    Args:
        tokenizer: The model's tokenizer, if SGLang has one.
    """

    rp_name: str

    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._make = shared.parser_factory(None, self.rp_name)
        self._stream: Parser | None = None  # stays None where the reasoning detector has parsed the calls
        self.incomplete_tool_call_indices: set[int] = set()

    def has_tool_call(self, text: str) -> bool:
        """Whether `text`, a whole answer, has to go through `detect_and_parse`."""
        return text.startswith(_HAND_OVER_MARK) or _has_markup(self.rp_name, self._tokenizer, text)

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        """The content and the calls of `text`, a whole answer."""
        return self._result(_take_over(text) or [read_whole(self._make(self._tokenizer, tools), text)])

    def parse_streaming_segments(self, new_text: str, tools: list[Any]) -> list[Any]:
        """What the chunk `new_text` adds, in the order in which the model wrote it."""
        return [self._result([segment]) for segment in self._read_chunk(new_text, tools)]

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> Any:
        """What the chunk `new_text` adds, as one result."""
        return self._result(self._read_chunk(new_text, tools))

    def finish_streaming_segments(self, tools: list[Any]) -> list[Any]:
        """Ends the stream, and returns what was withheld, in order."""
        return [self._result([segment]) for segment in self._read_end()]

    def finish(self, tools: list[Any]) -> Any:
        """Ends the stream, and returns what was withheld, as one result."""
        return self._result(self._read_end())

    def _read_chunk(self, text: str, tools: list[Any]) -> list[Segment]:
        if not text or text.startswith(_HAND_OVER_MARK):
            return _take_over(text)
        if self._stream is None:
            self._stream = self._make(self._tokenizer, tools)
        return read_chunk(self._stream, text)

    def _read_end(self) -> list[Segment]:
        return read_end(self._stream) if self._stream else []

    def _result(self, segments: list[Segment]) -> Any:
        calls = []
        for segment in segments:
            self.incomplete_tool_call_indices.update(segment.incomplete)
            for index, name, arguments in segment.calls:
                calls.append(core_types.ToolCallItem(tool_index=index, name=name, parameters=arguments))
        content = "".join([segment.content for segment in segments])
        return core_types.StreamingParseResult(normal_text=content, calls=calls)

    def get_structural_tag(
        self,
        tools: Any = None,
        tool_choice: Any = "auto",
        thinking_mode: bool = False,
        parallel_tool_calls: bool = True,
    ) -> Any:
        """The constraint on the turn after its reasoning.

        Args:
            tools: The request's tools.
            tool_choice: The request's `tool_choice`.
            thinking_mode: Ignored, since SGLang's gate leaves reasoning free.
            parallel_tool_calls: Whether more than one call is allowed.
        """
        from xgrammar import StructuralTag

        make = shared.parser_factory(_selected_of_ours("reasoning_parser"), self.rp_name)
        # With no tokenizer, or a slow one, the markers are constrained as text.
        tokenizer = self._tokenizer if hasattr(self._tokenizer, "backend_tokenizer") else None
        try:
            constraint = make(tokenizer, tools, tool_choice).tool_constraint("xgrammar", parallel_tool_calls)
        except InvalidRequestError as error:
            return _RefusedTag(error)
        if constraint is None:
            return None
        return StructuralTag.model_validate_json(str(constraint.structural_tag))

    def structure_info(self) -> Any:
        """SGLang asks this only of a detector that has no structural tag."""
        raise NotImplementedError("get_structural_tag states the whole format")
