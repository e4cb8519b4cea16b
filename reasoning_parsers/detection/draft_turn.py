"""Infers all of a format but its calls: the header, the end, the markers of reasoning and of an answer, the start.

The header is what the generation prompt and an earlier turn have in common. The other markers are what stands around
the known texts. In `<bot><t>` REASONING `</t><a>` ANSWER `</a><end>`, the first marker after the reasoning closes it,
and the rest opens the answer.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import Any

from .pieces import TAG, first_marker, last_marker, shared_end, shared_start
from .probes import (
    A_CALL,
    AN_ANSWER,
    ANSWER,
    REASONED_ANSWER,
    REASONED_CALL,
    REASONING,
    TEXT_AND_CALL,
    TWO_CALLS,
    Observed,
    Probe,
)


@dataclass
class Markers:
    """What stands before and after a text, with layout."""

    opener: str = ""
    closer: str = ""

    def without_empty_block(self, text: str) -> str:
        """Text that begins with the block and nothing in it, or with its closer alone, less that."""
        if not self.closer.strip():
            return text
        opener, closer = re.escape(self.opener.strip()), re.escape(self.closer.strip())
        found = re.match(rf"\s*(?:{opener})?\s*{closer}", text)
        layout = self.closer[len(self.closer.rstrip()) :]
        return text[found.end() :].removeprefix(layout) if found else text


@dataclass
class TurnOutline:
    """The markers of a turn. One that was not seen is empty."""

    header: str
    end: str = ""
    thought: Markers = field(default_factory=Markers)
    answer: Markers = field(default_factory=Markers)
    in_messages: bool = False  # each block is a message, with a header of its own
    reasoning_was_written: bool = False

    def text_of(self, probe: Probe) -> str:
        """A probe from the header on, whatever the generation prompt holds of it."""
        _, found, opening = probe.prompt.rpartition(self.header.rstrip()) if self.header.strip() else ("", "", "")
        layout = self.header[len(self.header.rstrip()) :]
        return (opening + probe.output).removeprefix(layout) if found else probe.output

    def calls_of(self, probe: Probe) -> str:
        """A probe of calls alone, less the empty blocks that stand before them."""
        text = self.text_of(probe)
        for block in (self.thought, self.answer):
            text = block.without_empty_block(text)
            if self.in_messages:
                text = text.removeprefix(self.header)
        return text


def outline_turn(seen: Observed) -> TurnOutline:
    """The markers that the probes and the generation prompts show."""
    turn = TurnOutline(_header(seen))
    if probe := seen.probe(REASONED_ANSWER) or seen.probe(REASONED_CALL):
        _read_thought(turn, probe)
    else:
        _guess_thought(turn, seen)
    if probe := seen.probe(REASONED_ANSWER) or seen.probe(AN_ANSWER):
        _read_answer(turn, probe, seen)
    return turn


def _header(seen: Observed) -> str:
    """What all generation prompts and turns have in common after the user's message, less that message's own end."""
    prompts = [end for _, end in seen.prompt_ends]
    answer = seen.probe(AN_ANSWER)
    if answer and answer.continues:
        prompts[0] = answer.prompt  # it is free of what the template appends to every chat
    reasoned = (probe for probe in seen.probes if probe.message.reasoning)
    leads = [*prompts, seen.earlier_lead, *((p.prompt + p.output).partition(REASONING)[0] for p in reasoned)]
    shared = functools.reduce(shared_start, (lead for lead in leads if lead[:1] == prompts[0][:1]))
    if shared.startswith(seen.question_end) and shared.removeprefix(seen.question_end).strip():
        return shared.removeprefix(seen.question_end).lstrip()
    # The template writes the header unasked, so the end of the user's turn stands before it, if there is one.
    ending = answer.ending.strip() if answer else ""
    return shared.strip(" \n").removeprefix(ending).lstrip() + shared[len(shared.rstrip()) :]


def _read_thought(turn: TurnOutline, probe: Probe) -> None:
    """Sets the markers of reasoning in `turn`, from what stands around the reasoning of a `probe`."""
    opener, _, after = turn.text_of(probe).partition(REASONING)
    # What every turn has of the opener was taken for a part of the header.
    if not opener.strip() or (re.match(r"\w+", opener) and last_marker(opener) and last_marker(turn.header)):
        taken = last_marker(turn.header)
        turn.header, opener = turn.header.removesuffix(taken), taken + opener
    between = after.partition(ANSWER)[0]
    before_header, header, _ = between.partition(turn.header) if turn.header else ("", "", "")
    turn.in_messages = bool(header and before_header.strip() and probe.message.content)
    if turn.in_messages:
        closer = before_header
    elif probe.message.content and not TAG.match(between.lstrip()):
        closer = between  # words, such as a heading
    else:
        closer = first_marker(between)
    if opener.strip() and closer.strip():
        turn.thought, turn.reasoning_was_written = Markers(opener, closer), True


def _guess_thought(turn: TurnOutline, seen: Observed) -> None:
    """From a tag that only some generation prompts have, or a closer at which history is cut."""
    header = turn.header.strip()
    openings = (end.rpartition(header)[2] for _, end in seen.prompt_ends if header and header in end)
    opening = max((opening.strip() for opening in openings if TAG.match(opening.strip())), key=len, default="")
    tags = TAG.findall(opening) or list(seen.dropped)[:1]
    if len(tags) > 1:  # an empty block
        turn.thought = Markers(opening.partition(tags[1])[0].strip(), tags[1])
    elif tags:
        opener = tags[0].replace("/", "", 1)
        turn.thought = Markers(opener, _closing_tag(opener))
    for marker in filter(None, (turn.thought.opener, turn.thought.closer)):
        turn.header = turn.header.partition(marker)[0]


def _closing_tag(opener: str) -> str:
    """`</a>` for `<a>`."""
    return re.sub(r"^\W*", r"\g<0>/", opener)


def _read_answer(turn: TurnOutline, probe: Probe, seen: Observed) -> None:
    """Sets the markers of the answer and the end token in `turn`, from what stands around the answer of a `probe`."""
    lead, _, ending = turn.text_of(probe).partition(ANSWER)
    opener = turn.thought.without_empty_block(lead.replace(REASONING, ""))
    if opener.strip() == turn.thought.opener.strip():
        opener = ""
    turn.in_messages = turn.in_messages or (bool(opener.strip()) and _has_header_before_call(turn, seen))
    if turn.in_messages:
        opener = opener.removeprefix(turn.header)
    turn.end = ending.strip()
    if not opener.strip() or (probe.message.reasoning and not turn.reasoning_was_written):
        turn.in_messages = False
        return
    closer, call = first_marker(ending), seen.probe(A_CALL)
    ends_calls_too = call and shared_end(call.output.strip(), turn.end) == turn.end
    if ends_calls_too and not turn.in_messages and closer == ending:
        turn.answer = Markers(opener)
        return
    turn.answer = Markers(opener, closer)
    # The last message may have a closer of its own, which then ends the turn too.
    ends_turn = (turn.in_messages or not call) and closer.strip() != turn.thought.closer.strip()
    turn.end = ending.removeprefix(closer).strip() or (turn.end if ends_turn else "")


def _has_header_before_call(turn: TurnOutline, seen: Observed) -> bool:
    probes = filter(None, map(seen.probe, (TEXT_AND_CALL, TWO_CALLS)))
    return bool(turn.header) and any(turn.header in turn.text_of(probe).lstrip()[1:] for probe in probes)


def start_settings(turn: TurnOutline, seen: Observed) -> list[str]:
    """`%starts` and `%switch`, as the ends of the generation prompts show them."""
    (default_kwargs, default), *others = seen.prompt_ends

    def is_open(end: str) -> bool:
        return end.rstrip().endswith(turn.thought.opener.strip())

    def is_closed(end: str) -> bool:
        return end.rstrip().endswith(turn.thought.closer.strip())

    ends: dict[tuple[str, Any], str] = {
        (key, value): end
        for kwargs, end in others
        for key, value in kwargs.items()
        if isinstance(value, bool) and value is not default_kwargs.get(key)
    }
    switches = [
        key
        for key in dict.fromkeys(key for key, _ in ends)
        for on, off in [(ends.get((key, True), default), ends.get((key, False), default))]
        if (is_open(on) and not is_open(off)) or (is_closed(off) and not is_closed(on))
    ]
    starts = ["%starts inside"] if is_open(default) else []
    return [*starts, f"%switch {' '.join(switches)}"] if switches else starts
