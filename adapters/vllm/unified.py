"""One `Parser` for both of vLLM's slots, where neither holds a parser of vLLM's own.

vLLM would run the reasoning slot until reasoning ends and then the tool slot. Here one parser reads the whole turn, and
the slots only serve the gate and forced calls. vLLM is assumed to make one instance for each choice of a request.

A chat stream gets one delta for each chunk. A Responses stream is a sequence of items, so its delta also keeps its
parts in order: a chunk that holds a call, `Done.` and a second call gives three items in that order, where vLLM would
put the text first.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage, FunctionCall
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser.abstract_parser import DelegatingParser as TwoSlots
from vllm.parser.metrics import record_tool_parser_invocation

from reasoning_parsers import DelegatingParser, Delta, Parser

from .. import shared
from ..shared import in_written_order, joined
from .request_parser import RequestParser, to_vllm
from .whole_turn import constrain_whole_turn


def unify(composed: Any) -> Any:
    """A subclass of `composed`, the class that vLLM has made from our slots, that takes over its parsing."""
    names = (getattr(slot, "rp_name", None) for slot in (composed.reasoning_parser_cls, composed.tool_parser_cls))
    return type("UnifiedParser", (_UnifiedParser, composed), {"make": staticmethod(shared.parser_factory(*names))})


def beside_vllms_own(composed: Any) -> Any:
    """A subclass of `composed` that tells our reasoning slot what vLLM does not: the request, and the last delta."""

    def parse_delta(
        self: Any, delta_text: str, delta_token_ids: list[int], request: Any, *args: Any, finished: bool, **kwargs: Any
    ) -> Any:
        self.reasoning_parser.request_parser.request = request
        self.reasoning_parser.is_last_step = finished  # only then does a call in reasoning count
        return composed.parse_delta(self, delta_text, delta_token_ids, request, *args, finished=finished, **kwargs)

    return type(composed.__name__, (composed,), {"parse_delta": parse_delta})


class _UnifiedParser(TwoSlots):
    always_adjust_request = True
    constrains_whole_turns = True  # `patches` turns it off where the server's settings rule it out
    make: Callable[..., Parser]
    _answer_has_begun = False

    def __init__(self, tokenizer: Any, tools: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, tools, *args, **kwargs)
        self._request_parser = RequestParser(
            self.make, tokenizer, kwargs.get("chat_template_kwargs"), reads_calls=self.tool_parser is not None
        )
        for slot in filter(None, (self.reasoning_parser, self.tool_parser)):
            slot.request_parser = self._request_parser

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._request_parser.prompt = prompt_token_ids

    def adjust_request(self, request: Any) -> Any:
        asked_for = request.extract_structured_outputs()
        request = super().adjust_request(request)
        if self.constrains_whole_turns and self.reasoning_parser is not None:
            constrain_whole_turn(request, asked_for, self._request_parser)
        return request

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[FunctionCall] | None]:
        self._request_parser.request = request
        reasoning, content, calls = self._request_parser.parse(model_output, model_output_token_ids)
        if self.tool_parser is not None:
            record_tool_parser_invocation(is_tool_called=bool(calls), is_streaming=False, request=request)
        return reasoning, content, calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        parser = self._request_parser
        if parser.stream is None:
            parser.request = request
            parser.prompt = prompt_token_ids or parser.prompt
        if isinstance(request, ResponsesRequest):
            message = self._responses_delta(delta_text, delta_token_ids, finished=finished)
        else:
            message = self._chat_delta(delta_text, delta_token_ids, finished=finished)
        if message is not None and (message.content or message.tool_calls):
            self._answer_has_begun = True
        if self._answer_has_begun and self.tool_parser is not None:  # vLLM counts each delta after reasoning
            has_calls = message is not None and bool(message.tool_calls)
            record_tool_parser_invocation(is_tool_called=has_calls, is_streaming=True, request=request)
        return message

    def _chat_delta(self, text: str, token_ids: list[int], *, finished: bool) -> DeltaMessage | None:
        parser = self._request_parser
        delta = parser.feed(text, token_ids)
        if finished:
            delta = joined([delta, parser.finish()])
        if not parser.request.include_reasoning:
            delta = Delta(content=delta.content, tool_calls=delta.tool_calls)
        return to_vllm(delta)

    def _responses_delta(self, text: str, token_ids: list[int], *, finished: bool) -> DeltaMessage | None:
        deltas = self._feed_in_steps(text, token_ids)
        if finished:
            deltas.append(self._request_parser.finish())
        parts = [joined(run) for _, run in itertools.groupby(self._parts_to_send(deltas), key=_item_of)]
        message = to_vllm(joined(parts), _OrderedDelta)
        if isinstance(message, _OrderedDelta):
            message._parts_in_order = [piece for part in parts if (piece := to_vllm(part))]
        return message

    def _feed_in_steps(self, text: str, token_ids: list[int]) -> list[Delta]:
        """Reads a chunk of several tokens character by character, so that each delta has a known order."""
        parser = self._request_parser
        # A hand-written parser needs each text together with its ids.
        if len(token_ids) <= 1 or isinstance(parser.open(), DelegatingParser):
            return [parser.feed(text, token_ids)]
        return [parser.feed("", token_ids), *map(parser.feed, text)]

    def _parts_to_send(self, deltas: list[Delta]) -> Iterator[Delta]:
        for part in itertools.chain.from_iterable(map(in_written_order, deltas)):
            if not part.reasoning or self._request_parser.request.include_reasoning:
                yield part


def _item_of(part: Delta) -> int | str:
    """Tells the items of a Responses stream apart: a call's index, or the name of a field."""
    if part.tool_calls:
        return part.tool_calls[0].index
    return "reasoning" if part.reasoning else "content"


class _OrderedDelta(DeltaMessage):
    _parts_in_order: list[DeltaMessage]
