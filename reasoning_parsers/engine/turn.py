"""One request's terms: the format as it applies to this turn, from which any number of streams can start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..grammar.shape import Shape
from .machine import Options, compile_machine
from .start import open_stream, turn_so_far
from .stream import Stream


class Turn:
    def __init__(
        self,
        shape: Shape,
        options: Options,
        tools: Mapping[str, Any] | None,
        prompt: str | Sequence[int] | None,
        switched: bool | None,
        trims: bool,
    ) -> None:
        self.shape = shape
        self.options = options
        self.tools = tools
        self.prompt = prompt
        self.switched = switched
        self.trims = trims

    def open(self) -> Stream:
        """A stream of plain text, in the state in which the prompt leaves the turn."""
        machine = compile_machine(self.shape, self.options)
        tail = turn_so_far(machine, self.prompt) if isinstance(self.prompt, str) and self.prompt else None
        return open_stream(machine, self.trims, self.tools, tail, self.switched)
