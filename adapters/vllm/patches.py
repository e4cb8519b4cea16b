"""The two functions of vLLM that the adapter wraps. Each passes what is not ours through unchanged.

The entry point imports this in every process, so it imports vLLM only inside its functions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..shared import is_ours


class SelectionError(ValueError):
    """Why a name of ours cannot be used."""


@functools.cache
def wrap_get_parser(unify: Callable[[Any], Any]) -> None:
    """vLLM has no registry for a parser that fills both slots, so the class that it composes is replaced.

    Args:
        unify: Gives the replacement of a class whose filled slots are all ours.
    """
    from vllm.parser import ParserManager

    compose = ParserManager.get_parser

    def get_parser(*args: Any, **kwargs: Any) -> Any:
        try:
            composed = compose(*args, **kwargs)
        except TypeError as error:
            if isinstance(error.__cause__, SelectionError):  # vLLM would say that the name is not registered
                raise error.__cause__ from None
            raise
        slots = [getattr(composed, slot, None) for slot in ("reasoning_parser_cls", "tool_parser_cls")]
        filled = [slot for slot in slots if slot is not None]
        ours = [slot for slot in filled if is_ours(slot)]
        if (tokenizer := kwargs.get("tokenizer")) is not None:
            for slot in ours:  # reads the vocabulary now, so that an unfit tokenizer stops the start
                _ = slot.make(tokenizer).needs_special_tokens
        if ours and ours == filled:
            return unify(composed)
        return _telling_last_step(composed) if is_ours(slots[0]) else composed

    ParserManager.get_parser = staticmethod(get_parser)


def _telling_last_step(composed: Any) -> Any:
    """A subclass that tells our reasoning slot which delta is the last: only then does a call in reasoning count."""

    def parse_delta(self: Any, *args: Any, finished: bool, **kwargs: Any) -> Any:
        self.reasoning_parser.is_last_step = finished
        return composed.parse_delta(self, *args, finished=finished, **kwargs)

    return type(composed.__name__, (composed,), {"parse_delta": parse_delta})


@functools.cache
def wrap_split_delta(ordered_type: type[Any]) -> None:
    """For the Responses API vLLM splits a delta into reasoning, content and calls, in that order. Ours have their own.

    Args:
        ordered_type: The class of our deltas, whose `_parts` are their pieces in the order of writing.
    """
    from vllm.entrypoints.openai.responses import serving

    split = serving.split_delta

    def split_delta(delta: Any) -> Any:
        if not isinstance(delta, ordered_type):
            return split(delta)
        kept = {call.index for call in delta.tool_calls}  # parallel_tool_calls=false has removed the others
        return [part for part in delta._parts if all(call.index in kept for call in part.tool_calls)]

    serving.split_delta = split_delta
