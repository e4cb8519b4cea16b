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

from reasoning_parsers import DelegatingParser, Delta, Parser

from .. import shared
from ..shared import in_written_order, joined
from .patches import wrap_split_delta
from .request_parser import RequestParser, logger, to_vllm


def unify(composed: Any) -> Any:
    """A subclass of `composed`, the class that vLLM has made from our slots, that takes over its parsing."""
    if composed.parse_delta is not TwoSlots.parse_delta:
        logger.warning("vLLM parses this model's output with %s, whichever parsers are named.", composed.__name__)
        return composed
    names = (getattr(slot, "rp_name", None) for slot in (composed.reasoning_parser_cls, composed.tool_parser_cls))
    return type("UnifiedParser", (_UnifiedParser, composed), {"make": staticmethod(shared.parser_factory(*names))})


class _UnifiedParser(TwoSlots):
    always_adjust_request = True
    make: Callable[..., Parser]
    _open_call: int | None = None  # the index of the call that is the last item of a Responses stream

    def __init__(self, tokenizer: Any, tools: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, tools, *args, **kwargs)
        self._request_parser = RequestParser(
            self.make, tokenizer, kwargs.get("chat_template_kwargs"), reads_calls=self.tool_parser is not None
        )
        for slot in filter(None, (self.reasoning_parser, self.tool_parser)):
            slot.request_parser = self._request_parser

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._request_parser.prompt = prompt_token_ids

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[FunctionCall] | None]:
        self._request_parser.request = request
        return self._request_parser.parse(model_output, model_output_token_ids)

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
            deltas = self._feed_in_steps(delta_text, delta_token_ids)
            if finished:
                deltas.append(parser.finish())
            return self._ordered_message(deltas)
        delta = parser.feed(delta_text, delta_token_ids)
        if finished:
            delta = joined([delta, parser.finish()])
        if not request.include_reasoning:
            delta = Delta(content=delta.content, tool_calls=delta.tool_calls)
        return to_vllm(delta)

    def _feed_in_steps(self, text: str, token_ids: list[int]) -> list[Delta]:
        """Reads a chunk of several tokens character by character, so that each delta has a known order."""
        parser = self._request_parser
        # A hand-written parser needs each text together with its ids.
        if len(token_ids) <= 1 or isinstance(parser.open(), DelegatingParser):
            return [parser.feed(text, token_ids)]
        return [parser.feed("", token_ids), *map(parser.feed, text)]

    def _ordered_message(self, deltas: list[Delta]) -> DeltaMessage | None:
        parts = [joined(run) for _, run in itertools.groupby(self._parts_to_send(deltas), key=_item_of)]
        message = to_vllm(joined(parts), _OrderedDelta)
        if isinstance(message, _OrderedDelta):
            wrap_split_delta(_OrderedDelta)
            message._parts = [piece for part in parts if (piece := to_vllm(part))]
        return message

    def _parts_to_send(self, deltas: list[Delta]) -> Iterator[Delta]:
        """The parts of the deltas in order, but for those that a Responses stream cannot take."""
        for part in itertools.chain.from_iterable(map(in_written_order, deltas)):
            if part.tool_calls:
                [call] = part.tool_calls
                if call.name is not None:
                    self._open_call = call.index
                if call.index == self._open_call:  # vLLM cannot add to a call once another item has begun
                    yield part
            elif part.content or self._request_parser.request.include_reasoning:
                self._open_call = None
                yield part


def _item_of(part: Delta) -> int | str:
    """Tells the items of a Responses stream apart: a call's index, or the name of a field."""
    if part.tool_calls:
        return part.tool_calls[0].index
    return "reasoning" if part.reasoning else "content"


class _OrderedDelta(DeltaMessage):
    _parts: list[DeltaMessage]
