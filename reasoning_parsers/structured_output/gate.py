"""Where one request is in its turn. It knows nothing of batches or compiling.

`step` takes one token or changes nothing, and `restore` returns to a `mark`. Committed tokens and drafts go through
the same `step`, so that no split into blocks can change a mask.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .matcher import Matcher

if TYPE_CHECKING:
    from .matcher import Masks


class Gate:
    """A turn that is constrained from its first token."""

    # The next row: every token but `banned` where that is set, else what `fill` writes, else the matcher's mask.
    banned: frozenset[int] | None
    fill: Callable[[Masks, int], None] | None

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.reasoning = False
        self.banned = self.fill = None

    def step(self, token: int) -> bool:
        return self.matcher.step(token)

    def is_over(self) -> bool:
        return self.matcher.terminated

    def mark(self) -> Any:
        return self.matcher.steps

    def restore(self, mark: Any) -> None:
        self.matcher.rollback(self.matcher.steps - mark)


class ReasonerGate(Gate):
    """A turn that is free until a reasoner with no grammar sees the end of reasoning."""

    def __init__(self, matcher: Matcher, reasoner: Any, history: list[int], ends: frozenset[int]) -> None:
        super().__init__(matcher)
        self.reasoning, self.banned = True, frozenset()
        self._reasoner = reasoner
        self._find = getattr(reasoner, "find_reasoning_end", None)
        self._history = history
        self._ends = ends
        self._abandoned = False

    def step(self, token: int) -> bool:
        if not self.reasoning:
            return self.matcher.step(token)
        if self._abandoned or token < 0:
            return False
        self._history.append(token)
        end = self._find([token]) if self._find else None
        if end is None:
            end = (0 if self._reasoner.is_reasoning_end_streaming(self._history, [token]) else 1, False)
        offset, implicit = end
        if offset:
            self._abandoned = token in self._ends
        elif implicit and not self.matcher.step(token):
            self._history.pop()
            return False
        else:
            self.reasoning, self.banned = False, None
        return True

    def is_over(self) -> bool:
        return self._abandoned or self.matcher.terminated

    def mark(self) -> Any:
        return super().mark(), self.reasoning, self.banned, self._abandoned, len(self._history)

    def restore(self, mark: Any) -> None:
        steps, self.reasoning, self.banned, self._abandoned, length = mark
        del self._history[length:]
        super().restore(steps)
