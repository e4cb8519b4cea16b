"""What free text must avoid in a format where a tool's name is the marker of its call.

With `@"<" NAME ">"` under `%names offered`, text may hold `<`, but not `<f` for an offered `f`. With `^ NAME`, it may
begin with any word but `f`.
"""

from __future__ import annotations

import re
import string
from collections.abc import Collection

from ..grammar.expressions import Expr, Splice, written
from ..grammar.follow_sets import EDGE, follow_sets, hole_name
from ..grammar.format import Format
from ..grammar.literals import closing_tags, ends_exactly
from .form import none_of

_WORD_CHARACTERS = frozenset(string.ascii_letters + string.digits + "_")


def bare_names(calls: Expr, names: Collection[str]) -> list[str]:
    """The `names`, if a call can begin with one, and otherwise none."""
    return list(names) if any(hole_name(first) == "NAME" for first in follow_sets(calls)[EDGE]) else []


def named_markers(format: Format, barred: set[str], names: Collection[str]) -> set[str]:
    """The markers that are `barred` from text, with each that counts only before an offered name joined to those."""
    if not (format.calls and format.notation.offered_names):
        return barred
    follow = follow_sets(format.calls)
    exact = [first for first in follow[EDGE] if isinstance(first, Splice) and ends_exactly(first)]
    leads = {written(first).strip() for first in exact if all(hole_name(node) == "NAME" for node in follow[first])}
    # An answer's opener that is a plain word stands where a name does, and is text anywhere else.
    words = {marker for marker in barred if marker.isalnum()}
    named = {lead + name for lead in leads for name in names}
    return barred - leads - words | named | set(closing_tags(format.calls, names))


def start_of_no_name(names: Collection[str], initials: set[str]) -> str:
    """A regex for the first characters of a text, up to the one which shows that it begins with none of the `names`.

    That character is none of the `initials`, with which a marker could begin.
    """
    options = []
    for prefix in sorted({"", *(name[:length] for name in names for length in range(1, len(name) + 1))}):
        following = {name[len(prefix)] for name in names if name.startswith(prefix) and name != prefix}
        if prefix in names:
            last = "[" + "".join(sorted(_WORD_CHARACTERS - following - initials)) + "]"
        else:
            last = none_of(following | initials | (set() if prefix else set(" \t\r\n")))
        options.append(re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", prefix) + last)
    return f"({'|'.join(options)})" if names else options[0]
