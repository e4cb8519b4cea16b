"""Finds a tokenizer's added tokens in text, as the tokenizer does: the leftmost first, and there the longest.

>>> splitter = AddedTokenSplitter.of(["<think>", "</think>"])
>>> splitter.split("<think>a</think>")
['<think>', 'a', '</think>']
>>> splitter.partial_start("a</th")  # from here on, the text may yet become a token
1
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable


class AddedTokenSplitter:
    """Splits text at a fixed set of added tokens, given by their spellings."""

    def __init__(self, spellings: Iterable[str]) -> None:
        self._longest_first = sorted(filter(None, spellings), key=len, reverse=True)
        alternatives = "|".join(map(re.escape, self._longest_first))
        self._pattern = re.compile(f"({alternatives or '(?!)'})")

    @staticmethod
    def of(spellings: Iterable[str]) -> AddedTokenSplitter:
        """A shared splitter. A tokenizer may have thousands of added tokens, which are slow to compile."""
        return _shared_splitter(tuple(spellings))

    def split(self, text: str) -> list[str]:
        """The tokens and the runs of text between them, in order. No piece is empty."""
        return [piece for piece in self._pattern.split(text) if piece]

    def split_partial(self, text: str) -> tuple[list[str], str]:
        """For text that will go on: the pieces so far, and the end that may be the start of a token."""
        *pieces, last = self._pattern.split(text)
        cut = self.partial_start(last)
        return [piece for piece in (*pieces, last[:cut]) if piece], last[cut:]

    def replace(self, text: str, replacement: Callable[[str], str]) -> str:
        """`text` with `replacement(token)` in the place of each token."""
        return self._pattern.sub(lambda found: replacement(found[0]), text)

    def partial_start(self, text: str) -> int:
        """Where the longest end of `text` that is an unfinished token begins, or `len(text)` if there is none."""
        longest = len(self._longest_first[0]) if self._longest_first else 0
        for start in range(max(0, len(text) - longest), len(text)):
            if text[start:] in self._prefixes:
                return start
        return len(text)

    @functools.cached_property
    def _prefixes(self) -> frozenset[str]:
        return frozenset(token[:size] for token in self._longest_first for size in range(1, len(token)))


@functools.lru_cache(maxsize=16)
def _shared_splitter(spellings: tuple[str, ...]) -> AddedTokenSplitter:
    return AddedTokenSplitter(spellings)
