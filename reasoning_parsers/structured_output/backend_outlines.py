"""The outlines_core back end. It knows regular languages only, and one end token."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import outlines_core
from outlines_core.json_schema import build_regex_from_schema

from ..constraints.spec import Spec
from ..schema.features import BOUNDS, Gaps
from ..schema.patterns import atom_matches, atoms_of, copies_in, without_anchors
from ..schema.subschemas import JsonSchema, Unenforceable, inlined_size, subschemas
from ..schema.types import Schema
from .backend import Backend
from .matcher import Matcher, Tokens

if TYPE_CHECKING:
    from .matcher import Masks

MAX_INLINED = 10_000
MAX_COPIES = 1_000  # each is a state, with a table that may be as large as the vocabulary


class OutlinesMatcher(Matcher):
    """A `Matcher` over `tokens`, around the guide `inner`. It skips `lead`, the token that `compile` puts first."""

    def __init__(self, tokens: Tokens, inner: Any, lead: int) -> None:
        super().__init__(tokens)
        self.inner = inner
        self._taken: list[int] = []
        self._consume(lead)

    def _consume(self, token: int) -> bool:
        try:
            self.inner.advance(token, return_tokens=False)
        except ValueError:
            return False
        self._taken.append(token)
        return True

    def _undo(self, count: int) -> None:
        del self._taken[-count:]
        if count <= self.inner.get_allowed_rollback():
            self.inner.rollback_state(count)
            return
        self.inner.reset()
        for token in self._taken:
            self.inner.advance(token, return_tokens=False)

    def _may_end(self) -> bool:
        return bool(self.inner.is_finished())


class OutlinesBackend(Backend):
    """Compiles constraints to regular expressions. The arguments are those of `Backend`."""

    def __init__(self, tokenizer: Any, tokens: Tokens, max_drafts: int) -> None:
        super().__init__(tokenizer, tokens, max_drafts)
        ids: dict[bytes, list[int]] = {}
        for token, text in enumerate(self.texts()):
            if text:
                ids.setdefault(text, []).append(token)
        self._vocabulary = outlines_core.Vocabulary(min(tokens.ends), ids)
        self._lead = next((text.decode(), same[0]) for text, same in ids.items() if text.isalnum())

    def compile(self, spec: Spec) -> Callable[[], Matcher]:
        # Without the anchor the first alternative that matches wins, and `a|ab` never allows `ab`.
        # The library refuses an anchor that empty text reaches, so a token leads the way, and each matcher skips it.
        lead_text, lead = self._lead
        regex = _regex(spec)
        if spec.kind != "choice" and copies_in(regex) > MAX_COPIES:
            raise ValueError(f"its counts and lengths, written out, make more than the limit of {MAX_COPIES:,} parts")
        index = outlines_core.Index(f"{lead_text}(?:{_ascii_digits(regex)})$", self._vocabulary)
        tokens, window = self.tokens, max(32, self.max_drafts)
        return lambda: OutlinesMatcher(tokens, outlines_core.Guide(index, window), lead)

    def fill(self, masks: Masks, matchers: list[OutlinesMatcher], rows: list[int]) -> None:
        # outlines_core holds the GIL here, so threads would gain nothing.
        address, words = masks.ctypes.data, masks.shape[1]
        for matcher, row in zip(matchers, rows, strict=True):
            matcher.inner.write_mask_into(address + row * words * 4, words, 4)
        if len(self.tokens.ends) > 1:
            finished = [row for matcher, row in zip(matchers, rows, strict=True) if matcher.inner.is_finished()]
            self.allow(masks, finished, self.tokens.ends)


def _regex(spec: Spec) -> str:
    if spec.kind == "regex":
        steps = ({"(": 1, "(?:": 1, ")": -1}.get(atom, 0) for atom in atoms_of(spec.text))
        if min(accumulate(steps)) < 0:  # It would close the group that `compile` adds.
            raise ValueError("it has a `)` that closes nothing")
        return without_anchors(spec.text)
    if spec.kind == "choice":
        return "|".join("".join(f"\\x{{{ord(char):x}}}" for char in choice) for choice in json.loads(spec.text))
    if spec.kind != "json":
        raise Unenforceable(f"`{spec.kind}`")
    (schema,) = spec.schemas()
    size = inlined_size(schema)
    if size is None or size > MAX_INLINED:
        raise Unenforceable(f"a recursive schema, or one of over {MAX_INLINED:,} parts with each `$ref` written out")
    _GAPS.check(schema)
    for part in subschemas(schema):
        if "pattern" in part:  # It is pasted between the quotes, where a bare `|` would split them.
            part["pattern"] = f"(?:{without_anchors(part['pattern'])})"
    return str(build_regex_from_schema(json.dumps(schema)))


def _ascii_digits(regex: str) -> str:
    """As in JSON Schema and on the other back ends. This library's classes may nest."""
    return re.sub(r"\\.", lambda escape: "[0-9]" if escape[0] == r"\d" else escape[0], regex)


def _check_subschema(schema: JsonSchema) -> None:
    for keyword, kind in (("properties", "object"), ("prefixItems", "array")):
        if keyword in schema and kind not in Schema(schema, None).types():  # The keyword would win over the type.
            raise Unenforceable(f"`{keyword}` in a schema that allows no {kind}")
    # Names and patterns go between the quotes as they are, and so come out unescaped.
    if re.search(r'["\\\x00-\x1f]', "".join(schema.get("properties", ()))):
        raise Unenforceable("a property name with a character that JSON escapes")
    for atom in atoms_of(schema.get("pattern", "")):
        if atom[0] in '."[\\' and atom_matches(atom, '"\\\n\t\x00'):
            raise Unenforceable(f"a `pattern` whose `{atom}` matches a character that JSON escapes")


_IGNORED = {*BOUNDS, "minProperties", "maxProperties", "patternProperties", "propertyNames"}
_GAPS = Gaps(_IGNORED, [("prefixItems", {"minItems", "maxItems"})], _check_subschema)

BACKEND = OutlinesBackend
