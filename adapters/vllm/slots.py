"""Our parsers in vLLM's two slots: the gate, forced calls, and parsing beside a parser of vLLM's own.

The methods are those of vLLM's `ReasoningParser` and `ToolParser`, and each hands its work to a `RequestParser`. With
`--reasoning-parser rp_qwen3 --tool-call-parser hermes`, vLLM feeds `ReasoningSlot` until it confirms the end of
reasoning, and its own tool parser from then on. Where both names are ours, `unified` parses instead, and gives both
slots its `RequestParser`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vllm import envs
from vllm.entrypoints.generate.base.protocol import DeltaMessage, ExtractedToolCallInformation, ToolCall
from vllm.parser.engine.adapters import ParserEngineReasoningAdapter
from vllm.parser.engine.parser_engine import ReasoningEnd
from vllm.reasoning import ReasoningParser
from vllm.tool_parsers import ToolParser
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from xgrammar import StructuralTag

from reasoning_parsers import InvalidRequestError, Parser
from reasoning_parsers.parser import before_tool_stage

from .. import shared
from .request_parser import RequestParser, bad_request, function_tools, to_vllm

# Some releases ask `find_reasoning_end` only of a subclass of their own adapter. Ours uses nothing of that class.
_GateBase: Any = ReasoningParser if hasattr(ReasoningParser, "find_reasoning_end") else ParserEngineReasoningAdapter


@functools.cache
def slot_class(kind: str, name: str) -> type:
    """The class for the prefixed `name` in the slot of this `kind`, "reasoning" or "tool"."""
    if kind == "reasoning":
        return type(name, (ReasoningSlot,), {"rp_name": name, "make": staticmethod(shared.parser_factory(name, None))})
    return type(name, (ToolSlot,), {"rp_name": name, "make": staticmethod(shared.parser_factory(None, name))})


class _UnseenTokens(Sequence[int]):
    """Stands for the earlier tokens, which vLLM's fast path does not pass, and notes whether they were wanted."""

    wanted = False

    def __len__(self) -> int:
        self.wanted = True
        return 0

    def __getitem__(self, index: Any) -> Any:
        self.wanted = True
        return [][index]


class ReasoningSlot(_GateBase):
    """The base of each reasoning name's class.

    Args:
        tokenizer: The model's tokenizer.
        *args: Passed on to vLLM's class.
        **kwargs: Passed on too. `chat_template_kwargs` is read here.
    """

    engine_based_streaming = True  # vLLM then passes deltas alone, and calls finish_streaming
    is_last_step = False  # set by `unified.beside_vllms_own`
    opens_reasoning_in_content = False
    make: Callable[..., Parser]

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        ReasoningParser.__init__(self, tokenizer, *args, **kwargs)
        self.request_parser = RequestParser(self._first_stage, tokenizer, kwargs.get("chat_template_kwargs"))
        self._streamed_ids: list[int] = []
        self._content_has_begun = False

    @classmethod
    def _first_stage(cls, *options: Any) -> Parser:
        """This slot parses only where a tool parser of vLLM's own follows it."""
        return before_tool_stage(cls.make(*options))

    @functools.cached_property
    def _gate(self) -> Parser:
        return self.request_parser.parser()

    @property
    def reasoning_start_str(self) -> str | None:
        """The reasoning opener."""
        return self._gate.reasoning_start_str

    @property
    def reasoning_end_str(self) -> str | None:
        """The reasoning closer."""
        return self._gate.reasoning_end_str

    @property
    def reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves end reasoning. As in vLLM's own parsers, the implicit ones are among them."""
        return self._gate.reasoning_end_token_ids | self._gate.implicit_reasoning_end_token_ids

    @property
    def implicit_reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves end reasoning by opening a call."""
        return self._gate.implicit_reasoning_end_token_ids

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Whether `input_ids` leave the turn past its reasoning. vLLM asks this of the prompt."""
        return self.request_parser.parser(input_ids).is_reasoning_end(input_ids)

    def find_reasoning_end(self, token_ids: Sequence[int]) -> ReasoningEnd | None:
        """Where `token_ids`, the newest tokens, end reasoning.

        It is `None`, for vLLM to ask again with the history, only where a token could complete a marker of several.
        """
        earlier = _UnseenTokens()
        offset, implicit = self._gate.find_reasoning_end(token_ids, earlier)
        if earlier.wanted and (offset == len(token_ids) or token_ids[offset] not in self.reasoning_end_token_ids):
            return None
        return ReasoningEnd(offset, implicit)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """Whether `delta_ids`, with which `input_ids` ends, close reasoning.

        A call's opener does not count here: vLLM would not show it to the grammar, which would demand another.
        """
        new = tuple(delta_ids)
        if not self._gate.is_reasoning_end_streaming(input_ids, new):
            return False
        return not self._gate.find_reasoning_end(new, input_ids[: len(input_ids) - len(new)]).implicit

    def adjust_request(self, request: Any) -> Any:
        """Sets the detokenization of `request` so that markers reach the parser."""
        return self.request_parser.adjust(request)

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        """Keeps `prompt_token_ids`, which say where the turn starts."""
        self.request_parser.prompt = prompt_token_ids

    def adjust_initial_state_from_prompt(self, prompt_token_ids: Sequence[int]) -> None:
        """Does nothing, since `set_prompt_token_ids` has had the same `prompt_token_ids`."""

    def get_streaming_fallback_content(self, text: str, request: Any) -> None:
        """Gives nothing for any `text` and `request`: where a grammar has a fallback, the last delta holds it."""

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """How many of the output's `token_ids` are reasoning."""
        return self.request_parser.count_reasoning_tokens(token_ids)

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        """The reasoning and the content of `model_output`, which answers `request`."""
        self.request_parser.request = request
        reasoning, content, _ = self.request_parser.parse(model_output)
        return reasoning, content

    def extract_reasoning_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
    ) -> DeltaMessage | None:
        """What `delta_text` and `delta_token_ids` add. The other arguments are not read."""
        self._streamed_ids += delta_token_ids
        delta = self.request_parser.feed(delta_text, delta_token_ids)
        if self.is_last_step:  # vLLM's own last flush would not pass a call that was held back on to the tool slot
            delta = shared.joined([delta, self.request_parser.finish()])
        if delta.content:
            self._content_has_begun = True
        return to_vllm(delta)

    def has_engine_confirmed_reasoning_end(self) -> bool:
        """Whether vLLM should hand the stream over to the tool slot."""
        return self._content_has_begun

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        """The ids that follow reasoning, in the stream so far or else in `input_ids`.

        At the hand-over vLLM passes the last delta's ids, but the content may have been withheld for longer.
        """
        return self.request_parser.parser().extract_content_ids(self._streamed_ids or input_ids)

    def finish_streaming(self) -> DeltaMessage | None:
        """Ends the stream, and returns what was withheld."""
        return to_vllm(self.request_parser.finish())


