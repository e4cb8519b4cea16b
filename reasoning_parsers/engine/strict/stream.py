"""The stream of a strict parser. It reads as any other does, and judges the turn when that has ended."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import InvalidRequestError
from ...message import Delta, Problem
from ...schema.validation import ArgumentValidator, validator_of, violations
from .. import problems
from ..compile.machine import Machine
from ..run.start import TurnStart
from ..run.stream import Stream
from . import masked
from .skeleton import CALL_AS_TEXT, Filling, Transcript, fillings_of
from .turns import automaton_for

_SHOWN = 24  # characters of the output, in a problem's text
_CUT_OFF = (problems.UNCLOSED_REASONING.code, problems.CUT_IN_ARGUMENTS.code)


@dataclass(frozen=True)
class Demands:
    """What a request asks of a turn's calls.

    Attributes:
        validators: That of each offered tool, by its name.
        needs_call: Whether `tool_choice` demands a call.
        name: The tool that it demands, where not just any will do.
    """

    validators: Mapping[str, ArgumentValidator]
    needs_call: bool
    name: str | None

    @classmethod
    def of(cls, schemas: Mapping[str, Any] | None, mode: str, demanded: str | None) -> Demands:
        """From the tools' `schemas`, and what `read_tool_choice` gives. A broken schema is the request's error."""
        validators = {}
        for name, schema in (schemas or {}).items():
            try:
                validators[name] = validator_of(schema)
            except ValueError as error:
                raise InvalidRequestError(f"the schema of the tool {name!r} is broken: {error}", "tools") from None
        return cls(validators, mode == "required", demanded)


class StrictStream(Stream):
    """It can judge once `begin` has been called, after the prompt is read."""

    __slots__ = ("_demands", "_first_position", "_output", "_start")

    def __init__(self, machine: Machine, tools: Mapping[str, Any] | None, *, trims: bool) -> None:
        super().__init__(machine, tools, trims=trims)
        self.calls.keeps_transitions = True
        self._output: list[str] = []

    def begin(self, prompt_tail: str | None, demands: Demands) -> None:
        self._start = TurnStart.of(self, prompt_tail)
        self._demands = demands
        # The prompt is not judged, but for a call or a marker that the model has to finish.
        call = self.calls.open
        self._first_position = call.taken[0].start if call else -len(self._start.pending)

    def prepare(self) -> None:
        """No fast path, since every delta must come through `step`."""

    def step(self, text: str) -> Delta:
        self._output.append(text)
        delta = super().step(text)
        self.fast.hand_over()  # so that the next delta comes through here too
        return delta

    def finish(self, text: str = "") -> None:
        self._output.append(text)
        super().finish(text)
        output = "".join(self._output)
        turn = output[: self.machine.ending.run_start(output, len(output))]
        transcript = Transcript(self._start.prompt_tail or "", turn)
        self.problems += [*self._off_format(transcript), *self._unmet_demands()]

    def _off_format(self, transcript: Transcript) -> Iterator[Problem]:
        calls = self.calls.all
        fields = list(self._field_fillings(transcript))
        in_calls = [list(fillings_of(call)) for call in calls]
        is_cut_off = any(problem.code in _CUT_OFF for problem in self.problems)
        content_starts = [filling.start for filling in fields if filling.hole != "REASONING"]
        content_starts += [call.taken[0].start for call in calls]

        # Nothing was tolerated in a call that is incomplete, and it has its problem.
        if all(call.complete for call in calls):
            fillings = fields + [filling for part in in_calls for filling in part]
            content_start = min(content_starts, default=transcript.end)
            yield from self._departure(transcript, fillings, content_start, is_cut_off=is_cut_off)
        yield from self._markers_in_fields(has_call_as_text=any(part.hole == CALL_AS_TEXT for part in fields))
        for index, call in enumerate(calls):
            if call.complete:
                yield from masked.call_problems(self.machine, transcript, call, index, in_calls[index])
        if not (content_starts or is_cut_off or "".join(self.fields.content.prefill).strip()):
            yield problems.EMPTY_TURN()

    def _field_fillings(self, transcript: Transcript) -> Iterator[Filling]:
        """Whitespace alone is layout, though a field may keep it."""
        for hole, field in (("REASONING", self.fields.reasoning), ("CONTENT", self.fields.content)):
            for start, end in field.ranges:
                text = transcript.between(start, end)
                if text.strip():
                    yield Filling(start, end, CALL_AS_TEXT if hole == "CONTENT" and self._holds_call(text) else hole)

    def _holds_call(self, content: str) -> bool:
        return not self.machine.parses_calls and bool(masked.call_markers(self.machine).search(content))

    def _departure(
        self, transcript: Transcript, fillings: list[Filling], content_start: int, *, is_cut_off: bool
    ) -> Iterator[Problem]:
        first = self._first_position
        skeleton = transcript.skeleton(fillings, first)
        departure = automaton_for(self.machine, self._start).departure(skeleton, content_start - first)
        if departure is None:
            if self.machine.in_messages and (found := self.machine.ending.anywhere.search(skeleton)):
                yield problems.TEXT_AFTER_END(first + found.start())  # there an end token can close a message
            return
        position = first + departure.position
        expected = " or ".join(repr(self._plain(marker)) for marker in departure.expected)
        hint = f", where the format has {expected}" if expected else ""
        if position < transcript.end:
            found_text = self._plain(transcript.between(position, position + _SHOWN))
            yield problems.UNEXPECTED_MARKUP(position, self._call_at(position), found=found_text, hint=hint)
        elif not is_cut_off:
            yield problems.EARLY_END(position, self._call_at(position), hint=hint)

    def _call_at(self, position: int) -> int | None:
        """The index of the call in whose markup a position stands, or straight after it."""
        if not any(start < position <= end for start, end, *_ in self.calls.ranges):
            return None
        return max((n for n, call in enumerate(self.calls.all) if call.taken[0].start < position), default=None)

    def _markers_in_fields(self, *, has_call_as_text: bool) -> Iterator[Problem]:
        """The first in each field. A marker in code is a quotation (rule 29)."""
        machine, fields = self.machine, self.fields
        # The message of a call that is passed on as text has its header and its end token.
        skips_content = has_call_as_text and machine.in_messages
        for field in [fields.reasoning] if skips_content else [fields.reasoning, fields.content]:
            prose = self._text_reader.code_in(field).prose()
            found: re.Match[str] | None
            if found := machine.ending.anywhere.search(prose):
                yield problems.TEXT_AFTER_END(field.position_of(found.start()))
            elif found := masked.stray_markers(machine).search(prose):
                yield problems.MARKER_IN_TEXT(field.position_of(found.start()), marker=self._plain(found[1]))

    def _unmet_demands(self) -> Iterator[Problem]:
        demands, calls = self._demands, self.calls.all
        checked = {n: call for n, call in enumerate(calls) if call.complete and call.name in demands.validators}
        faults = violations((demands.validators[call.name], str(call)) for call in checked.values())
        for (index, call), fault in zip(checked.items(), faults, strict=True):
            if fault:
                yield problems.SCHEMA_VIOLATION(call.taken[0].start, index, name=call.name, fault=fault)
        has_call = any(demands.name in (None, call.name) for call in calls)
        if demands.needs_call and self.machine.format.parses_calls and not has_call:
            yield problems.MISSING_CALL(tool=repr(demands.name) if demands.name else "a tool")

    def _plain(self, text: str) -> str:
        return self.machine.unmark(text) if self.machine.unmark else text
