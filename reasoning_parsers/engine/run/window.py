"""Looking ahead without consuming, in a way that cannot depend on where the output was cut.

A question to a `Window` has the answer that it would have on the whole output, or raises `Undecided`. Whoever catches
that waits, and asks again when more has come. So code that looks ahead reads as if it had the whole text.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import limits
from ..compile.patterns import Pattern
from ..compile.states import Transition, Transitions
from .buffer import Buffer

_SPACE = re.compile(r"\s*")


class Undecided(Exception):
    """The answer depends on output that has yet to come."""


class Found(NamedTuple):
    transition: Transition
    match: re.Match[str] | None  # for the words that it has captured
    stop: int


@dataclass(slots=True)
class Window:
    """`text[start:end]`, laid out as the buffer is: a character of context before it, and a NUL after it."""

    text: str
    start: int
    end: int
    may_grow: bool
    ends_output: bool

    @classmethod
    def of(cls, buffer: Buffer) -> Window:
        return cls(buffer.text, buffer.index, buffer.end, not buffer.final, buffer.final)

    def limited(self) -> Window:
        """A copy that is short enough to edit. What would need to see beyond it does not match."""
        stop = min(self.end, self.start + limits.REPAIR_LOOKAHEAD)
        is_short = stop - self.start < limits.REPAIR_LOOKAHEAD
        text = f"{self.text[self.start - 1 : stop]}\0"
        return Window(text, 1, len(text) - 1, self.may_grow and is_short, self.ends_output and is_short)

    def edited(self, start: int, stop: int, new: str) -> Window:
        text = self.text[:start] + new + self.text[stop:]
        return Window(text, self.start, len(text) - 1, self.may_grow, self.ends_output)

    def wait(self) -> None:
        """For a question whose answer has reached the end of the window."""
        if self.may_grow:
            raise Undecided

    def run(self, pattern: re.Pattern[str], index: int) -> str:
        """What a pattern takes at `index`. It must take every start of what it takes, as `<?\\w*>?` does."""
        found: Any = pattern.match(self.text, index, self.end)
        if found.end() == self.end:
            self.wait()
        return str(found[0])

    def skip_space(self, index: int) -> int:
        return index + len(self.run(_SPACE, index))

    def is_output_end(self, index: int) -> bool:
        return self.skip_space(index) == self.end and self.ends_output

    def startswith(self, text: str, index: int) -> bool:
        if self.end - index < len(text) and text.startswith(self.text[index : self.end]):
            self.wait()
        return self.text.startswith(text, index, self.end)

    def match(self, pattern: Pattern | None, index: int) -> int | None:
        """Where markup that stands at `index` ends."""
        found = pattern and pattern.live(self.text, index)
        if pattern and found and found.end() > self.end:
            self.wait()
            found = pattern.whole(self.text, index) if self.ends_output else None
        return found.end() if found else None

    def transition(self, transitions: Transitions, index: int) -> Found | None:
        found: Any = transitions.match(self.text, index)
        if found and found.end(found.lastgroup) > self.end:
            self.wait()
            found = transitions.match_whole(self.text, index) if self.ends_output else None
        return Found(transitions.by_group[found.lastgroup], found, found.end(found.lastgroup)) if found else None

    def is_cut_short(self, transitions: Transitions) -> bool:
        """Whether the output ends within a transition that begins at the window's start."""
        found: Any = self.ends_output and transitions.match(self.text, self.start)
        return bool(found) and found.end(found.lastgroup) > self.end

    def viable_end(self, transitions: Transitions) -> int:
        """How far the text can still be the start of a transition. The first wrong character stands there."""
        low, high = self.start, self.end
        while low < high:
            middle = (low + high + 1) // 2
            found: Any = transitions.match(f"{self.text[:middle]}\0", self.start)
            if found and found.end(found.lastgroup) > middle:
                low = middle
            else:
                high = middle - 1
        return low
