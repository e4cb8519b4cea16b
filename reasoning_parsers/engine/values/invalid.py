"""Reads arguments that have gone wrong, and keeps them as they stand (rule 16)."""

from __future__ import annotations

from collections import Counter

from .reader import CLOSING_BRACKETS
from .scanner import NO_STOPS, Scanner


class InvalidReader(Scanner):
    """Follows brackets only to know whether punctuation is the call's. A closer also closes those that it passes over.

    `awaited` are the closers of the brackets that are open already, outermost first.
    """

    __slots__ = ("_awaited", "_counts")

    def __init__(self, out: list[str], quotes: tuple[str, ...] = (), stops: str = NO_STOPS, awaited: str = "") -> None:
        super().__init__(out, quotes, "{}[]()" if quotes else "", stops)
        self._awaited = list(awaited)
        self._counts = Counter(awaited)

    def encloses(self, character: str) -> bool:
        is_foreign_closer = character in CLOSING_BRACKETS.values() and not self._counts[character]
        return bool(self._awaited) and not is_foreign_closer

    def _count_bracket(self, character: str) -> None:
        if closer := CLOSING_BRACKETS.get(character):
            self._awaited.append(closer)
            self._counts[closer] += 1
            return
        # One that matches no open bracket stands for the innermost.
        passes_over = self._counts[character] > 0
        while self._awaited:
            closed = self._awaited.pop()
            self._counts[closed] -= 1
            if closed == character or not passes_over:
                break
