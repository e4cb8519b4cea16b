"""A value in a tagged format: raw text whose type comes from the schema (rule 18).

The text `12` is the string "12" where the schema allows only strings, and the number 12 elsewhere. So a value is
withheld while it could still be of another type, and streams once it cannot: `12 m` is a string at its space.
"""

from __future__ import annotations

import re
import sys
from typing import Any

from ... import limits
from ...schema.types import ANY, STRING, Schema, Types
from . import slips
from .json_text import escaped, is_json, may_become_json, quoted
from .literals import python_as_json
from .reader import Mode, ValueReader, may_become, partial_pattern

ANY_SPACE = "\0"  # as a layout: whatever whitespace ends the value
_MOST_TRIMMED = 256  # so that a flood of whitespace is not read again and again
_JSON = "json"  # among the types of a value, where the model has said that it is JSON

_KINDS = {"{": "object", "[": "array", "t": "boolean", "f": "boolean", "n": "null", '"': "string"}
_WORDS = {"true": "boolean", "false": "boolean", "null": "null"}
_CONSTANTS = (*_WORDS, "True", "False", "None")
_BEGUN_CONSTANTS = {word[:length] for word in _CONSTANTS for length in range(len(word) + 1)}
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_PYTHON_START = re.compile(r"\s*(?:[\[{(]|[-+.\d][\w.+-]*\s*\Z)")
_TOO_DEEP = re.compile(rf'(?:[ \n]*(?:\[|\{{[ \n]*"\w*":)){{{limits.NESTING + 1}}}')
_JSON_TOKENS = re.compile(rf'"(?:[^"\\]|\\.)*"?|{_NUMBER}|true|false|null|[\s,:]+')
_CLOSING_BRACKETS = {"[": "]", "{": "}"}
_LEADING_ZERO = re.compile(r"[+-]?0[\d_]+")
_ENTITY = re.compile(r"&(?:(lt|gt|amp|quot|apos)|#([0-9]{1,7})|#[xX]([0-9a-fA-F]{1,6}));")
_LONGEST_ENTITY = 10
_NAMED_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}


def decode_entities(text: str) -> str:
    """XML's entities alone: `html.unescape` would also rewrite `&copy=1` in a URL."""

    def decode(found: re.Match[str]) -> str:
        name, decimal, hexadecimal = found.groups()
        code = ord(_NAMED_ENTITIES[name]) if name else int(decimal) if decimal else int(hexadecimal, 16)
        return chr(code) if code <= sys.maxunicode and not 0xD800 <= code <= 0xDFFF else found[0]

    return _ENTITY.sub(decode, text)


def written_types(schema: Schema, written: str | None = None) -> Types:
    """Rule 33: the types that a value can have, where the model has `written` "string", "json" or nothing beside it."""
    types = schema.types()
    if written == "string" and "string" in types:
        return STRING
    if schema.defaults_to_null:
        types |= {"null"}
    return types | {_JSON} if written == _JSON else types


def _fits(json_text: str, types: Types) -> bool:
    kind = _KINDS.get(json_text[0])
    if _JSON in types and (kind == "string" or "string" not in types):
        return True
    if kind:
        return kind != "string" and kind in types
    return "number" in types or (
        "integer" in types and (json_text.lstrip("-").isdigit() or float(json_text).is_integer())
    )


def typed(text: str, types: Types) -> str:
    """The JSON of a whole value."""
    if "string" in types and _JSON not in types:
        spelled = text if types != STRING and is_json(text) else None
    else:
        core = text.strip()
        spelled = core if is_json(core) else None if _LEADING_ZERO.fullmatch(core) else python_as_json(core)
    return spelled if spelled and _fits(spelled, types) else quoted(text)


def fits(text: str, types: Types) -> bool:
    """Whether the text spells a value of one of the types."""
    return "string" in types or not typed(text, types).startswith('"')


def _unbalanced_brackets(text: str, types: Types) -> str:
    """The brackets of a list or object that must be JSON, if they are all that is wrong with it."""
    may_be_string = "string" in types and _JSON not in types
    if may_be_string or text[:1] not in _CLOSING_BRACKETS or _KINDS[text[0]] not in types:
        return ""
    brackets = _JSON_TOKENS.sub("", text)
    is_balanced = all(brackets.count(left) == brackets.count(right) for left, right in _CLOSING_BRACKETS.items())
    return "" if is_balanced or brackets.strip("[]{}") else brackets


def _with_last_bracket_mended(text: str, brackets: str) -> str | None:
    """Only the outermost bracket is mended, and only where no inner one of its kind could be the one at fault."""
    if brackets.count(text[0]) > 1:
        return None
    closer = _CLOSING_BRACKETS[text[0]]
    mended = text.removesuffix(closer).rstrip() if closer in brackets else text + closer
    return mended if is_json(mended) else None


