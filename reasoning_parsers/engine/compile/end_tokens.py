"""Finds end-of-turn tokens, and the runs of them that may close an output (rule 13)."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property

from ... import limits
from ...grammar.expressions import Choice, Expr, Hole, Repeat, Text
from ...grammar.literals import first_literals
from ..shared import Shared
from .patterns import GAP, Spelling, same, searching, spell

_WIDEST_GAP = 8  # inside one end token, which keeps the search for it to a bounded window


def _longest(expr: Expr) -> int:
    if isinstance(expr, Text | Hole):
        return _WIDEST_GAP + (len(expr.text) if isinstance(expr, Text) else limits.WORD_LENGTH)
    sizes = map(_longest, expr.children)
    times = limits.MARKER_REPEATS if isinstance(expr, Repeat) and expr.many else 1
    return max(sizes) if isinstance(expr, Choice) else times * sum(sizes)


def visible_end(text: str, end: int) -> int:
    """`len(text[:end].rstrip())`, without copying the text."""
    while end and text[end - 1].isspace():
        start = max(0, end - 64)
        end = start + len(text[start:end].rstrip())
    return end


class EndTokens(Shared):
    def __init__(self, end: Expr | None) -> None:
        self.literals = first_literals(end) if end else set()
        self._spelling: Spelling = spell(end) if end else same("(?!)")
        self._window = _longest(end) if end else 0

    def _pattern(self, form: str, then: str = "") -> re.Pattern[str]:
        return searching(form.replace(GAP, rf"\s{{0,{_WIDEST_GAP}}}") + then, self.literals)

    @cached_property
    def may_begin_in(self) -> Callable[[str], object]:
        """Whether a text holds an end token, or ends in the start of one."""
        return self._pattern(self._spelling.live).search

    @cached_property
    def _begun(self) -> re.Pattern[str]:
        return self._pattern(self._spelling.live, r"\Z")

    @cached_property
    def _ended(self) -> re.Pattern[str]:
        return self._pattern(self._spelling.whole, r"\Z")

    @cached_property
    def anywhere(self) -> re.Pattern[str]:
        return self._pattern(self._spelling.whole)

    def run_start(self, text: str, end: int) -> int:
        """Where the run of end tokens and whitespace that closes `text[:end]` begins."""
        while True:
            visible = visible_end(text, end)
            found = self._ended.search(text, max(0, visible - self._window), visible)
            if not found:
                return end
            end = found.start()

    def last_start(self, text: str) -> int:
        """Where an end token begins that reaches the end of the text, whole or not."""
        found = self._begun.search(text, max(0, len(text) - self._window))
        return found.start() if found else len(text)
