"""Bounds the memory of all the engine's caches together.

A cache is a plain dict, and reading one is a plain look-up. Only `Budget.store` writes to it. When a budget is spent,
all of its caches are emptied, and fill again with what is still in use. That is cruder than dropping the least recent
entry, but a hit costs nothing. Threads take no lock: at worst an entry is not counted until the next emptying.
"""

from __future__ import annotations

from typing import Any, TypeVar

from .. import limits

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Budget:
    """So many bytes, `limit`, for any number of caches."""

    __slots__ = ("_caches", "_spent", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._spent = 0
        self._caches: dict[int, dict[Any, Any]] = {}  # those that have entries, by id

    def store(self, cache: dict[_Key, _Value], key: _Key, value: _Value, size: int) -> _Value:
        """Sets `cache[key]`, which keeps about `size` bytes alive, and returns the value."""
        self._spent += size
        if self._spent > self.limit:
            self.empty()
        cache[key] = value
        self._caches[id(cache)] = cache
        return value

    def empty(self) -> None:
        caches, self._caches, self._spent = self._caches, {}, 0
        for cache in list(caches.values()):
            cache.clear()


LEARNED = Budget(limits.LEARNED_BYTES)  # what deltas and token ids have come to
