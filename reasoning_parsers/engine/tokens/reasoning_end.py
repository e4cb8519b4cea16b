"""The live test for the end of reasoning: it reads new tokens and a bounded tail, and keeps no state (rule 6)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...grammar.expressions import Choice, Expr, Header, Hole, Repeat, Text, descend, may_be_empty, written
from ..compile.machine import Machine, Options
from ..compile.patterns import MARKS, Marker, first_literals, searching
from ..compile.reasoning import CallEffect, block_ends
from .marks import TokenFormat, as_ints

TAIL = 160  # tokens before the window, enough for a marker that is spelled byte by byte


class FoundEnd(NamedTuple):
    """`text` is what the tokens so far hold of what follows: an implicit opener, or a run-on after the closer."""

    offset: int
    implicit: bool
    text: str


def _last_literals(expr: Expr) -> set[str]:
    """The literals that a match can end with; "" where it can end with a word."""
    if isinstance(expr, Text | Hole):
        return {expr.text.strip()} - {""} if isinstance(expr, Text) else {""}
    found: set[str] = set()
    for item in expr.children[:1] if isinstance(expr, Repeat) else reversed(expr.children):
        found |= _last_literals(item)
        if not isinstance(expr, Choice) and not may_be_empty(item):
            break
    return found


def _ending_markers(machine: Machine) -> tuple[list[Expr], list[Expr]]:
    format = machine.format
    ends = [block_ends(format, block, calls_allowed=machine.options.calls_allowed) for block in format.thoughts]
    explicit = [end.closer for end in ends if end.closer]
    # Of several pairs, the model's is the one that its tokenizer has tokens for.
    explicit = [closer for closer in explicit if re.search(f"[{MARKS}]", written(closer))] or explicit
    explicit += [block.opener for end in ends for block in end.answers]
    cuts = any(end.call is CallEffect.ENDS for end in ends)
    openers = [opener.expr for opener in machine.calls.openers()] if cuts and machine.calls else []
    return explicit, [expr for expr in openers if not any(isinstance(node, Header) for node in descend(expr))]


class EndDetector:
    def __init__(self, tokens: TokenFormat, options: Options) -> None:
        self._tokens = tokens
        machine = tokens.machine(options, splits=True)
        explicit, implicit = _ending_markers(machine)
        # A reasoning message can look like the start of a call's.
        others = [block.opener for block in machine.format.thoughts if machine.in_messages]
        kinds = {"other": others, "explicit": explicit, "implicit": implicit}
        pattern = "|".join(f"(?P<{k}>{Marker(Choice(tuple(v))).spelling.whole})" for k, v in kinds.items() if v)
        self._search = searching(pattern, first_literals(Choice((*explicit, *implicit)))).search
        singles = {n: found for n, text in tokens.markers.items() if (found := self._in_text(text, 0))}
        shared = "".join(map(written, others))
        singles = {n: found for n, found in singles.items() if tokens.markers[n] not in shared}
        self.explicit_ids = frozenset(n for n, (is_implicit, _) in singles.items() if not is_implicit)
        self.implicit_ids = frozenset(singles) - self.explicit_ids
        self.triggers = self._completing(_last_literals(Choice((*explicit, *implicit))))
        # The tokens that end reasoning whatever stands before them.
        self._singles = {n: (kind, tokens.unmark(text)) for n, (kind, text) in singles.items() if n in self.triggers}

    def _completing(self, literals: set[str]) -> frozenset[int]:
        """Every token that can complete a marker. Any other is passed over without being decoded."""
        markers, vocabulary = self._tokens.markers, self._tokens.vocabulary
        marked = {n: text for n, text in markers.items() if text != vocabulary.added[n]}
        found = {n for n, text in marked.items() if any(literal.endswith(text) for literal in literals)}
        spelled = [literal for literal in literals if not literal.endswith(tuple(marked.values()))]
        for last in {literal.encode(errors="replace")[-1:] for literal in spelled}:
            found.update(n for n in range(vocabulary.size) if last in vocabulary.bytes_of(n))
        return frozenset(found)

    def _in_text(self, text: str, after: int) -> tuple[bool, str] | None:
        """The first marker that ends after a position: whether it is implicit, and the text that it leaves."""
        position = 0
        while found := self._search(text, position):
            kind = found.lastgroup or ""
            position = found.end(kind)
            if kind != "other" and position > after:
                return kind == "implicit", text[found.start() if kind == "implicit" else position :]
        return None

    def find(self, token_ids: Sequence[int], preceding: Sequence[int]) -> FoundEnd | None:
        """The first token that completes a marker."""
        for offset, token in enumerate(token_ids):
            if token in self._singles:
                return FoundEnd(offset, *self._singles[token])
            if token in self.triggers:
                earlier = as_ints(preceding[max(0, len(preceding) - TAIL + offset) :])
                *before, last = self._tokens.pieces([*earlier, *token_ids[max(0, offset - TAIL) : offset + 1]])
                text = "".join(before)
                if found := self._in_text(text + last, len(text)):
                    return FoundEnd(offset, found[0], self._tokens.unmark(found[1]))
        return None


def end_detector(tokens: TokenFormat, options: Options) -> EndDetector:
    gate = tokens.gates.get(options)
    if not isinstance(gate, EndDetector):
        gate = tokens.gates[options] = EndDetector(tokens, options)
    return gate
