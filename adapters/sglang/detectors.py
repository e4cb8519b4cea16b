"""SGLang's entry point and detectors. SGLang logs what a plugin raises and goes on, so this cannot stop a server.

SGLang passes text from a reasoning detector on to a tool detector. Two parsers in a row could not tell a mention
from a call, so where both names are ours the first detector reads the whole turn, and hands its result over as text.
"""

from __future__ import annotations

import contextlib
import functools
import json
import secrets
import sys
from collections.abc import Iterable
from typing import Any

from sglang.srt.function_call import core_types
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser import reasoning_parser
from sglang.srt.plugins.hook_registry import HookRegistry
from sglang.srt.runtime_context import get_serving

from reasoning_parsers import InvalidRequestError, Parser

from .. import shared
from ..stages import Segment, read_chunk, read_end, read_whole

_HANDED_OVER = secrets.token_hex(16)  # precedes each parsed segment; no model can write it
_CHAT = "sglang.srt.entrypoints.openai.serving_chat"


@functools.cache
def register() -> None:
    """Offers our names to SGLang. No grammar is compiled until one is selected."""
    for name in shared.offered_names("reasoning"):
        detector = type(name, (_ReasoningDetector,), {"rp_name": name})
        reasoning_parser.ReasoningParser.DetectorMap.setdefault(name.lower(), detector)
    for name in shared.offered_names("tool"):
        FunctionCallParser.ToolCallParserEnum.setdefault(name, type(name, (_ToolDetector,), {"rp_name": name}))
    HookRegistry.register(f"{reasoning_parser.__name__}.ReasoningParser.__init__", _pass_request)


def _selected(flag: str) -> str:
    try:
        return getattr(get_serving(), flag) or ""
    except ValueError:  # the parser classes are used without a server
        return ""


def _ours(name: str) -> str | None:
    return name if name.startswith(shared.PREFIX) else None


# SGLang's hooks. Each runs after its target, and is given that result and the target's arguments.


def _pass_request(_: None, parser: Any, *args: Any, **kwargs: Any) -> None:
    if isinstance(parser.detector, _ReasoningDetector):
        request = args[3] if len(args) > 3 else kwargs.get("request")
        parser.detector.bind(request, kwargs.get("prefix") or getattr(request, "_response_parser_prefix", None))


@functools.cache
def _hook_chat() -> None:
    """Only a server that selects us gets these. The first makes it keep the prompt and the special tokens."""
    chat = f"{_CHAT}.OpenAIServingChat"
    HookRegistry.register(f"{chat}._requires_response_template_detokenization", _keep_markup)
    HookRegistry.register(f"{chat}._set_response_parser_context", _start_gate)
    HookRegistry.apply_hooks()


def _keep_markup(required: bool, chat: Any, *_: Any, **__: Any) -> bool:
    return required or isinstance(chat._reasoning_detector, _ReasoningDetector)


def _start_gate(_: None, chat: Any, request: Any, generation: Any, **__: Any) -> None:
    """Where the prompt opens or closes reasoning, that replaces SGLang's guess at when a constraint may start."""
    if isinstance(chat._reasoning_detector, _ReasoningDetector):
        detector = type(chat._reasoning_detector)(tokenizer=chat.tokenizer_manager.tokenizer)
        prompt = request._response_parser_prefix
        detector.bind(request, prompt)
        if detector.in_reasoning or prompt.rstrip().endswith(detector.think_end_token):
            generation.require_reasoning = detector.in_reasoning


def _offered_tools(request: Any) -> list[Any]:
    of_responses = getattr(getattr(request, "_tool_state", None), "chat_tools", None)
    in_messages = (tool for message in getattr(request, "messages", ()) for tool in getattr(message, "tools", ()) or ())
    return [*(of_responses or getattr(request, "tools", None) or ()), *in_messages]


