"""What is off format under the masks of a skeleton: a marker in a field, and faults in a call's words and values."""

from __future__ import annotations

import functools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ...grammar.expressions import Expr
from ...grammar.literals import is_unambiguous
from ...message import Problem
from .. import problems
from ..compile.machine import Machine
from ..compile.markers import markers_in
from ..compile.searches import finding
from ..run.calls import CallBuilder
from ..run.words import decode_word
from ..values.bare_words import PYTHON_CONSTANTS
from ..values.json_text import is_json
from .skeleton import Filling, Transcript

_BARE_KEY = re.compile(r'(?<=[{,])[^:,{}\[\]"]+(?=:)')
_PYTHON_CONSTANT = re.compile("|".join(PYTHON_CONSTANTS))  # as Jinja prints one


@functools.lru_cache(maxsize=256)
def stray_markers(machine: Machine) -> re.Pattern[str]:
    """Finds a marker that has no place in a field. Calls that are left to a later stage have theirs in the content."""
    format = machine.format.canonical
    blocks = (*format.thoughts, *format.answers)
    edges = [edge for block in blocks for edge in (block.opener, block.closer) if edge and is_unambiguous(edge)]
    others: list[Expr | None] = [format.header, format.calls if format.parses_calls else None]
    return finding([*edges, *markers_in(filter(None, edges + others))])


@functools.lru_cache(maxsize=256)
def call_markers(machine: Machine) -> re.Pattern[str]:
    """Finds a marker of a call."""
    return finding(markers_in(filter(None, [machine.format.calls])))


def call_problems(
    machine: Machine, transcript: Transcript, call: CallBuilder, index: int, fillings: Iterable[Filling]
) -> Iterator[Problem]:
    """For a complete `call`, which has this `index` in its turn and these words and values."""
    arguments, repeated = _keys_of(str(call))
    keys: Counter[str] = Counter()
    for start, end, hole in fillings:
        text = transcript.between(start, end).strip()
        if hole == "KEY":
            keys[decode_word(machine, hole, text)] += 1
        elif fault := _fault(machine, call, hole, text):
            yield fault(start, index, name=call.name)
    # A repeated element is read as a list, so the arguments do not show it.
    for key in repeated[:1] or [key for key, count in keys.items() if count > 1][:1]:
        yield problems.REPEATED_KEY(call.taken[0].start, index, name=call.name, key=key)
    if keys.keys() - arguments and not call.mends:
        yield problems.WRAPPED_ARGUMENTS(call.taken[0].start, index, name=call.name)


def _fault(machine: Machine, call: CallBuilder, hole: str, text: str) -> problems.ProblemKind | None:
    notation = machine.format.notation
    if hole == "ARGS" and text.startswith('"'):
        return problems.ARGUMENTS_IN_STRING
    if hole == "ARGS" and notation.quote:
        return None if _is_brace_notation(text, notation.quote) else problems.LOOSE_NOTATION
    if hole in ("ARGS", "JSON"):
        return None if is_json(text) else problems.LOOSE_NOTATION
    if hole == "ID" and notation.id_form.holds_name:
        return None if notation.id_form.fits(decode_word(machine, hole, text), call.name) else problems.LOOSE_NAME
    if hole == "NAME" and call.name not in (decode_word(machine, hole, text, in_json=flag) for flag in (False, True)):
        return problems.LOOSE_NAME
    return None


def _is_brace_notation(text: str, quote: str) -> bool:
    """Whether it would be JSON, but for its bare keys and the `quote` around its strings."""
    outside_strings = text.split(quote)[::2]
    if any('"' in part for part in outside_strings):
        return False
    with_keys = _BARE_KEY.sub('""', '""'.join(outside_strings))
    return is_json(_PYTHON_CONSTANT.sub("null", with_keys))


def _keys_of(arguments: str) -> tuple[set[str], list[str]]:
    """The keys of a JSON object, and those that it or any object in it has twice."""
    repeated: list[str] = []

    def keys(pairs: list[tuple[str, Any]]) -> set[str]:
        counts = Counter(key for key, _ in pairs)
        repeated.extend(key for key, count in counts.items() if count > 1)
        return set(counts)

    return json.loads(arguments, object_pairs_hook=keys, parse_int=len, parse_float=len), repeated
