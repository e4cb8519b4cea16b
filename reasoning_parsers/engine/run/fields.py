"""The text of one field, reasoning or content, and what is withheld from it (rules 10 and 24)."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from ...message import Problem
from ..constants import Constants


class Withheld(Constants):
    SPACE: ClassVar[Withheld]
    STRAY: ClassVar[Withheld]  # a closer with nothing open
    NEWLINE: ClassVar[Withheld]  # one that the output does not spell as such


class GrowingText:
    """Text that grows, and is handed out piece by piece."""

    __slots__ = ("fresh", "parts", "unmark")

    def __init__(self, unmark: Callable[[str], str] | None) -> None:
        self.parts: list[str] = []
        self.fresh: list[str] = []
        self.unmark = unmark

    def take(self) -> str:
        """What has not been handed out yet."""
        text = "".join(self.fresh)
        self.fresh.clear()
        if self.unmark:
            text = self.unmark(text)
        self.parts.append(text)
        return text

    def __str__(self) -> str:
        text = "".join(self.parts + self.fresh)
        return self.unmark(text) if self.unmark else text


class Field(GrowingText):
    """Positions below zero are in the prompt: such text counts as visible, but is never handed out."""

    __slots__ = (
        "_separated_at", "end", "indents", "pending", "problems", "ranges", "start", "touched", "trims", "visible",
    )  # fmt: skip

    def __init__(
        self, trims: bool, indents: bool, problems: list[Problem], unmark: Callable[[str], str] | None
    ) -> None:
        GrowingText.__init__(self, unmark)
        self.trims = trims
        self.indents = indents  # the first line keeps its indentation
        self.problems = problems
        self.pending: list[tuple[Withheld, int, str]] = []
        self.visible = False
        self.touched = False  # by a marker, since the last visible text
        self._separated_at: int | None = None
        self.ranges: list[tuple[int, int]] = []
        self.start = self.end = 0  # of the range that is still growing

    def write(self, text: str, start: int) -> None:
        body = text.rstrip()
        if body:
            if not self.visible and self.touched and self.trims:
                self._write_first(body, start)
            else:
                if self.pending:
                    self._release()
                self._commit(body, start)
            self.visible, self.touched = True, False
        if len(body) < len(text):
            if self.trims or self.pending:
                self.pending.append((Withheld.SPACE, start + len(body), text[len(body) :]))
            else:
                self._commit(text[len(body) :], start + len(body))

    def touch(self) -> None:
        self.touched = True
        if not self.visible:
            self.pending.clear()

    def withhold(self, kind: Withheld, text: str, start: int) -> None:
        """It counts only where visible text stands on both sides."""
        if self.visible:
            self.pending.append((kind, start, text))

    def separate(self, start: int) -> None:
        """Rule 21: one newline between two messages, however many empty ones stand between them."""
        if self._separated_at != self.end:
            self.withhold(Withheld.NEWLINE, "\n", start)
            self._separated_at = self.end if self.visible else None

    def insert(self, text: str) -> None:
        """Adds text that the output does not hold."""
        self.fresh.append(text)
        self.visible = True

    def withdraw(self, text: str) -> None:
        """Takes back the end of what has not been handed out yet."""
        fresh = "".join(self.fresh)
        self.fresh[:] = [fresh.removesuffix(text)]
        self.end -= len(fresh) - len(self.fresh[0])

    def finish(self) -> None:
        if not (self.trims and self.touched):
            for kind, start, text in self.pending:
                if kind is Withheld.SPACE:
                    self._commit(text, start)
        self.pending.clear()

    def _write_first(self, body: str, start: int) -> None:
        lead = "".join([text for _, _, text in self.pending])
        self.pending.clear()
        text = lead + body
        layout = len(text) - len(text.lstrip())
        if self.indents:
            layout = text.rfind("\n", 0, layout) + 1 or layout
        self._commit(text[layout:], start - len(lead) + layout)

    def _release(self) -> None:
        for kind, start, text in self.pending:
            if kind is not Withheld.NEWLINE:
                self._commit(text, start)
            elif start >= 0:
                self.fresh.append(text)
            if kind is Withheld.STRAY and start >= 0:
                self.problems.append(Problem("stray_marker", f"The closer at {start} closes nothing, and is text."))
        self.pending.clear()

    def _commit(self, text: str, start: int) -> None:
        if start < 0:
            text, start = text[-start:], 0
        if start != self.end:
            self.ranges.append((self.start, self.end))
            self.start = start
        self.end = start + len(text)
        self.fresh.append(text)
