"""One contract over every back end. The end token never reaches a back end, since each treats it its own way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Masks = NDArray[np.int32]


class Tokens(NamedTuple):
    """The number of logits, and the ids that end a turn."""

    size: int
    ends: frozenset[int]


class Matcher(ABC):
    """Where one request is in its constraint. Get it from `Request.matcher`.

    Args:
        tokens: The number of logits, and the ids that end a turn.
    """

    def __init__(self, tokens: Tokens) -> None:
        self._size, self._ends = tokens
        self.steps = 0
        self.terminated = False

    def accept_tokens(self, token_ids: Sequence[int]) -> bool:
        """Take all of `token_ids` or none. Those after the end token are ignored."""
        taken = self._take(token_ids)
        if taken == len(token_ids) or self.terminated:
            return True
        self.rollback(taken)
        return False

    def validate_tokens(self, token_ids: Sequence[int]) -> list[int]:
        """The longest prefix of `token_ids` that fits, up to and including an end token. It changes nothing."""
        taken = self._take(token_ids)
        self.rollback(taken)
        return list(token_ids[:taken])

    def rollback(self, num_tokens: int) -> None:
        """Undo the last `num_tokens` tokens. The end token counts as one."""
        if not 0 <= num_tokens <= self.steps:
            raise ValueError(f"Cannot roll back {num_tokens} tokens: the matcher has taken {self.steps}.")
        self.steps -= num_tokens
        if num_tokens and self.terminated:
            self.terminated = False
            num_tokens -= 1
        if num_tokens:
            self._undo(num_tokens)

    def is_terminated(self) -> bool:
        """Whether the end token was taken."""
        return self.terminated

    def step(self, token: int) -> bool:
        """Take `token`, or return False and stay as before."""
        if self.terminated:
            return False
        if token in self._ends:
            taken = self.terminated = self._may_end()
        else:
            taken = 0 <= token < self._size and self._consume(token)
        if taken:
            self.steps += 1
        return taken

    def _take(self, token_ids: Sequence[int]) -> int:
        return next((index for index, token in enumerate(token_ids) if not self.step(token)), len(token_ids))

    @abstractmethod
    def _consume(self, token: int) -> bool:
        """Take a token of text, or refuse it and stay as before."""

    @abstractmethod
    def _undo(self, count: int) -> None:
        """Give back the last `count` tokens of text."""

    @abstractmethod
    def _may_end(self) -> bool:
        """Whether the text so far fits the constraint as a whole."""
