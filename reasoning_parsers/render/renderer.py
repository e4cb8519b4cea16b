"""Writes a message as the model would. No text is returned until the parser has read it back as that message."""

from __future__ import annotations

import contextlib
import itertools
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from ..engine.request import RequestFormat
from ..engine.run.calls import fresh_id
from ..grammar.alternatives import as_written, markers, must_come_first, takes_many_calls
from ..grammar.expressions import Expr, written
from ..grammar.settings import ID_FIELD, Notation
from ..message import Message
from .input import InputCall, RenderInput, read_arguments, read_message, refuse
from .spellings import NoSpellingLeft, Speller, notate

_MOST_SPELLINGS = 16  # tried for one argument


def render(turn: RequestFormat, message: Message | Mapping[str, Any]) -> str:
    try:
        return _Renderer(turn).render(read_message(message))
    except NoSpellingLeft:
        refuse("this format has no way to write these calls together in one turn")
    except RecursionError:
        refuse("its arguments are nested too deeply")


class _Renderer:
    def __init__(self, turn: RequestFormat) -> None:
        self.turn, self.start = turn, turn.open()
        self.machine = self.start.machine
        self.format = self.machine.format
        self.prefix = str(self.start.content)  # content that the parser adds by itself
        self.has_prompt = turn.prompt is not None and len(turn.prompt) > 0
        self.tail = turn.tail(marked=False)

    def render(self, draft: RenderInput) -> str:
        if draft.reasoning and not self.format.thoughts:
            refuse("it has reasoning, and this parser reads none")
        if draft.calls and not self.machine.parses_calls:
            refuse("it has tool calls, and this parser has no tool half, no tools or tool_choice none")
        if draft.calls and draft.content and self.format.calls and must_come_first(self.format.calls):
            refuse("it has both content and calls, and in this format a call must begin the content")
        if not draft.content.startswith(self.prefix):
            refuse(f"this format begins all content with {self.prefix!r}")
        _fit_ids(draft.calls, self.format.notation.ids)
        with contextlib.suppress(NoSpellingLeft):
            if self._read(text := self._write(draft)) == draft:
                return text
        for call in draft.calls:
            self._find_spelling(call)
        read = self._read(text := self._write(draft))
        return text if read == draft else _refuse_difference(draft, read)

    def _write(self, draft: RenderInput) -> str:
        format, inside = self.format, self.start.place.reasoning
        content = draft.content.removeprefix(self.prefix)
        ends = markers(format.end) if format.in_messages else set()
        # Whitespace that is kept would join a field, so none is written beside one.
        layout: Callable[[str], str] = str if self.turn.trims or format.in_messages else str.strip
        text = ""

        def decide(expr: Expr, last: bool = False) -> Expr:
            prompt_has_header = not text and (self.tail == "" or not self.has_prompt)
            return as_written(expr, not prompt_has_header, () if last else ends)

        def marker(expr: Expr | None, last: bool = False) -> str:
            return layout(written(decide(expr, last))) if expr else ""

        def opener(expr: Expr) -> str:
            """Whitespace that the parser takes as part of the marker is no layout, and is always written."""
            whole = written(decide(expr))
            is_marker = whole != layout(whole) and self._read(f"{whole}a") == self._read(f"{layout(whole)}a")
            return whole if is_marker else layout(whole)

        answer = next(iter(format.answers), None)
        in_answer = bool(answer) and self._starts_in_answer()
        if answer and in_answer and draft.reasoning and format.in_messages:
            text, in_answer = marker(answer.closer), False
        if draft.reasoning or inside:
            places = self.machine.thoughts.items()
            thought = next((block for block, place in places if place is self.start.place), format.thoughts[0])
            text += opener(thought.opener) * (not inside or self.tail == "") + draft.reasoning
            text += marker(thought.closer, not content and not draft.calls)
        if answer and content and not in_answer:
            text += opener(answer.opener)
        if self.turn.trims and content[:1] in (" ", "\t") and text and not text.endswith("\n"):
            text += "\n"  # indentation is kept only after a newline
        text += content
        if answer and (content or in_answer):
            text += marker(answer.closer, not draft.calls)
        if format.calls and draft.calls:
            size = len(draft.calls) if takes_many_calls(format.calls) else 1
            for index in range(0, len(draft.calls), size):
                calls, first = draft.calls[index : index + size], not content and not index
                offered = self.turn.tools is None or all(call.name in self.turn.tools for call in calls)
                wrapper = decide(format.calls, index + size == len(draft.calls))
                spelled = Speller(format.notation, calls, index, first and offered).write(wrapper)
                text += layout(spelled.lstrip("\n") if first else spelled)
        return text

    def _starts_in_answer(self) -> bool:
        if self.start.place.reasoning:
            return False
        if self.machine.in_messages:
            return self.start.place is not self.machine.content
        openers = (written(block.opener).strip() for block in self.format.answers)
        return self.start.content.visible or any(opener in (self.tail or "") for opener in openers)

    def _read(self, text: str) -> RenderInput:
        stream = self.turn.open()
        stream.finish(text)
        message = stream.message()
        calls = [(call.name, read_arguments(call.arguments) if call.complete else None) for call in message.tool_calls]
        # An incomplete call has no name here, and so equals no other.
        return RenderInput(
            message.reasoning, message.content, [InputCall(n * (a is not None), a or {}) for n, a in calls]
        )

    def _find_spelling(self, call: InputCall) -> None:
        """Tries each argument by itself, so that the cost is the sum of the alternatives and not their product."""
        fault = ""
        for number in itertools.count():
            call.spelling = {None: number}
            bare = replace(call, arguments={})
            try:
                if self._read_alone(bare) != [bare]:
                    continue
            except NoSpellingLeft:
                offered = self.turn.tools is None or call.name in self.turn.tools
                refuse(fault or f"this format cannot call {call.name!r}" + ", which is not in `tools`" * (not offered))
            faults = (self._argument_fault(call, key) for key in call.arguments)
            if not (found := next(filter(None, faults), "")):
                return
            fault = fault or found

    def _argument_fault(self, call: InputCall, key: str) -> str:
        """Moves on to the first spelling of the argument that reads back, or says why there is none."""
        value = call.arguments[key]
        alone, cause = replace(call, arguments={key: value}), ""
        with contextlib.suppress(NoSpellingLeft):
            for number in range(_MOST_SPELLINGS):
                call.spelling[key] = number
                read = self._read_alone(alone)
                if read == [alone]:
                    return ""
                got = read[0].arguments.get(key, value) if read else value
                if type(got) is not type(value):
                    cause = f"would read back as {reprlib.repr(notate(got))}: give `tools` a schema with its one type"
        cause = cause or "holds markup that would end it or change it, in its key or its value"
        return f"the argument {key!r} of {call.name!r}, {reprlib.repr(notate(value))}, {cause}"

    def _read_alone(self, call: InputCall) -> list[InputCall]:
        return self._read(self._write(RenderInput("", self.prefix, [call]))).calls


