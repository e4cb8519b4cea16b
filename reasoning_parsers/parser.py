"""`Parser`: one request's view of a format."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from . import registry
from .engine.machine import Options
from .engine.stream import Stream
from .engine.turn import Turn
from .errors import InvalidRequestError
from .grammar.files import Grammar
from .message import Delta, Message
from .tools import read_tool_choice, read_tools


class Parser:
    """Splits one turn into reasoning, content and tool calls. Make one for each request: that is cheap."""

    def __init__(
        self,
        grammar: str | os.PathLike[str] | Grammar | registry.Selection,
        tokenizer: Any = None,
        tools: Sequence[Any] | None = None,
        tool_choice: Any = "auto",
        prompt: str | Sequence[int] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        whitespace: Literal["trim", "keep"] = "trim",
        interleaved: bool | None = None,
    ) -> None:
        kwargs = {} if chat_template_kwargs is None else chat_template_kwargs
        if not isinstance(kwargs, dict | Mapping):
            raise InvalidRequestError("chat_template_kwargs must be an object", "chat_template_kwargs")
        if whitespace not in ("trim", "keep"):
            raise InvalidRequestError(f'whitespace must be "trim" or "keep", not {whitespace!r}', "whitespace")
        shape = registry.resolve(grammar, tokenizer).shape(kwargs)
        schemas = None if tools is None else read_tools(tools)
        options = Options(read_tool_choice(tool_choice)[0] != "none" and schemas != {}, tools is not None, interleaved)
        self._turn = Turn(shape, options, schemas, prompt, shape.start.switched(kwargs), whitespace == "trim")
        self._stream: Stream | None = None

    def parse(self, text: str, token_ids: Sequence[int] = ()) -> Message:
        """Parses a whole output. The stream is left as it is."""
        stream = self._turn.open()
        stream.finish(text)
        return stream.message()

    def parse_delta(self, text: str, token_ids: Sequence[int] = ()) -> Delta:
        """Reads the next piece of the output, and returns what is now certain."""
        stream = self._stream or self._begin()
        return stream.lane(stream, text)

    def finish(self) -> Delta:
        """Ends the stream, and returns what was withheld."""
        stream = self._stream or self._begin()
        if not stream.final:
            stream.finish()
            stream.lane = _refuse
        return stream.delta()

    @property
    def message(self) -> Message:
        """The stream's message: whole after `finish()`, and until then what the deltas have said."""
        return (self._stream or self._turn.open()).message()

    def stream(self, pieces: Iterable[str]) -> Iterator[Delta]:
        """The deltas of an output that are not empty, `finish()` included."""
        for piece in pieces:
            if delta := self.parse_delta(piece):
                yield delta
        if delta := self.finish():
            yield delta

    async def astream(self, pieces: AsyncIterable[str]) -> AsyncIterator[Delta]:
        """As `stream`, for an async iterator."""
        async for piece in pieces:
            if delta := self.parse_delta(piece):
                yield delta
        if delta := self.finish():
            yield delta

    def _begin(self) -> Stream:
        self._stream = self._turn.open()
        return self._stream


def _refuse(stream: Stream, text: str) -> Delta:
    raise RuntimeError("parse_delta() after finish(): make a new Parser for each turn")
