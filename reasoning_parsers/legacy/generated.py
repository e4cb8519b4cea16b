"""A legacy `ReasoningParser` class for each grammar. `ReasoningParserManager.get_reasoning_parser` hands them out."""

from __future__ import annotations

import copyreg
import functools
from typing import Any, cast

from ..grammar.files import Grammar
from .thinking import GrammarReasoningParser


class _NamedReasoningParser(GrammarReasoningParser):
    """The grammar gives the markers here, where in `BaseThinkingReasoningParser` the markers give the grammar."""

    @functools.cached_property
    def start_token(self) -> str:  # type: ignore[override]
        """The reasoning opener, or "" where the format has none."""
        return self._parser.reasoning_start_str or ""

    @functools.cached_property
    def end_token(self) -> str:  # type: ignore[override]
        """The reasoning closer, or "" where the format has none."""
        return self._parser.reasoning_end_str or ""


class _PicklableClass(type):
    """A class that is no module's attribute needs a metaclass to be pickled."""


@functools.cache
def adapter_class(grammar: Grammar | str) -> type[GrammarReasoningParser]:
    """The class for `grammar`, which is a name where only the tokenizer can settle it."""
    family = grammar if isinstance(grammar, str) else grammar.name
    name = "".join(filter(str.isalnum, family.title())) + "ReasoningParser"
    members = {"_grammar": staticmethod(lambda: grammar), "_source": grammar, "__module__": __name__}
    return cast(type[GrammarReasoningParser], _PicklableClass(name, (_NamedReasoningParser,), members))


def _reduce(adapter: Any) -> Any:
    if "_source" in vars(adapter):
        return adapter_class, (adapter._source,)
    return adapter.__qualname__  # a user's subclass, which is pickled by its name as any class is


copyreg.pickle(_PicklableClass, _reduce)
