"""From what a user gives (names, paths or grammars) to the pair of grammars for a request."""

from __future__ import annotations

import difflib
import functools
import os
from dataclasses import dataclass
from typing import Any, cast

from .errors import GrammarError, UnknownParserError
from .grammar.files import SUFFIX, Grammar, name_key
from .grammar.pairs import Pair
from .plugins import fetch
from .registry import KINDS, Entry, FromTokenizer, Kind, Lazy, names, provided, registered

GrammarLike = str | os.PathLike[str] | Grammar

# A host's registry lets a plugin replace a built-in of the same name, silently, so there our names have a prefix.
HOST_PREFIX = "rp_"


@dataclass(frozen=True)
class Pending:
    """Two halves that are not yet a `Pair`: one needs a tokenizer, or is hand-written."""

    reasoning: Entry | None
    tool: Entry | None


Selection = Pair | Pending


def _given_directly(given: GrammarLike) -> Grammar | None:
    if isinstance(given, Grammar):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"a parser is given as a name, a path or a Grammar, not as {type(given).__name__}")
    is_path = not isinstance(given, str) or given.endswith(SUFFIX) or os.sep in given
    return Grammar.load(given) if is_path else None


def _named(name: str, kind: Kind, *, installed: bool = True) -> Entry | None:
    entry = registered(name, kind) or provided((kind, name_key(name)), installed=installed)
    if entry is None and name.startswith(HOST_PREFIX):  # so that a server's flags can be copied as they are
        name = name.removeprefix(HOST_PREFIX)
        entry = registered(name, kind) or provided((kind, name_key(name)), installed=installed)
    return cast(Entry, fetch(entry, kind, name)) if isinstance(entry, Lazy) else entry


def _unknown(name: str, kinds: tuple[Kind, ...]) -> UnknownParserError:
    known = {name_key(known): known for kind in kinds for known in names(kind)}
    nearest = [known[key] for key in difflib.get_close_matches(name_key(name)[:100], known, n=3, cutoff=0.5)]
    message = f"unknown {' or '.join(kinds)} parser {name[:100]!r}."
    others = (kind for kind in KINDS if kind not in kinds and name_key(name) in map(name_key, names(kind)))
    message += "".join(f" It is a {kind} parser." for kind in others)
    if nearest:
        message += f" Did you mean {', '.join(nearest)}?"
    return UnknownParserError(f"{message} `reasoning-parsers list` shows all names.")


def find(given: GrammarLike, kind: Kind) -> Entry:
    entry = _given_directly(given) or _named(str(given), kind)
    if entry is None:
        raise _unknown(str(given), (kind,))
    return entry


def select(reasoning_name: GrammarLike | None, tool_name: GrammarLike | None) -> Selection:
    """What a server's two flags name. A pair that cannot work is refused here, not at the first request."""
    reasoning = find(reasoning_name, "reasoning") if reasoning_name else None
    tool = find(tool_name, "tool") if tool_name else None
    if isinstance(reasoning, Grammar | None) and isinstance(tool, Grammar | None):
        return Pair(reasoning, tool)
    if reasoning and tool and reasoning != tool:
        for entry in (reasoning, tool):
            if isinstance(entry, FromTokenizer) and entry.pairs_only_with_itself:
                raise GrammarError(f"{entry.name} cannot be paired with another parser: it describes the whole turn")
    return Pending(reasoning, tool)


def halves(given: GrammarLike) -> Pending:
    """What one name or grammar gives for a whole turn. A name of one kind alone takes the other from its family."""
    if grammar := _given_directly(given):
        return Pending(grammar, grammar)
    name = str(given)
    installed = not any(provided((kind, name_key(name)), installed=False) for kind in KINDS)
    reasoning, tool = (_named(name, kind, installed=installed) for kind in KINDS)
    if not (reasoning or tool):
        raise _unknown(name, KINDS)
    return Pending(reasoning or tool, tool or (None if isinstance(reasoning, type) else reasoning))


def resolve(given: GrammarLike | Selection, tokenizer: Any) -> Pair:
    """The pair for one request."""
    if isinstance(given, Pair):
        return given
    both = given if isinstance(given, Pending) else halves(given)
    return _available_halves(_grammar(both.reasoning, "reasoning", tokenizer), _grammar(both.tool, "tool", tokenizer))


def _grammar(entry: Entry | None, kind: Kind, tokenizer: Any) -> Grammar | None:
    if isinstance(entry, type):
        fix = "give its name to ParserManager.get_parser or to --reasoning-parser"
        raise GrammarError(f"{entry.__name__} is hand-written and has no grammar: {fix}")
    return entry.grammar(tokenizer, kind) if isinstance(entry, FromTokenizer) else entry


_available_halves = functools.lru_cache(maxsize=256)(Pair.of_available_halves)