class _ReasoningDetector(reasoning_parser.BaseReasoningFormatDetector):
    rp_name: str

    def __init__(
        self, stream_reasoning: bool = True, tokenizer: Any = None, tool_call_parser_active: bool = False, **_: Any
    ) -> None:
        # `force_reasoning` is ignored: it says that thinking is on, not that the prompt has opened it.
        super().__init__("", "", stream_reasoning=stream_reasoning)
        self._tokenizer, self._calls_follow = tokenizer, tool_call_parser_active
        self._held: list[str] = []
        self.bind(None, None)
        # For the gate, and so that a pair of names that cannot work is refused at start-up.
        make = shared.parser_factory(self.rp_name, _ours(_selected("tool_call_parser")))
        with contextlib.suppress(InvalidRequestError):  # no tokenizer, or a slow one: the gate waits for the closer
            openers = make(tokenizer).implicit_reasoning_end_token_ids
            self.tool_start_token = tokenizer.decode(min(openers)) if openers else None
        if _CHAT in sys.modules:
            _hook_chat()

    def bind(self, request: Any, prompt: str | None) -> None:
        tools, tool_name = _offered_tools(request), _selected("tool_call_parser")
        calls_are_text = not self._calls_follow and request is not None and bool(tools or tool_name)
        self._hands_over = self._calls_follow and bool(tools and _ours(tool_name))
        self._tool_name = tool_name if self._hands_over else None
        self._parser = parser = shared.parser_factory(self.rp_name, self._tool_name)(
            self._tokenizer,
            tools or None,
            "none" if calls_are_text else "auto",
            prompt or None,
            getattr(request, "chat_template_kwargs", None),
        )
        self.think_start_token, self.think_end_token = parser.reasoning_start_str or "", parser.reasoning_end_str or ""

    @property
    def in_reasoning(self) -> bool:
        """Whether the turn starts inside reasoning."""
        return bool(self._parser.parse("x").reasoning)

    def detect_and_parse(self, text: str) -> Any:
        whole = read_whole(self._parser, text)
        # SGLang sends text on unread where the tool detector sees no call in it, and warns where it wrongly sees one.
        wrapped = self._hands_over and bool(whole.calls or _has_markup(self._tool_name, self._tokenizer, whole.content))
        return reasoning_parser.StreamingParseResult(_hand_over([whole]) if wrapped else whole.content, whole.reasoning)

    def parse_streaming_increment(self, new_text: str) -> Any:
        return self._result(read_chunk(self._parser, new_text), self.stream_reasoning)

    def finish(self) -> Any:
        return self._result(read_end(self._parser), True)

    def _result(self, segments: list[Segment], release: bool) -> Any:
        self._held += [segment.reasoning for segment in segments]
        text = _hand_over(segments) if self._hands_over else "".join([segment.content for segment in segments])
        if not (release or text):
            return reasoning_parser.StreamingParseResult()
        reasoning, self._held = "".join(self._held), []
        return reasoning_parser.StreamingParseResult(text, reasoning)


def _hand_over(segments: Iterable[Segment]) -> str:
    return "".join([_HANDED_OVER + json.dumps(segment[1:]) for segment in segments if any(segment[1:])])


def _take_over(text: str) -> list[Segment]:
    return [Segment("", *json.loads(segment)) for segment in text.split(_HANDED_OVER)[1:]]


def _has_markup(tool_name: str | None, tokenizer: Any, text: str) -> bool:
    return shared.parser_factory(None, tool_name)(tokenizer).parse(text).content != text


class _Refusal:
    """SGLang swallows an error in making a tag, and would leave the call unforced. One in reading it is a 400."""

    def __init__(self, error: InvalidRequestError) -> None:
        self._error = error

    def model_dump(self, **_: Any) -> None:
        raise self._error


class _ToolDetector(BaseFormatDetector):
    rp_name: str

    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._tokenizer, self._make = tokenizer, shared.parser_factory(None, self.rp_name)
        self._stream: Parser | None = None
        self.incomplete_tool_call_indices: set[int] = set()

    def has_tool_call(self, text: str) -> bool:
        return text.startswith(_HANDED_OVER) or _has_markup(self.rp_name, self._tokenizer, text)

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        return self._result(_take_over(text) or [read_whole(self._make(self._tokenizer, tools), text)])

    def parse_streaming_segments(self, new_text: str, tools: list[Any]) -> list[Any]:
        return [self._result([segment]) for segment in self._read(new_text, tools)]

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> Any:
        return self._result(self._read(new_text, tools))

    def finish_streaming_segments(self, tools: list[Any]) -> list[Any]:
        return [self._result([segment]) for segment in (read_end(self._stream) if self._stream else ())]

    def finish(self, tools: list[Any]) -> Any:
        return self._result(read_end(self._stream) if self._stream else [])

    def _read(self, text: str, tools: list[Any]) -> list[Segment]:
        if not text or text.startswith(_HANDED_OVER):
            return _take_over(text)
        self._stream = self._stream or self._make(self._tokenizer, tools)
        return read_chunk(self._stream, text)

    def _result(self, segments: list[Segment]) -> Any:
        self.incomplete_tool_call_indices.update(n for segment in segments for n in segment.incomplete)
        calls = [
            core_types.ToolCallItem(tool_index=index, name=name, parameters=arguments)
            for segment in segments
            for index, name, arguments in segment.calls
        ]
        return core_types.StreamingParseResult(normal_text="".join([s.content for s in segments]), calls=calls)

    def get_structural_tag(
        self,
        tools: Any = None,
        tool_choice: Any = "auto",
        thinking_mode: bool = False,
        parallel_tool_calls: bool = True,
    ) -> Any:
        """The turn after its reasoning, which SGLang's gate leaves free."""
        from xgrammar import StructuralTag

        make = shared.parser_factory(_ours(_selected("reasoning_parser")), self.rp_name)
        # With no tokenizer, or a slow one, the markers are constrained as text.
        tokenizer = self._tokenizer if hasattr(self._tokenizer, "backend_tokenizer") else None
        try:
            constraint = make(tokenizer, tools, tool_choice).tool_constraint("xgrammar", parallel_tool_calls)
        except InvalidRequestError as error:
            return _Refusal(error)
        return constraint and StructuralTag.model_validate_json(str(constraint.structural_tag))

    def structure_info(self) -> Any:
        raise NotImplementedError("get_structural_tag states the whole format")
