"""`Grammar`: one file with all that it uses, checked when it is loaded.

Loading gathers the files that `use` names, merges their statements so that the last one wins, and builds and checks a
`Format` for each way that the `if` conditions can fall. A file with `end = "<e>" if strict` has two formats, and
`format_of` picks one for a request. A grammar's state is the text of its files alone, so a pickle needs no file and is
compiled afresh by the release that loads it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import GrammarError
from .checks import check_format
from .dialects import rule_bodies
from .expressions import Location, Source, references
from .format import Format
from .rules import RESERVED, Rules, suggestion
from .settings import OWN_SETTINGS, Start, check_setting
from .syntax import Condition, Statement, read_statements

SUFFIX = ".grammar"


@functools.cache
def built_in_files() -> dict[str, Path]:
    folder = Path(str(files("reasoning_parsers.grammars")))
    return {path.stem: path for path in sorted(folder.glob(f"*{SUFFIX}"))}


def name_key(name: str) -> str:
    """Names ignore case, and `-` against `_`."""
    return name.lower().replace("-", "_")


def _read(path: Path) -> Source:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return Source(str(path), file.read(limits.GRAMMAR_CHARACTERS + 1))
    except OSError as error:
        raise GrammarError(f"{path}: cannot read the grammar: {error.strerror}") from None
    except UnicodeDecodeError:
        raise GrammarError(f"{path}: the file is not UTF-8. Save it as UTF-8.") from None


def _locate(use: Statement) -> Path:
    """A neighbour comes before a built-in, but a file that has a built-in's name can still use that built-in."""
    here = Path(use.at.source.path)
    neighbour = here.parent / (use.name.removesuffix(SUFFIX) + SUFFIX)
    if here.suffix == SUFFIX and os.path.isfile(neighbour) and neighbour.resolve() != here.resolve():
        return Path(os.path.normpath(neighbour))
    for stem, path in built_in_files().items():
        if name_key(stem) == name_key(use.name):
            return path
    if neighbour == here:
        return here
    fix = suggestion(use.name, built_in_files(), f"Put {neighbour.name} beside this file.")
    raise use.at.error(f"there is no grammar `{use.name}`", fix)


def _gather(source: Source, found: dict[Source, tuple[Source, ...]], inside: tuple[Source, ...] = ()) -> None:
    """Adds to `found` the files that each file uses, in order."""
    used = []
    for use in (statement for statement in read_statements(source) if statement.kind == "use"):
        other = _read(_locate(use))
        if other in (*inside, source):
            cycle = " -> ".join(Path(file.path).stem for file in (*inside, source, other))
            raise use.at.error(f"`use` goes in a cycle: {cycle}", "Move what they share into a file of its own.")
        if len(found) + len(inside) >= limits.GRAMMAR_FILES:
            raise use.at.error(f"the grammar uses more than {limits.GRAMMAR_FILES} files", "Merge some of them.")
        if other not in found:
            _gather(other, found, (*inside, source))
        used.append(other)
    found[source] = tuple(used)


