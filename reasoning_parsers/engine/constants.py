"""Enumerations for the hot path. Before Python 3.12, naming a member of an `Enum` costs as much as a call."""

from __future__ import annotations


class Constants:
    """A subclass lists its members as annotations."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            setattr(cls, name, cls(name))

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self._name}"
