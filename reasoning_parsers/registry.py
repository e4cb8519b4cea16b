"""Parser names, and the grammars that they stand for."""

from __future__ import annotations

import difflib
import functools
import os
import re
from typing import Literal

from .errors import UnknownParserError
from .grammar.files import SUFFIX, Grammar, built_in_files, name_key
from .grammar.pairs import Pair

Kind = Literal["reasoning", "tool"]
KINDS: tuple[Kind, ...] = ("reasoning", "tool")
GrammarLike = str | os.PathLike[str] | Grammar

_NAMES_LINE = re.compile(r"(?m)^%(reasoning|tool) ([^#\n]+)")


@functools.cache
def _built_in_names() -> dict[tuple[str, str], tuple[str, str]]:
    """(kind, key) -> (name, family). The files are only skimmed, since compiling them all would slow the start."""
    return {
        (kind, name_key(name)): (name, family)
        for family, path in built_in_files().items()
        for kind, line in _NAMES_LINE.findall(path.read_text(encoding="utf-8"))
        for name in line.split()
    }


@functools.cache
def built_in(family: str) -> Grammar:
    return Grammar.load(built_in_files()[family])


def names(kind: Kind) -> dict[str, str]:
    """Each name of a kind, with its family."""
    return dict(sorted(entry for (its_kind, _), entry in _built_in_names().items() if its_kind == kind))


def _given_directly(given: GrammarLike) -> Grammar | None:
    if isinstance(given, Grammar):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"a parser is given as a name, a path or a Grammar, not as {type(given).__name__}")
    is_path = not isinstance(given, str) or given.endswith(SUFFIX) or os.sep in given
    return Grammar.load(given) if is_path else None


def _named(name: str, kind: Kind) -> Grammar | None:
    entry = _built_in_names().get((kind, name_key(name)))
    return built_in(entry[1]) if entry else None


def _unknown(name: str, kinds: tuple[Kind, ...]) -> UnknownParserError:
    known = {name_key(known): known for kind in kinds for known in names(kind)}
    nearest = [known[key] for key in difflib.get_close_matches(name_key(name)[:100], known, n=3, cutoff=0.5)]
    message = f"unknown {' or '.join(kinds)} parser {name[:100]!r}."
    message += "".join(f" It is a {kind} parser." for kind in KINDS if kind not in kinds and _named(name, kind))
    message += f" Did you mean {', '.join(nearest)}?" if nearest else ""
    return UnknownParserError(f"{message} `reasoning-parsers list` shows all names.")


def find(given: GrammarLike, kind: Kind) -> Grammar:
    grammar = _given_directly(given) or _named(str(given), kind)
    if grammar is None:
        raise _unknown(str(given), (kind,))
    return grammar


def find_pair(given: GrammarLike) -> Pair:
    """Both halves. A name of one kind alone takes the other half from its own family."""
    grammar = _given_directly(given)
    reasoning, tool = (grammar, grammar) if grammar else (_named(str(given), kind) for kind in KINDS)
    either = reasoning or tool
    if either is None:
        raise _unknown(str(given), KINDS)
    return _both_halves(reasoning or either, tool or either)


_both_halves = functools.lru_cache(maxsize=256)(Pair.both_halves)
