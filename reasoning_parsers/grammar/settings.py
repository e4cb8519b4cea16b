"""The `%settings` of a grammar: what each takes, and what it comes to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .ids import DEFAULT_IDS, IDS_PATTERN, IdForm
from .rules import suggestion
from .syntax import VERSION, Condition, Statement

# These describe one file, and `use` leaves them.
OWN_SETTINGS = ("version", "reasoning", "tool", "model", "note", "named_only")

_FLAG = (r"|yes|no", "nothing, `yes` or `no`")
_ONE = (r"[^\0]*", "one quoted text")
_NAMES = (r"[\w.\-]+(\0[\w.\-]+)*", "one or more names")
# Each setting's words, joined by NUL, must match its pattern.
_FORMS = {
    "version": (str(VERSION), f"the number {VERSION}"),
    "reasoning": _NAMES,
    "tool": _NAMES,
    "model": _ONE,
    "note": _ONE,
    "named_only": (r"", "nothing"),
    "starts": (r"inside|outside|inside\0unprompted", "`inside` or `outside`, or `inside unprompted`"),
    "switch": (r"(?s).*", "keys of chat_template_kwargs"),
    "opt_in": (r"[^\0]*", "one key of chat_template_kwargs, or none"),
    "interleaved": _FLAG,
    "resumes": _FLAG,
    "fallback": _FLAG,
    "unsplit": _FLAG,
    "writes": (
        r"((whole_block|lone_closer|calls_in_answer)\0?)*",
        "any of whole_block, lone_closer and calls_in_answer",
    ),
    "ids": (
        IDS_PATTERN,
        'a form with {index} or {random:N}, such as "call_{random:24}" or "functions.{name}:{index}"',
    ),
    "quote": (r"[^\s\0]{0,32}", "one quoted marker of at most 32 characters, with no whitespace"),
    "item": _ONE,
    "bare": (r"alone|first|direct", "`alone`, `first` or `direct`"),
    "names": (r"((offered|spaced)\0?)*", "any of offered and spaced"),
    "no_call": (r"(?s).*", "the names of pseudo-tools"),
    "trim": _FLAG,
    "entities": (r"((NAME|KEY|VALUE)\0?)*", "any of NAME, KEY and VALUE"),
    "tolerate": (
        r"((nested_quotes|wrapped_arguments|name_suffix|python_arguments)\0?)*",
        "any of nested_quotes, wrapped_arguments, name_suffix and python_arguments",
    ),
}


def check_setting(statement: Statement) -> None:
    name = statement.name
    if name not in _FORMS:
        known = [f"%{setting}" for setting in _FORMS]
        fix = suggestion(f"%{name}", known, f"The settings are {', '.join(known)}.")
        raise statement.at.error(f"unknown setting %{name}", fix)
    pattern, takes = _FORMS[name]
    if not re.fullmatch(pattern, "\0".join(statement.words)):
        raise statement.at.error(f"%{name} cannot take this", f"Give it {takes}.")
    if statement.condition and (name in (*OWN_SETTINGS, "switch", "opt_in") or "unprompted" in statement.words):
        raise statement.at.error(f"%{name} cannot have a condition", "Remove the `if`.")


def is_on(settings: Mapping[str, tuple[str, ...]], name: str) -> bool:
    """Whether the setting `name`, which takes nothing, `yes` or `no`, is on."""
    return settings.get(name, ("no",)) != ("no",)


@dataclass(frozen=True)
class Start:
    """Where a turn starts when the prompt does not say (rule 8)."""

    inside: bool = False
    switches: tuple[str, ...] = ()
    cases: tuple[tuple[Condition, bool], ...] = ()
    opt_in: str = ""  # the key without which the model does not reason
    only_unprompted: bool = False  # `inside` does not hold after a bare header

    @classmethod
    def of(cls, statements: Iterable[Statement]) -> Start:
        start = cls()
        for statement in statements:
            inside = "inside" in statement.words
            if statement.name == "switch":
                start = replace(start, switches=statement.words)
            elif statement.name == "opt_in":
                start = replace(start, opt_in="".join(statement.words))
            elif statement.name == "starts" and statement.condition:
                start = replace(start, cases=((statement.condition, inside), *start.cases))
            elif statement.name == "starts":
                start = replace(start, inside=inside, cases=(), only_unprompted="unprompted" in statement.words)
        return start

    def is_inside(self, *, has_header: bool) -> bool:
        """The default, for a prompt that `has_header` at its end, or for one that says nothing."""
        return self.inside and not (has_header and self.only_unprompted)

    def switched(self, kwargs: Mapping[str, Any]) -> bool | None:
        """Whether the request turns reasoning on or off, or None where it does not say."""
        for condition, inside in self.cases:
            if condition.holds(kwargs):
                return inside
        if self.opt_in and self.opt_in in kwargs and not kwargs[self.opt_in]:
            return False
        given = kwargs and [kwargs[key] for key in self.switches if kwargs.get(key) is not None]
        return any(given) if given else None


@dataclass(frozen=True)
class Notation:
    """The settings of the tool half."""

    ids: str = DEFAULT_IDS
    quote: str = ""
    item: str = ""
    entities: frozenset[str] = frozenset()
    tolerates: frozenset[str] = frozenset()
    bare_alone: bool = False  # a call with no opener counts only if it is the whole content
    bare_direct: bool = False  # such a call counts only if not even whitespace precedes it
    offered_names: bool = False  # only an offered tool's name makes a call
    spaced_names: bool = False
    pseudo_tools: frozenset[str] = frozenset()  # a call of one is markup
    trims_values: bool = False

    @cached_property
    def id_form(self) -> IdForm:
        return IdForm(self.ids)

    @classmethod
    def of(cls, settings: Mapping[str, tuple[str, ...]]) -> Notation:
        return cls(
            "".join(settings.get("ids", cls.ids)),
            "".join(settings.get("quote", "")),
            "".join(settings.get("item", "")),
            frozenset(settings.get("entities", ())),
            frozenset(settings.get("tolerate", ())),
            bare_alone=settings.get("bare") == ("alone",),
            bare_direct=settings.get("bare") == ("direct",),
            offered_names="offered" in settings.get("names", ()),
            spaced_names="spaced" in settings.get("names", ()),
            pseudo_tools=frozenset(settings.get("no_call", ())),
            trims_values=is_on(settings, "trim"),
        )
