"""Reports content that looks like a call which could not be read (promise 27). It runs once, on the whole content."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...message import Problem
from ...schema.types import Schema
from .. import problems
from ..compile.machine import Machine
from .code import BLANK, FieldCode
from .fields import Field
from .records import OTHER_ARGUMENT_KEYS, OWN_KEYS

_NAME_KEYS = ("name", "tool_name", "tool", "function")
_ARGUMENT_KEYS = OTHER_ARGUMENT_KEYS | {"arguments", "parameters"}
_opening = re.compile(
    r"\s*(?!\s)(?:(?P<fence>`{3,}|~{3,})[\w-]*|(?P<tag><[^<>{}]+>|\[[\w/]+\]))?\s*(?=\{|\[\s*\{)"
).match
_broken_record = re.compile(
    r"""[\s\[{]+["']name["']\s*:\s*["']([^"'\n]+)["'][\s,]*["'](?:arguments|parameters)["']"""
).match
_is_closing_fence = re.compile(r"`{3,}|~{3,}").fullmatch
_is_closing_tag = re.compile(r"<[^<>]+>|\[[\w/]+\]").fullmatch
_has_text = re.compile(rf"[^\s{BLANK}]").search
_decode = json.JSONDecoder(strict=False, parse_int=str).raw_decode


def unparsed_call(machine: Machine, tools: Mapping[str, Any] | None, content: Field, code: FieldCode) -> Problem | None:
    text = "".join(content.parts)
    if machine.searches.any_call_marker.search(text):
        # Code between two markers is text, unless it may be a quoted call, which has its own problem.
        prose = code.prose() if code.has_quoted_call else code.prose().replace(BLANK, "`")
        index = _first_marker_of_a_call(machine.searches.any_call_marker, tools or {}, prose)
        if index is not None:
            return problems.UNPARSED_MARKUP(content.position_of(index))
    if tools and (index := _closer_with_name(machine, tools, text, code)) is not None:
        return problems.UNPARSED_MARKUP(content.position_of(index))
    if tools and not code.has_quoted_call:
        for record in _whole_records(machine.unmark(text) if machine.unmark else text):
            if name := _called_tool(record, tools):
                return problems.UNPARSED_RECORD(content.position_of(0), name=name)
    return None


def _closer_with_name(machine: Machine, tools: Mapping[str, Any], text: str, code: FieldCode) -> int | None:
    """The index of the first closing tag outside code that repeats the name of a tool."""
    closers = machine.calls.markers.name_closers if machine.calls else []
    if not closers or not any(name in text for name in tools):
        return None
    tags = (found for closer in closers for found in closer.find_all(code.prose()))
    return next((found.start() for found in tags if found["name"] in tools), None)


def _first_marker_of_a_call(markers: re.Pattern[str], tools: Mapping[str, Any], prose: str) -> int | None:
    """The index of the first marker, if two have text between them, or one has arguments or a tool's name with it."""
    first, end, between = None, 0, []
    for found in markers.finditer(prose):
        if found.start() < end:
            continue
        if first is None:
            first = found.start()
            if _ends_in_object(prose[:first]):
                return first
        elif _has_text(prose, end, found.start()):
            return first
        between.append(prose[end : found.start()])
        end = found.end(1)
    text = BLANK.join([*between, prose[end:]])
    names = (name for name in tools if name in text)
    return first if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in names) else None


def _ends_in_object(text: str) -> bool:
    """Whether the text ends in what looks like a JSON object, as the arguments of a call that has lost its name do."""
    end = text.rstrip()
    return end.endswith("{}") or (end.endswith("}") and '{"' in end)


def _whole_records(text: str) -> Iterator[dict[str, Any]]:
    """The record or list of records that is all of the text: bare, fenced or in one pair of tags."""
    opening = _opening(text)
    if not opening:
        return
    try:
        value, end = _decode(text, opening.end())
    except (ValueError, RecursionError):
        if (found := _broken_record(text, opening.end())) and text.rstrip().endswith(("}", "]", "`", "~", ">")):
            yield {"name": found[1], "arguments": {}}  # it is no JSON, but says what it calls
        return
    rest = text[end:].strip()
    if not rest or (opening["fence"] and _is_closing_fence(rest)) or (opening["tag"] and _is_closing_tag(rest)):
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict))


def _called_tool(record: dict[str, Any], tools: Mapping[str, Any]) -> str | None:
    """The offered tool that a record calls. One that describes a tool, or only has its name, calls none."""
    if isinstance(record.get("function"), dict):
        record = record["function"]
    for key in _NAME_KEYS:
        name = record.get(key)
        if isinstance(name, str) and name in tools:
            others, declared = record.keys() - OWN_KEYS - {key}, Schema(tools[name], tools[name]).declared
            has_arguments = others & _ARGUMENT_KEYS and "description" not in others
            if has_arguments or (others <= declared and bool(others) == bool(declared)):
                return name
    return None
