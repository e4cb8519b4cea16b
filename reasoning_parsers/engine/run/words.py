"""The names, ids and keys that a transition has captured, as the model meant them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...grammar.settings import Notation
from ...schema.types import UNKNOWN, Schema
from ..compile.machine import Machine
from ..compile.states import CallTransition
from ..values.json_text import unescaped
from ..values.slips import PYTHON_SPELLING, mended
from ..values.tagged import decode_entities
from .calls import Calls

Words = dict[str, str]  # by the name of the hole
_QUOTES = ("'", '"')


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
    """`named` says whether the call had its name before this transition.

    Where the words can depend on the `tools`, `plain_words` must say so, or one request's words would serve all.
    """
    words = {}
    for hole, group in transition.groups.items():
        word = found[group]
        words[hole] = word if word.isidentifier() else decode_word(machine, hole, word, in_json=transition.in_json)
    if transition.implied:
        words |= {hole.name: hole.text for hole in transition.implied if hole.text}
    notation = machine.format.notation
    if "ID" in words and "NAME" not in words and not named and notation.id_form.holds_name:
        words["NAME"], words["ID"] = notation.id_form.split(words["ID"], tools or ())
    if "NAME" in words and tools is not None and words["NAME"] not in tools and "name_suffix" in notation.tolerates:
        words["NAME"] = _offered_prefix(words["NAME"], tools)
    return words


def may_be_refused(transition: CallTransition, notation: Notation) -> bool:
    """Whether the request or the text so far can rule a transition out. If not, its markup alone decides."""
    return transition.is_conditional or notation.offered_names


def fit_request(words: Words, transition: CallTransition, notation: Notation, calls: Calls) -> bool:
    """Whether the request's tools allow the words, where the markup alone cannot. It adds a key that they imply.

    With no NAME among them, the words belong to the last call.
    """
    name, needs_offer = words.get("NAME"), transition.only_offered or notation.offered_names
    if needs_offer and name is not None and calls.tools is not None and name not in calls.tools:
        return False
    if not (transition.implied or transition.opens_flat_element or "ECHO" in words):
        return True
    if name is None:
        schema, given, name = calls.arguments.schema, calls.arguments.keys, calls.last_name
    else:
        schema, given = calls.schema_of(name), set()
    for choice in (hole.choice for hole in transition.implied if hole.choice):
        if (key := _chosen_key(choice, schema.declared_in_order, given)) is None:
            return False
        words["KEY"] = key
    if transition.opens_flat_element and notation.offered_names and not schema.declares(words["KEY"]):
        return words["KEY"] not in (calls.tools or ())  # that tag begins a call
    return words.get("ECHO", name) == name


def _chosen_key(choice: str, declared: list[str], given: set[str]) -> str | None:
    """The parameter that `KEY=next` or `KEY=only` stands for. The ones before it must be just those that are given."""
    is_in_order = len(given) < len(declared) and given == set(declared[: len(given)])
    return declared[len(given)] if is_in_order and (choice == "next" or len(declared) == 1) else None


def remove_quotes(words: Words, schema: Schema) -> bool:
    """Rule 30: quotes around a name or key are not part of it. True if there were any."""
    found = False
    for hole, word in words.items():
        is_quoted = word.startswith(_QUOTES) and len(word) > 2 and word[0] == word[-1]
        if is_quoted and hole in ("NAME", "KEY") and not schema.declares(word):
            words[hole], found = word[1:-1], True
    return found


def slips_in(transition: CallTransition, markup: str, *, was_quoted: bool) -> list[str]:
    """Those that were undone to read a transition, whose text is `markup`."""
    slips = [transition.mend] if transition.mend else []
    if was_quoted:
        slips.append("the quotes around a name or key are not part of it")
    if transition.in_json and "':" in markup:
        slips.append(mended(PYTHON_SPELLING))
    return slips


def plain_words(machine: Machine, transition: CallTransition, found: Any, markup: str) -> Words | None:
    """The words of a transition that has no slip, where every request reads them alike. Otherwise None."""
    notation = machine.format.notation
    if "MEMBER" in transition.groups:
        return None
    if "ID" in transition.groups and notation.id_form.holds_name:
        return None
    words = read_words(machine, None, transition, found, named=True)
    if "name_suffix" in notation.tolerates and "." in words.get("NAME", ""):
        return None
    return None if slips_in(transition, markup, was_quoted=remove_quotes(words, UNKNOWN)) else words


def _offered_prefix(name: str, tools: Mapping[str, Any]) -> str:
    """`f.anything` means the offered `f`, for a model whose prompt lists that tool as `f.*`."""
    prefixes = (name[:n] for n in range(len(name) - 1, 0, -1) if name[n] == ".")
    return next((prefix for prefix in prefixes if prefix in tools), name)
