"""Joins the reasoning half of one grammar to the tool half of another."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..errors import GrammarError
from .checks import check_meanings
from .expressions import written
from .files import Grammar, format_of, formats_of
from .format import Format


@dataclass(frozen=True)
class Pair:
    """A reasoning grammar and a tool grammar, either of which may be absent. One that cannot work is refused."""

    reasoning: Grammar | None
    tool: Grammar | None

    def __post_init__(self) -> None:
        if self.reasoning and not has_reasoning(self.reasoning):
            raise GrammarError(f"{self.reasoning.name} cannot parse reasoning: it has no `thought` or `answer` rule")
        if self.tool and not has_calls(self.tool):
            raise GrammarError(f"{self.tool.name} cannot parse tool calls: it has no `call` rule")
        try:
            self.format({})
        except GrammarError as error:
            names = [grammar.name for grammar in (self.reasoning, self.tool) if grammar]
            raise GrammarError(f"{' cannot be paired with '.join(names)}: {error}") from None

    @classmethod
    def of_available_halves(cls, reasoning: Grammar | None, tool: Grammar | None) -> Pair:
        """Of each grammar its half, where it has that half."""
        pair = cls(
            reasoning if reasoning and has_reasoning(reasoning) else None, tool if tool and has_calls(tool) else None
        )
        if reasoning and reasoning == tool and not pair.reasoning and not pair.tool:
            raise GrammarError(f"{reasoning.name} states no format: give it a `thought` or a `call` rule")
        return pair

    def format(self, kwargs: Mapping[str, Any]) -> Format:
        """The joined format under a request's `chat_template_kwargs`."""
        return _join(self.reasoning and format_of(self.reasoning, kwargs), self.tool and format_of(self.tool, kwargs))


def has_reasoning(grammar: Grammar) -> bool:
    return any(format.thoughts or format.answers for format in formats_of(grammar))


def has_calls(grammar: Grammar) -> bool:
    return any(format.calls for format in formats_of(grammar))


@functools.lru_cache(maxsize=512)
def _join(reasoning: Format | None, tool: Format | None) -> Format:
    if tool is None:
        return replace(reasoning or Format(), parses_calls=False)
    if reasoning and _message_header(reasoning) != _message_header(tool):
        raise GrammarError("a format of messages pairs only with one that has the same messages")
    format = (reasoning or Format()).with_tool_half(tool)
    check_meanings(format.canonical)  # a dialect gives way to the other half's marker
    return format


def _message_header(format: Format) -> tuple[str, ...] | None:
    if not format.in_messages:
        return None
    return tuple(written(expr) for expr in (format.header, format.end) if expr)