class ToolSlot(ToolParser):
    """The base of each tool name's class.

    Args:
        tokenizer: The model's tokenizer.
        tools: Passed on to vLLM's class. The tools that count are each request's.
    """

    engine_based_streaming = True
    supports_required_and_named = False  # else vLLM forces bare JSON and parses that itself
    structural_tag_model = "reasoning_parsers"  # with any name here, vLLM asks get_structural_tag
    make: Callable[..., Parser]

    def __init__(self, tokenizer: Any, tools: Any = None) -> None:
        super().__init__(tokenizer, tools)
        self.request_parser = RequestParser(self.make, tokenizer, reads_calls=True)

    def _parser_for(self, request: Any) -> RequestParser:
        parser = self.request_parser
        parser.request = request
        if parser.chat_template_kwargs is None:  # vLLM gives this slot none
            parser.chat_template_kwargs = request.chat_template_kwargs
        return parser

    def adjust_request(self, request: Any) -> Any:
        """Sets the detokenization of `request` so that markers reach the parser."""
        return self._parser_for(request).adjust(request)

    def get_structural_tag(self, request: Any, *, reasoning: bool = False, strict_level: Any = None) -> Any:
        """The constraint that holds calls to the tools, or `None`.

        Args:
            request: vLLM's request, with its tools and `tool_choice`.
            reasoning: Ignored, since vLLM's gate leaves reasoning free.
            strict_level: At `PARAMETER`, every tool counts as strict.
        """
        if not envs.VLLM_ENFORCE_STRICT_TOOL_CALLING:
            return None
        tools = function_tools(request) or []
        all_strict = strict_level == ToolStrictLevel.PARAMETER
        is_optional = request.tool_choice == "auto" and not all_strict
        if is_optional:  # the tag is there for the count of calls or for a strict tool, and must not bind the others
            tools = [tool if _is_strict(tool) else _with_free_arguments(tool) for tool in tools]
        parser = self._parser_for(request).parser(tools=tools)
        parallel = request.parallel_tool_calls is not False
        try:
            params = parser.tool_constraint("xgrammar", parallel_tool_calls=parallel, best_effort=not all_strict)
        except InvalidRequestError as error:
            if is_optional and not any(map(_is_strict, tools)):
                return None  # nobody asked for a schema to be enforced, and vLLM drops surplus calls itself
            raise bad_request(error) from error
        tag = params and params.structural_tag
        if not tag:
            return None
        return StructuralTag.model_validate(json.loads(tag) if isinstance(tag, str) else tag)

    def extract_tool_calls(self, model_output: str, request: Any) -> ExtractedToolCallInformation:
        """The content and the calls of `model_output`, under the tools of `request`."""
        _, content, functions = self._parser_for(request).parse(model_output)
        calls = [ToolCall(id=function.id or "", function=function) for function in functions]
        return ExtractedToolCallInformation(tools_called=bool(calls), tool_calls=calls, content=content)

    def extract_tool_calls_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
        request: Any,
    ) -> DeltaMessage | None:
        """What `delta_text` adds, under the tools of `request`.

        The other arguments are not read: the ids that another parser hands over need not be those of its text.
        """
        return to_vllm(self._parser_for(request).feed(delta_text))

    def finish_streaming(self) -> DeltaMessage | None:
        """Ends the stream, and returns what was withheld."""
        return to_vllm(self.request_parser.finish())


def _function_of(tool: Any) -> Any:
    """A chat request's tool holds its function, and a Responses tool is one."""
    return getattr(tool, "function", tool)


def _is_strict(tool: Any) -> bool:
    return bool(getattr(_function_of(tool), "strict", None))


def _with_free_arguments(tool: Any) -> dict[str, Any]:
    return {"name": _function_of(tool).name, "parameters": {"type": "object", "additionalProperties": True}}
