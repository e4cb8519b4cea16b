"""The text of reasoning and content, and what is withheld from it (rules 10, 21 and 24).

Whitespace at the end of a field is withheld, since a marker may follow and trim it. So is a closer that closes
nothing. More visible text releases both: in `a \\n</think>` the whitespace is markup, and in `a \\nb` it is text.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto

from ...message import Problem
from .. import problems
from ..compile.machine import Machine
from ..compile.states import Stage, TextState, Transitions

Unmark = Callable[[str], str] | None


class Withheld(Enum):
    SPACE = auto()
    STRAY = auto()  # a closer with nothing open
    NEWLINE = auto()  # one that the output does not spell as such


# Before Python 3.12, naming a member through its class costs as much as a call.
_SPACE = Withheld.SPACE
_NOTHING, _NO_CONTENT, _CONTENT = Stage.NOTHING, Stage.NO_CONTENT, Stage.CONTENT


class Field:
    """One field. Positions below zero are in the prompt: such text counts as visible, but is never handed out.

    With `trims`, whitespace that touches a marker is dropped, and `keeps_indent` spares that of the first line.
    """

    __slots__ = (
        "_keeps_indent", "_problems", "_ranges", "_separated_at", "_start", "_unmark",
        "end", "fresh", "parts", "pending", "prefill", "touched", "trims", "visible",
    )  # fmt: skip

    def __init__(self, problems: list[Problem], *, trims: bool, keeps_indent: bool, unmark: Unmark = None) -> None:
        self.trims = trims
        self._keeps_indent = keeps_indent
        self._problems = problems
        self._unmark = unmark
        self.parts: list[str] = []  # all of its text, with the marks of added tokens
        self.prefill: list[str] = []  # what the prompt holds of it
        self.fresh: list[str] = []  # the parts that have not been handed out
        self.pending: list[tuple[Withheld, int, str]] = []
        self.visible = False
        self.touched = False  # by a marker, since the last visible text
        self._separated_at: int | None = None
        self._ranges: list[tuple[int, int]] = []
        self._start = self.end = 0  # of the range that is still growing

    def __str__(self) -> str:
        text = "".join(self.parts)
        return self._unmark(text) if self._unmark else text

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """Where in the output its text stands."""
        return [*self._ranges, (self._start, self.end)]

    def position_of(self, index: int) -> int:
        """Where in the output a character of its text stands. Text that the output does not hold shifts it a little."""
        for start, end in self.ranges:
            if index < end - start:
                return start + index
            index -= end - start
        return self.end

    def take(self) -> str:
        """What has not been handed out yet."""
        text = "".join(self.fresh)
        self.fresh.clear()
        return self._unmark(text) if self._unmark else text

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
                self.pending.append((_SPACE, start + len(body), text[len(body) :]))
            else:
                self._commit(text[len(body) :], start + len(body))

    def extend(self, text: str) -> None:
        """Adds text that directly follows the field's own, and that a fast path has already handed out."""
        self.parts.append(text)
        self.end += len(text)

    def touch(self) -> None:
        """Notes that a marker stands here."""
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
        self._add(text)
        self.visible = True

    def withdraw(self, text: str) -> None:
        """Takes back the end of what has not been handed out yet."""
        fresh = "".join(self.fresh)
        kept = fresh.removesuffix(text)
        self.parts[len(self.parts) - len(self.fresh) :] = self.fresh[:] = [kept]
        self.end -= len(fresh) - len(kept)

    def finish(self) -> None:
        if not (self.trims and self.touched):
            for kind, start, text in self.pending:
                if kind is _SPACE:
                    self._commit(text, start)
        self.pending.clear()

    def _write_first(self, body: str, start: int) -> None:
        lead = "".join([text for _, _, text in self.pending])
        self.pending.clear()
        text = lead + body
        layout = len(text) - len(text.lstrip())
        if self._keeps_indent:
            layout = text.rfind("\n", 0, layout) + 1 or layout
        self._commit(text[layout:], start - len(lead) + layout)

    def _release(self) -> None:
        for kind, start, text in self.pending:
            if kind is _SPACE:
                self._commit(text, start)
            elif kind is Withheld.STRAY:
                self._commit(text, start)
                if start >= 0:
                    self._problems.append(problems.STRAY_MARKER(position=start))
            elif start >= 0:
                self._add(text)
        self.pending.clear()

    def _commit(self, text: str, start: int) -> None:
        if start < 0:
            self.prefill.append(text[:-start])
            text, start = text[-start:], 0
        if start != self.end:
            self._ranges.append((self._start, self.end))
            self._start = start
        self.end = start + len(text)
        self._add(text)

    def _add(self, text: str) -> None:
        self.parts.append(text)
        self.fresh.append(text)


def split_certain(text: str) -> tuple[str, str]:
    """What a trimming field that withholds nothing hands out of a text, and the rest."""
    body = text.rstrip()
    return body, text[len(body) :]


class Fields:
    """Both fields, and the text state that says which of them is open."""

    __slots__ = ("at_edge", "content", "open", "reasoning", "reasoning_is_over", "state")

    def __init__(self, machine: Machine, problems: list[Problem], *, trims: bool) -> None:
        # Where no marker can follow, there is nothing to withhold whitespace for.
        trims = trims and machine.has_markers
        self.reasoning = Field(problems, trims=trims, keeps_indent=False, unmark=machine.unmark)
        self.content = self.open = Field(problems, trims=trims, keeps_indent=True, unmark=machine.unmark)
        self.state = machine.content
        self.at_edge = True  # only whitespace has come since the last marker
        self.reasoning_is_over = False  # a marker or the request's switch has said so

    def switch(self, state: TextState) -> None:
        """Goes to a state, just after a marker."""
        self.state = state
        self.open = self.reasoning if state.reasoning else self.content
        self.at_edge = True
        self.reasoning.touch()
        self.content.touch()

    @property
    def are_unused(self) -> bool:
        """Whether neither reasoning nor content has come yet."""
        return not (self.reasoning_is_over or self.content.visible)

    @property
    def space_is_markup(self) -> bool:
        """Whether whitespace before the next transition belongs to no field."""
        return self.at_edge and self.state.between_markers

    def edge_transitions(self) -> Transitions:
        if self.content.visible:
            return self.state.transitions[_CONTENT]
        return self.state.transitions[_NO_CONTENT if self.reasoning.visible else _NOTHING]
