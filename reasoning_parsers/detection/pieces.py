"""Compares markup piece by piece, so that what two texts share never ends in the middle of a tag or a word."""

from __future__ import annotations

import re

HOLES = "\ue000-\ue00f"  # the private-use characters that stand for data in a draft
_SYMBOL = rf"[^\w\s\x00-\x7f{HOLES}]"
_IN_ANGLES = rf"[^<>\n{HOLES}]{{1,60}}"
_IN_BRACKETS = r"[/|]?[^\W\d][\w /|:-]{0,40}"
_TAG = rf"<<{_IN_ANGLES}>>|<{_IN_ANGLES}>|\[\[{_IN_BRACKETS}\]\]|\[{_IN_BRACKETS}\]|{_SYMBOL}/?\w[\w ]{{0,40}}{_SYMBOL}"
TAG = re.compile(_TAG)
_PIECE = re.compile(rf"{_TAG}|\w+|([`@#%*~=:-])\1+|.", re.DOTALL)
# Some formats spell one marker as a word between two tokens.
_MARKER = rf"(?:{_TAG})(?:\w+(?:{_TAG}))?"
_FIRST_MARKER = re.compile(rf"\s*(?:{_MARKER}|\S+)\s*")
_LAST_MARKER = re.compile(rf"{_MARKER}\s*\Z")


def pieces(text: str) -> list[str]:
    return [found[0] for found in _PIECE.finditer(text)]


def _leading_equals(one: list[str], other: list[str]) -> list[str]:
    length = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
    return one[:length]


def shared_start(one: str, other: str) -> str:
    return "".join(_leading_equals(pieces(one), pieces(other)))


def shared_end(one: str, other: str) -> str:
    return "".join(reversed(_leading_equals(pieces(one)[::-1], pieces(other)[::-1])))


def first_marker(text: str) -> str:
    """With the whitespace on both sides. Text that begins with no tag gives its first run of visible characters."""
    found = _FIRST_MARKER.match(text)
    return found[0] if found else ""


def last_marker(text: str) -> str:
    """With the whitespace after it, or "" where the text ends in no tag."""
    found = _LAST_MARKER.search(text)
    return found[0] if found else ""
