"""`parse --jsonl --summary`: how many records have each problem, finish reason and tool, and a few of their lines."""

from __future__ import annotations

import sys
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ..message import Message
from .writing import json_text, one_line, write_line

_EXAMPLES = 5


class Traits(NamedTuple):
    """What a summary counts of one record. The names are the summary's keys."""

    problems: set[str]
    finish_reasons: set[str]
    tools: set[str]

    @classmethod
    def of(cls, message: Message) -> Traits:
        codes = {problem.code for problem in message.problems}
        return cls(codes, {message.finish_reason}, {call.name for call in message.tool_calls})


@dataclass
class _Tally:
    count: int = 0
    lines: list[int] = field(default_factory=list)


class Summary:
    """Counts records, and prints the counts."""

    def __init__(self) -> None:
        self._records = self._with_problems = 0
        self._tallies: dict[str, dict[str, _Tally]] = {group: defaultdict(_Tally) for group in Traits._fields}

    def add(self, line: int, traits: Traits) -> None:
        self._records += 1
        self._with_problems += bool(traits.problems)
        for group, names in traits._asdict().items():
            for name in names:
                tally = self._tallies[group][name]
                tally.count += 1
                if len(tally.lines) < _EXAMPLES:
                    tally.lines.append(line)

    def show(self) -> None:
        write_line(self._table() if sys.stdout.isatty() else json_text(self._as_json()))

    def _commonest_first(self, group: str) -> list[tuple[str, _Tally]]:
        return sorted(self._tallies[group].items(), key=lambda item: (-item[1].count, item[0]))

    def _as_json(self) -> dict[str, Any]:
        groups = {
            group: {name: asdict(tally) for name, tally in self._commonest_first(group)} for group in self._tallies
        }
        return {"records": self._records, "with_problems": self._with_problems, **groups}

    def _table(self) -> str:
        from rich import box
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        numbers = (Column(header, justify="right") for header in ("records", "share"))
        table = Table("", Column("name", overflow="fold"), *numbers, "first lines", box=box.SIMPLE_HEAD)
        for group in self._tallies:
            for row, (name, tally) in enumerate(self._commonest_first(group)):
                label = "" if row else group.replace("_", " ")
                share, lines = f"{tally.count / self._records:.1%}", ", ".join(map(str, tally.lines))
                table.add_row(label, Text(one_line(name)), f"{tally.count:,}", share, lines)  # a Text has no markup
        console = Console()
        with console.capture() as shown:
            console.print(table)
        return f"{shown.get()}Records: {self._records:,}. With problems: {self._with_problems:,}."
