"""Infers the rules of calls from two probes: one call, and two calls of the same shape.

All known data is replaced by a mark for its hole, which leaves a *skeleton*. With capitals for marks:

    one call    <calls><f N><k>K<v>V</v><k>K<v>W</v></f></calls>
    two calls   <calls><f N> ... </f>, <f N> ... </f></calls>

Arguments and calls are both loops of which two rounds were seen. What stands between the two rounds holds the closer of
the first, a separator and the opener of the second. The opener is what it shares with the text before the first round,
and the closer is what it shares with the text after the second. Where that can be cut in several ways, each gives a
candidate, and draft.py keeps the one that reads the most probes back.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..grammar.literals import is_punctuation
from ..grammar.syntax import as_literal
from ..message import ToolCall
from .draft_turn import TurnOutline
from .pieces import HOLES, TAG, first_marker, last_marker, pieces, shared_end, shared_start
from .probes import A_CALL, LIST_CALL, NOTE, TIDE, TWO_CALLS, WEATHER, Observed

_NAME, _ID, _INDEX, _TYPE, _KEY, _STRING, _NUMBER, _ARGS, _RECORD, _ARGUMENTS = map(chr, range(0xE000, 0xE00A))
_MARK = re.compile(f"([{HOLES}])")
_NUMERAL = re.compile(r"(?<![^\W_])[0-9](?![^\W_])")
# A literal is cut where a model may write other whitespace: after a line, and between a tag and a tag or a bracket.
_LITERAL = re.compile(r"\s*(?:\S.*?(?:\n\s*|>(?=<|\[\s*\Z)|\Z)|\Z)", re.DOTALL)
_CUT = "\0"  # stands between the two literals, until a candidate either parts or joins them
_decode = json.JSONDecoder().raw_decode


class CallRules(NamedTuple):
    """One way to state the calls."""

    rules: dict[str, str]
    settings: list[str]
    end: str  # a token that ends a turn of calls, and no answer


class _LoopCut(NamedTuple):
    """One way to divide the markup of a loop: `lead opener item closer separator opener item closer trail`."""

    lead: str
    opener: str
    closer: str
    separator: str
    trail: str


class _Skeletons(NamedTuple):
    """The skeletons of the probes with one call and with two."""

    one: str
    two: str  # empty where the template writes a single call only
    record: str  # the record of a call as a grammar states it, if there is one
    settings: list[str]


def call_candidates(seen: Observed, turn: TurnOutline) -> Iterator[CallRules]:
    """The likeliest first. Short literals are more tolerant, but one of them may be another marker as well."""
    candidates = list(_uncut_candidates(seen, turn))
    for joint, candidate in itertools.product(('" "', ""), candidates):
        rules = {name: rule.replace(f'"{_CUT}"', joint) for name, rule in candidate.rules.items()}
        yield candidate._replace(rules=rules)


def _uncut_candidates(seen: Observed, turn: TurnOutline) -> Iterator[CallRules]:
    skeletons = _skeletons(seen, turn)
    if not skeletons:
        return
    for one, two, argument_rules, settings in _with_arguments(skeletons, seen):
        marks = [found.start() for found in _MARK.finditer(one)]
        before, body, after = one[: marks[0]], one[marks[0] : marks[-1] + 1], one[marks[-1] + 1 :]
        names = {_RECORD: skeletons.record, _ARGUMENTS: argument_rules.get("arguments", "")}
        others = {name: rule for name, rule in argument_rules.items() if name != "arguments"}
        for rules, end in _call_rules(turn, before, _stated(body, names), after, two.split(body)):
            yield CallRules(rules | others, [*skeletons.settings, *settings], end)


# Skeletons


def _skeletons(seen: Observed, turn: TurnOutline) -> _Skeletons | None:
    first, second = seen.probe(A_CALL), seen.probe(TWO_CALLS)
    if not first or _MARK.search(first.output):
        return None
    one, record, settings = _marked(turn.calls_of(first), WEATHER, 0)
    two = turn.calls_of(second) if second else ""
    for index, call in enumerate((WEATHER, TIDE)):
        two = _marked(two, call, index)[0]
    # A numeral that only the second call brings is its number.
    numerals = set(_NUMERAL.findall(one))
    for numeral in set(_NUMERAL.findall(two)) - numerals:
        if str(int(numeral) - 1) in numerals:
            number = re.compile(_NUMERAL.pattern.replace("0-9", numeral + str(int(numeral) - 1)))
            one, two = number.sub(_INDEX, one), number.sub(_INDEX, two)
    return _Skeletons(one, two, record, settings) if _MARK.search(one) else None


def _marked(text: str, call: ToolCall, index: int) -> tuple[str, str, list[str]]:
    """The text with marks for the call's data, its record if it has one, and the settings that it needs."""
    arguments = json.loads(call.arguments)
    (key, string), (other_key, number) = arguments.items()
    record, settings = "", []
    braces = rf"\{{\s*{key}\s*:\s*([^\s\w]\S{{1,20}}){string}\1\s*,\s*{other_key}\s*:\s*{number}\s*\}}"
    for start, end, value in _json_objects(text):
        record = _record(value, text[start:end], call, index)
        if record or value == arguments:
            text = text[:start] + (_RECORD if record else _ARGS) + text[end:]
            settings = ['%ids "{index}"'] if record and str(index) in value.values() else []
            break
    else:
        if found := re.search(braces, text):
            text, settings = text.replace(found[0], _ARGS), [f"%quote {as_literal(found[1])}"]
    text = text.replace(call.name, _NAME).replace(call.id, _ID).replace(string, _STRING)
    text = re.sub(f"(?<![a-z])(?:{key}|{other_key})(?![a-z])", _KEY, text)
    return re.sub(f"(?<![0-9]){number}(?![0-9])", _NUMBER, text), record, settings


