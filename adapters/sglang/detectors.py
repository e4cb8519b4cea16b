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

from reasoning_parsers import DelegatingParser, InvalidRequestError, Parser
from reasoning_parsers.engine.tokens.reasoning_markers import reasoning_markers
from reasoning_parsers.grammar.expressions import written
from reasoning_parsers.grammar.format import Format
from reasoning_parsers.monitoring import RawTurn
from reasoning_parsers.parser import before_tool_stage, request_format

from .. import shared
from ..shared import Segment, SegmentStream, read_whole
from . import patches
from .names import own_name, own_reasoning_detector, selected, selected_of_ours

_HAND_OVER_MARK = secrets.token_hex(16)  # precedes each parsed segment; no model can write it


def _offered_tools(request: Any) -> list[Any]:
    of_responses = getattr(getattr(request, "_tool_state", None), "chat_tools", None)
    tools = list(of_responses or getattr(request, "tools", None) or ())
    for message in getattr(request, "messages", ()):
        tools += getattr(message, "tools", None) or ()
    return tools


def _template_variables(request: Any) -> dict[str, Any]:
    """SGLang keeps the effort in a field of its own, and gives it to the template with the other variables."""
    effort = getattr(request, "reasoning_effort", None)
    variables = {} if effort is None else {"reasoning_effort": effort}
    return variables | (getattr(request, "chat_template_kwargs", None) or {})


def _reasoning_default(format: Format) -> str:
    """How a request switches reasoning in this `format`, in SGLang's words. `explicit_` is off unless switched on."""
    start = format.start
    for switch in start.switches:
        if switch in ("thinking", "enable_thinking"):
            return switch if start.inside else f"explicit_{switch}"
    follows_effort = not start.inside and start.switched({"reasoning_effort": "high"})
    return "mistral" if follows_effort else "always"


