"""`ParserManager`: from a server's two flags to a parser for each request."""

from __future__ import annotations

import functools
from collections.abc import Callable

from . import registry
from .parser import Parser
from .registry import GrammarLike


class ParserManager:
    @staticmethod
    def get_parser(
        reasoning_parser_name: GrammarLike | None = None, tool_parser_name: GrammarLike | None = None
    ) -> Callable[..., Parser]:
        """A factory that takes the arguments of `Parser` after the first. It can be pickled."""
        return functools.partial(Parser, registry.select(reasoning_parser_name, tool_parser_name))
