"""Tiles an output with spans (promise 2)."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from .message import Span, SpanKind


class Claim(NamedTuple):
    """A range that a field or a call holds. Unlike spans, claims may overlap and leave gaps."""

    start: int
    end: int
    kind: SpanKind
    call: int | None = None


Range = tuple[int, int, SpanKind, int | None]  # a `Claim` without its names, which is quicker to make


def tile(claims: Iterable[Range], length: int) -> list[Span]:
    """Spans that cover `length` characters or tokens. The rest is markup, and of two claims the earlier wins."""
    spans: list[Span] = []
    position = 0
    for start, end, kind, call in sorted(claims, key=itemgetter(0)):
        if end <= start or end <= position:
            continue
        if start > position:
            _extend(spans, position, start, "markup", None)
            position = start
        _extend(spans, position, end, kind, call)
        position = end
    if position < length:
        _extend(spans, position, length, "markup", None)
    return spans


def _extend(spans: list[Span], start: int, end: int, kind: SpanKind, call: int | None) -> None:
    if spans and spans[-1].kind == kind and spans[-1].call == call:
        spans[-1].end = end
    else:
        spans.append(Span(start, end, kind, call))
