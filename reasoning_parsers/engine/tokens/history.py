"""Reads a whole history of ids with the stream that extracts the fields, so the two cannot disagree (promise 6).

Callers pass the output alone or the prompt and the output together, and do not say which. So the work here is to find
where the output begins. That is the first of these that the ids hold:

1. the end of the request's own prompt;
2. the last header of the format, as in `<user>Hi<assistant>` + `<think>a`;
3. the last header of another family's chat markup;
4. an opener of reasoning that ends its line, where the ids may be a prompt.

With none of them, all the ids are output. The search goes back from the end, so a long prompt is not decoded.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ...grammar.expressions import Choice
from ...grammar.literals import first_literals
from ...message import SpanKind
from ..compile.end_tokens import visible_end
from ..compile.machine import Machine
from ..compile.patterns import searching, spell
from ..compile.reasoning import CallEffect, block_ends
from ..compile.states import Action, Stage, TextTransition, Transition
from ..request import RequestFormat
from ..run.start import last_header, open_stream
from ..run.stream import Stream
from .marks import TokenFormat, as_ints

_PROMPT_END = 1024  # so many characters or ids of a long prompt stand for all of it
_ROLE = re.compile(r"(?:\w*\n)?")


class _FoundOutput(NamedTuple):
    first_token: int  # the index of the first token that was decoded
    pieces: list[str]  # the marked text of each token from there on
    start: int  # where in that text the output begins
    prompt_tail: str | None  # what the prompt holds of the turn


class History:
    """The ids of a turn, found in ids that may also hold its prompt. It answers one question, and is then spent.

    Args:
        request: The format as it applies to the request.
        token_ids: The output, with or without the prompt before it.
        may_be_prompt: Whether the ids may be a prompt that has no header.
    """

    def __init__(self, request: RequestFormat, token_ids: Sequence[int], *, may_be_prompt: bool = False) -> None:
        self._machine = machine = request.tokens.machine(request.options, splits=True)
        self._may_be_prompt = may_be_prompt
        found = _after_own_prompt(request, token_ids) or self._find_output(request, token_ids)
        self._first, self._pieces, self._start = found.first_token, found.pieces, found.start
        tail = found.prompt_tail
        self._stream = open_stream(machine, trims=False, tools=request.tools, tail=tail, switched=request.switched)
        # End tokens that the grammar does not know, and padding, are no text.
        last = _before_foreign_run(request.tokens, token_ids, self._first, self._pieces)
        self._text = "".join(self._pieces[:last])[self._start :]

    def _find_output(self, request: RequestFormat, token_ids: Sequence[int]) -> _FoundOutput:
        tokens = request.tokens
        may_follow_opener = self._may_be_prompt and request.prompt is None
        for first, pieces in tokens.suffixes(token_ids):
            text = "".join(pieces)
            start = self._after_header(text, whole=first == 0)
            # Each of these counts only where the earlier ids cannot hold one that comes before it in the list.
            if not start and not (first and self._machine.header):
                start = self._after_foreign_header(tokens, as_ints(token_ids[first:]), pieces, whole=first == 0)
                opener = self._last_opener(text) if may_follow_opener and not start else 0
                if opener and not (first and _holds_any(token_ids, tokens.foreign)):
                    start = opener
            if start:
                return _FoundOutput(first, pieces, start, "")
        return _FoundOutput(0, pieces, 0, request.tail(marked=True))

    def _after_foreign_header(self, tokens: TokenFormat, token_ids: list[int], pieces: list[str], whole: bool) -> int:
        """Where the last header of another family's chat markup ends, or 0: a special token, and perhaps a role."""
        count = _before_foreign_run(tokens, token_ids, 0, pieces)
        inner = [index for index in range(count) if token_ids[index] in tokens.foreign]
        after_inner = sum(map(len, pieces[: inner[-1] + 1])) if inner else 0
        closing = set(token_ids[count:]) & tokens.foreign
        text = "".join(pieces)
        if closing - {tokens.vocabulary.eos_id} and not self._machine.reasoning_marker.search(text, after_inner):
            return len(text) if inner or whole else 0
        role = _ROLE.match(text, after_inner) if inner else None
        return role.end() if role and (role[0] or len(inner) > 1) else 0

    def _last_opener(self, text: str) -> int:
        """With no header at all, an opener that ends its line is a prompt's (rule 7); any other is a mention."""
        found = [] if self._machine.in_messages else list(self._machine.line_end_opener.finditer(text))
        return found[-1].start() if found else 0

    def _after_header(self, text: str, whole: bool) -> int:
        """Where the turn's first header ends, or 0. In a format of messages, later ones are part of the output."""
        header = last_header(self._machine, text, len(text))
        while header and self._machine.in_messages:
            earlier = last_header(self._machine, text, header[0])
            if not earlier and not whole:
                return 0
            if not _is_one_message(self._machine, text[earlier[0] if earlier else 0 : header[0]]):
                break
            header = earlier
        if not header or not self._machine.header:
            return 0
        layout = self._machine.header.layout_after
        end = header[1]
        return end + len(layout) if text.startswith(layout, end) else end

    def reasoning_has_ended(self) -> bool:
        """Whether the turn has left reasoning, or has begun in a way that rules it out."""
        stream = self._stream
        stream.step(self._text)
        if stream.fields.state.reasoning:
            return not stream.in_reasoning or _held_call_ends_reasoning(stream) or _withholds_closer(stream)
        return (
            stream.fields.reasoning_is_over
            or stream.fields.content.visible
            or bool(stream.call_reader.unnamed or stream.held)
            or not _may_open_reasoning(stream)
        )

    def kinds(self) -> list[tuple[int, set[SpanKind]]]:
        """Each token of the output by its index, with the kinds of the spans that it touches."""
        self._stream.finish(self._text)
        spans = self._stream.message().spans
        begins_with_layout = spans and spans[0].kind == "content" and self._text[: spans[0].end].isspace()
        if begins_with_layout and self._stream.fields.reasoning.visible:
            spans[0].kind = "markup"  # layout before the opener is not where content begins
        ends = [span.end for span in spans]
        found = []
        for index, end in enumerate(accumulate(map(len, self._pieces))):
            start = end - len(self._pieces[index]) - self._start
            last = max(start, end - self._start - 1)
            if last >= 0:
                touched = spans[bisect_right(ends, start) : bisect_right(ends, last) + 1]
                found.append((self._first + index, {span.kind for span in touched}))
        return found


