"""Where one request is in its turn. It knows nothing of batches or compiling.

`step` takes one token or changes nothing, and `restore` returns to a `checkpoint`. Committed tokens and drafts go
through the same `step`, so that no split into blocks can change a mask.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..message import ReasoningEnd
from .matcher import Matcher

if TYPE_CHECKING:
    from .matcher import Masks


class Gate:
    """Holds a turn to `matcher`, the request's constraint, from its first token."""

    # The next row: every token but `banned` where that is set, else what `fill` writes, else the matcher's mask.
    banned: frozenset[int] | None
    fill: Callable[[Masks, int], None] | None

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.reasoning = False
        self.banned = self.fill = None

    def step(self, token: int) -> bool:
        """Take `token`, or return False and stay as before."""
        return self.matcher.step(token)

    def is_over(self) -> bool:
        """Whether the turn has taken its end token."""
        return self.matcher.terminated

    def checkpoint(self) -> Any:
        """The present state, for `restore`."""
        return self.matcher.steps

    def restore(self, checkpoint: Any) -> None:
        """Undo every step since `checkpoint` was taken."""
        self.matcher.rollback(self.matcher.steps - checkpoint)


class ReasonerGate(Gate):
    """A turn that is free until a reasoner with no grammar sees the end of reasoning.

    Args:
        matcher: The request's constraint.
        reasoner: An object with the `ReasoningParser` interface.
        history: The ids of the prompt and of the output so far. The gate appends to this list.
        ends: The tokens that end a turn.
    """

    def __init__(self, matcher: Matcher, reasoner: Any, history: list[int], ends: frozenset[int]) -> None:
        super().__init__(matcher)
        self.reasoning, self.banned = True, frozenset()
        self._reasoner = reasoner
        self._find = getattr(reasoner, "find_reasoning_end", None)
        self._history = history
        self._ends = ends
        self._abandoned = False  # the turn has ended inside reasoning

    def step(self, token: int) -> bool:
        if not self.reasoning:
            return self.matcher.step(token)
        if self._abandoned or token < 0:
            return False
        self._history.append(token)
        offset, implicit = self._find_end(token)
        if offset:
            self._abandoned = token in self._ends
        elif implicit and not self.matcher.step(token):
            self._history.pop()
            return False
        else:
            self.reasoning, self.banned = False, None
        return True

    def _find_end(self, token: int) -> ReasoningEnd:
        """The reasoner's answer for the last token of the history: an offset of 0 where that ends reasoning."""
        end = self._find([token]) if self._find else None
        if end is not None:
            return ReasoningEnd(*end)
        ended = self._reasoner.is_reasoning_end_streaming(self._history, [token])
        return ReasoningEnd(0 if ended else 1, implicit=False)

    def is_over(self) -> bool:
        return self._abandoned or self.matcher.terminated

    def checkpoint(self) -> Any:
        return super().checkpoint(), self.reasoning, self.banned, self._abandoned, len(self._history)

    def restore(self, checkpoint: Any) -> None:
        steps, self.reasoning, self.banned, self._abandoned, length = checkpoint
        del self._history[length:]
        super().restore(steps)
