"""Drafts a grammar from a chat template, with no help from the built-in grammars. See docs/add-a-model.md.

draft_turn.py and draft_calls.py infer rules from the simplest probes. Each candidate is then loaded as any grammar is,
and reads all the probes back, including those that no rule came from. The best is printed, with a comment for each
thing that the template did not show and each probe that the draft misreads.
"""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import GrammarError
from ..grammar.files import Grammar
from ..grammar.pairs import Pair
from ..grammar.syntax import as_literal
from .draft_calls import CallRules, call_candidates
from .draft_turn import Markers, TurnOutline, outline_turn, start_settings
from .observation import Hints, observe
from .pieces import TAG
from .probes import TWO_CALLS, Differences, Observed
from .sandbox import TemplateError
from .template import Template

_SWITCH = re.compile(r"(?<![\w.'\"</|\[:])[a-z_]{0,30}(?:think|reason|thought)[a-z_]{0,30}(?![\w>|(])")
_MOST_HINTS = 12  # of each kind, since each costs renderings
_NO_CALLS = CallRules({}, [], "")
_WIDTH = 118


class Draft(NamedTuple):
    """A grammar's text, and the title of each probe whose reasoning or calls it does not read back."""

    text: str
    misread: list[str]


class _Candidate(NamedTuple):
    """The lines of a grammar that loads, and what it misreads."""

    lines: list[str]
    faults: dict[str, Differences]  # by the title of the probe

    @property
    def cost(self) -> tuple[int, int]:
        return sum("calls" in parts for parts in self.faults.values()), len(self.faults)


def draft(template: Template) -> Draft:
    """The best grammar that can be inferred.

    Raises:
        TemplateError: The template fails, or shows neither reasoning nor calls in a form that a grammar can state.
    """
    seen = observe(template, _hints(template.text))
    turn = outline_turn(seen)
    best: _Candidate | None = None
    for candidate in _candidates(seen, turn):
        if best is None or candidate.cost < best.cost:
            best = candidate
        if not candidate.faults:
            break
    if best is None:
        shows_any = any(probe.message.reasoning or probe.message.tool_calls for probe in seen.probes)
        cause = "no grammar could be inferred from what it writes" if shows_any else "it shows no reasoning and no call"
        raise TemplateError(f"there is no draft for this chat template: {cause}")
    comments = (line for comment in _comments(seen, turn, best) for line in _commented(comment))
    misread = [title for title, parts in best.faults.items() if parts.keys() & {"reasoning", "calls"}]
    return Draft("\n".join([*comments, *best.lines]) + "\n", misread)


def _hints(text: str) -> Hints:
    """The variables that are named after reasoning, and the closing tags at which the template may cut history."""
    keys = list(dict.fromkeys(_SWITCH.findall(text)))[:_MOST_HINTS]
    strings = re.findall(r"split\(\s*[\"']([^\"']{1,60})[\"']", text)
    closers = [tag for tag in dict.fromkeys(strings) if "/" in tag and TAG.fullmatch(tag)][:_MOST_HINTS]
    settings = [(key, on) for key in keys for on in (True, False)]
    return Hints(settings, {closer: closer.replace("/", "", 1) for closer in closers})


def _candidates(seen: Observed, turn: TurnOutline) -> Iterator[_Candidate]:
    """Each candidate that loads. Only where none does are the calls, or else the blocks of text, left out."""
    call_rules = list(call_candidates(seen, turn))
    plain = TurnOutline(turn.header, turn.end)
    choices = [[(outline, calls) for calls in call_rules] for outline in (turn, plain)]
    if turn.thought.opener or turn.answer.closer:
        choices.append([(turn, _NO_CALLS)])
    for choice in choices:
        texts = dict.fromkeys(tuple(_lines(seen, outline, calls)) for outline, calls in choice)
        loaded = filter(None, (_tried(seen, list(lines)) for lines in texts))
        if first := next(loaded, None):
            yield from itertools.chain([first], loaded)
            return


def _tried(seen: Observed, lines: list[str]) -> _Candidate | None:
    """What the grammar of these `lines` makes of the probes, or None if it does not load."""
    try:
        grammar = Grammar("\n".join(lines))
        pair = Pair.of_available_halves(grammar, grammar)
    except GrammarError:
        return None
    faults = {probe.title: probe.differences(probe.read(pair)) for probe in seen.probes}
    return _Candidate(lines, {title: parts for title, parts in faults.items() if parts})


def _lines(seen: Observed, turn: TurnOutline, calls: CallRules) -> list[str]:
    def block(markers: Markers, hole: str) -> str:
        items = ["header?"] if turn.in_messages else []
        exact = "@" if re.fullmatch(r"\w+\s+", markers.opener) else ""  # or it would match the start of a longer word
        items += [exact + as_literal(markers.opener), hole]
        if markers.closer.strip():
            items.append(as_literal(markers.closer))
        return " ".join(items) if markers.opener else ""

    rules = {
        "header": as_literal(turn.header) if turn.header.strip() else "",
        "end": " | ".join(as_literal(end) for end in (turn.end, calls.end) if end),
        "thought": block(turn.thought, "REASONING"),
        "answer": block(turn.answer, "CONTENT"),
        **calls.rules,
    }
    settings = start_settings(turn, seen) if turn.thought.opener else []
    return [*(f"{name:7} = {rule}" for name, rule in rules.items() if rule), *settings, *calls.settings]


def _comments(seen: Observed, turn: TurnOutline, candidate: _Candidate) -> Iterator[str]:
    right = len(seen.probes) - len(candidate.faults)
    yield f"A draft, which reads back {right} of the {len(seen.probes)} turns that the chat template wrote."
    if candidate.faults:
        yield f"Misread: {'; '.join(candidate.faults)}. `reasoning-parsers check` shows how."
    yield from (f"Not seen: {gap}." for gap in _gaps(seen, turn))
    yield from (f"Note: {remark}." for remark in seen.remarks)


def _gaps(seen: Observed, turn: TurnOutline) -> Iterator[str]:
    has_calls = any(probe.message.tool_calls for probe in seen.probes)
    if not turn.end:
        yield "an end token. If it is the tokenizer's own, add it as `end`"
    if not turn.thought.opener:
        yield "markers of reasoning. If the model reasons, add a `thought`"
    elif not turn.reasoning_was_written:
        yield "reasoning, so `thought` is a guess from the generation prompt or from how history is cut"
    if not has_calls:
        yield "a call. If the prompt teaches one, copy its form into a `call`"
    elif not seen.probe(TWO_CALLS):
        yield "two calls in one turn"
    if has_calls and turn.thought.opener and not turn.in_messages:
        yield "whether a call ends open reasoning. If it does, add `| &calls` to the closer"


def _commented(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="#   ")
