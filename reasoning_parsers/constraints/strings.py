"""A string that is written as it is, with no escapes, up to a closer.

Two things can go wrong with one: it can hold its closer, and it can read as a value of another type, as `12` does.
"""

from __future__ import annotations

import contextlib
import html
from collections.abc import Sequence
from dataclasses import dataclass

from ..engine.values.json_text import quoted
from ..engine.values.tagged import typed
from ..schema.features import KEYWORDS
from ..schema.regexes import (
    ANY_CHARACTER,
    ANY_TEXT,
    Characters,
    Regex,
    Repetition,
    escaping,
    exactly,
    leaves,
    regex_text,
    substituted,
)
from ..schema.strings import STRING_KEYWORDS, StringLimits
from ..schema.subschemas import JsonSchema, Unenforceable
from ..schema.types import STRING, Types, named_types
from .arguments import Parameters, allow_only, is_unrestricted
from .automaton import MOST_STATES, TooManyStates, without_markers
from .form import CountedText, Data, LimitedText, Node, Run, none_of, row

_FIRST_CHARACTERS = {"array": "[", "object": "{", "integer": "-0123456789", "number": "-0123456789"}
_ENTITIES = {"&": "&amp;", "<": "&lt;"}


@dataclass(frozen=True)
class RawString:
    """Constrains the strings in one place of a call, each with its closer.

    Args:
        parameters: The tool's schema.
        barred: The markers that a string cannot hold, its own closer first.
        closer: The markup after it.
        read_as: The types among which the parser will choose when it reads the text.
        siblings: All options of this value. The text may read as another type only where any value of it is allowed.
        has_entities: Whether the parser decodes XML entities in it.
    """

    parameters: Parameters
    barred: tuple[str, ...]
    closer: str
    read_as: Types = STRING
    siblings: Sequence[JsonSchema] = ()
    has_entities: bool = False

    def value(self, option: JsonSchema) -> Node:
        """A string that fits `option`."""
        try:
            return self._constant(option["const"]) if "const" in option else self._text(option)
        except ValueError:
            if not self.parameters.is_relaxed:
                raise
        self.parameters.left_out.update(["enum"] if "const" in option else option.keys() & KEYWORDS)
        return self._text({"type": "string"})

    def _constant(self, text: str) -> Node:
        spelled = html.escape(text, quote=False) if self.has_entities else text
        if any(marker in spelled for marker in self.barred) or typed(text, self.read_as) != quoted(text):
            raise ValueError(f"the value {text!r} of an `enum` or a `const`, which would not read back as that string")
        if all("const" in sibling for sibling in self.siblings):
            return row(Data(spelled), self.closer)
        return before_closer(spelled, self.barred, self.closer)

    def _text(self, option: JsonSchema) -> Node:
        rivals = self._restricted_types()
        if is_unrestricted(option):
            first = ""
            if rivals and self.parameters.is_relaxed:  # a string may begin as a number does, so any number gets by
                self.parameters.left_out.add("anyOf")
            elif rivals:
                first = none_of(self._initials().union(*(_FIRST_CHARACTERS[name] for name in rivals)))
            elif not self.closer:  # the output ends it, so it cannot be blank, nor begin as JSON arguments do
                first = none_of([*self._initials(), *" \t\r\n{"])
            return Run(first, self.barred, free=True, then=self.closer)
        allow_only(option, *STRING_KEYWORDS)
        if rivals or (self.parameters.is_relaxed and (self.has_entities or self.read_as & _FIRST_CHARACTERS.keys())):
            keyword = min(option.keys() - {"type"})
            raise ValueError(f"`{keyword}` of a string that may read as another type")
        return self._limited(StringLimits.of(option))

    def _restricted_types(self) -> Types:
        """The types as which the text must not read, since not all of their values are allowed."""
        unrestricted = [named_types(option["type"]) for option in self.siblings if is_unrestricted(option)]
        return self.read_as.intersection(_FIRST_CHARACTERS).difference(*unrestricted)

    def _initials(self) -> set[str]:
        """The characters with which a marker or an entity begins."""
        return {marker[0] for marker in self.barred} | ({"&"} if self.has_entities else set())

    def _limited(self, string: StringLimits) -> Node:
        if self.has_entities:  # an entity is one character of the value, so the lengths go into the regex
            escapes = {initial: _ENTITIES.get(initial, f"&#{ord(initial)};") for initial in sorted(self._initials())}
            return Run(regex_text(escaping(string.as_one_regex(), escapes)), self.barred, then=self.closer)
        if not any(initial in characters for characters in leaves(string.pattern) for initial in self._initials()):
            if not self.parameters.for_xgrammar and max(string.least, string.most or 0) <= MOST_STATES:
                return LimitedText(*string, self.barred, self.closer, followed=())
            return Run(regex_text(string.as_one_regex()), self.barred, then=self.closer)
        tree = string.as_one_regex()
        if not (isinstance(tree, Repetition) and isinstance(tree.item, Characters)):
            return self._avoiding_markers(tree) or self._narrowed(tree)
        if not self.parameters.for_xgrammar and (tree.most is not None or tree.least > 1):
            return CountedText(regex_text(tree.item), tree.least, tree.most, self.barred[0], self.closer)
        if tree.item == ANY_CHARACTER and not tree.least:
            return LimitedText(ANY_TEXT, 0, tree.most, self.barred, self.closer, self.barred)
        # Such text can end wherever `most` falls, so xgrammar may count it.
        return self._avoiding_markers(Repetition(tree.item, tree.least), tree.most) or self._narrowed(tree)

    def _avoiding_markers(self, tree: Regex, most: int | None = None) -> Node | None:
        """Text in which a marker could begin. The longer its regex, the less of the markers a back end can follow."""
        attempts = [self.barred, self.barred[:1]]
        if not self.parameters.is_relaxed:  # this one blocks some values, as `</` does those with any closing tag
            attempts.append((self.barred[0][:2],))
        for markers in attempts:
            with contextlib.suppress(TooManyStates):
                without_markers(tree, markers)  # llguidance needs no rules, but has to search as many states
                return LimitedText(tree, 0, most, self.barred, self.closer, markers)
        return None

    def _narrowed(self, tree: Regex) -> Node:
        """The last resort: text without the first character of any marker."""
        if self.parameters.is_relaxed:
            raise TooManyStates
        return Run(regex_text(substituted(tree, self._without_initials)), self.barred, then=self.closer)

    def _without_initials(self, characters: Characters) -> Characters:
        narrowed = characters.without(self._initials())
        if not narrowed.ranges:
            raise Unenforceable(f"a long `pattern` in which {regex_text(characters)} may begin markup")
        return narrowed


def before_closer(text: str, barred: tuple[str, ...], closer: str) -> Node:
    """A constant and its closer, where a string may stand instead. A lexer must not take the constant for its start."""
    return Run(regex_text(exactly(text)), barred, then=closer)
