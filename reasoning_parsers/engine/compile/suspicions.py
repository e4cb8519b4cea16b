"""The routes that wake recovery: to a `Suspicion`, at markup that matches no other transition (rule 30).

They are all that a slip costs in the patterns. Well-formed output never takes one.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...grammar.expressions import Text
from .markers import NAME_ENDS, CallMarkers, markers_in, opening_tag, text_of
from .patterns import END, LINE, MARKS, Marker, Spelling, either, peek
from .states import Route
from .walk import Step

_SHORTEST_CLIPPED = 7  # the start of a shorter tag is common in text
_TAG_NAME = rf"[^<>\n\0{MARKS}]{{0,64}}>?"
_REST_OF_TAG = Spelling(rf"{_TAG_NAME}(?:{END})?", _TAG_NAME, _TAG_NAME)


def header_suspicions(markers: CallMarkers) -> list[Route]:
    """In text, any markup that belongs before a call's name, whole or without its last character."""
    routes = [Route.suspecting(Marker(marker)) for marker in markers.header_markers + markers.opening_words]
    tags = [text for text in map(text_of, markers.header_markers) if text.endswith((">", "]"))]
    return routes + [Route.suspecting(Marker(Text(tag[:-1]))) for tag in tags if len(tag) >= _SHORTEST_CLIPPED]


def value_suspicions(markers: CallMarkers, closers: list[Marker], beyond: Iterable[Step]) -> list[Route]:
    """In a tagged value, which one of `closers` ends: any marker, and what may be that closer, garbled."""
    routes = [Route.suspecting(Marker(marker)) for marker in markers.markers]
    tags = sorted({tag for closer in (*closers, *markers.call_closers) if (tag := opening_tag(closer))})
    routes += [Route.suspecting(Marker(Text(start)), NAME_ENDS) for start in tags]
    following = [item for item, _ in beyond if isinstance(item, Marker)]
    # Punctuation is markup only at the start of a line.
    routes += [Route.suspecting(item).after(LINE, item) for item in following if not markers_in([item])]
    then = peek(either(marker.spelling for marker in (*following, *markers.call_closers)))
    routes.append(Route.suspecting(Marker(Text("</")), _REST_OF_TAG + then))
    clipped = [text_of(marker)[:-1] for marker in markers_in(closers) if not text_of(marker).startswith("</")]
    return routes + [Route.suspecting(Marker(Text(text)), then) for text in clipped]