def _json_objects(text: str) -> Iterator[tuple[int, int, dict[str, object]]]:
    for brace in re.finditer(r"\{", text):
        try:
            value, end = _decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        yield brace.start(), end, value


def _record(members: dict[str, object], text: str, call: ToolCall, index: int) -> str:
    """`{"name": NAME, "arguments": ARGS}`, if the object has both."""
    known = {"NAME": [call.name], "ARGS": [json.loads(call.arguments), call.arguments], "ID": [call.id, str(index)]}
    keys = {hole: key for key, value in members.items() for hole, values in known.items() if value in values}
    if not keys.keys() >= {"NAME", "ARGS"}:
        return ""
    space = " " if '": ' in text else ""
    return "{" + f",{space}".join(f"{as_literal(key)}:{space}{hole}" for hole, key in keys.items()) + "}"


# Loops


def _loops(before: str, between: str, after: str) -> Iterator[_LoopCut]:
    """The ways to cut a loop: with the longest opener, with the longest closer, and with a separator alone."""
    opener = shared_end(before, between).lstrip()
    closer = shared_start(between.removesuffix(opener), after)
    longest_closer = shared_start(between, after)
    if closer != longest_closer and not closer[-1:].isspace() and not last_marker(closer):
        finish = pieces(opener)[0]  # both could have it, and it completes the closer, as `>` does
        opener = opener.removeprefix(finish).lstrip()
        closer = shared_start(between.removesuffix(opener), after)
    cuts = [(opener, closer), (shared_end(before, between.removeprefix(longest_closer)), longest_closer), ("", "")]
    for opener, closer in dict.fromkeys(cuts):
        separator = between[len(closer) : len(between) - len(opener)]
        yield _LoopCut(before.removesuffix(opener), opener, closer, separator, after.removeprefix(closer))


def _literals(text: str) -> str:
    return _CUT.join(as_literal(part) for part in _LITERAL.findall(text) if part)


def _items(skeleton: str, names: dict[str, str] | None = None) -> str:
    """A part of a skeleton as a grammar states it."""
    holes = {_NAME: "LABEL", _ID: "WORD", _INDEX: "INDEX", _TYPE: "WORD", _KEY: "KEY", _ARGS: "ARGS", **(names or {})}
    parts = _MARK.split(skeleton)
    return _joined(*(holes.get(part, "TEXT") if _MARK.match(part) else _literals(part) for part in parts))


def _joined(*items: str) -> str:
    return " ".join(filter(None, items))


# Arguments


def _with_arguments(skeletons: _Skeletons, seen: Observed) -> Iterator[tuple[str, str, dict[str, str], list[str]]]:
    """Both skeletons with one mark for all keys and values of a call, and the rules and settings that state these."""
    one, two = skeletons.one, skeletons.two
    if _ARGS in one or _RECORD in one:
        yield one, two, {}, []
        return
    quotes = re.search(f"([\"']){_STRING}\\1", one)
    is_literal = quotes is not None and f"{quotes[1]}{_NUMBER}" not in one
    if quotes and is_literal:
        one, two = one.replace(quotes[0], _STRING), two.replace(quotes[0], _STRING)
    has_types = bool(re.search(r"\bstring\b", one) and re.search(r"\b(?:integer|number|int)\b", one))
    if has_types:
        one, two = (re.sub(r"\b(?:string|integer|number|int)\b", _TYPE, text) for text in (one, two))
    to_value = f"([^{_KEY}{_STRING}{_NUMBER}]*)"
    shape = re.fullmatch(f"([^{_KEY}]*){_KEY}{to_value}{_STRING}(.*){_KEY}{to_value}{_NUMBER}(.*)", one, re.DOTALL)
    if not shape:
        return
    before, to_string, between, to_number, after = shape.groups()
    notations = ["PYTHON", "JSON"] if is_literal else ["VALUE", "PYTHON"]
    for notation, loop in itertools.product(notations, _loops(before, between, after)):
        if _KEY in loop.separator:
            continue
        arguments = one[len(loop.lead) : len(one) - len(loop.trail)]
        rules, settings = _argument_rules(loop, to_string, to_number, notation, seen)
        yield loop.lead + _ARGUMENTS + loop.trail, two.replace(arguments, _ARGUMENTS), rules, settings