def _may_be_other(text: str, types: Types) -> bool:
    """Whether a value that begins so could turn out not to be the string of its text."""
    if _JSON in types:
        return True
    if "string" not in types:
        return bool(_PYTHON_START.match(text)) or text.strip() in _BEGUN_CONSTANTS
    if text[0] in "[{":
        return _KINDS[text[0]] in types and may_become_json(text)
    if any(word.startswith(text) and kind in types for word, kind in _WORDS.items()):
        return True
    return ("number" in types or "integer" in types) and bool(partial_pattern(_NUMBER).fullmatch(text, partial=True))


class TaggedReader(ValueReader):
    """Streams as a string from the moment that it can be nothing else. Markup ends it, so its caller closes it.

    `layout` is what the format writes before the closer, and `entities` says whether XML's are decoded.
    """

    __slots__ = ("_entities", "_held", "_is_string", "_layout", "_next_check", "_size", "_tail", "_types", "too_deep")
    ends_at_markup = True

    def __init__(self, out: list[str], types: Types = ANY, layout: str = "", *, entities: bool = False) -> None:
        super().__init__(out)
        self._types = types
        self._layout = layout
        self._entities = entities
        self._held: list[str] = []  # while the type is open
        self._size = self._next_check = 0
        self._tail = ""  # layout, a newline before a forgotten closer, or part of an entity
        self._is_string = types == STRING
        self.too_deep = False  # and therefore a string
        if self._is_string:
            out.append('"')

    @property
    def mode(self) -> Mode:
        return (self._layout, self._entities, self._tail) if self._is_string else None

    @mode.setter
    def mode(self, mode: Any) -> None:
        self._layout, self._entities, self._tail = mode
        self._is_string = True

    @property
    def silent_length(self) -> int:
        return self._next_check - self._size - len(self._tail)

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        piece = self._tail + text[position:end]
        certain = len(piece) - self._uncertain_length(piece)
        self._tail = piece[certain:]
        if certain:
            self._add(piece[:certain])
        return end

    def drop_layout(self) -> None:
        """The newline at the end of the text so far is layout, even in a format that writes none."""
        if self._tail == (self._layout or "\n"):
            self._tail = ""

    def close(self) -> None:
        is_layout = self._tail.isspace() if self._layout == ANY_SPACE else self._tail == self._layout
        if self._tail and not is_layout:
            self._add(self._tail)
        self.out.append('"' if self._is_string else self._typed(self._release()))

    def _typed(self, text: str) -> str:
        """Rule 31: a list or object that is a bracket out is mended or invalid, since no string was meant."""
        value = typed(text, self._types)
        if self.too_deep or not value.startswith('"'):
            return value
        brackets = _unbalanced_brackets(text.strip(), self._types)
        if not brackets:
            return value
        if mended := _with_last_bracket_mended(text.strip(), brackets):
            self.mend(slips.VALUE_BRACKET)
            return mended
        self.valid = False
        return value

    def cut_off(self) -> None:
        """The text so far stands as an open string: whatever its type, it must not look whole."""
        if self._tail:
            self._add(self._tail)
        if not self._is_string:
            self._become_string()

    def _uncertain_length(self, text: str) -> int:
        """How much of the text's end may be the start of the layout, or of an entity."""
        layout = self._layout or "\n"
        if layout == ANY_SPACE and text[-1:].isspace():
            return min(len(text) - len(text.rstrip()), _MOST_TRIMMED)
        if text[-1:] in layout:
            for length in range(len(layout), 0, -1):
                if text.endswith(layout[:length]):
                    return length
        ampersand = text.rfind("&", -_LONGEST_ENTITY) if self._entities else -1
        if ampersand >= 0 and may_become(_ENTITY.pattern, text, ampersand, len(text)):
            return len(text) - ampersand
        return 0

    def _add(self, text: str) -> None:
        if self._entities:
            text = decode_entities(text)
        if self._is_string:
            self.out.append(escaped(text))
            return
        self._held.append(text)
        self._size += len(text)
        if self._size > self._next_check:  # at growing intervals, which keeps the checks linear
            self._next_check = self._size + self._size // 2 if self._size > 32 else self._size
            self._held[:] = ["".join(self._held)]
            if not _may_be_other(self._held[0], self._types):
                self._become_string()

    def _become_string(self) -> None:
        self._is_string = True
        self.out.append('"' + escaped(self._release()))

    def _release(self) -> str:
        text = "".join(self._held)
        self._held.clear()
        if len(text) > limits.NESTING and (_JSON in self._types or _KINDS.get(text[0]) in self._types):
            self.too_deep = bool(_TOO_DEEP.match(text))
        return text
