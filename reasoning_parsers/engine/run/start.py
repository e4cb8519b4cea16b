"""Where a turn starts (rules 7 and 8). The tail of the prompt is read by the same stream as the output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...grammar.expressions import written
from ...grammar.format import Block, Format
from ..compile.end_tokens import visible_end
from ..compile.machine import Machine
from ..compile.reasoning import default_thought
from ..shared import Shared
from .stream import Stream

_MARKER_WINDOW = 1024  # of the prompt's end, in which its last reasoning marker is looked for


@dataclass(frozen=True)
class TurnStart(Shared):
    """Where the prompt, the request's switch and the family's default leave a turn, before the model writes."""

    format: Format  # as the stream reads it
    reads_calls: bool
    prompt_tail: str | None  # what the prompt holds of the turn: "" after a bare header, None where it does not say
    thought: Block | None  # the block of reasoning that is open
    reasoning_is_over: bool  # a marker or the switch has said so
    has_content: bool  # the prompt has begun the answer's text, or there is a prefix
    in_message: bool  # a message, or a call's wrapper, is open, and it is not reasoning
    content_prefix: str  # what the parser puts before the content, under %unsplit
    pending: str  # the end of the prompt, where that may be the start of a marker

    @classmethod
    def of(cls, stream: Stream, prompt_tail: str | None) -> TurnStart:
        machine, fields = stream.machine, stream.fields
        otherwise = default_thought(machine.format) if fields.state.reasoning else None  # in a verbatim span
        return cls(
            format=machine.format,
            reads_calls=machine.parses_calls,
            prompt_tail=prompt_tail,
            thought=next((block for block, state in machine.thoughts.items() if state is fields.state), otherwise),
            reasoning_is_over=fields.reasoning_is_over,
            has_content=fields.content.visible,
            in_message=not fields.state.reasoning and fields.state is not machine.content,
            content_prefix=str(fields.content),
            pending="".join(stream.buffer.withheld),
        )

    @property
    def in_answer(self) -> bool:
        """Whether the prompt has opened the answer, so that the model writes no opener for it."""
        if self.thought:
            return False
        if self.format.in_messages:
            return self.in_message
        openers = (written(block.opener).strip() for block in self.format.canonical.answers)
        return self.has_content or any(opener in (self.prompt_tail or "") for opener in openers)


def last_header(machine: Machine, text: str, before: int) -> tuple[int, int] | None:
    """The start and end of the last header that begins before a position."""
    best = None
    for literal in machine.header_literals:
        start = text.rfind(literal, best[0] if best else 0, before + len(literal) - 1)
        while start >= 0 and machine.header:
            if found := machine.header.match(text, start):
                best = start, found.end()
                break
            start = text.rfind(literal, 0, start + len(literal) - 1)
            if best and start < best[0]:
                break
    return best


def turn_so_far(machine: Machine, prompt: str) -> str | None:
    """What the prompt holds of this turn: "" after a bare header, None where it does not say."""
    if machine.written_header and prompt.endswith(machine.written_header):  # as nearly every prompt does
        return ""
    header = last_header(machine, prompt, len(prompt))
    tail = prompt[header[1] :] if header else ""
    if header and not (tail and machine.ending.anywhere.search(tail)):  # else that header began an earlier turn
        return "" if tail.isspace() else tail
    end = visible_end(prompt, len(prompt))
    found = machine.last_reasoning_marker.search(prompt, max(0, end - _MARKER_WINDOW), end)
    return prompt[found.start() :] if found else None


def open_stream(
    machine: Machine,
    tools: Mapping[str, Any] | None,
    tail: str | None,
    *,
    switched: bool | None,
    trims: bool,
    kind: type[Stream] = Stream,
) -> Stream:
    """A stream that has read the `tail` of the prompt. Where there is none, the switch and the default decide."""
    stream = kind(machine, tools, trims=trims)
    fields = stream.fields
    inside = machine.format.start.is_inside(has_header=tail is not None)
    if machine.format.notation.bare_direct:  # the whitespace that begins an answer is markup
        fields.content.touch()
    if tail:
        stream.scan_prompt(tail)
        if (
            machine.in_messages
            and fields.state is machine.content
            and not (stream.buffer.withheld or stream.call_reader.state)
        ):
            return kind(machine, tools, trims=trims)
        stream.problems.clear()
        stream.calls.all[:] = [call for call in stream.calls.all if call is stream.calls.open]
        inside = False
    elif switched is not None:
        inside = switched and (inside or tail is None)
        fields.reasoning_is_over = not switched
    if inside and (thought := default_thought(machine.format)):
        fields.switch(machine.thoughts[thought])
    if machine.prefix and (inside or (tail or "").strip() == machine.prefix):
        fields.content.insert(machine.unmark(machine.prefix) if machine.unmark else machine.prefix)
    return stream
