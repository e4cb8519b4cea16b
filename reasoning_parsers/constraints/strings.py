"""A string that is written as it is, with no escapes, up to a closer.

Two things can go wrong with one: it can hold its closer, and it can read as a value of another type, as `12` does.

>>> raw_string({"type": "string", "maxLength": 3}, barred=("</v>",), closer="</v>").pattern
'[^<]{0,3}'
"""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Sequence

from ..engine.values.json_text import quoted
from ..engine.values.tagged import typed
from ..schema.patterns import atom_matches, atoms_of, without_anchors
from ..schema.subschemas import JsonSchema
from ..schema.types import STRING, Types, named_types
from .arguments import FORMAT_PATTERNS, allow_only, bounds, is_unrestricted
from .form import Data, Node, Run, none_of, row

_FIRST_CHARACTERS = {"array": "[", "object": "{", "integer": "-0123456789", "number": "-0123456789"}
_AS_NEGATED_CLASS = {".": r"[^\n\r]", r"\S": r"[^\s]", r"\D": r"[^\d]", r"\W": r"[^\w]"}
_ASCII_RANGES = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}  # they are ASCII in JSON Schema, and not in llguidance


def raw_string(
    option: JsonSchema,
    *,
    barred: tuple[str, ...],
    closer: str,
    read_as: Types = STRING,
    siblings: Sequence[JsonSchema] = (),
    has_entities: bool = False,
) -> Node:
    """A string and its closer.

    Args:
        option: The string's schema.
        barred: The markers that it cannot hold.
        closer: The markup after it.
        read_as: The types among which the parser will choose when it reads the text.
        siblings: All options of this value. The text may read as another type only where any value of it is allowed.
        has_entities: Whether the parser decodes XML entities in it.
    """
    if "const" in option:
        text = option["const"]
        spelled = html.escape(text, quote=False) if has_entities else text
        if any(marker in spelled for marker in barred) or typed(text, read_as) != quoted(text):
            raise ValueError(f"the value {text!r}, which would not read back as that string")
        return row(Data(spelled), closer)
    unsafe = {marker[0] for marker in barred}
    if has_entities:
        unsafe.add("&")
    rivals = _restricted_types(read_as, siblings)
    if is_unrestricted(option):
        first = none_of(unsafe.union(*(_FIRST_CHARACTERS[name] for name in rivals))) if rivals else ""
        return Run(first, barred, free=True, then=closer)
    if rivals:
        raise ValueError(f"a string with limits that may read as another type, {min(rivals)}")
    return Run(_pattern(option, unsafe), barred, then=closer)


def _restricted_types(types: Types, options: Sequence[JsonSchema]) -> Types:
    """The types as which a string's text must not read, since not all of their values are allowed."""
    unrestricted = [named_types(option["type"]) for option in options if is_unrestricted(option)]
    return types.intersection(_FIRST_CHARACTERS).difference(*unrestricted)


def _pattern(option: JsonSchema, unsafe: set[str]) -> str:
    """What a string with limits must match. xgrammar cannot bar a marker from a regex, so its first character goes."""
    if option.keys() <= {"type", "minLength", "maxLength"}:
        least, most = bounds(option, "minLength", "maxLength")
        return f"{none_of(unsafe)}{{{least},{'' if most is None else most}}}"
    allow_only(option, "pattern" if "pattern" in option else "format")
    pattern = option["pattern"] if "pattern" in option else FORMAT_PATTERNS.get(option["format"])
    if pattern is None:
        raise ValueError(f"the `format` {option['format']!r}")
    atoms = atoms_of(without_anchors(pattern))
    if ("(", "?") in itertools.pairwise(atoms):
        raise ValueError(f"`(?` in the `pattern` {pattern!r}")
    return "(" + "".join(_narrowed(atom, unsafe, pattern) for atom in atoms) + ")"


def _narrowed(atom: str, unsafe: set[str], pattern: str) -> str:
    """One atom of the pattern, such that it matches no unsafe character."""
    atom = _AS_NEGATED_CLASS.get(atom, atom)
    if atom.startswith("[^"):
        return none_of(unsafe).removesuffix("]") + re.sub("^-", r"\\-", atom.removeprefix("[^"))
    if atom in _ASCII_RANGES:
        atom = f"[{atom}]"
    is_class_or_escape = len(atom) > 1 and atom != "(?:"
    if atom in unsafe or (is_class_or_escape and atom_matches(atom, unsafe)):
        raise ValueError(f"the `pattern` {pattern!r}, in which {atom} may begin markup")
    return re.sub(r"\\.", lambda escape: _ASCII_RANGES.get(escape[0], escape[0]), atom)
