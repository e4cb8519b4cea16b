"""The one protocol of the readers that turn a value, in whatever notation, into JSON text."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import regex

Mode = Hashable | None
CLOSING_BRACKETS = {"{": "}", "[": "]", "(": ")"}


class ValueReader:
    """Reads one value as it arrives, and appends its JSON to `out`. Every reader can be made from `out` alone."""

    __slots__ = ("depth", "done", "failed", "mends", "out", "valid")
    ends_at_markup: ClassVar[bool] = False  # the value has no end of its own, so its caller looks for one

    def __init__(self, out: list[str]) -> None:
        self.out = out
        self.done = False  # the value has ended by itself
        self.failed = False  # the text at the position cannot go on with the value
        self.valid = True  # False for a fault that does not stop the reading
        self.mends: tuple[str, ...] = ()  # each kind of slip that it has undone, as a phrase: "a trailing comma"
        self.depth = 0  # of the brackets that are open

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        """Consumes some of `text[position:end]`, and returns where it stopped.

        It stays put where it has `failed`, or needs more text. With `final`, no more will come.
        """
        raise NotImplementedError

    def may_end_at(self, text: str, position: int) -> bool:
        """Whether the format's markup could end the value here, before the value has ended by itself."""
        return False

    def encloses(self, character: str) -> bool:
        """Whether a bracket is open, so that this punctuation would be the value's and not the format's."""
        return self.depth > 0

    @property
    def awaited(self) -> str:
        """Once it has failed, the closers of the brackets that are open, outermost first."""
        return ""

    def flush(self) -> None:
        """Writes what it has consumed and withheld, when markup or the end of the output interrupts the value."""

    @property
    def mode(self) -> Mode:
        """All of the state that decides what plain text becomes, or None where no small value can say that.

        The fast paths set it on a fresh reader, run that on a delta, and remember the result.
        """
        return None

    @mode.setter
    def mode(self, mode: Any) -> None:
        raise NotImplementedError

    @property
    def silent_length(self) -> int | None:
        """For a reader with no mode that markup ends: how many more characters it is sure to write nothing for."""
        return None

    def is_plain(self, text: str) -> bool:
        """Whether the mode alone decides what this text becomes."""
        return True

    def read(self, text: str, *, final: bool) -> int:
        """Steps through a text as far as it can, and returns where it stopped."""
        position = 0
        while position < len(text) and not self.done:
            stop = self.step(text, position, len(text), final=final)
            if stop == position:
                break
            position = stop
        return position

    def mend(self, slip: str) -> None:
        if slip not in self.mends:
            self.mends += (slip,)

    def fail(self, position: int) -> int:
        self.failed = True
        return position


def is_begun(literal: str, text: str, position: int, end: int) -> bool:
    """Whether `text[position:end]` is the start of a literal, and not all of it."""
    return end - position < len(literal) and literal.startswith(text[position:end])


def may_become(pattern: str, text: str, position: int, end: int) -> bool:
    """Whether `text[position:end]` is the start of a match, and not yet a whole one."""
    found = partial_pattern(pattern).match(text, position, end, partial=True)
    return found is not None and found.partial


@functools.cache
def partial_pattern(pattern: str) -> regex.Pattern[str]:
    import regex  # most outputs never need it, and it is slow to import

    return regex.compile(pattern)
