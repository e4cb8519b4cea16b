"""Loads a plugin: a Python file, a module, a `.grammar` file or a folder of them. All of it registers, or nothing.

A plugin is code that the user chose, so it is trusted. `load("my_parsers.py")` runs the file with its registrations
staged, and then hands them to the registry in one step. If anything raises, the plugin's modules are forgotten, so that
a second try runs them again.

Pickles name `_same` and `_restore`, so those keep their names and their module.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import pickle
import sys
import threading
import traceback
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import registry
from .errors import GrammarError, PluginError
from .grammar.files import SUFFIX, Grammar
from .grammar.pairs import Pair, has_calls, has_reasoning
from .legacy.interface import ReasoningParser
from .registry import KINDS, Kind, Lazy, Registration

Source = str | Path  # a module's name, or an absolute path

_lock = threading.RLock()
_loaded: dict[Source, list[Registration]] = {}
_homes: dict[str, Source] = {}  # the plugin of each module that was imported by path


def load(plugin: str | os.PathLike[str], force: bool = False) -> None:
    """Like `import`, it runs a plugin once in a process."""
    source = _source(plugin)
    with _lock:
        if source in _loaded and not force:
            return
        loaded_before, imported_before = set(_loaded), set(sys.modules)
        staged = list(_loaded.get(source, ()))
        try:
            if source not in _loaded:
                with registry.staging(staged):
                    _run(source)
            registry.register(staged, force=force)
        except BaseException as error:
            # A second try must run the registrations again. Libraries that the plugin imported stay.
            for module in ({source, *_homes}.union(*(r.importers for r in staged))) - imported_before:
                sys.modules.pop(str(module), None)
            for nested in set(_loaded) - loaded_before:
                del _loaded[nested]
            if not isinstance(error, Exception | SystemExit):
                raise
            raise PluginError(f"cannot load the plugin {os.fspath(plugin)}: {describe(error)}") from error
        _loaded[source] = staged


def describe(error: BaseException) -> str:
    """An error in a plugin's code, with the line that raised it."""
    if isinstance(error, GrammarError | PluginError):
        return str(error)
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (__package__, *sys.stdlib_module_names)
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


def _source(plugin: str | os.PathLike[str]) -> Source:
    name = os.fspath(plugin)
    is_name = isinstance(plugin, str) and all(map(str.isidentifier, name.split(".")))
    if not name or (is_name and not name.endswith((".py", SUFFIX)) and not os.path.isdir(name)):
        return name
    return Path(os.path.realpath(os.path.expanduser(name)))


def _run(source: Source) -> None:
    if isinstance(source, str):
        importlib.import_module(source)
    elif not source.exists():
        raise PluginError("there is no such file or folder")
    elif (source / "__init__.py").is_file():
        _register_folder(source)
        _import_file(source / "__init__.py", source)
    elif source.is_dir():
        scripts = sorted(source.glob("[!._]*.py"))
        if not _register_folder(source) and not scripts:
            raise PluginError(f"the folder has no .py file, and no {SUFFIX} file that states a format")
        for script in scripts:
            _import_file(script, source)
    elif source.suffix == SUFFIX:
        register_grammar(Grammar.load(source))
    elif source.suffix == ".py":
        _import_file(source, source)
    else:
        raise PluginError(f"a plugin's file ends in .py or {SUFFIX}")


def _import_file(path: Path, home: Path) -> None:
    # The name holds the whole path, so that a plugin called json.py hides no module.
    name = f"_reasoning_plugin_{path.stem.replace('.', '_')}_{zlib.crc32(bytes(path)):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        _homes[name] = home
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _register_folder(folder: Path) -> bool:
    """Registers the grammars that state a format or a name, and says whether there were any."""
    formats = [
        grammar
        for grammar in _load_folder(folder)
        if has_reasoning(grammar) or has_calls(grammar) or grammar.reasoning_names or grammar.tool_names
    ]
    for grammar in formats:
        register_grammar(grammar)
    return bool(formats)


def _load_folder(folder: Path) -> list[Grammar]:
    grammars, faults = [], {}
    for path in sorted(folder.glob(f"[!.]*{SUFFIX}")):
        try:
            grammars.append(Grammar.load(path))
        except GrammarError as error:
            faults[str(path)] = error
    # A base may be whole only in the files that use it, and was checked there.
    bases = {source.path for grammar in grammars for source, _ in grammar.__getstate__()}
    for faulty, fault in faults.items():
        if faulty not in bases or registry.NAMES_LINE.search(Path(faulty).read_text(encoding="utf-8-sig")):
            raise fault
    return grammars


def register_grammar(
    grammar: Grammar, names: Sequence[str] = (), kinds: Sequence[Kind] = KINDS, force: bool = False
) -> None:
    """Registers each half under `names`, else under the names that the file declares, else under its stem."""
    claims = {"reasoning": grammar.reasoning_names, "tool": grammar.tool_names}
    if names or not any(claims.values()):
        halves = Pair.of_available_halves(grammar, grammar)
        claims = {kind: tuple(names or [grammar.name]) for kind in kinds if getattr(halves, kind) or len(kinds) == 1}
    registrations = [Registration(kind, name, grammar, force=force) for kind in kinds for name in claims.get(kind, ())]
    if not registrations:
        raise GrammarError(f"{grammar.name} declares no %{kinds[0]} name")
    for registration in registrations:
        _check(grammar, registration.kind)
    registry.register(registrations)


def _check(entry: object, kind: Kind) -> None:
    if isinstance(entry, Grammar):
        # A pair refuses a half that is missing.
        Pair(reasoning=entry if kind == "reasoning" else None, tool=entry if kind == "tool" else None)
    elif kind == "tool":
        raise TypeError(f"a tool parser is a Grammar, not {entry!r}")
    elif not (isinstance(entry, type) and issubclass(entry, ReasoningParser)):
        raise TypeError(f"{entry!r} is not a subclass of reasoning_parsers.ReasoningParser")


def register_class(parser: type[ReasoningParser], names: Sequence[str], force: bool) -> None:
    _check(parser, "reasoning")
    registry.register([Registration("reasoning", name, parser, force=force) for name in names or [parser.__name__]])


def fetch(lazy: Lazy, kind: Kind, name: str) -> Any:
    """What a lazy name stands for: its attribute, or what the module or the path in it registers under the name."""
    try:
        if lazy.rivals:
            raise PluginError(f"{', '.join(lazy.rivals)} claims the name too. Uninstall one of them.")
        load(lazy.module)
        found = getattr(importlib.import_module(lazy.module), lazy.attribute) if lazy.attribute else None
        if isinstance(found, str | os.PathLike):
            with registry.standing_for(lazy.module):
                load(found)
            found = None
        found = found or registry.registered(name, kind)
        if found is None or isinstance(found, Lazy):
            raise PluginError("it does not register this name")
        _check(found, kind)
    except Exception as error:
        raise PluginError(f"cannot load the {kind} parser {name!r} from {lazy}: {describe(error)}") from error
    return found


@dataclass(frozen=True)
class Portable:
    """Unpickles as its class, in a process that has yet to load the class's plugin."""

    parser: type

    def __reduce__(self) -> tuple[Any, ...]:
        home = _homes.get(self.parser.__module__.partition(".")[0])
        return (_restore, (home, pickle.dumps(self.parser))) if home else (_same, (self.parser,))


def _same(parser: type) -> type:
    return parser


def _restore(home: Source, pickled: bytes) -> Any:
    load(home, force=home not in _loaded)  # the process that pickled it has settled any clash of names
    return pickle.loads(pickled)
