"""States the `tool_calls` field of a response template as rules.

The field's `transform` says where a call's name, id and arguments come from, and its `content` how the body is written.
JSON between `<c>` and `</c>`, with the transform `{"function": "{content}"}`, becomes

    call = "<c>" {"name": NAME, "arguments" | "parameters": ARGS} "</c>"
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..grammar.syntax import as_literal
from .anchors import Piece, Spelling, TemplatePattern, Unsupported, expression, read_anchor, text_of

_PLACEHOLDER = re.compile(r"\{(\w+(?:\.\w+)*)\}")
_OPEN_TAG = re.compile(r"<([\w:.-]+)[ =>]")


def table(given: Any, what: str, keys: str | None = None) -> dict[str, Any]:
    """An object of the template. An unknown key may change what it means, so none is passed over."""
    if not isinstance(given, dict):
        raise Unsupported(f"{what} that is not an object")
    for key in given:
        if keys is not None and key not in keys.split():
            raise Unsupported(f"the key {key[:50]!r} in {what}")
    return given


def call_rules(field: Mapping[str, Any], prefix: str) -> list[str]:
    """The lines of grammar for the field. `prefix` stands before each opener."""
    sources = _sources(field.get("transform"))
    body, each = field.get("content", "text"), field.get("transform_each", False)
    options = field.get("content_args", {})
    if body not in ("json", "xml-inline", "python-call-list"):
        raise Unsupported(f"the content parser {body!r}")
    named_in_opener = sources["ARGS"] == "content" and not each
    groups = {source: hole for hole, source in sources.items() if hole != "ARGS"} if named_in_opener else {}
    openers, closer = _markers(field, groups)
    opener = prefix + expression(openers)

    if body == "python-call-list":
        if not each or sources != {"NAME": "name", "ARGS": "arguments"}:
            raise Unsupported("python-call-list without transform_each over {name} and {arguments}")
        return [f'calls = {opener} "[" call / ", " "]" {closer}', 'call = NAME "(" ((KEY "=" PYTHON) / ", ")? ")"']
    if body == "xml-inline":
        if not named_in_opener:
            raise Unsupported("xml-inline whose {content} is not the arguments")
        return [f"call = {opener} arg* {_implied_closers(openers[0], closer)} {closer}", f"arg = {_argument(options)}"]
    quote = _quote(options)
    if named_in_opener:
        return [f"call = {opener} ARGS {closer}", f"%quote {as_literal(quote)}"]
    if quote:
        raise Unsupported("string_delims where the name stands inside the JSON")
    record = _record(sources, "" if each else "content.")
    if each:
        return [f'calls = {opener} "[" call / ", " "]" {closer}', f"call = {record}"]
    return [f"call = {opener} {record} {closer}"]


def _markers(field: Mapping[str, Any], groups: Mapping[str, str]) -> tuple[list[Spelling], str]:
    """The openers, which must hold each of the groups, and the grammar text of the closer."""
    openers, closers = read_anchor(field, "open", groups), read_anchor(field, "close")
    if not openers or not all(text_of(opener).strip() for opener in openers):
        raise Unsupported("a call with no opening marker")
    for group, hole in groups.items():
        if not any(Piece("hole", hole) in opener for opener in openers):
            raise Unsupported(f"a transform that takes {group!r} from anywhere but a group of open_pattern")
    return openers, expression(closer for closer in closers if text_of(closer).strip())


def _sources(transform: Any) -> dict[str, str]:
    """The placeholder from which the transform takes each part of a call."""
    call = table(transform, "a transform", "type id function")
    function = call.get("function")
    if function == "{content}":
        function = {"name": "{content.name}", "arguments": "{content.arguments}"}
    function = table(function, "a transform's function", "name arguments")
    given = {"ID": call["id"]} if "id" in call else {}
    sources: dict[str, str] = {}
    for hole, text in {**given, "NAME": function.get("name"), "ARGS": function.get("arguments")}.items():
        found = _PLACEHOLDER.fullmatch(text) if isinstance(text, str) else None
        if not found or found[1] in sources.values():
            raise Unsupported("a transform whose id, name and arguments are not each a placeholder of its own")
        sources[hole] = found[1]
    return sources


def _record(sources: Mapping[str, str], root: str) -> str:
    members = []
    for hole, source in sources.items():
        key = source.removeprefix(root)
        if not source.startswith(root) or "." in key:
            raise Unsupported(f"a transform whose {{{source}}} is not a key of the call's own JSON object")
        # A record skips unknown keys, which would lose the arguments of a model that mixes these two up.
        if key == "arguments" and root + "parameters" not in sources.values():
            members.append(f'"arguments" | "parameters": {hole}')
        else:
            members.append(f"{as_literal(key)}: {hole}")
    return f"{{{', '.join(members)}}}"


def _quote(options: Any) -> str:
    options = table(options, "content_args", "unquoted_keys string_delims allow_non_json strip")
    match options.get("unquoted_keys") or False, options.get("string_delims") or []:
        case False, []:
            return ""
        case True, [[str(opener), str(closer)]] if opener and opener == closer:
            return opener
    raise Unsupported("unquoted_keys or string_delims, unless both are given, with one quote for both ends")


def _implied_closers(opener: Spelling, closer: str) -> str:
    """transformers skips what stands between arguments, so a template may leave out the end of a tag that it opens."""
    ends = (as_literal(f"</{tag}>")[1:-1] for tag in reversed(_OPEN_TAG.findall(text_of(opener))))
    return " ".join(f'"{end}"?' for end in ends if end not in closer)


def _argument(options: Any) -> str:
    options = table(options, "content_args", "tag_pattern value_parser value_parser_by merge_duplicates")
    if options.get("merge_duplicates"):
        raise Unsupported("merge_duplicates")
    by = table(options.get("value_parser_by") or {}, "value_parser_by", "group parsers")
    parsers = table(by.get("parsers", {}), "parsers")
    pattern = TemplatePattern(options.get("tag_pattern"), {"key": "KEY", "value": "VALUE"}, by.get("group"), parsers)
    spellings = []
    for spelling in pattern.spellings:
        if Piece("hole", "KEY") not in spelling or Piece("hole", "VALUE") not in spelling:
            raise Unsupported("a tag_pattern without the groups `key` and `value`")
        case = next((text for kind, text in spelling if kind == "case"), "")
        spellings.append(_with_value(spelling, parsers.get(case, options.get("value_parser")), model_types=bool(by)))
    return expression(spellings)


def _with_value(spelling: Spelling, parser: Any, *, model_types: bool) -> Spelling:
    """Chooses the value's hole. Where the template strips a value, a newline at each end of it is layout."""
    given = table(parser or {}, "a value_parser", "name args")
    name, options = given.get("name", "text"), table(given.get("args", {}), "args", "strip allow_non_json")
    if name not in ("text", "json"):
        raise Unsupported(f"the value_parser {name!r}")
    index = spelling.index(Piece("hole", "VALUE"))
    before, after = list(spelling[:index]), list(spelling[index + 1 :])
    if not after or not text_of(tuple(after)).strip():
        raise Unsupported("a tag_pattern with no marker after the value")
    strips = name == "text" and parser is not None and options.get("strip", True)
    for side, edge in ((before, -1), (after, 0)):
        padded = bool(side) and side[edge].kind == "gap"
        if padded:
            del side[edge]
        if side and side[edge].kind == "text" and not side[edge].text[edge].isspace() and (padded or strips):
            side.insert(len(side) if side is before else 0, Piece("text", "\n"))
    text_hole = "STRING" if model_types else "VALUE"
    hole = "JSON" if name == "json" else text_hole
    return (*before, Piece("hole", hole), *after)
