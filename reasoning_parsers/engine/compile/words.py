"""The patterns of the words in a call: its name, its id and its keys, and the tags that hold one."""

from __future__ import annotations

from ...grammar.expressions import Echo, Expr
from ...grammar.literals import first_literals
from . import patterns
from .patterns import SPACE, Marker, Spelling, spell


def word_class(hole: str, following: list[Expr], *, spaced: bool = False) -> str:
    """A word runs to what follows it. It may hold spaces inside quotes or a tag (rule 14), or if it is `spaced`."""
    firsts = {text[0] for item in following if isinstance(item, Marker) for text in first_literals(item.expr)}
    stops = patterns.one_of(c for c in firsts if not c.isalnum())
    enclosing = set("\"'>" if hole in ("NAME", "ID") else "\"'<>")
    if firsts and all(c in enclosing or (patterns.find_mark(c) and "<" in enclosing) for c in firsts):
        is_quoted_key = hole == "KEY" and firsts <= {'"', "'"}
        return f"[^{patterns.WIDE}{stops}]" if is_quoted_key else f"[^{patterns.WIDE}{stops}<>]"
    return f"[^{patterns.WIDE}{stops}{{]" if spaced else f"[^{patterns.NARROW}{stops}]"


def key_tag(markers: list[Marker], key_group: str) -> Spelling:
    """An element's opener or closer, from the markers on each side of its key."""
    before, after = markers
    return before.spelling + patterns.word(word_class("KEY", [after]), key_group) + after.spelling


def echoes_name(marker: Marker) -> bool:
    """Whether it is a closing tag that repeats the call's name."""
    return any(isinstance(item, Echo) for item in marker.expr.children)


def name_tag(marker: Marker, name_group: str) -> Spelling:
    """A marker that `echoes_name`, with a group for the name."""
    before, _, after = marker.expr.children
    return spell(before) + SPACE + patterns.word(word_class("NAME", [Marker(after)]), name_group) + spell(after)
