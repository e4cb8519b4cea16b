"""One `Parser` for both of vLLM's slots, where neither holds a parser of vLLM's own."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage, FunctionCall
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser.abstract_parser import DelegatingParser as TwoSlots

from reasoning_parsers import DelegatingParser, Delta, Parser

from .. import shared
from .request_parser import RequestParser, joined, logger, to_vllm


def unify(composed: Any) -> Any:
    """Takes over the parsing of the class that vLLM has composed from our slots."""
    if composed.parse_delta is not TwoSlots.parse_delta:
        logger.warning("vLLM parses this model's output with %s, whichever parsers are named.", composed.__name__)
        return composed
    names = (getattr(slot, "rp_name", None) for slot in (composed.reasoning_parser_cls, composed.tool_parser_cls))
    return type("UnifiedParser", (_Unified, composed), {"make": staticmethod(shared.parser_factory(*names))})


class _Unified(TwoSlots):
    always_adjust_request = True
    make: Callable[..., Parser]
    _open_call: int | None = None  # of a Responses stream

    def __init__(self, tokenizer: Any, tools: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, tools, *args, **kwargs)
        self._turn = RequestParser(
            self.make, tokenizer, kwargs.get("chat_template_kwargs"), self.tool_parser is not None
        )
        for slot in filter(None, (self.reasoning_parser, self.tool_parser)):
            slot.turn = self._turn

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._turn.prompt = prompt_token_ids

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[FunctionCall] | None]:
        self._turn.request = request
        return self._turn.parse(model_output, model_output_token_ids)

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        turn = self._turn
        if turn.stream is None:
            turn.request, turn.prompt = request, prompt_token_ids or turn.prompt
        if isinstance(request, ResponsesRequest):
            return self._in_order(delta_text, delta_token_ids, finished)
        delta = turn.feed(delta_text, delta_token_ids)
        if finished:
            delta = joined([delta, turn.finish()])
        return to_vllm(delta if request.include_reasoning else Delta("", delta.content, delta.tool_calls))

    def _in_order(self, text: str, token_ids: list[int], finished: bool) -> DeltaMessage | None:
        """A Responses stream is a sequence of items, while a delta has no inner order: so a chunk is read in steps."""
        turn = self._turn
        # A hand-written parser needs each text together with its ids.
        steps = len(token_ids) > 1 and not isinstance(turn.open(), DelegatingParser)
        deltas = [turn.feed("", token_ids), *map(turn.feed, text)] if steps else [turn.feed(text, token_ids)]
        if finished:
            deltas.append(turn.finish())
        items = (item for delta in deltas for item in self._items(delta))
        parts = [joined(part for _, part in run) for _, run in itertools.groupby(items, key=lambda item: item[0])]
        message = to_vllm(joined(parts), _OrderedDelta)
        if isinstance(message, _OrderedDelta):
            _split_in_order()
            message._parts = [piece for part in parts if (piece := to_vllm(part))]
        return message

    def _items(self, delta: Delta) -> Iterator[tuple[int | str, Delta]]:
        """Each piece with the item that it belongs to. vLLM cannot add to a call once another item has begun."""
        for call in delta.tool_calls:
            if call.index == self._open_call:
                yield call.index, Delta(tool_calls=[call])
        if delta.reasoning and self._turn.request.include_reasoning:
            self._open_call = None
            yield "reasoning", Delta(reasoning=delta.reasoning)
        if delta.content:
            self._open_call = None
            yield "content", Delta(content=delta.content)
        for call in delta.tool_calls:
            if call.name is not None:
                self._open_call = call.index
                yield call.index, Delta(tool_calls=[call])


class _OrderedDelta(DeltaMessage):
    _parts: list[DeltaMessage]


@functools.cache
def _split_in_order() -> None:
    """vLLM splits a delta into reasoning, content and calls, in that order. Ours say their own."""
    from vllm.entrypoints.openai.responses import serving

    split = serving.split_delta

    def split_delta(delta: DeltaMessage) -> Any:
        if not isinstance(delta, _OrderedDelta):
            return split(delta)
        kept = {call.index for call in delta.tool_calls}  # parallel_tool_calls=false has removed the others
        return [part for part in delta._parts if all(call.index in kept for call in part.tool_calls)]

    serving.split_delta = split_delta
