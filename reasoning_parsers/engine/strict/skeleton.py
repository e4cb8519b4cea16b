"""An output with its fields, words and values masked. A mask keeps every length and position."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...grammar.expressions import CAPTURED, FIELDS, VALUES
from ..compile.states import CallState, Reading
from ..run.calls import CallBuilder

CALL_AS_TEXT = "CALL_AS_TEXT"  # content that holds a call which a later stage reads
_HOLES = [*sorted(FIELDS | CAPTURED | VALUES), "ARGS", CALL_AS_TEXT]
# Control characters that are no whitespace: no word of a format holds one.
MASKS = dict(zip(_HOLES, map(chr, range(0x0E, 0x1C)), strict=False))
_VALUE_READINGS = (Reading.VALUE, Reading.ELEMENT, Reading.JSON, Reading.WRAPPED, Reading.LITERAL)


class Filling(NamedTuple):
    """What the model wrote for a hole of the grammar: `output[start:end]`."""

    start: int
    end: int
    hole: str


def fillings_of(call: CallBuilder) -> Iterator[Filling]:
    """The words and values of a call, in order."""
    ends = [taken.start for taken in call.taken[1:]] + [call.ends_at]
    for taken, value_end in zip(call.taken, ends, strict=True):
        for hole, (start, end) in taken.words.items():
            if hole in CAPTURED:
                yield Filling(max(start, taken.start), end, hole)
        if isinstance(taken.target, CallState) and taken.target.reading in _VALUE_READINGS:
            yield Filling(taken.end, value_end, taken.target.hole or "VALUE")


class Transcript:
    """The text of a turn, by the engine's positions: those of the prompt are below zero."""

    def __init__(self, prompt_tail: str, output: str) -> None:
        self._text = prompt_tail + output
        self._offset = len(prompt_tail)
        self.end = len(output)

    def between(self, start: int, end: int) -> str:
        return self._text[start + self._offset : end + self._offset]

    def skeleton(self, fillings: list[Filling], start: int) -> str:
        """The text from `start` on, with each of the `fillings` masked."""
        parts, position = [], start
        for filling in sorted(fillings):
            first = max(filling.start, position)
            # Whitespace at the end stays, since the marker after it may have to begin a line.
            if length := len(self.between(first, min(filling.end, self.end)).rstrip()):
                parts += [self.between(position, first), MASKS[filling.hole] * length]
                position = first + length
        return "".join([*parts, self.between(position, self.end)])
