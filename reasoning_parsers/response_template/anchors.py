"""Turns an anchor of a response template, literal or pattern, into the flat spellings that it allows.

The pattern `<(a|b)>` has the two spellings `<a>` and `<b>`. A pattern is someone else's, and is never run: its syntax
tree is translated to grammar text, within the bounds of `limits.py`. So it cannot backtrack, and needs no timeout.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, Literal, NamedTuple

from .. import limits
from ..grammar.syntax import as_literal

_regex_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_FEATURES = {"ASSERT": "look-around", "ASSERT_NOT": "look-around", "GROUPREF": "back-reference", "AT": "position"}
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT")


class Unsupported(Exception):
    """A feature of a template that a grammar cannot state."""


class Piece(NamedTuple):
    """A `gap` is optional whitespace; `ahead` is text that must come later; `case` says how a value is read."""

    kind: Literal["text", "gap", "hole", "ahead", "case"]
    text: str


Spelling = tuple[Piece, ...]


def text_of(spelling: Spelling) -> str:
    return "".join(piece.text for piece in spelling if piece.kind in ("text", "gap"))


def expression(spellings: Iterable[Spelling]) -> str:
    """Grammar text that takes any of the spellings."""
    options = list(dict.fromkeys(filter(None, map(_sequence, spellings))))
    return f"({' | '.join(options)})" if len(options) > 1 else "".join(options)


def _sequence(spelling: Spelling) -> str:
    items, literal = [], ""
    for kind, text in (*spelling, Piece("hole", "")):
        if kind == "ahead":
            raise Unsupported("a look-around")
        if kind in ("text", "gap"):
            literal += text
        if kind == "hole" or (kind == "gap" and literal.strip()):
            items += [as_literal(literal) if literal else "", text if kind == "hole" else ""]
            literal = ""
    return " ".join(filter(None, items))


def read_anchor(spec: Mapping[str, Any], key: str, holes: Mapping[str, str] | None = None) -> list[Spelling]:
    """The spellings of `key` or `key_pattern`, which has none if it is absent."""
    if f"{key}_pattern" in spec:
        if key in spec:
            raise Unsupported(f"both {key} and {key}_pattern")
        return TemplatePattern(spec[f"{key}_pattern"], holes or {}).spellings
    given = spec.get(key, [])
    literals = given if isinstance(given, list) else [given]
    if (key in spec and not literals) or not all(isinstance(text, str) and text for text in literals):
        raise Unsupported(f"{key} with anything but a text or a list of texts")
    return [(Piece("text", text),) for text in literals]


class TemplatePattern:
    """`holes` maps group names to holes. The group `selector` takes one of `cases`, or else any word."""

    def __init__(self, pattern: Any, holes: Mapping[str, str], selector: Any = None, cases: Iterable[str] = ()) -> None:
        # transformers uses the `regex` package, whose named classes `re` would read as something else.
        if not isinstance(pattern, str) or re.search(r"\[:\^?\w+:\]", pattern):
            raise Unsupported("a pattern that is not text in the syntax of `re`")
        if pattern.count("(") > limits.ANCHOR_GROUPS:  # which also bounds the recursion
            raise Unsupported(f"a pattern that has or nests over {limits.ANCHOR_GROUPS} groups")
        try:
            tree = _regex_parser.parse(pattern)
        except (re.error, OverflowError) as error:
            raise Unsupported(f"a pattern that `re` cannot read ({error})") from None
        if tree.state.flags & ~(re.UNICODE | re.DOTALL):
            raise Unsupported("a pattern with flags")
        self._names = {number: name for name, number in tree.state.groupdict.items()}
        self._holes, self._selector, self._cases = holes, selector, tuple(cases)
        self.spellings = [_joined(spelling) for spelling in self._sequence(tree)]

    def _sequence(self, nodes: Any) -> list[Spelling]:
        spellings: list[Spelling] = [()]
        for literal, group in groupby(nodes, lambda node: node[0].name == "LITERAL"):
            run = list(group)
            steps = [[(Piece("text", "".join(chr(n[1]) for n in run)),)]] if literal else map(self._node, run)
            for options in steps:
                if len(spellings) * len(options) > limits.ANCHOR_SPELLINGS:
                    raise Unsupported(f"a pattern with over {limits.ANCHOR_SPELLINGS} spellings")
                spellings = [before + option for before in spellings for option in options]
        return spellings

    def _node(self, node: Any) -> list[Spelling]:
        kind, value = node[0].name, node[1]
        if kind == "BRANCH":
            return [spelling for branch in value[1] for spelling in self._sequence(branch)]
        if kind == "SUBPATTERN":
            if value[1] & ~re.DOTALL or value[2]:
                raise Unsupported("a pattern with flags")
            return self._group(self._names.get(value[0], ""), value[3])
        if kind in _REPEATS:
            return self._repeat(*value)
        if kind == "AT" and value.name in ("AT_END", "AT_END_STRING"):
            return [()]  # the end of the output closes anything
        if kind == "ASSERT" and value[0] > 0 and value[1] and _is_any_text(value[1][0]):
            return [(Piece("ahead", text_of(spelling)),) for spelling in self._sequence(value[1][1:])]
        if _classes(node) == {"SPACE"}:
            return [(Piece("gap", " "),)]
        if kind == "IN" and all(member.name == "LITERAL" for member, _ in value):
            return [(Piece("text", chr(code)),) for _, code in value]
        raise Unsupported(f"a {_FEATURES.get(kind, 'wildcard or other construct')} in a pattern")

    def _repeat(self, least: int, most: int, body: Any) -> list[Spelling]:
        classes = _classes(body[0]) if len(body) == 1 else set()
        if classes == {"SPACE"} and (least == 0 or body[0][0].name == "IN"):
            return [(Piece("gap", " " if least else ""),)]
        if classes in ({"DIGIT"}, {"WORD"}) and most == _regex_parser.MAXREPEAT:
            spellings: list[Spelling] = [(Piece("hole", "INDEX" if "DIGIT" in classes else "WORD"),)]
        elif most > 1:
            raise Unsupported("a loop or wildcard in a pattern, outside the groups that a call needs")
        else:
            spellings = self._sequence(body)
        if most == 0:
            return [()]
        return [*spellings, ()] if least == 0 else spellings

    def _group(self, name: str, body: Any) -> list[Spelling]:
        loops = any(kind.name in _REPEATS and value[1] > 1 for kind, value in body)
        if name == self._selector:
            texts = self._cases if loops else map(text_of, self._sequence(body))
            cases: list[Spelling] = [(Piece("case", text), Piece("text", text)) for text in texts]
            if loops:
                cases.append((Piece("hole", "WORD"),))
            return cases
        if name not in self._holes:
            return self._sequence(body)
        if self._holes[name] == "VALUE":
            if len(body) != 1 or not _is_any_text(body[0], excluding=True):
                raise Unsupported(f"a group {name!r} that is not `.*?` or a negated class")
        elif not loops or any(kind.name == "LITERAL" and chr(code) in "\"'<> \n" for kind, code in body):
            raise Unsupported(f"a group {name!r} that is not a free word")
        return [(Piece("hole", self._holes[name]),)]


def _classes(node: Any) -> set[str]:
    """What one character may be: SPACE, DIGIT, WORD, NOT_SPACE and so on, or else the kind of the node."""
    members = node[1] if node[0].name == "IN" else [node]
    return {_class_of(kind.name, value) for kind, value in members}


def _class_of(kind: str, value: Any) -> str:
    if kind == "CATEGORY":
        return str(value.name).removeprefix("CATEGORY_")
    if kind == "LITERAL" and chr(value).isspace():
        return "SPACE"
    return kind


def _is_any_text(node: Any, *, excluding: bool = False) -> bool:
    """Whether it runs to the first of what follows it: `.*?`, or, if `excluding`, also `[^<]*`."""
    if node[0].name not in _REPEATS or node[1][1] != _regex_parser.MAXREPEAT or len(node[1][2]) != 1:
        return False
    classes = _classes(node[1][2][0])
    if classes in ({"ANY"}, {"SPACE", "NOT_SPACE"}):
        return node[0].name == "MIN_REPEAT" or not excluding
    return excluding and bool(classes & {"NEGATE", "NOT_LITERAL"})


def _joined(spelling: Spelling) -> Spelling:
    pieces: list[Piece] = []
    for piece in spelling:
        if pieces and piece.kind == pieces[-1].kind == "text":
            piece = Piece("text", pieces.pop().text + piece.text)
        pieces.append(piece)
    return tuple(pieces)
