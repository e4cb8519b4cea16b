"""A format as it applies to one request. Any number of streams can start from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import InvalidRequestError
from ..grammar.format import Format
from ..message import Message
from .compile.machine import Machine, Options, compile_machine
from .run.start import TurnStart, last_header, open_stream, turn_so_far
from .run.stream import Stream
from .strict.stream import Demands, StrictStream
from .tokens.marks import TokenFormat
from .tokens.vocabulary import Vocabulary


@dataclass(slots=True)
class RequestFormat:
    """A format, with all that a request says about how to read it.

    Attributes:
        format: The joined format, under the request's template variables.
        options: What the request changes about the format's machine.
        tools: The schema of each offered tool by its name, or None where the tools are unknown.
        prompt: The rendered prompt or its token ids, if it was given.
        switched: Whether the request turns reasoning on or off, or None where it does not say.
        trims: Whether whitespace beside a marker is dropped.
        tokenizer: The model's tokenizer, if it was given.
        match_tokens: Whether a marker that is an added token counts only as that token.
    """

    format: Format
    options: Options
    tools: Mapping[str, Any] | None
    prompt: str | Sequence[int] | None
    switched: bool | None
    trims: bool
    tokenizer: Any = None
    match_tokens: bool = True
    _tokens: TokenFormat | None = None

    @property
    def tokens(self) -> TokenFormat:
        """The tokenizer is read only when ids are, so text alone works with any."""
        if self._tokens is None:
            if self.tokenizer is None:
                raise InvalidRequestError("token ids need the model's tokenizer: pass tokenizer=", "tokenizer")
            self._tokens = TokenFormat.of(Vocabulary.of(self.tokenizer), self.format, self.match_tokens)
        return self._tokens

    def as_tokenized(self) -> RequestFormat:
        """This turn with its markers as the tokenizer, if any, spells them: a checkpoint's suffix is filled in."""
        return self if self.tokenizer is None else replace(self, format=self.tokens.format, _tokens=None)

    def open(self, *, marked: bool = False, demands: Demands | None = None) -> Stream:
        """A stream of plain or of marked text, in the state in which the prompt leaves the turn.

        With a strict request's `demands`, it judges the turn once that has ended.
        """
        machine = self.tokens.machine(self.options) if marked else compile_machine(self.format, self.options)
        tail = self.tail(marked=marked)
        if demands is None:
            return open_stream(machine, self.tools, tail, switched=self.switched, trims=self.trims)
        stream = open_stream(machine, self.tools, tail, switched=self.switched, trims=self.trims, kind=StrictStream)
        assert isinstance(stream, StrictStream)
        stream.begin(tail, demands)
        return stream

    def start(self, *, for_tokens: bool = False) -> TurnStart:
        """Where the turn starts. `for_tokens` gives it in marked text, with reasoning split even under %unsplit."""
        machine = self.tokens.machine(self.options, splits=True) if for_tokens else self.open().machine
        tail = self.tail(marked=for_tokens)
        return TurnStart.of(open_stream(machine, self.tools, tail, switched=self.switched, trims=self.trims), tail)

    def read(self, text: str) -> Message:
        """The message of a whole output."""
        stream = self.open()
        stream.finish(text)
        return stream.message()

    def tail(self, *, marked: bool = False) -> str | None:
        """What the prompt holds of this turn."""
        prompt = self.prompt
        if prompt is None or not len(prompt):
            return None
        if isinstance(prompt, str):
            tail = turn_so_far(compile_machine(self.format, self.options), prompt)
            return self.tokens.mark(tail) if tail and marked else tail
        machine = self.tokens.machine(self.options)
        tail = turn_so_far(machine, self._decoded_end(machine, prompt))
        return self.tokens.unmark(tail) if tail and not marked else tail

    def _decoded_end(self, machine: Machine, prompt: Sequence[int]) -> str:
        for _, pieces in self.tokens.suffixes(prompt):
            text = "".join(pieces)
            if not machine.header or last_header(machine, text, len(text)):
                break
        return text
