"""Puts the blocks of a turn in order: reasoning, the answer, and then the calls.

It goes on from where the prompt leaves the turn: after a prompt that ends in `<think>`, reasoning `R` and content `C`
are `R</think>C`. It may assume that the format has the parts that the message needs. Whether the text reads back is
for the renderer to check.
"""

from __future__ import annotations

from ..engine.compile.reasoning import default_thought
from ..engine.request import RequestFormat
from ..engine.run.start import TurnStart
from ..grammar.alternatives import as_written, markers, takes_many_calls
from ..grammar.expressions import Expr, written
from ..grammar.format import Block
from ..grammar.literals import begins_line
from .input import RenderInput, read_output
from .spellings import Speller


class TurnWriter:
    """Writes one message, once.

    Args:
        request: The format as it applies to the request.
        start: Where that request's turn starts.
        message: What to write. Its calls say which of their spellings is used.
    """

    def __init__(self, request: RequestFormat, start: TurnStart, message: RenderInput) -> None:
        self._request, self._start, self._format = request, start, start.format.canonical
        self._reasoning, self._calls = message.reasoning, message.calls
        self._content = message.content.removeprefix(start.content_prefix)
        self._text = ""

    def write(self) -> str:
        """The text of the turn."""
        format = self._format
        answer = format.answers[0] if format.answers else None
        in_answer = self._start.in_answer
        if answer and in_answer and self._reasoning and format.in_messages:
            self._close(answer, ends_turn=False)
            in_answer = False
        self._write_reasoning()
        holds_calls = bool(self._calls) and "calls_in_answer" in format.writes
        has_answer = in_answer or bool(self._content) or holds_calls or self._leaves_reasoning_open
        if answer and has_answer and not in_answer:
            self._open(answer)
        self._write_content()
        if answer and has_answer and not holds_calls:
            self._close(answer, ends_turn=not self._calls)
        if format.calls and self._calls:
            self._write_calls(format.calls)
        if answer and holds_calls:
            self._close(answer, ends_turn=True)
        return self._text

    @property
    def _leaves_reasoning_open(self) -> bool:
        """Whether no call follows a block that has no closer, so that only an answer can end it."""
        thought = self._start.thought or (default_thought(self._format) if self._reasoning else None)
        return thought is not None and thought.closer is None and not self._calls

    def _write_reasoning(self) -> None:
        is_open = self._start.thought is not None
        thought = self._start.thought or default_thought(self._format)
        if thought is None:
            return
        if not (is_open or self._reasoning):
            if "whole_block" in self._format.writes:
                self._finish_closer(thought)
            return
        # After a bare header the model writes the opener, even in a family that starts inside reasoning.
        tail = self._start.prompt_tail
        if not is_open or tail == "" or (tail is None and "whole_block" in self._format.writes):
            self._open(thought)
        self._text += self._reasoning
        self._close(thought, ends_turn=not self._content and not self._calls)

    def _finish_closer(self, thought: Block) -> None:
        """A prompt that ends in the closer of reasoning leaves the layout after it to the model."""
        closer = self._laid_out(written(thought.closer)).lstrip() if thought.closer else ""
        marker = closer.rstrip()
        if marker and (self._start.prompt_tail or "").endswith(marker):
            self._text += closer.removeprefix(marker)

    def _write_content(self) -> None:
        is_indented = self._content.startswith((" ", "\t"))
        if self._request.trims and is_indented and self._text and not self._text.endswith("\n"):
            self._text += "\n"  # indentation is kept only after a newline
        elif self._request.trims and self._content and self._format.notation.bare_direct and self._begins_turn:
            self._text += "\n"  # which says that no call follows
        self._text += self._content

    def _write_calls(self, expr: Expr) -> None:
        tools = self._request.tools
        per_wrapper = len(self._calls) if takes_many_calls(expr) else 1
        for index in range(0, len(self._calls), per_wrapper):
            calls = self._calls[index : index + per_wrapper]
            comes_first = index == 0 and not self._content
            offered = tools is None or all(call.name in tools for call in calls)
            wrapper = self._decided(expr, ends_turn=calls[-1] is self._calls[-1])
            text = Speller(self._format.notation, calls, index, may_be_bare=comes_first and offered).write(wrapper)
            self._add(self._laid_out(text.lstrip("\n") if comes_first else text), expr)

    def _open(self, block: Block) -> None:
        whole = written(self._decided(block.opener, ends_turn=False))
        bare = self._laid_out(whole)
        # Whitespace that the parser takes as part of the marker is no layout, and is always written.
        self._add(whole if whole == bare or self._is_all_marker(whole) else bare, block.opener)

    def _is_all_marker(self, opener: str) -> bool:
        read = self._read(f"{opener}a")
        return read.reasoning + read.content == "a"

    def _close(self, block: Block, *, ends_turn: bool) -> None:
        if block.closer:
            self._add(self._laid_out(written(self._decided(block.closer, ends_turn=ends_turn))), block.closer)

    @property
    def _begins_turn(self) -> bool:
        return not (self._text or self._start.prompt_tail)

    def _add(self, markup: str, expr: Expr) -> None:
        """Writes the `markup` of an expression. If that must begin a line, it gets a newline where it needs one."""
        if begins_line(expr):
            before = self._text or self._start.prompt_tail or "\n"
            markup = ("" if before.endswith("\n") else "\n") + markup.removeprefix("\n")
        self._text += markup

    def _decided(self, expr: Expr, *, ends_turn: bool) -> Expr:
        """The markup as it is written here: with no header that the prompt holds, and no end token before the end."""
        prompt = self._request.prompt
        prompt_has_header = not self._text and (self._start.prompt_tail == "" or prompt is None or not len(prompt))
        avoid = markers(self._format.end) if self._format.in_messages and not ends_turn else set()
        return as_written(expr, header=not prompt_has_header, avoid=avoid)

    def _laid_out(self, markup: str) -> str:
        """Whitespace that is kept would join a field, so none is written beside one."""
        return markup if self._request.trims or self._format.in_messages else markup.strip()

    def _read(self, text: str) -> RenderInput:
        return read_output(self._request.read(text))