def _argument_rules(
    loop: _LoopCut, to_string: str, to_number: str, notation: str, seen: Observed
) -> tuple[dict[str, str], list[str]]:
    rules = {"arguments": f"(arg / {as_literal(loop.separator)})?" if loop.separator else "arg*"}
    settings = []
    if to_string != to_number:  # the markup says which values are strings
        value = f"({_items(to_string)} STRING | {_items(to_number)} JSON)"
    elif item := _item_tag(loop, to_string, seen):
        value, settings = _joined(_items(to_string), "(VALUE | arg*)"), [f"%item {as_literal(item)}"]
    else:
        value = _joined(_items(to_string, {_TYPE: "TYPE"}), notation)
    rules["arg"] = _joined(_items(loop.opener), "KEY", value, _items(loop.closer))
    return rules, settings


def _item_tag(loop: _LoopCut, to_value: str, seen: Observed) -> str:
    """The tag of a list's members, where these are written as arguments are."""
    probe, member = seen.probe(LIST_CALL), json.loads(NOTE.arguments)["tags"][0]
    if not probe or _KEY not in loop.closer:
        return ""
    found = re.search(re.escape(loop.opener) + r"(\w+)" + re.escape(to_value + member), probe.output)
    return found[1] if found and found[1] != "tags" else ""


# Calls


def _stated(body: str, names: dict[str, str]) -> str:
    """A call from its first mark to its last. Only the first name and the first id are kept, or a record's."""
    if _RECORD in body:
        return _items(body, names | ({} if " ID" in names[_RECORD].replace(":", " ") else {_ID: "ID"}))
    name, call_id = "\ue00e", "\ue00f"
    return _items(body.replace(_NAME, name, 1).replace(_ID, call_id, 1), names | {name: "NAME", call_id: "ID"})


def _call_rules(
    turn: TurnOutline, before: str, body: str, after: str, two: list[str]
) -> Iterator[tuple[dict[str, str], str]]:
    """The rules `calls` and `call`, and a further end token. `two` is the skeleton of two calls, cut at each `body`."""
    between, after = two[1:] if len(two) == 3 else (None, after)
    after, end = _without_end(turn, after)
    header = "header?" if turn.in_messages else ""
    if body.startswith("LABEL ") and not before.strip():  # a word alone cannot open a call
        body = body.replace("LABEL", "LABEL?", 1)
    if between is None:
        anchor = "^" if _needs_anchor(before, body) and not header else ""
        yield {"call": _joined(header, anchor, _items(before), body, _items(after))}, end
    elif turn.in_messages and turn.header in between:
        closers = between.partition(turn.header)[0]
        stop = last_marker(closers) if closers != after else ""
        yield {"call": _joined(header, _items(before), body, _items(closers.removesuffix(stop)), _optional(stop))}, end
    else:
        yield from ((_wrapped(loop, header, body), end) for loop in _loops(before, between, after))


def _without_end(turn: TurnOutline, after: str) -> tuple[str, str]:
    """What follows the last call, less the token that ends the turn, and that token if an answer has another."""
    if turn.end and turn.end in after:
        return after.partition(turn.end)[0], ""
    tags = TAG.findall(after)
    has_other_end = bool(tags) if turn.in_messages else turn.end and len(tags) > 1
    if has_other_end and after.rstrip().endswith(tags[-1]) and tags[-1] != turn.answer.closer.strip():
        return after.rstrip().removesuffix(tags[-1]), tags[-1]
    return after, ""


def _optional(marker: str) -> str:
    return f"{as_literal(marker)}?" if marker.strip() else ""


def _needs_anchor(opener: str, body: str) -> bool:
    """Whether a call has no marker of its own, so that only the start of the turn tells it from text."""
    return not opener.strip(' \n[{("') and not body.startswith("LABEL")


def _wrapped(loop: _LoopCut, header: str, body: str) -> dict[str, str]:
    call = _joined(_items(loop.opener), body, _items(loop.closer))
    separator, is_wrapped = loop.separator, bool((loop.lead + loop.trail).strip())
    anchor = "^" if _needs_anchor(loop.lead + loop.opener, body) and not header else ""
    if anchor and not is_wrapped and (TAG.match(separator) or not is_punctuation(first_marker(separator) + " ")):
        return {"call": f"(^ | {as_literal(separator)}) {call}"}  # the prompt holds the first call's opener
    if not (is_wrapped or anchor or separator.strip()):
        opener, closer = (loop.lead or separator) + loop.opener, loop.closer
        return {"call": _joined(header, _items(opener), body, _items(closer))}
    repeated = f"call / {as_literal(separator)}" if separator else "call+"
    return {"calls": _joined(header, anchor, _items(loop.lead), repeated, _items(loop.trail)), "call": call}
