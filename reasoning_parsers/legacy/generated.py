"""A legacy `ReasoningParser` class for each grammar. `ReasoningParserManager.get_reasoning_parser` hands them out."""

from __future__ import annotations

import copyreg
import functools
from typing import Any

from ..grammar.files import Grammar
from .thinking import GrammarReasoningParser


class _Generated(type):
    """A class that is no module's attribute needs a metaclass to be pickled."""


@functools.cache
def adapter_class(grammar: Grammar | str) -> type:
    """`grammar` is a name where only the tokenizer can settle it."""
    family = grammar if isinstance(grammar, str) else grammar.name
    name = "".join(filter(str.isalnum, family.title())) + "ReasoningParser"
    members = {"_grammar": staticmethod(lambda: grammar), "_source": grammar, "__module__": __name__}
    return _Generated(name, (GrammarReasoningParser,), members)


def _reduce(adapter: Any) -> Any:
    is_subclass = "_source" not in vars(adapter)
    return adapter.__qualname__ if is_subclass else (adapter_class, (adapter._source,))


copyreg.pickle(_Generated, _reduce)
