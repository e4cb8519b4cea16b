r"""Markup as `re` patterns that can tell "no" from "not yet".

Patterns run on a buffer that ends in one extra NUL. In the `live` form every piece may also match a prefix of itself
followed by that NUL, so a match that takes in the NUL means "wait for more". Alternatives are tried in order, and
the first that has not failed decides: that is why a result cannot depend on where the stream was cut.

    live form of "</a>"   on "</a>x\0" matches "</a>"    yes
                          on "</\0"    matches "</\0"    not yet
                          on "</b\0"   does not match    no
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ... import limits
from ...grammar.expressions import Ahead, Choice, Dialect, Expr, Hole, Repeat, Sequence, Splice, Text, Unless, written
from ...grammar.literals import is_unambiguous, min_length
from ..budget import compile_pattern
from ..shared import Shared

Matcher = Callable[[str, int], re.Match[str] | None]

GAP = r"\s*"
END = r"\0?\Z"
MARKS = "\ud800-\ud8ff"  # stand-ins for added tokens (tokens/marks.py); no word holds one
NARROW = rf"""\s<>"'`(){{}}\[\],;=|\\\0-\x1f{MARKS}"""
WIDE = rf"\n\r\0{MARKS}"
find_mark = re.compile(f"[{MARKS}]").search
skip_space: Callable[[str, int], Any] = re.compile(GAP).match


@dataclass(frozen=True)
class Spelling:
    """One piece of markup as three patterns, for a text that may go on, one that cannot, and one that is cut off."""

    live: str = ""  # it also matches its own start, at the end of the buffer
    whole: str = ""  # at the end of the output, where nothing more can come
    cut: str = ""  # whole markers, and then the end of the output

    def __add__(self, other: Spelling) -> Spelling:
        return Spelling(self.live + other.live, self.whole + other.whole, self.cut + other.cut)

    def wrap(self, before: str, after: str) -> Spelling:
        return Spelling(before + self.live + after, before + self.whole + after, before + self.cut + after)


def same(pattern: str) -> Spelling:
    return Spelling(pattern, pattern, pattern)


def either(options: Iterable[Spelling]) -> Spelling:
    unique = list(dict.fromkeys(options))
    if len(unique) < 2:
        return unique[0] if unique else same("(?!)")
    forms = zip(*((option.live, option.whole, option.cut) for option in unique), strict=True)
    return Spelling(*(f"(?:{'|'.join(form)})" for form in forms))


def peek(ahead: Spelling) -> Spelling:
    return Spelling(rf"(?:{ahead.live}\Z|(?={ahead.whole}))", f"(?={ahead.whole})", END)


def unless(ahead: Spelling) -> Spelling:
    """Nothing, where `ahead` does not come next. Its beginning counts as all of it where the output ends there."""
    absent = rf"(?!(?=\s*[^\s\0]){ahead.live})"
    return Spelling(rf"(?:{ahead.live}\Z|(?!{ahead.whole}))", absent, absent)


def literal(text: str) -> Spelling:
    prefixes = "".join(f"(?:{re.escape(c)}" for c in text[:-1]) + ")?" * (len(text) - 1)
    whole = re.escape(text)
    return Spelling(f"(?:{whole}|{prefixes}{END})", whole, f"(?:{whole}|{END})")


def word(character: str, group: str = "", *, longest: bool = True) -> Spelling:
    """A run of a character class. It waits at the end of the buffer, since the run may go on."""
    run = rf"(?!\s)(?:{character}){{1,{limits.WORD_LENGTH}}}"
    if longest:
        run += f"(?!{character})"
    whole = f"(?P<{group}>{run})" if group else run
    return Spelling(rf"(?:{whole}(?:\0\Z)?|{END})", whole, END if group else rf"(?:{run}(?!\0\Z)|{END})")


SPACE = same(GAP)
END_OF_OUTPUT = Spelling(GAP + END, GAP + r"(?=\0\Z)", GAP + END)
LINE = Spelling(
    rf"{GAP}(?:(?<![^\n])(?!\s|\0\Z)|{END})",
    rf"{GAP}(?:(?<![^\n])(?!\s)|(?=\0\Z))",
    rf"{GAP}(?:(?<![^\n])(?!\s)|{END})",
)
_TEXT = rf'[^<>"{WIDE}]{{0,{limits.WORD_LENGTH}}}(?![^<>"{WIDE}])'


