"""Spans for a hand-written parser, which says what the fields are but not where they stand in the output.

The fields are searched for in the output. They are assumed to be mostly copied from it, with content after reasoning.
What a parser rewrote is not found, and counts as markup. For `<t>Hm.</t>Four.`, the fields `Hm.` and `Four.` give
markup 0-3, reasoning 3-6, markup 6-10 and content 10-15.
"""

from __future__ import annotations

import bisect
from typing import NamedTuple

from ..message import Span
from ..spans import Claim, tile

_MAX_SEARCHES = 64  # for one field: a parser that rewrites its text would make the search quadratic


class _SharedRun(NamedTuple):
    """A stretch that a field shares with the output."""

    field_start: int
    text_start: int
    length: int


def spans_of(text: str, reasoning: str, content: str, content_spans: list[Span]) -> list[Span]:
    """Tiles the output `text`. `content_spans` tile `content`, and whatever neither field holds is markup."""
    content_start = text.rfind(content)
    reasoning_start = _reasoning_start(text, reasoning, content_start if content_start >= 0 else len(text))
    claims: list[Claim] = []
    for run in _shared_runs(text, reasoning, reasoning_start):
        claims.append(Claim(run.text_start, run.text_start + run.length, "reasoning"))
    for run in _shared_runs(text, content, content_start):
        shift = run.text_start - run.field_start
        for span in content_spans:
            start = max(span.start, run.field_start)
            end = min(span.end, run.field_start + run.length)
            if start < end:
                claims.append(Claim(start + shift, end + shift, span.kind, span.call))
    return tile(claims, len(text))


def _shared_runs(text: str, field: str, whole_at: int) -> list[_SharedRun]:
    """`whole_at` is where the text holds the whole field, or -1."""
    if whole_at >= 0:
        return [_SharedRun(0, whole_at, len(field))]
    runs = []
    field_position = text_position = 0
    for _ in range(_MAX_SEARCHES):
        shared = _longest_prefix_in(text, text_position, field[field_position:])
        if not shared:
            field_position += 1
            continue
        found = text.find(shared, text_position)
        runs.append(_SharedRun(field_position, found, len(shared)))
        field_position += len(shared)
        text_position = found + len(shared)
    return runs


def _longest_prefix_in(text: str, start: int, wanted: str) -> str:
    """The longest beginning of `wanted` that the text holds from `start` on."""
    count = bisect.bisect_left(range(1, len(wanted) + 1), x=True, key=lambda n: text.find(wanted[:n], start) < 0)
    return wanted[:count]


def _reasoning_start(text: str, reasoning: str, end: int) -> int:
    """Short reasoning may also occur inside a marker. The markers around it are about equally long."""
    if text.startswith(reasoning):
        return 0
    middle = max(0, end - len(reasoning)) // 2
    found = [text.rfind(reasoning, 0, middle + len(reasoning)), text.find(reasoning, middle)]
    return min((start for start in found if start >= 0), key=lambda start: abs(start - middle), default=-1)
