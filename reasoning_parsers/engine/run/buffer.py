"""The text that the readers work on: what was withheld, and then the new delta.

`text` has one character of context before `index` and one NUL at `end` (compile/patterns.py). A reader consumes by
moving `index` on. What no reader has consumed when one of them waits is withheld, and comes first the next time:

    load("a </th")    text = "\\na </th\\0"    the readers stop at "<"    withheld = ["</th"]
    load("ink>")      text = " </think>\\0"

A reader that may have to go back sets the *checkpoint*. The buffer then keeps all that is consumed, until the reader
rewinds or lets it go. There is one checkpoint at a time, and whoever rewinds must see to it that no text is read
more than a bounded number of times.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..compile.states import Transitions

_LONG_WITHHELD = 64
_LONG_WORD = 1024  # longer than any name or key
_is_blank = re.compile(r"\s*\0\Z").match


@dataclass(slots=True)
class Checkpoint:
    position: int  # in the output
    context: str  # the character before it
    consumed: list[str] = field(default_factory=list)  # from earlier deltas


class Buffer:
    __slots__ = ("awaited", "base", "checkpoint", "context", "end", "final", "index", "length", "text", "withheld")

    def __init__(self) -> None:
        self.text = ""
        self.index = self.end = 0
        self.base = 0  # the position of text[0] in the output. The prompt's positions are below zero.
        self.length = 0  # of the output so far
        self.final = False  # no more output will come
        self.withheld: list[str] = []
        self.context = "\n"  # the character before what is withheld
        self.awaited: Transitions | None = None  # where what is withheld is the start of one of these
        self.checkpoint: Checkpoint | None = None

    @property
    def position(self) -> int:
        return self.base + self.index

    def is_blank(self) -> bool:
        """Whether only whitespace is left to read."""
        return _is_blank(self.text, self.index) is not None

    def load(self, text: str) -> bool:
        """Adds a delta. False where reading it could settle nothing."""
        self.length += len(text)
        if withheld := self.withheld:
            if len(withheld[0]) > _LONG_WITHHELD and not self.final and self._only_prolongs(text):
                withheld.append(text)  # reading a flood again with each delta would be quadratic
                return False
            text = "".join(withheld) + text
            withheld.clear()
        self.text = f"{self.context}{text}\0"
        self.index, self.end = 1, len(text) + 1
        self.base = self.length - self.end
        self.awaited = None
        return True

    def _only_prolongs(self, text: str) -> bool:
        """Whether it is more of the whitespace that is withheld, or a little more of a very long number or word."""
        withheld = self.withheld
        if text.isspace():
            return withheld[-1][-1].isspace()
        length = len(withheld[0])
        return text.isalnum() and withheld[-1][-1].isalnum() and length > _LONG_WORD and len(withheld) < length // 16

    def unload(self) -> None:
        """Withholds what the readers have left."""
        text, index = self.text, self.index
        if index < self.end:
            self.withheld.append(text[index:-1])
        if checkpoint := self.checkpoint:
            checkpoint.consumed.append(text[max(1, checkpoint.position - self.base) : index])
        self.context = text[index - 1]
        self.text = ""

    def skip(self, text: str) -> None:
        """Counts text that a fast path has dealt with."""
        self.length += len(text)
        self.context = text[-1]

    def set_checkpoint(self, index: int) -> None:
        self.checkpoint = Checkpoint(self.base + index, self.text[index - 1])

    def rewind(self) -> None:
        """Goes back to the checkpoint, and lets it go. This may replace `text`."""
        checkpoint, self.checkpoint = self.checkpoint, None
        assert checkpoint
        if checkpoint.position <= self.base:
            self.text = f"{checkpoint.context}{''.join(checkpoint.consumed)}{self.text[1:]}"
            self.end = len(self.text) - 1
            self.base = checkpoint.position - 1
        self.index = checkpoint.position - self.base
