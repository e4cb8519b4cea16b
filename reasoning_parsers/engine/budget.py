"""Bounds the memory of all the engine's caches together.

Each `Cache` belongs to one of two budgets. When a budget is spent, all of its caches are emptied, and fill again with
what is still in use. That is cruder than dropping the least recent entry, but a hit stays a plain look-up in a dict.
A stream that is under way keeps what it is using. Threads take no lock: at worst an entry goes uncounted.

Sizes are estimates on the high side, which tests/test_memory.py compares with real allocations.
"""

from __future__ import annotations

import re
import sys
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .. import limits
from .shared import Shared

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_GROUP_BYTES = 120  # its name, in two tables


class Budget:
    """So many bytes, `limit`, for any number of caches. It keeps none of them alive."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.spent = 0
        self.caches: WeakValueDictionary[int, Cache[Any, Any]] = WeakValueDictionary()

    def empty(self) -> None:
        self.spent = 0
        for reference in self.caches.valuerefs():
            if cache := reference():
                cache.clear()


class _CompiledBudget(Budget):
    def empty(self) -> None:
        super().empty()
        re.purge()  # it would keep the latest patterns alive


LEARNED = Budget(limits.LEARNED_BYTES)  # what deltas and token ids have come to
COMPILED = _CompiledBudget(limits.COMPILED_BYTES)  # machines, which add to `spent` as streams reach their states


class Cache(dict[_Key, _Value], Shared):
    """A dict that its `budget` may empty at any time. Only `store` writes to it."""

    __slots__ = ("__weakref__", "_budget")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        budget.caches[id(self)] = self

    def store(self, key: _Key, value: _Value, size: int) -> _Value:
        """Adds an entry that keeps about `size` bytes alive, and returns its value."""
        budget = self._budget
        budget.spent += size
        if budget.spent > budget.limit:
            budget.empty()
        self[key] = value
        return value


def compile_pattern(source: str) -> re.Pattern[str]:
    """`re.compile`, for a pattern that a machine keeps."""
    pattern = re.compile(source)
    COMPILED.spent += sys.getsizeof(pattern) + sys.getsizeof(source) + _GROUP_BYTES * pattern.groups
    return pattern
