"""The names, ids and keys that a transition has captured, as the model meant them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...schema.types import Schema
from ..compile.machine import Machine
from ..compile.states import CallTransition
from ..values.json_text import unescaped
from ..values.tagged import decode_entities

Words = dict[str, str]  # by the name of the hole


def decode_word(machine: Machine, hole: str, text: str, *, in_json: bool = False) -> str:
    text = text.strip()
    if machine.unmark:
        text = machine.unmark(text)
    if in_json and "\\" in text:
        return unescaped(text) or text
    return decode_entities(text) if hole in machine.format.notation.entities else text


def read_words(
    machine: Machine, tools: Mapping[str, Any] | None, transition: CallTransition, found: Any, *, named: bool
) -> Words:
    """`named` says whether the call had its name before this transition."""
    words = {
        hole: decode_word(machine, hole, found[group], in_json=transition.in_json)
        for hole, group in transition.groups.items()
    }
    notation = machine.format.notation
    if "ID" in words and "NAME" not in words and not named and notation.id_form.holds_name:
        words["NAME"], words["ID"] = notation.id_form.split(words["ID"], tools or ())
    if "NAME" in words and tools is not None and words["NAME"] not in tools and "name_suffix" in notation.tolerates:
        words["NAME"] = _offered_prefix(words["NAME"], tools)
    return words


def remove_quotes(words: Words, schema: Schema) -> bool:
    """Rule 30: quotes around a name or key are not part of it. True if there were any."""
    found = False
    for hole in ("NAME", "KEY"):
        word = words.get(hole, "")
        if len(word) > 2 and word[0] == word[-1] and word[0] in "\"'" and not schema.declares(word):
            words[hole], found = word[1:-1], True
    return found


def _offered_prefix(name: str, tools: Mapping[str, Any]) -> str:
    """`f.anything` means the offered `f`, for a model whose prompt lists that tool as `f.*`."""
    prefixes = (name[:n] for n in range(len(name) - 1, 0, -1) if name[n] == ".")
    return next((prefix for prefix in prefixes if prefix in tools), name)
