"""A value in a tagged format: raw text whose type comes from the schema (rule 18)."""

from __future__ import annotations

import re
import sys

from ... import limits
from ...schema.types import ANY, STRING, Types
from .json_text import Write, escaped, is_json, may_become_json, quoted
from .literals import python_as_json

WRITTEN_JSON: Types = frozenset({"json"})  # the model has said that the value is JSON, of whatever type

_KINDS = {"{": "object", "[": "array", "t": "boolean", "f": "boolean", "n": "null", '"': "string"}
_WORDS = {"true": "boolean", "false": "boolean", "null": "null"}
_WORDS_BEGUN = {word[:length] for word in (*_WORDS, "True", "False", "None") for length in range(len(word) + 1)}
_NUMBER_BEGUN = re.compile(r"-?(?:(?:0|[1-9]\d*)(?:\.\d*)?(?:(?<!\.)[eE][+-]?\d*)?)?", re.ASCII)
_PYTHON_BEGUN = re.compile(r"\s*(?:[\[{(]|[-+.\d][\w.+-]*\s*\Z)")
_TOO_DEEP = re.compile(rf'(?:[ \n]*(?:\[|\{{[ \n]*"\w*":)){{{limits.NESTING + 1}}}')
_LEADING_ZERO = re.compile(r"[+-]?0[\d_]+")
_ENTITY = re.compile(r"&(?:(lt|gt|amp|quot|apos)|#([0-9]{1,7})|#[xX]([0-9a-fA-F]{1,6}));")
_ENTITY_BEGUN = re.compile(r"&#?\w{0,7}\Z")
_NAMED_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}


def decode_entities(text: str) -> str:
    """XML's entities alone: `html.unescape` would also rewrite `&copy=1` in a URL."""

    def decode(found: re.Match[str]) -> str:
        name, decimal, hexadecimal = found.groups()
        code = ord(_NAMED_ENTITIES[name]) if name else int(decimal) if decimal else int(hexadecimal, 16)
        return chr(code) if code <= sys.maxunicode and not 0xD800 <= code <= 0xDFFF else found[0]

    return _ENTITY.sub(decode, text)


def _fits(json_text: str, types: Types) -> bool:
    kind = _KINDS.get(json_text[0])
    if kind or types is WRITTEN_JSON:
        return types is WRITTEN_JSON or (kind != "string" and kind in types)
    return "number" in types or (
        "integer" in types and (json_text.lstrip("-").isdigit() or float(json_text).is_integer())
    )


def typed(text: str, types: Types) -> str:
    """The JSON of a whole value."""
    if "string" in types:
        spelled = text if types != STRING and is_json(text) else None
    else:
        core = text.strip()
        spelled = core if is_json(core) else None if _LEADING_ZERO.fullmatch(core) else python_as_json(core)
    return spelled if spelled and _fits(spelled, types) else quoted(text)


def _may_be_other(text: str, types: Types) -> bool:
    """Whether a value that begins so could turn out not to be the string of its text."""
    if types is WRITTEN_JSON:
        return True
    if "string" not in types:
        return text.strip() in _WORDS_BEGUN or bool(_PYTHON_BEGUN.match(text))
    if text[0] in "[{":
        return _KINDS[text[0]] in types and may_become_json(text)
    if any(word.startswith(text) and kind in types for word, kind in _WORDS.items()):
        return True
    return ("number" in types or "integer" in types) and bool(_NUMBER_BEGUN.fullmatch(text))


class TaggedValue:
    """Streams as a string from the moment that it can be nothing else."""

    __slots__ = (
        "_entities", "_layout", "_types", "_write", "held", "is_plain", "is_string", "recheck", "size", "tail",
        "too_deep",
    )  # fmt: skip

    def __init__(self, write: Write, types: Types = ANY, layout: str = "", entities: bool = False) -> None:
        self._write = write
        self._types = types
        self._layout = layout
        self._entities = entities
        self.recheck = 0
        self.held: list[str] = []
        self.size = 0
        self.tail = ""  # layout, a newline before a forgotten closer, or part of an entity
        self.too_deep = False  # and therefore a string
        self.is_plain = layout in ("", "\n") and not entities
        self.is_string = types == STRING
        if self.is_string:
            write('"')

    def write(self, text: str) -> None:
        text, layout = self.tail + text, self._layout or "\n"
        keep = len(layout)
        while keep and not text.endswith(layout[:keep]):
            keep -= 1
        if self._entities and not keep and (begun := _ENTITY_BEGUN.search(text, max(0, len(text) - 9))):
            keep = len(begun[0])
        self.tail = text[len(text) - keep :]
        if keep < len(text):
            self._add(text[: len(text) - keep])

    def close(self, closer_forgotten: bool) -> None:
        if self.tail and self.tail != (self._layout or "\n" * closer_forgotten):
            self._add(self.tail)
        self._write('"' if self.is_string else typed(self._release(), self._types))

    def cut_off(self) -> None:
        """The text so far stands as an open string: whatever its type, it must not look whole."""
        if self.tail:
            self._add(self.tail)
        if not self.is_string:
            self._become_string()

    def _add(self, text: str) -> None:
        if self._entities:
            text = decode_entities(text)
        if self.is_string:
            self._write(escaped(text))
        else:
            self.withhold(text)

    def withhold(self, text: str) -> None:
        """Adds text, with no layout or entity in it, to a value whose type is still open."""
        self.held.append(text)
        self.size += len(text)
        if self.size > self.recheck:  # at growing intervals, which keeps the checks linear
            self.recheck = self.size + self.size // 2 if self.size > 32 else self.size
            self.held[:] = ["".join(self.held)]
            if not _may_be_other(self.held[0], self._types):
                self._become_string()

    def _become_string(self) -> None:
        self.is_string = True
        self._write('"' + escaped(self._release()))

    def _release(self) -> str:
        text = "".join(self.held)
        self.held.clear()
        if len(text) > limits.NESTING and (self._types is WRITTEN_JSON or _KINDS.get(text[0]) in self._types):
            self.too_deep = bool(_TOO_DEEP.match(text))
        return text