def _fit_ids(calls: list[InputCall], form: str) -> None:
    """Gives each call whose id is not of the family's form one that is."""
    taken = {call.id for call in calls}
    for index, call in enumerate(calls):
        fields = {"name": re.escape(call.name), "index": "[0-9]+"}
        pattern = "".join(
            fields.get(part) or f"[a-zA-Z0-9]{{{part.removeprefix('random:')}}}" if n % 2 else re.escape(part)
            for n, part in enumerate(ID_FIELD.split(form))
        )
        if not re.fullmatch(r"[\w.:-]{1,128}" if form == Notation.ids else pattern, call.id):
            made = (fresh_id(form, call.name, n) for n in itertools.count(index))
            call.id = next(itertools.filterfalse(taken.__contains__, made))
            taken.add(call.id)


def _refuse_difference(draft: RenderInput, read: RenderInput) -> NoReturn:
    for field in ("reasoning", "content"):
        given, got = getattr(draft, field), getattr(read, field)
        if given != got and given.strip() == got.strip():
            refuse(f'the whitespace at the ends of its {field} would be trimmed: strip it, or use whitespace="keep"')
        if given != got and given:
            refuse(f"its {field} holds markup of the format, and would read back as {reprlib.repr(got)}")
    if read.content and read.content == draft.reasoning:
        refuse("it has only reasoning, which this format copies into the content")
    refuse("its parts together would read back as another message: the format cannot hold them in one turn")
