"""One turn, from its first delta to its message. `parse()` is this stream, fed once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...message import Delta, Message, Span, SpanKind, ToolCallDelta
from ..compile.machine import Machine
from ..compile.patterns import Marker
from ..compile.states import Transitions
from . import fast_paths as fast_paths
from .call_stream import CallStream
from .end_tokens import EndFilter


class Stream(CallStream):
    __slots__ = ("_calls_sent", "before_deferred", "deferred", "ending", "exits", "fast_path", "run", "verdicts")
    exits: Transitions
    verdicts: fast_paths.DeltaCache

    def __init__(self, machine: Machine, trims: bool, tools: Mapping[str, Any] | None) -> None:
        CallStream.__init__(self, machine, trims, tools)
        self.ending = EndFilter(machine.ending)
        self.fast_path: Callable[[Stream, str], Delta] = Stream.step
        self.deferred = self.before_deferred = (
            ""  # what a fast_path has put off, and what the machine withholds before it
        )
        self.run: list[str] = []
        self._calls_sent = 0

    def step(self, text: str) -> Delta:
        """Reads any delta. `fast_path` does the same, and is quicker while nothing happens."""
        if self.run:
            self.settle()
        text, self.deferred = self.deferred + text, ""
        if self.ending.holding or self.ending.alarm(text):
            text = self.ending.feed(text)
        if text:
            self.scan(text)
        self.fast_path = fast_paths.choose(self) or Stream.step
        return self.delta()

    def settle(self) -> None:
        """Enters the run of text that a fast_path has handed out into its field."""
        if self.run:
            self.last = text = "".join(self.run)
            self.run.clear()
            self.field.parts.append(text)
            self.field.end = self.position = self.position + len(text)

    def finish(self, text: str = "") -> None:
        self.settle()
        text, end_tokens = self.ending.finish(self.deferred + text)
        # An end token can also be the marker that closes a call, or reasoning.
        may_close = end_tokens and (text or self.state or self.held or self.place.echo)
        if closer := may_close and _closer_at(end_tokens, self.machine.call_closers):
            self.scan(text)
            text = closer if self.state or self.held or self.place.echo else ""
            end_tokens = end_tokens[len(text) :]
        self.final = True
        if text or self.held or self.trial:
            self.scan(text)
        self.end_calls()
        self.position += len(end_tokens)
        paused = self.machine.format.resumes and self.calls
        if self.place.reasoning and not paused and not _closer_at(end_tokens, self.machine.reasoning_closers):
            self.report("unclosed_reasoning", "The output ends inside reasoning.")
        self.reasoning.finish()
        self.content.finish()
        if self.machine.format.fallback and not self.content.visible and not self.calls:
            self.content.insert(str(self.reasoning) if self.reasoning.visible else "")

    @property
    def in_reasoning(self) -> bool:
        """Whether reasoning would be open if the output ended here."""
        return self.place.reasoning and not _closer_at(self.ending.withheld(), self.machine.reasoning_closers)

    def delta(self) -> Delta:
        delta = fast_paths.blank_delta()
        delta.reasoning = self.reasoning.take() if self.reasoning.fresh else ""
        delta.content = self.content.take() if self.content.fresh else ""
        delta.tool_calls = self._call_deltas() if self._calls_sent < len(self.calls) else ()
        return delta

    def _call_deltas(self) -> tuple[ToolCallDelta, ...]:
        deltas = []
        for call in self.calls[self._calls_sent :]:
            if call.index is not None:
                if call.fresh and (arguments := call.take()):
                    deltas.append(ToolCallDelta(call.index, arguments))
            elif call.id:
                call.index = self._calls_sent
                deltas.append(ToolCallDelta(call.index, call.take() if call.fresh else "", call.id, call.name))
            if call is not self.call:
                self._calls_sent += 1
        return tuple(deltas)

    def message(self) -> Message:
        self.settle()
        return Message.model_construct(
            reasoning=str(self.reasoning),
            content=str(self.content),
            tool_calls=[call.result() for call in self.calls if call.id],
            problems=list(self.problems),
            spans=self._spans(),
        )

    def _spans(self) -> list[Span]:
        """Whatever no field or call has claimed is markup."""
        claims: list[tuple[int, int, SpanKind]] = [(max(a, 0), b, "tool_call") for a, b in self.call_ranges]
        claims += [(a, b, "reasoning") for a, b in (*self.reasoning.ranges, (self.reasoning.start, self.reasoning.end))]
        claims += [(a, b, "content") for a, b in (*self.content.ranges, (self.content.start, self.content.end))]
        spans: list[Span] = []
        position = 0
        for start, end, kind in sorted(claims):
            if end <= start:
                continue
            if start > position:
                spans.append(Span(position, start, "markup"))
            if spans and spans[-1].kind == kind:
                spans[-1].end = end
            else:
                spans.append(Span(start, end, kind))
            position = end
        if position < self.position:
            spans.append(Span(position, self.position, "markup"))
        return spans


def _closer_at(text: str, closers: list[Marker]) -> str:
    for closer in closers:
        if found := closer.match(text + "\0", 0):
            return found[0]
    return ""
