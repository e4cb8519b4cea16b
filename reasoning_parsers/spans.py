"""Tiles an output with spans (promise 2)."""

from __future__ import annotations

from collections.abc import Iterable

from .message import Span, SpanKind

Claim = tuple[int, int, SpanKind]  # start, end and kind


def tile(claims: Iterable[Claim], length: int) -> list[Span]:
    """Spans that cover `length` characters. What nothing claims is markup, and of two claims the earlier wins."""
    spans: list[Span] = []
    position = 0
    for start, end, kind in sorted(claims):
        if end <= max(start, position):
            continue
        if start > position:
            _extend(spans, position, start, "markup")
        _extend(spans, max(start, position), end, kind)
        position = end
    if position < length:
        _extend(spans, position, length, "markup")
    return spans


def _extend(spans: list[Span], start: int, end: int, kind: SpanKind) -> None:
    if spans and spans[-1].kind == kind:
        spans[-1].end = end
    else:
        spans.append(Span(start, end, kind))
