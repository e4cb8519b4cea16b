r"""Reads a regex from a request, such as a schema's `pattern`. A fault is a `ValueError`.

The regex is someone else's, so whatever is done with it has a time limit. It is read as a row of atoms: an escape, a
class, a group's opener or one character.

>>> atoms_of(r"(?:[a-c]\d)+")
['(?:', '[a-c]', '\\d', ')', '+']
>>> without_anchors("^a$|^b$")
'a|b'
"""

from __future__ import annotations

import sys
from collections.abc import Iterable

import regex

from .. import limits
from .subschemas import Unenforceable

_ATOM = regex.compile(r"\(\?:|\\.|\[\^?(?:\\.|[^\]\\])*+\]|.", regex.DOTALL)
_COUNT = regex.compile(r"(?<!\\[xuUpP])\{\s*(?:[0-9]*\s*,\s*)?([0-9]+)\s*,?\s*\}")
_GROUP_OPENERS = ("(", "(?:")
_GROUP_CLOSERS = (")",)
_UNENFORCED_ESCAPES = {"\\" + letter for letter in "ABGHKNQRXZbhz"}
# `regex` takes these, but they go on past their atom or are no character, so the atom does not say what they match.
_OPAQUE_ESCAPES = {"\\" + letter for letter in "LMPgmp"}
_TOO_SLOW = f"a regex that takes longer than the limit of {limits.SCHEMA_PATTERN_SECONDS:g} seconds to read"


def atoms_of(pattern: str) -> list[str]:
    """The atoms of `pattern`, which together spell it."""
    try:
        return _ATOM.findall(pattern, timeout=limits.SCHEMA_PATTERN_SECONDS)
    except TimeoutError:
        raise ValueError(_TOO_SLOW) from None


def atom_matches(atom: str, characters: Iterable[str]) -> bool:
    """Whether `atom`, which stands for one character, matches any of `characters`."""
    if escapes := _OPAQUE_ESCAPES.intersection(regex.findall(r"\\.", atom)):
        raise Unenforceable(f"`{min(escapes)}` in a regex")
    try:
        return regex.search(atom, "".join(characters), timeout=limits.SCHEMA_PATTERN_SECONDS) is not None
    except regex.error as error:
        raise ValueError(f"`{atom:.200}` in a regex: {error}") from None
    except TimeoutError:
        raise ValueError(_TOO_SLOW) from None


def copies_in(pattern: str) -> int:
    """How many copies of its parts the counts in `pattern` add, once they are written out. `(a{3}){2}` has five."""
    totals, last = [0], 0  # for the whole regex and each open group, and for the part that a count would repeat
    position = 0
    for atom in atoms_of(pattern):
        if atom in _GROUP_OPENERS:
            totals.append(0)
        elif atom in _GROUP_CLOSERS and len(totals) > 1:
            last = totals.pop()
            totals[-1] += last
        elif atom == "{" and (count := _COUNT.match(pattern, position)):
            totals[-1] = min(totals[-1] + (last + 1) * max(int(count[1][:12]) - 1, 0), sys.maxsize)
        else:
            last = 0
        position += len(atom)
    return sum(totals)


def without_anchors(pattern: str) -> str:
    """`pattern` as a regex for a whole match. No back end enforces an anchor, or an escape that it does not know."""
    atoms = atoms_of(pattern)
    _check_anchor("^", atoms, _GROUP_OPENERS, _GROUP_CLOSERS)
    _check_anchor("$", atoms[::-1], _GROUP_CLOSERS, _GROUP_OPENERS)
    for atom in atoms:
        if atom in _UNENFORCED_ESCAPES:
            raise Unenforceable(f"`{atom}` in a regex")
    return "".join(atom for atom in atoms if atom not in ("^", "$"))


def _check_anchor(anchor: str, atoms: list[str], openers: tuple[str, ...], closers: tuple[str, ...]) -> None:
    """An anchor says nothing new only where no text can stand between it and the edge at which `atoms` start."""
    at_edge = True
    began_at_edge = [True]  # for the whole regex, and then for each open group
    anchored_depth = 0  # of the innermost open group that holds an anchor
    for atom, following in zip(atoms, [*atoms[1:], ""], strict=False):
        depth = len(began_at_edge)
        if atom in openers:
            began_at_edge.append(at_edge)
        elif atom == "|":
            at_edge = began_at_edge[-1]
        elif atom == anchor:
            if not at_edge:
                raise Unenforceable(f"`{anchor}` inside a regex")
            anchored_depth = depth
        else:
            at_edge = False
            if atom in closers and depth > 1:
                if anchored_depth == depth and following in ("*", "+", "{"):  # the second round is not at the edge
                    raise Unenforceable(f"`{anchor}` inside a regex")
                began_at_edge.pop()
                anchored_depth = min(anchored_depth, depth - 1)
