"""One turn, from its first delta to its message. `parse()` is this stream, fed once.

The stream owns no rule of reading. It puts the parts together, and passes each delta along them:

    end filter -> buffer -> text reader or call reader -> fields and calls -> Delta
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...message import Delta, Message, Problem, Span, trusted_message
from ...spans import tile
from .. import problems
from ..compile.machine import Machine
from ..compile.patterns import Marker
from .buffer import Buffer
from .call_reader import CallReader
from .calls import Calls
from .delta_caches import DeltaCaches
from .end_filter import EndFilter
from .fields import Fields
from .known_events import EventPaths
from .quotation import HeldCall, QuotingReader
from .unparsed import unparsed_call


class Stream:
    __slots__ = (
        "_ending", "_text_reader", "buffer", "call_reader", "calls", "ended", "fast", "fields", "machine", "problems",
    )  # fmt: skip

    def __init__(self, machine: Machine, tools: Mapping[str, Any] | None, *, trims: bool) -> None:
        self.machine = machine
        self.problems: list[Problem] = []
        self.ended = False  # by an end token
        self.buffer = buffer = Buffer()
        self.fields = fields = Fields(machine, self.problems, trims=trims)
        self.calls = calls = Calls(machine, tools, buffer, self.problems)
        self.call_reader = CallReader(machine, buffer, fields, calls, self.problems)
        self._text_reader = QuotingReader(machine, buffer, fields, calls, self.problems, self.call_reader)
        self._ending = EndFilter(machine.ending)
        self.fast = EventPaths(DeltaCaches.of(machine), buffer, fields, calls, self.call_reader, self._text_reader)

    def prepare(self) -> None:
        """For a stream that will be fed deltas: lets the first take a fast path, unless it has more to hand out."""
        if not (self.fields.reasoning.fresh or self.fields.content.fresh or self.calls.all):
            self.fast.choose()

    def read_events(self, text: str) -> Delta:
        """Reads a delta in which something may happen: what is known of it first, and the rest by the slow path."""
        outcome = self.fast.take_events(text)
        return self.step(outcome) if isinstance(outcome, str) else outcome

    def step(self, text: str) -> Delta:
        """Reads a delta by the slow path."""
        fast, ending, buffer = self.fast, self._ending, self.buffer
        text = ending.feed(fast.hand_over() + text)
        if text and buffer.load(text):
            self._read()
        delta = fast.delta()
        if not ending.holding:
            fast.choose()
        return delta

    def scan(self, text: str) -> None:
        """Runs the readers over text in which an end token is only text."""
        if self.buffer.load(text):
            self._read()

    def scan_prompt(self, tail: str) -> None:
        """Reads what the prompt holds of the turn. A call with which that ends is the caller's own, and counts."""
        self.buffer.length = -len(tail)
        self.scan(tail)
        if self.held:
            self.buffer.load("")
            self._text_reader.release(0)
            self._read()

    def _read(self) -> None:
        buffer, call_reader, text_reader = self.buffer, self.call_reader, self._text_reader
        while True:
            while buffer.index < buffer.end:
                if not (call_reader.read() if call_reader.state else text_reader.read()):
                    break
            if not (buffer.final and (text_reader.give_back() or call_reader.give_back())):
                break
        buffer.unload()

    def finish(self, text: str = "") -> None:
        """Reads the last of the output."""
        buffer, fields = self.buffer, self.fields
        text, end_tokens = self._ending.finish(self.fast.hand_over() + text)
        self.ended = bool(end_tokens)
        # An end token can also be the marker that closes a call, or reasoning.
        may_close = end_tokens and (text or self._text_reader.may_be_in_call)
        if may_close and (closer := _closer_at(end_tokens, self.machine.call_closers)):
            self.scan(text)
            text = closer if self._text_reader.may_be_in_call else ""
            end_tokens = end_tokens[len(text) :]
        buffer.final = True
        if text or buffer.withheld or buffer.checkpoint:
            self.scan(text)
        self.call_reader.finish()
        buffer.length += len(end_tokens)
        paused = self.machine.format.resumes and self.calls.all
        if fields.state.reasoning and not paused and not _closer_at(end_tokens, self.machine.reasoning_closers):
            self.problems.append(problems.UNCLOSED_REASONING())
        fields.reasoning.finish()
        fields.content.finish()
        if self.machine.parses_calls and fields.content.visible:
            code = self._text_reader.code_in(fields.content)
            if problem := unparsed_call(self.machine, self.calls.tools, fields.content, code):
                self.problems.append(problem)
        if self.machine.format.fallback and not fields.content.visible and not self.calls.all:
            fields.content.insert(str(fields.reasoning) if fields.reasoning.visible else "")

    def close_as_ids_say(self, doubtful: str, length: int, *, ended: bool) -> None:
        """After `finish`, adds what only token ids show: `length` characters of end tokens, and that the turn `ended`.

        The output's `doubtful` end may have been a stop string, so it counts only as markup.
        """
        if doubtful and self.fields.open.end == self.buffer.length:
            self.fields.open.withdraw(doubtful)
        self.buffer.length += length
        self.ended = self.ended or ended

    @property
    def held(self) -> HeldCall | None:
        """The call that waits for what follows it, which may show it to be a draft or an example."""
        return self._text_reader.held

    @property
    def in_reasoning(self) -> bool:
        """Whether reasoning would be open if the output ended here."""
        return self.fields.state.reasoning and not _closer_at(self._ending.withheld(), self.machine.reasoning_closers)

    def delta(self) -> Delta:
        """What has not been handed out yet."""
        return self.fast.delta()

    def message(self) -> Message:
        self.fast.commit()
        return trusted_message(
            reasoning=str(self.fields.reasoning),
            content=str(self.fields.content),
            tool_calls=self.calls.results(),
            problems=list(self.problems),
            spans=self._spans(),
            token_spans=[],
            ended=self.ended,
        )

    def _spans(self) -> list[Span]:
        claims = list(self.calls.ranges)
        claims += [(start, end, "reasoning", None) for start, end in self.fields.reasoning.ranges]
        claims += [(start, end, "content", None) for start, end in self.fields.content.ranges]
        return tile(claims, self.buffer.length)


def _closer_at(text: str, closers: list[Marker]) -> str:
    for closer in closers:
        if found := closer.match(text + "\0", 0):
            return found[0]
    return ""
