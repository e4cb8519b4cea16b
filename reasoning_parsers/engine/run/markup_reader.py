"""What the two readers of markup have in common: a transition is taken, waited for, or text after all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any

from ..compile.states import Suspicion, Transition, Transitions
from .buffer import Buffer
from .repairs import Place, Repairs
from .window import Undecided, Window


class Attempt(Enum):
    TAKEN = auto()
    WAITING = auto()
    REFUSED = auto()


# Before Python 3.12, naming a member through its class costs as much as a call.
TAKEN, WAITING, REFUSED = Attempt


class MarkupReader(ABC):
    __slots__ = ("buffer",)
    buffer: Buffer

    @abstractmethod
    def read(self) -> bool:
        """Consumes some of the buffer. False means that the rest must wait for more output."""

    @abstractmethod
    def take(self, transition: Transition, found: Any, stop: int) -> bool:
        """Acts on a transition that reaches from the buffer's index to `stop`. False where it is text after all."""

    @abstractmethod
    def cut_off(self, transitions: Transitions, begun: Transition) -> bool:
        """Settles a transition that the end of the output has cut short. True where that consumes the rest."""

    @abstractmethod
    def suspect(self, transitions: Transitions) -> Attempt:
        """Deals with a marker at the buffer's index that begins none of the transitions."""

    def attempt(self, transitions: Transitions, found: Any) -> Attempt:
        """Deals with a match, whole or begun, at the buffer's index."""
        buffer = self.buffer
        if found is None:
            return REFUSED
        stop = found.end(found.lastgroup)
        if stop > buffer.end:
            if not buffer.final:
                buffer.awaited = transitions
                return WAITING
            begun = transitions.by_group[found.lastgroup]
            found = transitions.match_whole(buffer.text, buffer.index)
            # What is only cut off is no slip.
            if found is None or isinstance(transitions.by_group[found.lastgroup], Suspicion):
                if not self.cut_off(transitions, begun):
                    return REFUSED
                buffer.index = buffer.end
                return TAKEN
            stop = found.end(found.lastgroup)
        transition = transitions.by_group[found.lastgroup]
        if isinstance(transition, Suspicion):
            return self.suspect(transitions)
        if not self.take(transition, found, stop):
            return REFUSED
        buffer.index = stop
        return TAKEN

    def mend(self, repairs: Repairs, place: Place) -> Attempt:
        """Takes the transition that the text at the buffer's index would be but for one slip."""
        buffer = self.buffer
        try:
            repair = repairs.find(Window.of(buffer), place)
        except Undecided:
            return WAITING
        if not (repair and repair.is_confirmed):
            return REFUSED
        stop = buffer.index + repair.length
        if not self.take(repair.transition, repair.passage.first.match, stop):
            return REFUSED
        buffer.index = stop
        return TAKEN
