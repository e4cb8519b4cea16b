"""The two managers, from a server's flags to a parser for each request. One registry stands behind both."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from . import plugins, registry
from .grammar.files import Grammar
from .legacy.delegating import DelegatingParser
from .legacy.generated import adapter_class
from .legacy.interface import ReasoningParser
from .parser import Parser
from .registry import Kind
from .selection import GrammarLike, Selection, find, select

_Class = TypeVar("_Class", bound=type[ReasoningParser])


def _listed(name: str | Sequence[str] | None) -> Sequence[str]:
    if not isinstance(name, str | list | tuple | None):
        raise TypeError(f"name must be a string, a list of strings or None, not {name!r}")
    if isinstance(name, str):
        return [name]
    return name or ()


def _checked(kind: Kind) -> Kind:
    if kind not in registry.KINDS:
        raise ValueError(f'kind must be "reasoning" or "tool", not {kind!r}')
    return kind


@dataclass(frozen=True)
class _DelegatingFactory:
    """The factory for a hand-written reasoning parser. Stored pickles name this class."""

    reasoning: type[ReasoningParser]
    tool: Selection

    def __call__(self, *args: Any, **kwargs: Any) -> Parser:
        return DelegatingParser(self.reasoning, self.tool, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _DelegatingFactory, (plugins.Portable(self.reasoning), self.tool)


class ParserManager:
    """From the names in a server's flags to a factory of parsers, and the way to add names."""

    @staticmethod
    def get_parser(
        reasoning_parser_name: GrammarLike | None = None, tool_parser_name: GrammarLike | None = None
    ) -> Callable[..., Parser]:
        """A factory that takes the arguments of `Parser` after the first. It can be pickled.

        Args:
            reasoning_parser_name: A name, a `.grammar` file or a `Grammar`. With `None`, no reasoning is split off.
            tool_parser_name: The same for calls. With `None`, no calls are parsed.
        """
        selection = select(reasoning_parser_name, tool_parser_name)
        if isinstance(selection.reasoning, type):
            return _DelegatingFactory(selection.reasoning, select(None, tool_parser_name))
        return functools.partial(Parser, selection)

    @staticmethod
    def list_registered(kind: Kind) -> list[str]:
        """The names of the parsers of this `kind`, `"reasoning"` or `"tool"`, loaded yet or not."""
        return list(registry.names(_checked(kind)))

    @staticmethod
    def register_grammar(
        grammar: Grammar | str | os.PathLike[str],
        name: str | Sequence[str] | None = None,
        *,
        kind: Kind | None = None,
        force: bool = False,
    ) -> None:
        """Gives a grammar names.

        Args:
            grammar: A `Grammar`, or the path of its file.
            name: One name or several. With `None`, the file names itself.
            kind: The half to name, `"reasoning"` or `"tool"`. With `None`, each half that the grammar has.
            force: Whether to replace what a name already stands for.
        """
        loaded = grammar if isinstance(grammar, Grammar) else Grammar.load(grammar)
        kinds = [_checked(kind)] if kind else registry.KINDS
        plugins.register_grammar(loaded, _listed(name), kinds, force=force)

    @staticmethod
    def import_plugin(plugin: str | os.PathLike[str], force: bool = False) -> None:
        """Loads a plugin, and registers its parsers.

        Args:
            plugin: A Python file, a module's name, a `.grammar` file or a folder of them.
            force: Whether to replace what a name already stands for.
        """
        plugins.load(plugin, force=force)


class ReasoningParserManager:
    """vLLM's registry of `ReasoningParser` classes."""

    @staticmethod
    def get_reasoning_parser(name: GrammarLike) -> type[ReasoningParser]:
        """The class for `name`, which may also be a `.grammar` file or a `Grammar`."""
        entry = find(name, "reasoning")
        if isinstance(entry, type):
            return entry
        select(name, None)  # refuses a grammar that has no reasoning half
        return adapter_class(entry if isinstance(entry, Grammar) else entry.name)

    @staticmethod
    def list_registered() -> list[str]:
        """The names of the reasoning parsers, loaded yet or not."""
        return ParserManager.list_registered("reasoning")

    @overload
    @staticmethod
    def register_module(name: str | Sequence[str] | None = None, force: bool = False) -> Callable[[_Class], _Class]: ...

    @overload
    @staticmethod
    def register_module(name: str | Sequence[str] | None = None, force: bool = False, *, module: _Class) -> _Class: ...

    @staticmethod
    def register_module(name: str | Sequence[str] | None = None, force: bool = False, module: Any = None) -> Any:
        """Registers a `ReasoningParser` class, and returns it.

        Args:
            name: One name or several. The default is the class's name.
            force: Whether to replace what a name already stands for.
            module: The class. Without it, this returns a decorator.
        """
        if not isinstance(force, bool):
            raise TypeError(f"force must be True or False, not {force!r}")
        names = _listed(name)

        def register(parser: _Class) -> _Class:
            plugins.register_class(parser, names, force=force)
            return parser

        return register if module is None else register(module)

    @staticmethod
    def register_lazy_module(name: str, module_path: str, class_name: str, force: bool = False) -> None:
        """Registers a class whose module is imported when the name is first asked for.

        Args:
            name: The parser's name.
            module_path: The module's dotted name.
            class_name: The class's name in that module.
            force: Whether to replace what a name already stands for.
        """
        entry = registry.Lazy(module_path, class_name)
        registry.register([registry.Registration("reasoning", name, entry, force=force)])

    @staticmethod
    def import_reasoning_parser(plugin_path: str | os.PathLike[str], force: bool = False) -> None:
        """vLLM's name for `ParserManager.import_plugin`.

        Args:
            plugin_path: A Python file, a module's name, a `.grammar` file or a folder of them.
            force: Whether to replace what a name already stands for.
        """
        plugins.load(plugin_path, force=force)
