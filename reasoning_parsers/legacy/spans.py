"""Spans for a hand-written parser, which says what the fields are but not where they stand in the output."""

from __future__ import annotations

import bisect

from ..message import Span, SpanKind

_RUNS = 64  # of one field: a parser that rewrites its text would make the search quadratic


def _runs(text: str, field: str, whole_at: int) -> list[tuple[int, int, int]]:
    """The stretches that the field shares with the text, as (start in the field, start in the text, length)."""
    if whole_at >= 0:
        return [(0, whole_at, len(field))]
    runs, done, position = [], 0, 0
    for _ in range(_RUNS):
        rest = field[done:]
        size = bisect.bisect(range(1, len(rest) + 1), False, key=lambda n: text.find(rest[:n], position) < 0)
        if size:
            position = text.find(rest[:size], position) + size
            runs.append((done, position - size, size))
        done += size or 1
    return runs


def _reasoning_start(text: str, reasoning: str, end: int) -> int:
    """Short reasoning may also occur inside a marker. The markers around it are about equally long."""
    if text.startswith(reasoning):
        return 0
    middle = max(0, end - len(reasoning)) // 2
    found = [text.rfind(reasoning, 0, middle + len(reasoning)), text.find(reasoning, middle)]
    return min((start for start in found if start >= 0), key=lambda start: abs(start - middle), default=-1)


def spans_of(text: str, reasoning: str, content: str, content_spans: list[Span]) -> list[Span]:
    """Tiles `text`. `content_spans` tile `content`, and whatever neither field holds is markup."""
    content_start = text.rfind(content)
    reasoning_start = _reasoning_start(text, reasoning, content_start if content_start >= 0 else len(text))
    claims: list[tuple[int, int, SpanKind]] = [
        (at, at + size, "reasoning") for _, at, size in _runs(text, reasoning, reasoning_start)
    ]
    claims += [
        (max(span.start, start) + at - start, min(span.end, start + size) + at - start, span.kind)
        for start, at, size in _runs(text, content, content_start)
        for span in content_spans
    ]
    spans: list[Span] = []
    position = 0
    for start, end, kind in [*sorted(claim for claim in claims if claim[0] < claim[1]), (len(text), 0, "markup")]:
        for stop, its_kind in ((start, "markup"), (end, kind)):
            if stop > position:
                if spans and spans[-1].kind == its_kind:
                    position = spans.pop().start
                spans.append(Span(position, stop, its_kind))  # type: ignore[arg-type]
                position = stop
    return spans
