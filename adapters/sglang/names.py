"""Which of our names a server has selected, and what SGLang itself calls those families.

SGLang writes the prompt, and steers its gate, by what it knows of its own parser for a family: the default of the
thinking switch, the encoder, the tokens that reasoning may not hold. Selecting our parser must not change any of that.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from reasoning_parsers import Grammar
from reasoning_parsers.registry import FromTokenizer, Kind
from reasoning_parsers.selection import find

from ..shared import PREFIX

_SERVED_BY = {"hy_v4": "hunyuan"}  # where one parser of SGLang's reads two of our families


def selected(flag: str) -> str:
    """The parser name that the server was given for this `flag`, or ""."""
    try:
        return getattr(get_serving(), flag) or ""
    except ValueError:  # the parser classes are used without a server
        return ""


def selected_of_ours(flag: str) -> str | None:
    """The same, where that name is ours."""
    return if_ours(selected(flag))


def if_ours(name: str | None) -> str | None:
    """`name` if it is one of ours, and otherwise None."""
    return name if name and name.startswith(PREFIX) else None


def own_name(name: str | None, kind: Kind, tokenizer: Any) -> str | None:
    """SGLang's name for the family of our `name` of this `kind`, if it has one. `rp_auto` needs the `tokenizer`."""
    if not name or not name.startswith(PREFIX):
        return None
    name = name.removeprefix(PREFIX)
    entry = find(name, kind)
    if isinstance(entry, FromTokenizer):
        detected = entry.grammar(tokenizer, kind)
        return _own_name(detected.name, kind, detected) if detected else None
    return _own_name(name, kind, entry) if isinstance(entry, Grammar) else None


@functools.cache
def _own_name(name: str, kind: Kind, grammar: Grammar) -> str | None:
    if kind == "reasoning":
        registry, aliases = ReasoningParser.DetectorMap, grammar.reasoning_names
    else:
        registry, aliases = FunctionCallParser.ToolCallParserEnum, grammar.tool_names
    if not aliases:  # a grammar from a response template, or one that only its file names
        return None
    own_by_letters = {_letters(own): own for own in registry if not own.startswith(PREFIX)}
    candidates = (_letters(_SERVED_BY.get(candidate, candidate)) for candidate in (name, *aliases))
    return next((own_by_letters[letters] for letters in candidates if letters in own_by_letters), None)


def _letters(name: str) -> str:
    """SGLang writes `deepseekv32` and `deepseek-v4` where we write `deepseek_v32` and `deepseek_v4`."""
    return re.sub("[_-]", "", name.lower())


@functools.cache
def own_reasoning_detector(name: str) -> Any:
    """SGLang's detector of its own `name`, to be asked about the family. It never parses."""
    return ReasoningParser(name).detector
