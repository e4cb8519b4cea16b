"""What the manager needs of a grammar library."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..constraints.spec import Spec
from ..engine.tokens.vocabulary import Vocabulary
from .matcher import Matcher, Tokens

if TYPE_CHECKING:
    from .matcher import Masks

THREADS = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
PARALLEL_FROM = 64
MAX_BLANKS = 20  # in a row between the parts of JSON, where a small model would otherwise go on for ever


class Backend(ABC):
    """One grammar library, set up for one model.

    Args:
        tokenizer: The model's tokenizer.
        tokens: The number of logits, and the ids that end a turn.
        max_drafts: The longest block of speculative drafts that is expected.
    """

    def __init__(self, tokenizer: Any, tokens: Tokens, max_drafts: int) -> None:
        self.vocabulary = Vocabulary.of(tokenizer)
        self.tokens = tokens
        self.max_drafts = max_drafts
        # The library's own threads for masks. They stop when this is dropped.
        self.pool: Any = None

    @abstractmethod
    def compile(self, spec: Spec) -> Callable[[], Matcher]:
        """A maker of fresh matchers for `spec`. Several threads call this at once, and it may raise anything."""

    @abstractmethod
    def fill(self, masks: Masks, matchers: list[Any], rows: list[int]) -> None:
        """Write the next mask of each of `matchers` over its one of `rows` in `masks`. No matcher has terminated."""

    def allocate(self, rows: int) -> Masks:
        """An array for `rows` masks, which is not initialised."""
        return np.empty((rows, (self.tokens.size + 31) // 32), np.int32)

    def texts(self) -> list[bytes]:
        """Each token's bytes, but none for a control token, which would otherwise pass as text in a JSON string."""
        control = self.vocabulary.special | self.tokens.ends
        return [b"" if token in control else self.vocabulary.bytes_of(token) for token in range(self.tokens.size)]

    def ban(self, masks: Masks, rows: list[int], tokens: frozenset[int]) -> None:
        """Clear the bits of `tokens` in these `rows` of `masks`."""
        if tokens:
            words, bits = _words(tokens)
            masks[np.array(rows, np.intp)[:, None], words] &= ~bits

    def allow(self, masks: Masks, rows: list[int], tokens: frozenset[int]) -> None:
        """Set the bits of `tokens` in these `rows` of `masks`."""
        words, bits = _words(tokens)
        masks[np.array(rows, np.intp)[:, None], words] |= bits


@lru_cache(1024)
def _words(tokens: frozenset[int]) -> tuple[NDArray[np.intp], Masks]:
    """The words of a row that hold the tokens, and the tokens' bits in each."""
    bits: dict[int, int] = {}
    for token in tokens:
        bits[token // 32] = bits.get(token // 32, 0) | 1 << token % 32
    return np.array(list(bits), np.intp), np.array(list(bits.values()), np.uint32).view(np.int32)
