"""Writes a grammar from a tokenizer's `response_template`. What a grammar cannot state is refused, by name.

With the start anchor `<bot>`, the field `"thinking": {"open": "<a>", "close": "</a>"}` becomes

    header = "<bot>"
    thought = "<a>" REASONING "</a>"

A template comes with a model, so nothing about it is assumed: its size is bounded, its text is quoted, and the grammar
is checked like any other. `anchors.py` reads its markers and patterns, and `calls.py` its field `tool_calls`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .. import limits
from ..errors import GrammarError
from ..grammar.files import Grammar
from .anchors import Piece, Spelling, Unsupported, expression, read_anchor, text_of
from .calls import call_rules, table

_NAME = "response_template"
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_FIELD_KEYS = (
    "open open_pattern close close_pattern content content_args repeats join optional transform transform_each"
)
_FIX = "Use the parser named for the model's family, or write a .grammar file."


def grammar_of(tokenizer: Any, kind: str = "reasoning") -> Grammar:
    """What the name `hf` stands for, in either kind."""
    template = getattr(tokenizer, _NAME, None)
    if template is None:
        raise GrammarError(f"the parser 'hf' needs a tokenizer with a {_NAME}, and this one has none. {_FIX}")
    try:
        return _compile(json.dumps(template))
    except GrammarError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise GrammarError(f"{_NAME} is not plain JSON data, or nests too deep: {error}") from None


@contextmanager
def _about(part: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as feature:
        raise GrammarError(f"{_NAME}, {part}: cannot support {feature}. {_FIX}") from None
    except GrammarError as error:
        raise GrammarError(f"{_NAME}, {part}: its grammar is refused. {_FIX}\n{error}") from None


@functools.lru_cache(maxsize=32)
def _compile(source: str) -> Grammar:
    with _about("top level"):
        if len(source) > limits.GRAMMAR_CHARACTERS:
            raise Unsupported(f"a template of over {limits.GRAMMAR_CHARACTERS} characters")
        template = table(json.loads(source), "a template", "version defaults fields start_anchor start_anchor_pattern")
        fields = _fields(template)
    for name, field in fields.items():
        with _about(f"field {name[:50]!r}"):
            _check_field(name, table(field, "a field", _FIELD_KEYS))
    with _about("start_anchor"):
        headers = read_anchor(template, "start_anchor")
        if not expression(headers):
            raise Unsupported("a template with no start anchor")

    # Where even content has an opener, the turn is a run of messages, and the anchor may stand between them.
    in_messages = all("open" in field or "open_pattern" in field for field in fields.values())
    prefix = "header? " if in_messages else ""
    rules: dict[str, list[str]] = {}
    for name, field in fields.items():
        with _about(f"field {name!r}"):
            join = "\n" if in_messages else ""  # the engine's, between messages and between blocks
            if field.get("join") not in (None, join):
                raise Unsupported(f"a join other than {join!r} in this format")
            if name in _REASONING_FIELDS:
                headers, rules[name] = _thought_rules(field, headers, prefix)
            else:
                rules[name] = _content_rules(field, prefix) if name == "content" else call_rules(field, prefix)
    lines = [f"header = {expression(headers)}"]
    with _about("start_anchor"):
        grammar = Grammar(lines[0], _NAME)
    for name in fields:  # one at a time, so that a fault is laid at its field
        lines += rules[name]
        with _about(f"field {name!r}"):
            grammar = Grammar("\n".join(lines), _NAME)
    return grammar


def _fields(template: Mapping[str, Any]) -> dict[str, Any]:
    if template.get("version", 1) != 1:
        raise Unsupported(f"version {template['version']!r}")
    fields = table(template.get("fields"), "`fields`")
    if not set(fields) - {"content"}:
        raise Unsupported("a template with no field for reasoning or calls")
    if len(fields.keys() & _REASONING_FIELDS) > 1:
        raise Unsupported("two fields for reasoning")
    for name, value in table(template.get("defaults", {}), "`defaults`").items():
        if value and name in fields:
            raise Unsupported(f"a default for {name!r} that is not empty")
    return fields


def _check_field(name: str, field: Mapping[str, Any]) -> None:
    if name == "tool_calls":
        return
    if name not in (*_REASONING_FIELDS, "content"):
        raise Unsupported(f"fields other than {', '.join(_REASONING_FIELDS)}, content and tool_calls")
    if field.get("content", "text") != "text":
        raise Unsupported(f"the content parser {field['content']!r} outside tool_calls")
    if field.get("transform") not in (None, "{content}"):
        raise Unsupported("a transform outside tool_calls")
    table(field.get("content_args", {}), "content_args", "strip")


def _markers(spellings: list[Spelling]) -> str:
    """Markers in running text. A leading newline is required here, though it is only layout in a grammar."""
    if any(text.isspace() for s in spellings if not text_of(s).strip() for _, text in s):
        raise Unsupported("a marker that is only whitespace")
    visible = (s for s in spellings if text_of(s).strip() or any(kind != "gap" for kind, _ in s))
    line = Piece("hole", "LINE")
    return expression((line, *s) if s[0].kind == "text" and s[0].text[0] == "\n" else s for s in visible)


def _content_rules(field: Mapping[str, Any], prefix: str) -> list[str]:
    openers, closer = read_anchor(field, "open"), _markers(read_anchor(field, "close"))
    if not openers:
        return [f"end = {closer}"] if closer else []
    return [f"answer = {prefix}{_opener(openers)} CONTENT {closer}"]


def _opener(openers: list[Spelling]) -> str:
    opener = _markers(openers)
    if not opener or not all(text_of(spelling).strip() for spelling in openers):
        raise Unsupported("a field with no opening marker")
    return opener


def _thought_rules(field: Mapping[str, Any], headers: list[Spelling], prefix: str) -> tuple[list[Spelling], list[str]]:
    """The rules, and the headers less the markers of reasoning that the start anchor takes in."""
    openers, closers = read_anchor(field, "open"), read_anchor(field, "close")
    closer = _markers(closers)
    if not closer:
        raise Unsupported("reasoning with no closing marker")
    settings = ["%interleaved"] if field.get("repeats") else []
    ends = _texts(closers) - {""}
    if openers and all(_looks_ahead_to(opener, ends) for opener in openers):
        # "Reasoning, if its closer comes" is how templates say that the prompt may have opened it.
        openers = [opener[:-1] for opener in openers if text_of(opener).strip()] or _openers_in_headers(headers, ends)
        starts = _texts(openers)
        if all(any(start in text_of(header) for start in starts) for header in headers):
            settings.append("%starts inside")
        headers = [_before(header, starts | ends) for header in headers]
    return headers, [f"thought = {prefix}{_opener(openers)} REASONING {closer}", *settings]


def _texts(spellings: list[Spelling]) -> set[str]:
    return {text_of(spelling).strip() for spelling in spellings}


def _looks_ahead_to(spelling: Spelling, closers: set[str]) -> bool:
    return bool(spelling) and spelling[-1].kind == "ahead" and spelling[-1].text.strip() in closers


def _openers_in_headers(headers: list[Spelling], closers: set[str]) -> list[Spelling]:
    """Each closer less its slash, where a header holds that."""
    openers = (closer.replace("/", "", 1) for closer in sorted(closers))
    return [(Piece("text", text),) for text in openers if any(text in text_of(header) for header in headers)]


def _before(header: Spelling, markers: set[str]) -> Spelling:
    for index, (kind, text) in enumerate(header):
        if kind == "text" and (found := [text.index(marker) for marker in markers if marker in text]):
            return (*header[:index], Piece("text", text[: min(found)]))
    return header