def spell(expr: Expr, *, spliced: bool = False) -> Spelling:
    """The patterns of markup. Inside a `spliced` literal, no whitespace may stand between items."""
    gap = Spelling() if spliced else SPACE
    if isinstance(expr, Text):
        text = expr.text if spliced else expr.text.strip()
        return gap + literal(text) if text else Spelling()
    if isinstance(expr, Hole):
        return _spell_hole(expr.name, gap, spliced=spliced)
    if isinstance(expr, Unless):
        return unless(spell(expr.items[0], spliced=spliced))
    if isinstance(expr, Ahead):
        return peek(spell(expr.items[0])) if expr.items else END_OF_OUTPUT
    if isinstance(expr, Choice):
        return either(spell(option, spliced=spliced) for option in sorted(expr.items, key=min_length, reverse=True))
    if isinstance(expr, Repeat):
        item = spell(expr.items[0], spliced=spliced)
        if expr.many:
            separator = sum((spell(between, spliced=spliced) for between in expr.items[1:]), Spelling())
            item += (separator + item).wrap("(?:", f"){{0,{limits.MARKER_REPEATS - 1}}}")
        return item.wrap("(?:", ")?") if expr.optional else item
    if isinstance(expr, Splice) and not spliced:
        first, *middle, last = expr.items
        parts = (Text(written(first).lstrip()), *middle, Text(written(last).rstrip()))
        inner = sum((spell(part, spliced=True) for part in parts), Spelling())
        return SPACE + Spelling(inner.live, inner.whole, f"(?:{inner.whole}|{END})")
    return sum((spell(item, spliced=spliced) for item in expr.children), Spelling())


def _spell_hole(name: str, gap: Spelling, *, spliced: bool) -> Spelling:
    if name == "TEXT":
        return Spelling(_TEXT + r"(?:\0\Z)?", _TEXT, _TEXT)
    character = "[0-9]" if name == "INDEX" else f"[^{NARROW}]"
    return LINE if name == "LINE" else gap + word(character, longest=not spliced)


def run_of(markers: Iterable[Expr]) -> Spelling:
    """Up to `limits.MARKER_REPEATS` of the markers, and at least one.

    A literal that another spelling also matches is left out. Otherwise a run that fails would be tried with both at
    each repeat, in exponential time.
    """
    options = {spell(option): written(option).strip() for marker in markers for option in _options(marker)}

    def is_covered(spelling: Spelling, text: str) -> bool:
        others = (other for other in options if other != spelling)
        return spelling == SPACE + literal(text) and any(re.fullmatch(other.whole, text) for other in others)

    kept = [spelling for spelling, text in options.items() if not is_covered(spelling, text)]
    return either(kept).wrap("(?:", f"){{1,{limits.MARKER_REPEATS}}}")


def _options(expr: Expr) -> list[Expr]:
    if isinstance(expr, Choice) or (type(expr) in (Sequence, Dialect) and len(expr.children) == 1):
        return [option for item in expr.children for option in _options(item)]
    return [expr]


def one_of(characters: Iterable[str]) -> str:
    return "".join(map(re.escape, sorted(set(characters))))


def searching(pattern: str, literals: set[str]) -> re.Pattern[str]:
    """Finds the pattern where one of the literals begins. A match is one character; its groups reach further.

    `re` skips to a leading character class in C, but tries an alternation at every position.
    """
    if not literals:
        return compile_pattern("(?!)")
    second = f"(?![^{one_of(text[1] for text in literals)}\\0])" if min(map(len, literals)) > 1 else ""
    return compile_pattern(rf"[{one_of(text[0] for text in literals)}]{second}(?<=(?={pattern})[\s\S])")


class Pattern(Shared):
    """A spelling, compiled when it is first needed."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling

    @cached_property
    def live(self) -> Matcher:
        return compile_pattern(self._spelling.live).match

    @cached_property
    def whole(self) -> Matcher:
        return compile_pattern(self._spelling.whole).match

    @cached_property
    def find_all(self) -> Callable[[str], Iterator[re.Match[str]]]:
        return compile_pattern(rf"(?!\s){self._spelling.whole}").finditer


@dataclass(frozen=True, eq=False)
class Marker(Expr):
    """Markup that is matched as a unit. JSON `syntax` is never taken for a marker of the format."""

    expr: Expr
    syntax: bool = False

    @cached_property
    def spelling(self) -> Spelling:
        spelling = spell(self.expr)
        return Spelling(spelling.live, spelling.whole, GAP + END) if self.syntax else spelling

    @cached_property
    def is_unambiguous(self) -> bool:
        """Punctuation, such as `]` or a code fence, means something only where it is expected."""
        return not self.syntax and is_unambiguous(self.expr)

    @property
    def layout_before(self) -> str:
        text = written(self.expr)
        return text[: len(text) - len(text.lstrip())]

    @property
    def layout_after(self) -> str:
        text = written(self.expr)
        return text[len(text.rstrip()) :]

    def match(self, buffer: str, position: int) -> re.Match[str] | None:
        return self._whole.match(buffer, position)

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return compile_pattern(self.spelling.whole)
