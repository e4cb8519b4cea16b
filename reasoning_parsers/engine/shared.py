"""The base of what many streams share."""

from __future__ import annotations

from typing import Any, TypeVar

_Self = TypeVar("_Self")


class Shared:
    """Something that never changes, or only fills caches. A deep copy of a parser refers to the same one."""

    __slots__ = ()

    def __deepcopy__(self: _Self, memo: dict[int, Any]) -> _Self:
        return self
