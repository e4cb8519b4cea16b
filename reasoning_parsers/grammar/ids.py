"""The form of a family's call ids, as `%ids` states it (rule 22): `call_{random:24}` or `functions.{name}:{index}`."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

DEFAULT_IDS = "call_{random:24}"
_RANDOM = r"(?:random|lower):[1-9]\d?"
_FIXED = r"[^\0{}]*"
_FIELD = re.compile(r"\{(name|index|" + _RANDOM + r")\}")
# What `%ids` accepts, which is all that `IdForm` can read.
IDS_PATTERN = _FIXED + r"(\{name\}" + _FIXED + r"\{index\}|\{index\}|\{" + _RANDOM + r"\})" + _FIXED
_ALPHABETS = {"random": string.ascii_letters + string.digits, "lower": string.ascii_lowercase + string.digits}
_CHARACTER_CLASSES = {"random": "[a-zA-Z0-9]", "lower": "[a-z0-9]"}
_BYTE_TO_CHARACTER = {kind: (alphabet.encode() * 8)[:256] for kind, alphabet in _ALPHABETS.items()}


def _any_punctuation(fixed: str) -> str:
    """A pattern of the text in which each run of punctuation may be any one such character, or none."""
    return r"[\W_]?".join(map(re.escape, re.split(r"[\W_]+", fixed)))


@dataclass(frozen=True)
class IdForm:
    """Fixed text around one `{random:N}` or `{lower:N}`, one `{index}`, or `{name}` and then `{index}`."""

    text: str = DEFAULT_IDS

    @cached_property
    def parts(self) -> list[str]:
        """Fixed text and fields in turn, the fields at the odd places: `["call_", "random:24", ""]`."""
        return _FIELD.split(self.text)

    @cached_property
    def holds_name(self) -> bool:
        """Whether an id supplies its call's name."""
        return "name" in self.parts[1::2]

    @cached_property
    def random_length(self) -> int:
        """The N of `{random:N}` or `{lower:N}`, or 0."""
        return int(self.parts[1].partition(":")[2] or 0)

    @cached_property
    def _alphabet(self) -> str:
        return self.parts[1].partition(":")[0]

    @cached_property
    def random_pattern(self) -> str:
        """A regex for the random field, if there is one."""
        return f"{_CHARACTER_CLASSES[self._alphabet]}{{{self.random_length}}}" if self.random_length else ""

    def fresh(self, name: str, index: int) -> str:
        """An id for the call of `name` that has this index in its turn."""
        if not self.random_length:
            return self.text.format(name=name, index=index)
        prefix, _, suffix = self.parts
        return prefix + os.urandom(self.random_length).translate(_BYTE_TO_CHARACTER[self._alphabet]).decode() + suffix

    def fits(self, call_id: str, name: str) -> bool:
        """Whether `call_id` is of this form, for a call of `name`."""
        if self.text == DEFAULT_IDS:  # The family states no form of its own.
            return bool(re.fullmatch(r"[\w.:-]{1,128}", call_id))
        fields = {"name": re.escape(name), "index": "[0-9]+"}
        patterns = list(map(re.escape, self.parts))
        patterns[1::2] = [fields.get(field, self.random_pattern) for field in self.parts[1::2]]
        return bool(re.fullmatch("".join(patterns), call_id))

    def split(self, written: str, offered: Collection[str] = ()) -> tuple[str, str]:
        """The name in an id that holds one, and the id itself, or "" where that is not of this form.

        An id with other punctuation or none, as `tools_f_1` for `tools.f:1`, names the one offered tool that fits it.
        """
        name, call_id = self._split_exactly(written)
        if name in offered:
            return name, call_id
        fitting = [tool for tool in offered if self._fits_loosely(written, tool)]
        if len(fitting) != 1:
            return name, call_id
        return fitting[0], ""

    def _fits_loosely(self, written: str, name: str) -> bool:
        if name not in written:
            return False
        prefix, separator, suffix = map(_any_punctuation, self.parts[::2])
        # With no prefix, `f2` is more likely a tool that was not offered than a call of `f`.
        return bool(re.fullmatch(f"{prefix}{re.escape(name)}(?:{separator}[0-9]+{suffix})?", written))

    def _split_exactly(self, written: str) -> tuple[str, str]:
        prefix, _, separator, _, suffix = map(re.escape, self.parts)
        found = re.fullmatch(f"(?:{prefix})?(.+?)({separator}[0-9]+{suffix})?", written, re.DOTALL)
        if not found:
            return written, ""
        return found[1], written if found[2] else ""
