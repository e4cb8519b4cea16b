"""Parser names, and the grammars that they stand for."""

from __future__ import annotations

import difflib
import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .errors import GrammarError, InvalidRequestError, UnknownParserError
from .grammar.files import SUFFIX, Grammar, built_in_files, name_key
from .grammar.pairs import Pair

Kind = Literal["reasoning", "tool"]
KINDS: tuple[Kind, ...] = ("reasoning", "tool")
GrammarLike = str | os.PathLike[str] | Grammar


@dataclass(frozen=True)
class FromTokenizer:
    """A name whose grammar is known only once there is a tokenizer."""

    name: str
    find: Callable[[Any, Kind], Grammar | None]
    pairs_only_with_itself: bool = False

    def grammar(self, tokenizer: Any, kind: Kind) -> Grammar | None:
        if tokenizer is None:
            raise InvalidRequestError(f"the parser {self.name!r} needs the model's tokenizer", "tokenizer")
        return self.find(tokenizer, kind)


Entry = Grammar | FromTokenizer


@dataclass(frozen=True)
class Pending:
    reasoning: Entry | None
    tool: Entry | None


Selection = Pair | Pending


def _from_response_template(tokenizer: Any, kind: Kind) -> Grammar:
    from .response_template import grammar_of  # few need it, and it would slow every start

    return grammar_of(tokenizer)


_FROM_TOKENIZER = dict.fromkeys(("hf", "response_template"), FromTokenizer("hf", _from_response_template, True))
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
    found = [entry for (its_kind, _), entry in _built_in_names().items() if its_kind == kind]
    return dict(sorted(found + [(name, entry.name) for name, entry in _FROM_TOKENIZER.items()]))


def _given_directly(given: GrammarLike) -> Grammar | None:
    if isinstance(given, Grammar):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"a parser is given as a name, a path or a Grammar, not as {type(given).__name__}")
    is_path = not isinstance(given, str) or given.endswith(SUFFIX) or os.sep in given
    return Grammar.load(given) if is_path else None


def _named(name: str, kind: Kind) -> Entry | None:
    entry = _built_in_names().get((kind, name_key(name)))
    return built_in(entry[1]) if entry else _FROM_TOKENIZER.get(name_key(name))


def _unknown(name: str, kinds: tuple[Kind, ...]) -> UnknownParserError:
    known = {name_key(known): known for kind in kinds for known in names(kind)}
    nearest = [known[key] for key in difflib.get_close_matches(name_key(name)[:100], known, n=3, cutoff=0.5)]
    message = f"unknown {' or '.join(kinds)} parser {name[:100]!r}."
    message += "".join(f" It is a {kind} parser." for kind in KINDS if kind not in kinds and _named(name, kind))
    message += f" Did you mean {', '.join(nearest)}?" if nearest else ""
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
    if not isinstance(reasoning, FromTokenizer) and not isinstance(tool, FromTokenizer):
        return Pair(reasoning, tool)
    for entry in (reasoning, tool):
        if (
            isinstance(entry, FromTokenizer)
            and entry.pairs_only_with_itself
            and reasoning
            and tool
            and reasoning != tool
        ):
            raise GrammarError(f"{entry.name} cannot be paired with another parser: it describes the whole turn")
    return Pending(reasoning, tool)


def resolve(given: GrammarLike | Selection, tokenizer: Any) -> Pair:
    """The pair for one request. A name of one kind alone takes the other half from its own family."""
    if isinstance(given, Pair):
        return given
    if not isinstance(given, Pending):
        grammar = _given_directly(given)
        reasoning, tool = (grammar, grammar) if grammar else (_named(str(given), kind) for kind in KINDS)
        if not (reasoning or tool):
            raise _unknown(str(given), KINDS)
        given = Pending(reasoning or tool, tool or reasoning)
    halves = zip((given.reasoning, given.tool), KINDS, strict=True)
    return _available_halves(*(e.grammar(tokenizer, kind) if isinstance(e, FromTokenizer) else e for e, kind in halves))


_available_halves = functools.lru_cache(maxsize=256)(Pair.of_available_halves)