def _after_own_prompt(request: RequestFormat, token_ids: Sequence[int]) -> _FoundOutput | None:
    tokens, prompt = request.tokens, request.prompt
    if prompt is None or not len(prompt):
        return None
    if isinstance(prompt, str):
        return _after_prompt_text(request, token_ids, prompt)
    if not _begins_with(token_ids, prompt):
        return None
    pieces = list(tokens.pieces(as_ints(token_ids[len(prompt) :])))
    return _FoundOutput(len(prompt), pieces, 0, request.tail(marked=True))


def _after_prompt_text(request: RequestFormat, token_ids: Sequence[int], prompt: str) -> _FoundOutput | None:
    """A long prompt is known by its start and its end, since only decoding could say how many tokens it has."""
    tokens = request.tokens
    head = tokens.unmark("".join(tokens.pieces(as_ints(token_ids[:16]))))
    if not prompt.startswith(head[: len(prompt)]):
        return None
    for first, pieces in tokens.suffixes(token_ids):
        text = tokens.unmark("".join(pieces))
        if first:
            start = _end_of_overlap(prompt, text) if len(prompt) > _PROMPT_END else 0
        else:
            start = len(prompt) if text.startswith(prompt) else 0
        if start:
            return _FoundOutput(first, pieces, start, request.tail(marked=True))
    return None


def _end_of_overlap(prompt: str, text: str) -> int:
    """Where the prompt ends in a text that begins somewhere inside it, or 0. It may begin with a broken character."""
    found = text.rfind(prompt[-_PROMPT_END:])
    end = found + _PROMPT_END
    return end if found >= 0 and prompt.endswith(text[:end].lstrip("\ufffd")) else 0


def _holds_any(token_ids: Sequence[int], sought: frozenset[int]) -> bool:
    return not sought.isdisjoint(token_ids if isinstance(token_ids, list | tuple) else as_ints(token_ids))


def _before_foreign_run(tokens: TokenFormat, token_ids: Sequence[int], first: int, pieces: list[str]) -> int:
    """The number of pieces before the foreign special tokens, and the whitespace after them, that end the ids."""
    count = len(pieces)
    for index in reversed(range(len(pieces))):
        if int(token_ids[first + index]) in tokens.foreign:
            count = index
        elif pieces[index].strip():
            break
    return count


def _begins_with(token_ids: Sequence[int], prefix: Sequence[object]) -> bool:
    end = slice(max(0, len(prefix) - _PROMPT_END), len(prefix))
    return list(token_ids[end]) == list(prefix[end])


def _held_call_ends_reasoning(stream: Stream) -> bool:
    """A call that may yet prove a draft counts for now, as it does for the live gate: where `&calls` announces it."""
    machine, held = stream.machine, stream.held
    if not (held and held.probe.has_call):
        return False
    blocks = [block for block, state in machine.thoughts.items() if state is stream.fields.state]
    return any(block_ends(machine.format, block).call is CallEffect.ENDS for block in blocks)


def _withholds_closer(stream: Stream) -> bool:
    """A closer waits behind what may be a call, or a slip in one. It ends reasoning whatever that turns out to be."""
    machine, buffer = stream.machine, stream.buffer
    if not (stream.held or (machine.parses_calls and not machine.in_messages)):
        return False
    consumed = buffer.checkpoint.consumed if buffer.checkpoint else []
    return bool(machine.searches.reasoning_closer.search("".join(consumed + buffer.withheld)))


def _may_open_reasoning(stream: Stream) -> bool:
    """Whether what is withheld at the start of a turn, if anything, can still become the reasoning opener."""
    buffer = f"\n{''.join(stream.buffer.withheld)}\0"
    transitions = stream.fields.state.transitions[Stage.NOTHING]
    found = transitions.match(buffer, 1)
    begun = transitions.by_group[found.lastgroup] if found else None
    return isinstance(begun, TextTransition) and begun.target in stream.machine.thoughts.values()


def _opens_message(transition: Transition) -> bool:
    if isinstance(transition, TextTransition):
        return transition.action in (Action.SWITCH, Action.KEEP_AS_TEXT)
    return True


def _is_one_message(machine: Machine, text: str) -> bool:
    """Whether the text is one message of the model's that does not end its turn."""
    transitions = machine.content.transitions[Stage.NOTHING].regular
    opened = transitions.match_whole(f"\n{text}\0", 1)
    if not opened or not _opens_message(transitions.by_group[opened.lastgroup]):
        return False
    format = machine.format
    closers = Choice(tuple(block.closer for block in (*format.thoughts, *format.answers) if block.closer))
    closed = searching(f"({spell(closers).whole})", first_literals(closers)).search(text)
    return not machine.ending.anywhere.search(text) and (not closed or closed.end(1) >= visible_end(text, len(text)))