class Grammar:
    """A model's output format. It is immutable, and can be pickled and shared between threads.

    Args:
        text: The grammar, in the language of docs/grammar.md. `Grammar.load` takes a path instead.
        path: Names the grammar in errors, and says where `use` finds neighbouring files. It need not exist.

    Attributes:
        name: The stem of its path.
        reasoning_names: The parser names that `%reasoning` declares.
        tool_names: The parser names that `%tool` declares.
        model: The models that `%model` names.
        notes: The text of each `%note`.
        named_only: Whether `%named_only` keeps detection from choosing it.

    Raises:
        GrammarError: The grammar is faulty. The message gives the place, the fault and a fix.
    """

    name: str
    reasoning_names: tuple[str, ...]
    tool_names: tuple[str, ...]
    model: str
    notes: tuple[str, ...]
    named_only: bool

    def __init__(self, text: str, path: str | os.PathLike[str] = "<grammar>") -> None:
        if not isinstance(text, str):
            raise TypeError(f"Grammar() takes text, not {type(text).__name__}: Grammar.load() reads a file")
        found: dict[Source, tuple[Source, ...]] = {}
        _gather(Source(os.fspath(path), text.removeprefix("\ufeff").replace("\r\n", "\n")), found)
        self.__setstate__(tuple(found.items()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Grammar:
        """Reads and compiles a file.

        Args:
            path: A `.grammar` file in UTF-8.

        Raises:
            GrammarError: The file cannot be read, or the grammar is faulty.
        """
        source = _read(Path(path))
        return cls(source.text, source.path)

    def __getstate__(self) -> _Files:
        return self._files

    def __setstate__(self, found: _Files) -> None:
        self._files = found
        self._variants = _compile(found)
        source = found[-1][0]
        own = [statement for statement in read_statements(source) if statement.kind == "setting"]

        def words(name: str) -> tuple[str, ...]:
            return tuple(word for statement in own if statement.name == name for word in statement.words)

        self.name = Path(source.path).stem
        self.reasoning_names, self.tool_names = words("reasoning"), words("tool")
        self.model, self.notes = ", ".join(words("model")), words("note")
        self.named_only = any(statement.name == "named_only" for statement in own)

    def __repr__(self) -> str:
        return f"<Grammar {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grammar) and self._files == other._files

    def __hash__(self) -> int:
        return hash(self._files[-1][0])


_Files = tuple[tuple[Source, tuple[Source, ...]], ...]
_Variants = tuple[tuple[Condition, ...], dict[tuple[bool, ...], Format]]


def format_of(grammar: Grammar, kwargs: Mapping[str, Any]) -> Format:
    """The format under a request's `chat_template_kwargs`."""
    conditions, formats = grammar._variants
    return formats[tuple([condition.holds(kwargs) for condition in conditions]) if conditions else ()]


def formats_of(grammar: Grammar) -> list[Format]:
    """One for each way that its conditions can fall."""
    return list(grammar._variants[1].values())


def _inherit(found: _Files) -> list[Statement]:
    """All statements in order of precedence, the last winning."""
    merged: dict[Source, list[Statement]] = {}
    for source, used in found:
        bases, statements = iter(used), []
        for statement in read_statements(source):
            if statement.kind == "setting":
                check_setting(statement)
            if statement.kind == "use":
                statements += merged[next(bases)]
            elif statement.body or statement.name not in OWN_SETTINGS:
                statements.append(statement)
        merged[source] = list(dict.fromkeys(reversed(statements)))[::-1]
    return merged[found[-1][0]]


@functools.lru_cache(maxsize=256)
def _compile(found: _Files) -> _Variants:
    statements, source = _inherit(found), found[-1][0]
    start = Start.of(statement for statement in statements if statement.kind == "setting")
    statements = [s for s in statements if (s.kind, s.name) != ("setting", "starts")]
    conditions = _conditions(statements, source)
    try:
        return conditions, _formats(statements, conditions, start, source)
    except GrammarError:
        inherited = [s for s in statements if s.kind == "dialect" and s.at.source != source]
        if not inherited:
            raise
    # An inherited dialect was written for other rules than these. It is kept only where it fits them.
    left_out = set(inherited)
    formats = _formats([s for s in statements if s not in left_out], conditions, start, source)
    for dialect in inherited:
        with contextlib.suppress(GrammarError):
            formats = _formats([s for s in statements if s is dialect or s not in left_out], conditions, start, source)
            left_out.remove(dialect)
    return conditions, formats


def _formats(
    statements: list[Statement], conditions: tuple[Condition, ...], start: Start, source: Source
) -> dict[tuple[bool, ...], Format]:
    formats = {}
    for truths in itertools.product((False, True), repeat=len(conditions)):
        holding = set(itertools.compress(conditions, truths))
        formats[truths] = _format([s for s in statements if not s.condition or s.condition in holding], start)
    _check_used([statement for statement in statements if statement.body], source)
    for format in formats.values():
        check_format(format)
    return formats


def _conditions(statements: list[Statement], source: Source) -> tuple[Condition, ...]:
    conditions = tuple(dict.fromkeys(statement.condition for statement in statements if statement.condition))
    if len(conditions) > limits.GRAMMAR_CONDITIONS:
        fault = f"the grammar has more than {limits.GRAMMAR_CONDITIONS} conditions"
        raise Location(source, 1, 1).error(fault, "Accept the alternatives in one rule.")
    return conditions


def _format(statements: list[Statement], start: Start) -> Format:
    rules = Rules(rule_bodies(statements))
    settings = {statement.name: statement.words for statement in statements if statement.kind == "setting"}
    return Format.of(rules, settings, start)


def _check_used(rules: list[Statement], source: Source) -> None:
    used, todo = set(RESERVED), list(RESERVED)
    mentions: dict[str, set[str]] = {}
    for rule in rules:
        names = {node.name for node in references(rule.body)} if rule.body else set()
        replaces = rule.kind == "rule" and not rule.condition
        mentions[rule.name] = names if replaces else names | mentions.get(rule.name, set())
    while todo:
        fresh = mentions.get(todo.pop(), set()) - used
        used |= fresh
        todo += fresh
    for rule in rules:
        if rule.name not in used and rule.at.source == source:
            fix = suggestion(rule.name, used, "Use it in another rule, or remove it.")
            raise rule.at.error(f"unused rule `{rule.name}`", fix)
