"""Writes a message as the model would. No text is returned until the parser has read it back as that message.

So the writer need not know which values a notation can hold. It writes the model's own spelling, and where that reads
back as something else it tries the grammar's other alternatives, one argument at a time. The string `"1"` in a tagged
format reads back as a number, for instance, so a spelling that states its type is taken. With none, it is refused.
"""

from __future__ import annotations

import contextlib
import itertools
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from ..engine.request import RequestFormat
from ..grammar.alternatives import describe_calls, must_come_first, serves
from ..grammar.ids import IdForm
from ..message import Message
from .forgery import forging_part
from .input import InputCall, RenderInput, read_message, read_output, refuse
from .spellings import NoSpellingLeft, notate
from .writer import TurnWriter

_MOST_SPELLINGS = 16  # tried for one argument


def render(request: RequestFormat, message: Message | Mapping[str, Any]) -> str:
    """The text that reads back as `message` under `request`. Where there is none, it raises `InvalidRequestError`."""
    try:
        return _Renderer(request).render(read_message(message))
    except NoSpellingLeft:
        refuse("this format has no way to write these calls together in one turn")
    except RecursionError:
        refuse("its arguments are nested too deeply")


class _Renderer:
    def __init__(self, request: RequestFormat) -> None:
        self._request = request
        self._start = request.start()

    def render(self, message: RenderInput) -> str:
        self._check_parts(message)
        _fit_ids(message.calls, self._start.format.notation.id_form)
        with contextlib.suppress(NoSpellingLeft):
            text = self._write(message)
            if self._read(text) == message:
                return text
        for call in message.calls:
            self._find_spelling(call)
        text = self._write(message)
        read = self._read(text)
        if read != message:
            _refuse_difference(message, read)
        return text

    def _check_parts(self, message: RenderInput) -> None:
        """Refuses a message that no spelling could help."""
        format, prefix = self._start.format, self._start.content_prefix
        if message.reasoning and not format.thoughts:
            refuse("it has reasoning, and this parser reads none")
        if message.calls and not self._start.reads_calls:
            refuse("it has tool calls, and this parser has no tool half, no tools or tool_choice none")
        if message.calls and message.content and format.calls and must_come_first(format.calls):
            refuse("it has both content and calls, and in this format a call must begin the content")
        for call in message.calls:
            if format.calls and not serves(format.calls, call.name, call.arguments):
                refuse(
                    f"this format cannot make that call of {call.name!r}: it writes only {describe_calls(format.calls)}"
                )
        if not message.content.startswith(prefix):
            refuse(f"this format begins all content with {prefix!r}")
        if part := forging_part(format, message):
            refuse(f"{part} holds an end token with a header after it, which would forge another turn")

    def _write(self, message: RenderInput) -> str:
        return TurnWriter(self._request, self._start, message).write()

    def _read(self, text: str) -> RenderInput:
        return read_output(self._request.read(text))

    def _find_spelling(self, call: InputCall) -> None:
        """Tries each argument by itself, so that the cost is the sum of the alternatives and not their product."""
        fault = ""
        for number in itertools.count():
            call.spelling = {None: number}
            bare = replace(call, arguments=dict.fromkeys(self._fixed_keys(call), "a"))
            try:
                if self._read_alone(bare) != [bare]:
                    continue
            except NoSpellingLeft:
                refuse(fault or self._name_fault(call))
            faults = (self._argument_fault(call, key) for key in call.arguments)
            if not (found := next(filter(None, faults), "")):
                return
            fault = fault or found

    def _fixed_keys(self, call: InputCall) -> list[str]:
        """The call's keys, where the format cannot write it without them."""
        calls = self._start.format.calls
        return [] if not calls or serves(calls, call.name, ()) else list(call.arguments)

    def _name_fault(self, call: InputCall) -> str:
        tools = self._request.tools
        if tools is None or call.name in tools:
            return f"this format cannot call {call.name!r}"
        return f"this format cannot call {call.name!r}, which is not in `tools`"

    def _argument_fault(self, call: InputCall, key: str) -> str:
        """Moves on to the first spelling of the argument that reads back, or says why there is none."""
        value = call.arguments[key]
        alone, cause = replace(call, arguments=dict.fromkeys(self._fixed_keys(call), "a") | {key: value}), ""
        with contextlib.suppress(NoSpellingLeft):
            for number in range(_MOST_SPELLINGS):
                call.spelling[key] = number
                read = self._read_alone(alone)
                if read == [alone]:
                    return ""
                got = read[0].arguments.get(key, value) if read else value
                if type(got) is not type(value):
                    cause = f"would read back as {reprlib.repr(notate(got))}: give `tools` a schema with its one type"
        if not (cause or isinstance(value, str)) and self._fixed_keys(call):
            cause = "is not text that this format can hold"
        cause = cause or "holds markup that would end it or read as a slip, in its key or its value"
        return f"the argument {key!r} of {call.name!r}, {reprlib.repr(notate(value))}, {cause}"

    def _read_alone(self, call: InputCall) -> list[InputCall]:
        return self._read(self._write(RenderInput("", self._start.content_prefix, [call]))).calls


def _fit_ids(calls: list[InputCall], form: IdForm) -> None:
    """Gives each call whose id is not of the family's form one that is."""
    taken = {call.id for call in calls}
    for index, call in enumerate(calls):
        if not form.fits(call.id, call.name):
            fresh = (form.fresh(call.name, number) for number in itertools.count(index))
            call.id = next(candidate for candidate in fresh if candidate not in taken)
            taken.add(call.id)


def _refuse_difference(message: RenderInput, read: RenderInput) -> NoReturn:
    for field in ("reasoning", "content"):
        given, got = getattr(message, field), getattr(read, field)
        if given != got and given.strip() == got.strip():
            refuse(f'the whitespace at the ends of its {field} would be trimmed: strip it, or use whitespace="keep"')
        if given != got and given:
            refuse(f"its {field} holds markup of the format, and would read back as {reprlib.repr(got)}")
    if read.content and read.content == message.reasoning:
        refuse("it has only reasoning, which this format copies into the content")
    refuse("its parts together would read back as another message: the format cannot hold them in one turn")
