"""Parser names, and what they stand for. Registered names come first, then built-ins, then entry points.

A name is looked up by its kind and its `name_key`, so `("tool", "Qwen3-Coder")` finds `qwen3_coder`. It stands for a
`Grammar`, a hand-written class, a `FromTokenizer`, or a `Lazy` that `plugins.fetch` turns into one of those.

Readers take no lock, since a writer replaces the whole table. While a plugin loads, its registrations are staged in a
list, so that a plugin which fails leaves no name behind.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .errors import NEEDS_TOKENIZER, MissingTokenizerError, PluginError
from .grammar.files import SUFFIX, Grammar, built_in_files, name_key
from .legacy import ReasoningParser

Kind = Literal["reasoning", "tool"]
KINDS: tuple[Kind, ...] = ("reasoning", "tool")


class _NameTakenError(PluginError, KeyError):
    """A `KeyError` too, as in vLLM."""

    def __str__(self) -> str:
        return str(self.args[0])


# Each module has `grammar_of(tokenizer, kind)`. Like a plugin, it is imported on demand.
_GRAMMAR_MODULES = {"hf": ".response_template", "auto": ".detection.ranking"}


@dataclass(frozen=True)
class FromTokenizer:
    """A name whose grammar is known only once there is a tokenizer. A pickle holds the name alone."""

    name: str

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Older pickles also hold the path of a module, which may have moved since.
        object.__setattr__(self, "name", state["name"])

    @property
    def pairs_only_with_itself(self) -> bool:
        """A response template describes the whole turn."""
        return self.name == "hf"

    def grammar(self, tokenizer: Any, kind: Kind) -> Grammar | None:
        if tokenizer is None:
            raise MissingTokenizerError(f"the parser {self.name!r} {NEEDS_TOKENIZER}")
        module = importlib.import_module(_GRAMMAR_MODULES[self.name], __package__)
        found: Grammar | None = module.grammar_of(tokenizer, kind)
        return found


Entry = Grammar | FromTokenizer | type[ReasoningParser]


@dataclass(frozen=True)
class Lazy:
    """A name whose module is imported when somebody asks for it."""

    module: str
    attribute: str = ""
    rivals: tuple[str, ...] = ()  # other installed packages' entry points of the same name

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}".rstrip(":")


def _importers() -> frozenset[str]:
    """The modules on whose behalf this thread is registering."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>")
    return frozenset({*_on_behalf_of.get(), *(frame.f_globals.get("__name__", "") for frame in frames)})


@dataclass(frozen=True)
class Registration:
    kind: Kind
    name: str
    entry: Entry | Lazy
    force: bool = False
    importers: frozenset[str] = field(default_factory=_importers)


_FROM_TOKENIZER = {"hf": FromTokenizer("hf"), "response_template": FromTokenizer("hf"), "auto": FromTokenizer("auto")}
NAMES_LINE = re.compile(r"(?m)^%(reasoning|tool) ([^#\n]+)")

_lock = threading.Lock()  # for writers, who replace `_registered` as a whole
_registered: dict[tuple[str, str], Registration] = {}
_staged: ContextVar[list[Registration] | None] = ContextVar("staged", default=None)
_on_behalf_of: ContextVar[tuple[str, ...]] = ContextVar("on_behalf_of", default=())


@functools.cache
def _built_in_names() -> dict[tuple[str, str], tuple[str, str]]:
    """(kind, key) -> (name, family). The files are only skimmed, since compiling them all would slow the start."""
    return {
        (kind, name_key(name)): (name, family)
        for family, path in built_in_files().items()
        for kind, line in NAMES_LINE.findall(path.read_text(encoding="utf-8"))
        for name in line.split()
    }


@functools.cache
def built_in(family: str) -> Grammar:
    return Grammar.load(built_in_files()[family])


