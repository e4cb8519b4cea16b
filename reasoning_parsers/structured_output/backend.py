"""What the manager needs of a grammar library."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from reasoning_parsers.engine.vocabulary import Vocabulary
from reasoning_parsers.structured_output.matcher import Matcher, Tokens
from reasoning_parsers.structured_output.spec import Spec

if TYPE_CHECKING:
    from reasoning_parsers.structured_output.matcher import Masks

NAMES = ("guidance", "xgrammar", "outlines")
THREADS = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
PARALLEL_FROM = 64


class Backend(ABC):
    def __init__(self, tokenizer: Any, tokens: Tokens, max_drafts: int) -> None:
        self.vocabulary = Vocabulary.of(tokenizer)
        self.tokens = tokens
        self.max_drafts = max_drafts
        # The library's own threads for masks. They stop when this is dropped.
        self.pool: Any = None

    @abstractmethod
    def compile(self, spec: Spec) -> Callable[[], Matcher]:
        """A maker of fresh matchers. Several threads call this at once, and it may raise anything."""

    @abstractmethod
    def fill(self, masks: Masks, matchers: list[Any], rows: list[int]) -> None:
        """Write each matcher's next mask over its row. No matcher has terminated."""

    def allocate(self, rows: int) -> Masks:
        """Rows that hold anything."""
        import numpy as np  # It comes with a back end's extra, and the params must work without one.

        return np.empty((rows, (self.tokens.size + 31) // 32), np.int32)

    def texts(self) -> list[bytes]:
        """Each token's bytes, but none for a control token, which would otherwise pass as text in a JSON string."""
        control = self.vocabulary.special | self.tokens.ends
        return [b"" if token in control else self.vocabulary.bytes_of(token) for token in range(self.tokens.size)]

    def set_ends(self, masks: Masks, rows: list[int], allowed: bool) -> None:
        bits = masks.view("uint32")
        for token in self.tokens.ends:
            bit = 1 << token % 32
            column = bits[rows, token // 32]
            bits[rows, token // 32] = column | bit if allowed else column & (0xFFFFFFFF ^ bit)


def backend_class(name: str) -> type[Backend]:
    try:
        found: type[Backend] = import_module(f"{__name__}_{name}").BACKEND
    except ModuleNotFoundError as error:
        raise ImportError(
            f'The {name} back end needs {error.name}: run `pip install ".[{name}]"` in a clone.'
        ) from error
    return found
