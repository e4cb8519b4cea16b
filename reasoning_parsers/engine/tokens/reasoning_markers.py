"""The reasoning markers as text, for servers that search for them or force them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...errors import InvalidRequestError
from ...grammar.expressions import written
from ...grammar.format import Block
from ..request import RequestFormat
from .reasoning_end import likely_thoughts


class MarkerPair(NamedTuple):
    """The opener and the closer of reasoning, with their layout. The closer is "" where the format has none."""

    opener: str
    closer: str


def reasoning_markers(request: RequestFormat) -> list[MarkerPair]:
    """Each pair of the format as the tokenizer spells it. The first is the one in which this turn reasons."""
    try:
        tokens = request.tokens
    except InvalidRequestError:  # with no tokenizer that can be read, the grammar's spelling is all there is
        thoughts = request.format.thoughts
        opened = request.start().thought if len(thoughts) > 1 else None
        return _pairs([opened, *thoughts], str)
    thoughts = tokens.marked.thoughts
    if len(thoughts) < 2:  # there is no need to read the prompt
        return _pairs(thoughts, tokens.unmark)
    opened = request.start(for_tokens=True).thought
    likely = [block for block in likely_thoughts(tokens.machine(request.options, splits=True)) if not block.is_dialect]
    return _pairs([opened, *likely, *thoughts], tokens.unmark)


def _pairs(blocks: Sequence[Block | None], unmark: Callable[[str], str]) -> list[MarkerPair]:
    pairs = (
        MarkerPair(unmark(written(block.opener)), unmark(written(block.closer)) if block.closer else "")
        for block in blocks
        if block
    )
    return list(dict.fromkeys(pairs))