@functools.cache
def _entry_points() -> dict[tuple[str, str], tuple[str, Lazy]]:
    from importlib.metadata import entry_points  # slow to import and to run, and a built-in name needs neither

    claims: dict[tuple[str, str], dict[str, str]] = {}
    for kind in KINDS:
        for point in entry_points(group=f"reasoning_parsers.{kind}"):
            claims.setdefault((kind, name_key(point.name)), {})[point.value.replace(" ", "")] = point.name
    found = {}
    for key, claim in claims.items():
        first, *rivals = claim
        module, _, attribute = first.partition(":")
        found[key] = claim[first], Lazy(module, attribute, tuple(rivals))
    return found


def _label(entry: Entry | Lazy) -> str:
    if isinstance(entry, type):
        return entry.__name__
    return str(entry) if isinstance(entry, Lazy) else entry.name


def names(kind: Kind) -> dict[str, str]:
    """Each name of a kind, with its family. Nothing is loaded for it."""
    found = {key: (name, _label(lazy)) for key, (name, lazy) in _entry_points().items()}
    found |= {(kind, name): (name, entry.name) for name, entry in _FROM_TOKENIZER.items()}
    found |= _built_in_names()
    found |= {key: (registration.name, _label(registration.entry)) for key, registration in _registered.items()}
    return dict(sorted(entry for (its_kind, _), entry in found.items() if its_kind == kind))


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def staging(staged: list[Registration]) -> contextlib.AbstractContextManager[None]:
    """Meanwhile this thread's registrations go to the list, where only this thread sees them."""
    return _setting(_staged, staged)


def standing_for(module: str) -> contextlib.AbstractContextManager[None]:
    """Meanwhile this thread may fill the lazy names that point at the module."""
    return _setting(_on_behalf_of, (module,))


def register(registrations: Sequence[Registration], force: bool = False) -> None:
    """Takes all of the names, or none."""
    global _registered
    for registration in registrations:
        _check_name(registration.name)
    if (staged := _staged.get()) is not None:
        staged += [replace(registration, force=force or registration.force) for registration in registrations]
        return
    with _lock:
        updated = dict(_registered)
        for new in registrations:
            key = new.kind, name_key(new.name)
            if not (force or new.force):
                _check_free(updated[key].entry if key in updated else provided(key, installed=True), new)
            updated[key] = new
        _registered = updated


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a parser's name is a string, not {type(name).__name__}")
    if not re.fullmatch(r"[\w.\-]+", name) or name.endswith(SUFFIX):
        raise PluginError(f"{name!r} cannot be a parser's name: use letters, digits, `_`, `-` and `.`")


def _check_free(old: Entry | Lazy | None, new: Registration) -> None:
    if old and not _may_replace(old, new):
        fault = f"the {new.kind} parser name {new.name!r} is taken by {_label(old)}"
        raise _NameTakenError(f"{fault}. Choose another name, or register it in Python with force=True.")


def _may_replace(old: Entry | Lazy, new: Registration) -> bool:
    if isinstance(old, Lazy):
        return old == new.entry or old.module in new.importers
    if isinstance(old, type) and isinstance(new.entry, type) and old.__module__ != new.entry.__module__:
        # One file, loaded both by path and as a module.
        files = [getattr(sys.modules.get(parser.__module__), "__file__", "") or "" for parser in (old, new.entry)]
        return old.__qualname__ == new.entry.__qualname__ and all(files) and len(set(map(os.path.realpath, files))) == 1
    return old == new.entry


def registered(name: str, kind: Kind) -> Entry | Lazy | None:
    key = kind, name_key(name)
    for registration in reversed(_staged.get() or ()):
        if (registration.kind, name_key(registration.name)) == key:
            return registration.entry
    found = _registered.get(key)
    return found.entry if found else None


def provided(key: tuple[str, str], *, installed: bool) -> Entry | Lazy | None:
    """A built-in, or if `installed`, an entry point too."""
    if entry := _built_in_names().get(key):
        return built_in(entry[1])
    if key[1] in _FROM_TOKENIZER:
        return _FROM_TOKENIZER[key[1]]
    if installed and key in _entry_points():
        return _entry_points()[key][1]
    return None
