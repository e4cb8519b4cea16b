"""Our parsers in vLLM's two slots: the gate, forced calls, and parsing beside a parser of vLLM's own."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vllm import envs
from vllm.entrypoints.generate.base.protocol import DeltaMessage, ExtractedToolCallInformation, ToolCall
from vllm.parser.engine.parser_engine import ReasoningEnd
from vllm.reasoning import ReasoningParser
from vllm.tool_parsers import ToolParser
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from xgrammar import StructuralTag

from reasoning_parsers import InvalidRequestError, Parser

from .. import shared
from .request_parser import RequestParser, bad_request, to_vllm


@functools.cache
def slot_class(kind: str, name: str) -> type:
    base, names = (ReasoningSlot, (name, None)) if kind == "reasoning" else (ToolSlot, (None, name))
    return type(name, (base,), {"rp_name": name, "make": staticmethod(shared.parser_factory(*names))})


class _Unseen(Sequence[int]):
    """Stands for the earlier tokens, which vLLM's fast path does not pass, and notes whether they were wanted."""

    wanted = False

    def __len__(self) -> int:
        self.wanted = True
        return 0

    def __getitem__(self, index: Any) -> Any:
        self.wanted = True
        return [][index]


class ReasoningSlot(ReasoningParser):
    engine_based_streaming = True  # vLLM then passes deltas alone, and calls finish_streaming
    make: Callable[..., Parser]

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self.turn = RequestParser(self.make, tokenizer, kwargs.get("chat_template_kwargs"))
        self._ids: list[int] = []
        self._answering = False

    @functools.cached_property
    def _gate(self) -> Parser:
        return self.turn.parser()

    @property
    def reasoning_start_str(self) -> str | None:
        return self._gate.reasoning_start_str

    @property
    def reasoning_end_str(self) -> str | None:
        return self._gate.reasoning_end_str

    @property
    def implicit_reasoning_end_token_ids(self) -> frozenset[int]:
        return self._gate.implicit_reasoning_end_token_ids

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """vLLM asks this of the prompt."""
        return self.turn.parser(input_ids).is_reasoning_end(input_ids)

    def find_reasoning_end(self, token_ids: Sequence[int]) -> ReasoningEnd | None:
        """None, for vLLM to ask again with the history, only where a token could complete a marker of several."""
        earlier, gate = _Unseen(), self._gate
        offset, implicit = gate.find_reasoning_end(token_ids, earlier)
        if earlier.wanted:
            alone = gate.reasoning_end_token_ids | gate.implicit_reasoning_end_token_ids
            if offset == len(token_ids) or token_ids[offset] not in alone:
                return None
        return ReasoningEnd(offset, implicit)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """A call's opener does not count here: vLLM would not show it to the grammar, which would demand another."""
        new = tuple(delta_ids)
        if not self._gate.is_reasoning_end_streaming(input_ids, new):
            return False
        return not self._gate.find_reasoning_end(new, input_ids[: len(input_ids) - len(new)]).implicit

    def adjust_request(self, request: Any) -> Any:
        return self.turn.adjust(request)

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self.turn.prompt = prompt_token_ids

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return self.turn.count_reasoning_tokens(token_ids)

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        return self.turn.parse(model_output)[:2]

    def extract_reasoning_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
    ) -> DeltaMessage | None:
        self._ids += delta_token_ids
        delta = self.turn.feed(delta_text, delta_token_ids)
        self._answering = self._answering or bool(delta.content)
        return to_vllm(delta)

    def has_engine_confirmed_reasoning_end(self) -> bool:
        return self._answering

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        """At the hand-over vLLM passes the last delta's ids, but the content may have been withheld for longer."""
        return self.turn.parser().extract_content_ids(self._ids or input_ids)

    def finish_streaming(self) -> DeltaMessage | None:
        return to_vllm(self.turn.finish())


class ToolSlot(ToolParser):
    engine_based_streaming = True
    supports_required_and_named = False  # else vLLM forces bare JSON and parses that itself
    structural_tag_model = "reasoning_parsers"  # with any name here, vLLM asks get_structural_tag
    make: Callable[..., Parser]

    def __init__(self, tokenizer: Any, tools: Any = None) -> None:
        super().__init__(tokenizer, tools)
        self.turn = RequestParser(self.make, tokenizer, reads_calls=True)

    def _turn_of(self, request: Any) -> RequestParser:
        turn = self.turn
        turn.request = request
        if turn.chat_template_kwargs is None:  # vLLM gives this slot none
            turn.chat_template_kwargs = request.chat_template_kwargs
        return turn

    def adjust_request(self, request: Any) -> Any:
        return self._turn_of(request).adjust(request)

    def get_structural_tag(self, request: Any, *, reasoning: bool = False, strict_level: Any = None) -> Any:
        if not envs.VLLM_ENFORCE_STRICT_TOOL_CALLING:
            return None
        parser = self._turn_of(request).parser()
        try:
            params = parser.tool_constraint("xgrammar", request.parallel_tool_calls is not False)
        except InvalidRequestError as error:
            strict = any(getattr(getattr(tool, "function", tool), "strict", None) for tool in request.tools)
            if request.tool_choice == "auto" and not strict and strict_level != ToolStrictLevel.PARAMETER:
                return None  # nobody asked for the schemas to be enforced, and vLLM drops surplus calls itself
            raise bad_request(error) from error
        tag = params and params.structural_tag
        return StructuralTag.model_validate(json.loads(tag) if isinstance(tag, str) else tag) if tag else None

    def extract_tool_calls(self, model_output: str, request: Any) -> ExtractedToolCallInformation:
        _, content, functions = self._turn_of(request).parse(model_output)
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
        """By text alone: the ids that another parser hands over need not be those of its text."""
        return to_vllm(self._turn_of(request).feed(delta_text))

    def finish_streaming(self) -> DeltaMessage | None:
        return to_vllm(self.turn.finish())
