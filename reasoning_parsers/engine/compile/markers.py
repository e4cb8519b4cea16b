"""What recovery needs to know of the markers of calls (rule 30). All of it is read off the grammar.

A *marker* here is one literal that is neither punctuation, a fence nor a plain word: `<arg>`, and not `">` or `call:`.
A marker in the form of XML's closing tag pairs with any opening tag of its name, whatever the attributes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from ...grammar.expressions import (
    VALUES,
    Element,
    Expr,
    Hole,
    Record,
    Splice,
    Text,
    descend,
    written,
)
from ...grammar.literals import is_punctuation
from ..shared import Shared
from . import walk
from .patterns import END, MARKS, Marker, Pattern, Spelling, either, literal, spell
from .words import echoes_name, name_tag

_FENCES = ("```", "~~~")
_CLOSING_TAG = re.compile(rf"(.*[<{MARKS}])/([^<>]+)>")
_LEADING_TAG = re.compile(rf"[<{MARKS}][^<>]+>")
NAME_ENDS = Spelling(rf"(?:{END}|(?![\w:.-]))", r"(?![\w:.-])", END)
_RECORD_SYNTAX = ("}", ",")


def text_of(expr: Expr) -> str:
    """Markup as it is written, without its layout."""
    return written(expr).strip()


def is_marker(text: str) -> bool:
    return not is_punctuation(text) and not text[0].isalnum() and text[0] not in "\"'`~\\"


def is_fence(marker: Marker) -> bool:
    return text_of(marker.expr).startswith(_FENCES)


def literals_in(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, Marker):
        yield from literals_in(expr.expr)
    elif isinstance(expr, Text | Splice):
        yield expr
    else:
        for child in expr.children:
            yield from literals_in(child)


def markers_in(exprs: Iterable[Expr]) -> list[Expr]:
    """The markers among the literals of the expressions, longest first."""
    found = {spell(item): item for expr in exprs for item in literals_in(expr) if is_marker(text_of(item))}
    return sorted(found.values(), key=lambda item: -len(text_of(item)))


def any_of(exprs: Iterable[Expr]) -> Pattern:
    return Pattern(either(map(spell, exprs)))


def opening_tag(closer: Marker) -> str | None:
    """The start of the XML tag that `closer` closes: `<arg` for `</arg>`."""
    tag = _CLOSING_TAG.fullmatch(text_of(closer.expr))
    return tag[1] + tag[2] if tag else None


class TagPair(Shared):
    """A closer, and the XML tag that balances it, if it has that form."""

    def __init__(self, closer: Marker) -> None:
        tag = opening_tag(closer)
        self.name = text_of(closer.expr)
        self.closer = Pattern(closer.spelling)
        self.opener = Pattern(literal(tag) + NAME_ENDS) if tag else None


class CallMarkers(Shared):
    """The markers of the folded expression `calls`. `closers` gives those that end a call or a list of calls."""

    def __init__(self, calls: Expr, closers: Callable[[], list[Marker]]) -> None:
        self._calls = calls
        self._closers = closers

    @cached_property
    def call_closers(self) -> list[Marker]:
        return [closer for closer in self._closers() if markers_in([closer])]

    @cached_property
    def _steps(self) -> list[walk.Step]:
        return walk.reachable([(self._calls,)], ())

    @cached_property
    def _all_markup(self) -> list[Marker]:
        return [node for node in descend(self._calls) if isinstance(node, Marker)]

    @cached_property
    def markers(self) -> list[Expr]:
        return markers_in([self._calls])

    @cached_property
    def any_marker(self) -> Pattern:
        return any_of(self.markers)

    @cached_property
    def element_tag(self) -> Pattern:
        """The start of an element's tag, which is markup even where it is only punctuation."""
        tags = (tag for node in descend(self._calls) if isinstance(node, Element) for tag in node.items)
        return any_of(next(literals_in(tag)) for tag in tags)

    @cached_property
    def name_closers(self) -> list[Pattern]:
        """The closing tags that repeat a call's name, which is their group `name`."""
        return [Pattern(name_tag(marker, "name")) for marker in self._all_markup if echoes_name(marker)]

    @cached_property
    def value_closers(self) -> list[Marker]:
        after_values = [after for item, after in self._steps if isinstance(item, Hole) and item.name in VALUES]
        return [item for item, _ in walk.steps(after_values) if isinstance(item, Marker) and markers_in([item])]

    @cached_property
    def value_opener(self) -> Pattern | None:
        """The start of the XML tag that opens a tagged value, if the format has one."""
        tags = sorted({tag for closer in self.value_closers if (tag := opening_tag(closer))})
        return Pattern(either(literal(tag) + NAME_ENDS for tag in tags)) if tags else None

    @cached_property
    def any_closer(self) -> Pattern:
        """A closer of any part of a call, or a piece of one."""
        tags = [marker for marker in self._all_markup if opening_tag(marker)]
        closers = sorted((*self.call_closers, *self.value_closers, *tags), key=lambda m: -len(text_of(m.expr)))
        return Pattern(either(closer.spelling for closer in closers))

    @cached_property
    def call_pairs(self) -> list[TagPair]:
        return list({pair.name: pair for pair in map(TagPair, self.call_closers)}.values())

    @cached_property
    def header_markers(self) -> list[Expr]:
        """Those that stand before a call's name. One that can begin a call by itself, unannounced, is left out."""
        before_name: list[Expr] = []
        todo: list[walk.Rest] = [(self._calls,)]
        for rest in todo:
            for item, after in walk.steps([rest], (walk.LOOSE, walk.BARE)):
                if isinstance(item, Marker):
                    before_name.append(item)
                    todo += [] if after in todo else [after]
        first = list(walk.steps([(self._calls,)], (walk.LOOSE,)))
        unannounced = markers_in(item for item, _ in walk.steps(after for item, after in first if item is walk.LOOSE))
        announcing = markers_in(item for item, _ in first)
        left_out = set(map(spell, unannounced)) - set(map(spell, announcing))
        return [marker for marker in markers_in(before_name) if spell(marker) not in left_out]

    @cached_property
    def opening_words(self) -> list[Expr]:
        """The plain words that can begin a call, as in a header that the prompt has opened."""
        first = [item for item, _ in walk.steps([(self._calls,)], (walk.LOOSE, walk.BARE)) if isinstance(item, Marker)]
        literals = [next(literals_in(marker), None) for marker in first]
        return [item for item in literals if item and text_of(item)[:1].isalnum()]

    @cached_property
    def supplies(self) -> list[str]:
        """What a repair may put in: markers, whole or one of their literals, and punctuation."""
        texts = [text_of(item) for item in literals_in(self._calls)]
        texts += [text_of(marker.expr) for marker in self._all_markup]
        texts += [tag[0] for tag in map(_LEADING_TAG.match, texts) if tag]
        if any(isinstance(node, Record) for node in descend(self._calls)):
            texts += _RECORD_SYNTAX
        punctuation = {text for text in texts if text and is_punctuation(text) and not text[0].isalnum()}
        markers = {text for text in texts if is_marker(text)}
        last_characters = {text[-1] for text in texts if len(text) > 1 and text[-1] in ">]"}
        return sorted(markers | punctuation | last_characters)

    @cached_property
    def record_keys(self) -> dict[str, frozenset[str]]:
        """The spellings of a record's keys, by the name of the hole."""
        keys: dict[str, frozenset[str]] = dict.fromkeys(walk.MEMBERS, frozenset())
        for record in (node for node in descend(self._calls) if isinstance(node, Record)):
            for spellings, item in zip(record.keys, record.items, strict=True):
                hole = next(node for node in descend(item) if isinstance(node, Hole))
                keys[hole.name] |= set(spellings)
        return keys

    def ends_in_marker(self, text: str) -> bool:
        return any(found.end() == len(text) for found in self.any_marker.find_all(text))