def _opener_inside_a_message(parser: Parser) -> str:
    """SGLang writes the opener into an earlier turn's text, where the template has already written the header."""
    header = request_format(parser).format.header
    return (parser.reasoning_start_str or "").removeprefix(written(header) if header else "")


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
        patches.patch_chat()
        self.bind(request=None, prompt=None)
        # For the gate, and so that a pair of names that cannot work is refused at start-up.
        make = shared.parser_factory(self.rp_name, selected_of_ours("tool_call_parser"))
        with contextlib.suppress(InvalidRequestError):  # no tokenizer, or a slow one: the gate waits for the closer
            openers = make(tokenizer).implicit_reasoning_end_token_ids
            self.tool_start_token = tokenizer.decode(min(openers)) if openers else None
        self._take_family_defaults()

    def _take_family_defaults(self) -> None:
        """What SGLang's own detector says of the family holds, since SGLang writes the prompt by it."""
        name = own_name(self.rp_name, "reasoning", self._tokenizer)
        self._own = own_reasoning_detector(name) if name else None
        if self._own:
            self.reasoning_default = self._own.reasoning_default
            self.thinks_internally = self._own.thinks_internally
            self.think_excluded_tokens = self._own.think_excluded_tokens
        else:
            format = request_format(self._parser).format
            self.reasoning_default = _reasoning_default(format)
            self.thinks_internally = bool(format.thoughts) and not format.start.inside

    @property
    def request_selectable_think_end_tokens(self) -> tuple[str, ...]:
        """The closers that the gate lets a request choose from, where the format has several."""
        closers = {pair.closer.strip(): None for pair in reasoning_markers(request_format(self._parser)) if pair.closer}
        return tuple(closers) if len(closers) > 1 else ()

    def get_think_end_token_ids(self, tokenizer: Any) -> Any:
        """The closer in `tokenizer`. SGLang's own detector knows where that cannot be encoded from its text."""
        if self._own and self._own.think_end_token == self.think_end_token:
            return self._own.get_think_end_token_ids(tokenizer)
        return super().get_think_end_token_ids(tokenizer)

    def get_optional_think_start_token_id(self, tokenizer: Any) -> Any:
        """The opener in `tokenizer`, where the gate lets a turn begin with either that or the constrained answer."""
        if not isinstance(self._own, reasoning_parser.BaseReasoningFormatDetector):  # not all of SGLang's own are
            return None
        return self._own.get_optional_think_start_token_id(tokenizer)

    def get_self_opened_think_start_token_ids(self, tokenizer: Any) -> Any:
        """The opener in `tokenizer`, where the model may write it though the request has not asked for reasoning."""
        return self._own and self._own.get_self_opened_think_start_token_ids(tokenizer)

    def bind(self, request: Any, prompt: str | None) -> None:
        """Makes the parser for SGLang's `request` and its rendered `prompt`. Either may be `None`."""
        tools = _offered_tools(request)
        self._prompt = prompt or ""
        self._tool_name = None  # of our tool detector, where this one parses the calls for it
        tool_choice = "auto"
        if self._tool_detector_follows:
            if tools:
                self._tool_name = selected_of_ours("tool_call_parser")
        elif request is not None and (tools or selected("tool_call_parser")):
            tool_choice = "none"  # nothing will read the calls of this request, so their markup is text
        request_id = getattr(request, "rid", None) or getattr(request, "request_id", None)
        self._request_id = request_id if isinstance(request_id, str) else None  # a batch has a list
        self._parser_options: dict[str, Any] = {
            "tools": tools or None,
            "tool_choice": tool_choice,
            "prompt": prompt or None,
            "chat_template_kwargs": _template_variables(request),
        }
        self._parser = shared.parser_factory(self.rp_name, self._tool_name)(self._tokenizer, **self._parser_options)
        if self._tool_detector_follows and not self._tool_name:
            before_tool_stage(self._parser)
        self._stream = SegmentStream(self._parser, self._request_id, **self._parser_options)
        self.think_start_token = _opener_inside_a_message(self._parser)
        self.think_end_token = self._parser.reasoning_end_str or ""
        # SGLang writes earlier reasoning right after these two, where it would run into an opener that ends in a word.
        self.think_start_self_label = "\n" if self.think_start_token[-1:].isalnum() else ""

    def requires_reasoning(self) -> bool | None:
        """Whether a constraint must wait for the end of reasoning, or `None` where the model may yet choose."""
        request = request_format(self._parser)
        if isinstance(self._parser, DelegatingParser) or request.format.unsplit:  # no stream of ours follows reasoning
            is_open = bool(self._parser.parse("x").reasoning)
            is_closed = self._prompt.rstrip().endswith(self.think_end_token)
        else:
            start = request.start()
            is_open = start.thought is not None
            is_closed = start.reasoning_is_over and bool(start.prompt_tail)
        if is_open:
            return True
        if is_closed or not self.think_end_token:  # without a closer, the gate would wait for ever
            return False
        return None

    def detect_and_parse(self, text: str) -> Any:
        """Splits `text`, a whole output."""
        whole = read_whole(self._parser, text, self._request_id, RawTurn(text, **self._parser_options))
        passed_on = whole.content
        # SGLang sends text on unread where the tool detector sees no call in it, and warns where it wrongly sees one.
        if self._tool_name and (whole.calls or _has_markup(self._tool_name, self._tokenizer, whole.content)):
            passed_on = _hand_over([whole])
        return reasoning_parser.StreamingParseResult(passed_on, whole.reasoning)

    def parse_streaming_increment(self, new_text: str) -> Any:
        """Splits `new_text`, the next chunk."""
        passed_on = self._pass_on(self._stream.read(new_text))
        if not (passed_on or self.stream_reasoning):
            return reasoning_parser.StreamingParseResult()
        return reasoning_parser.StreamingParseResult(passed_on, self._take_reasoning())

    def finish(self) -> Any:
        """Ends the stream, and returns what was withheld."""
        passed_on = self._pass_on(self._stream.finish())
        return reasoning_parser.StreamingParseResult(passed_on, self._take_reasoning())

    def _pass_on(self, segments: list[Segment]) -> str:
        """Puts the reasoning aside, and gives the text for the next stage."""
        self._unsent_reasoning += [segment.reasoning for segment in segments]
        if segments:  # Kimi K3's stream marks the point at which this turns false
            self._in_reasoning = not (segments[-1].content or segments[-1].calls)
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
        patches.patch_chat()
        self.eot_token = None  # for Kimi K3, SGLang stops at this string, and it finds "" in any text
        self._tokenizer = tokenizer
        self._make = shared.parser_factory(None, self.rp_name)
        self._stream: SegmentStream | None = None  # stays None where the reasoning detector has parsed the calls
        self.incomplete_tool_call_indices: set[int] = set()

    def has_tool_call(self, text: str) -> bool:
        """Whether `text`, a whole answer, has to go through `detect_and_parse`."""
        return text.startswith(_HAND_OVER_MARK) or _has_markup(self.rp_name, self._tokenizer, text)

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        """The content and the calls of `text`, a whole answer."""
        if segments := _take_over(text):
            return self._result(segments)
        return self._result([read_whole(self._make(self._tokenizer, tools), text, turn=RawTurn(text, tools=tools))])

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
            self._stream = SegmentStream(self._make(self._tokenizer, tools), tools=tools)
        return self._stream.read(text)

    def _read_end(self) -> list[Segment]:
        return self._stream.finish() if self._stream else []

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
        """The constraint on the turn after its reasoning. Only a `strict` tool can be refused for its schema.

        Args:
            tools: The request's tools.
            tool_choice: The request's `tool_choice`.
            thinking_mode: Ignored, since SGLang's gate leaves reasoning free.
            parallel_tool_calls: Whether more than one call is allowed.
        """
        from xgrammar import StructuralTag

        make = shared.parser_factory(selected_of_ours("reasoning_parser"), self.rp_name)
        # With no tokenizer, or a slow one, the markers are constrained as text.
        tokenizer = self._tokenizer if hasattr(self._tokenizer, "backend_tokenizer") else None
        try:
            parser = make(tokenizer, tools, tool_choice)
            constraint = parser.tool_constraint("xgrammar", parallel_tool_calls, best_effort=True)
        except InvalidRequestError as error:
            return _RefusedTag(error)
        if constraint is None:
            return None
        return StructuralTag.model_validate_json(str(constraint.structural_tag))

    def structure_info(self) -> Any:
        """SGLang asks this only of a detector that has no structural tag."""
        raise NotImplementedError("get_structural_tag states the whole format")
