"""The llguidance back end. It never raises: it marks a matcher as failed for good."""

from __future__ import annotations

import contextlib
import json
import re
from bisect import bisect_left
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llguidance import LLExecutor, LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper, regex_to_lark
from llguidance.gbnf_to_lark import any_to_lark
from llguidance.numpy import fill_next_token_bitmask_par

from ..constraints.for_guidance import lark_string
from ..constraints.spec import Spec
from ..engine.tokens.added import AddedTokenSplitter
from ..engine.tokens.vocabulary import Vocabulary
from ..schema.features import check_item_counts
from ..schema.subschemas import JsonSchema, Unenforceable
from .backend import MAX_BLANKS, PARALLEL_FROM, THREADS, Backend
from .matcher import Matcher, Tokens

if TYPE_CHECKING:
    from .matcher import Masks

# Forcing narrows a mask to the tokenizer's own spelling of fixed text. Where that is an added token, the matcher then
# refuses the one token that its mask allows.
_NO_FORCING = '\n%llguidance {"no_forcing": true}\n'


class GuidanceMatcher(Matcher):
    """A `Matcher` over `tokens`, around llguidance's own matcher `inner`."""

    def __init__(self, tokens: Tokens, inner: LLMatcher) -> None:
        super().__init__(tokens)
        self.inner = inner
        self.stalled = False

    def _consume(self, token: int) -> bool:
        return self.inner.try_consume_tokens([token]) == 1

    def _undo(self, count: int) -> None:
        self.inner.rollback(count)

    def _may_end(self) -> bool:
        return self.inner.is_accepting()


class JsonMatcher(GuidanceMatcher):
    """llguidance skips any amount of whitespace, whatever its pattern, so the blank tokens are counted here.

    `blanks` are the tokens of whitespace alone, and `newline` holds the token for a newline, if there is one.
    """

    def __init__(self, tokens: Tokens, inner: LLMatcher, blanks: frozenset[int], newline: list[int]) -> None:
        super().__init__(tokens, inner)
        self._blanks, self._newline = blanks, newline
        self._blank_steps: list[int] = []

    def _consume(self, token: int) -> bool:
        blank = token in self._blanks
        if (blank and self.stalled) or not self.inner.try_consume_tokens([token]):
            return False
        self.stalled = False
        if blank:
            self._blank_steps.append(self.steps)
            self._check(self.steps + 1)
        return True

    def _undo(self, count: int) -> None:
        super()._undo(count)
        del self._blank_steps[bisect_left(self._blank_steps, self.steps) :]
        self._check(self.steps)

    def _check(self, steps: int) -> None:
        in_a_row = self._blank_steps[-MAX_BLANKS:] == list(range(steps - MAX_BLANKS, steps))
        self.stalled = in_a_row and self.inner.validate_tokens(self._newline) > 0  # No string holds a raw newline.


class _Described:
    """A vocabulary as llguidance takes it. Its own reader knows only the tokenizer.json of tokenizers before 1.0."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, tokens: Tokens) -> None:
        self.eos_token_id = min(tokens.ends)
        texts = [vocabulary.bytes_of(token) for token in range(tokens.size)]
        self.tokens = [text or b"<[%d]>" % token for token, text in enumerate(texts)]
        # As in that reader, a grammar can name these, and never takes them for text.
        bracketed = {token for token, text in vocabulary.added.items() if text[:1] == "<" and text[-1:] == ">"}
        self.special_token_ids = sorted(
            vocabulary.special | bracketed | {n for n, text in enumerate(texts) if not text}
        )
        self._bytes = {text[0]: token for token, text in enumerate(texts) if len(text) == 1}

    def __call__(self, text: bytes) -> list[int]:
        """Any spelling will do, since none is forced."""
        return [self._bytes[byte] for byte in text if byte in self._bytes]


class GuidanceBackend(Backend):
    """Compiles every kind of constraint to llguidance's Lark. The arguments are those of `Backend`."""

    def __init__(self, tokenizer: Any, tokens: Tokens, max_drafts: int) -> None:
        super().__init__(tokenizer, tokens, max_drafts)
        described = TokenizerWrapper(_Described(self.vocabulary, tokens))
        self._tokenizer = LLTokenizer(described, tokens.size, sorted(tokens.ends))
        self._ends_are_text = not tokens.ends <= self.vocabulary.special
        blanks = {token: text for token, text in enumerate(self.texts()) if text.isspace()}
        self._blanks, self._newline = frozenset(blanks), [token for token in blanks if blanks[token] == b"\n"][:1]
        # Its masks are so cheap that two threads lose more than they gain.
        self.pool = LLExecutor(THREADS) if THREADS > 2 else None

    def compile(self, spec: Spec) -> Callable[[], Matcher]:
        limits = LLParserLimits(verbose_errors=False)
        lark = self._lark(spec)
        check_item_counts(_objects_in_schemas(lark))
        start = LLMatcher(self._tokenizer, lark + _NO_FORCING, log_level=0, limits=limits)
        probe = start.deep_copy()
        probe.compute_bitmask()  # Some faults show only in the first mask.
        if fault := probe.get_error() or "; ".join(start.get_grammar_warnings()):
            raise ValueError(fault.replace("NoExtensionBias", "no text fits it").removesuffix("<non-verbose/>"))
        tokens, blanks, newline = self.tokens, self._blanks, self._newline
        if spec.kind in ("json", "json_object"):
            return lambda: JsonMatcher(tokens, start.deep_copy(), blanks, newline)
        return lambda: GuidanceMatcher(tokens, start.deep_copy())

    def fill(self, masks: Masks, matchers: list[GuidanceMatcher], rows: list[int]) -> None:
        jobs = [(matcher.inner, row) for matcher, row in zip(matchers, rows, strict=True)]
        if self.pool and len(jobs) >= PARALLEL_FROM:
            fill_next_token_bitmask_par(self.pool, jobs, masks)
        else:
            address, width = masks.ctypes.data, masks.strides[0]
            for inner, row in jobs:
                inner.unsafe_compute_mask_ptr(address + row * width, width)
        if stalled := [row for matcher, row in zip(matchers, rows, strict=True) if matcher.stalled]:
            self.ban(masks, stalled, self._blanks)
        if self._ends_are_text:
            self.ban(masks, [row for inner, row in jobs if not inner.is_accepting()], self.tokens.ends)

    def _lark(self, spec: Spec) -> str:
        if spec.kind == "regex":
            return f"start: /{regex_to_lark(spec.text, 'd')}/"
        if spec.kind == "grammar":
            return any_to_lark(spec.text)
        if spec.kind == "choice":
            return "start: CHOICE\nCHOICE: " + " | ".join(map(lark_string, json.loads(spec.text)))
        if spec.kind == "structural_tag":
            return self._tag_grammar(json.loads(spec.text))
        return f"start: %json {spec.text}"

    def _tag_grammar(self, tag: dict[str, Any]) -> str:
        if "format" in tag:
            raise Unenforceable("a structural tag's `format`: give `structures` and `triggers`")
        rules, names = [], []
        for index, structure in enumerate(tag["structures"]):
            begin = structure["begin"]
            trigger = next((trigger for trigger in tag["triggers"] if trigger and begin.startswith(trigger)), None)
            if trigger is None:
                raise ValueError(f"no trigger starts {begin!r}")
            first, *rest = self._items(begin)
            if first.startswith("<["):
                opener = f"TEXT {first}"
            elif json.loads(first).startswith(trigger):
                opener, rest = f"trigger_{tag['triggers'].index(trigger)}", self._items(begin.removeprefix(trigger))
                rules.append(f"{opener}[lazy]: TEXT {lark_string(trigger)}")
            else:
                raise Unenforceable(f"the trigger {trigger!r}, which has text before an added token")
            body = [opener, *rest, f"%json {json.dumps(structure['schema'])}", *self._items(structure["end"])]
            names.append(f"tag_{index}")
            rules.append(f"tag_{index}: {' '.join(body)}")
        return "\n".join([f"start: ({' | '.join(names)})* TEXT", r"TEXT: /(.|\n)*/", *dict.fromkeys(rules)])

    def _items(self, text: str) -> list[str]:
        """`text` in Lark. llguidance matches an added token by its id alone."""
        ids = {spelling: token for token, spelling in self.vocabulary.added.items() if spelling in text}
        return [
            f"<[{ids[part]}]>" if part in ids else lark_string(part) for part in AddedTokenSplitter(ids).split(text)
        ]


def _objects_in_schemas(lark: str) -> list[JsonSchema]:
    """Every JSON object within a `%json` of the grammar, which is where each kind of constraint has its schemas."""
    objects: list[JsonSchema] = []
    decoder = json.JSONDecoder(object_hook=objects.append)
    for directive in re.finditer(r"%json(?:\s|(?:#|//)[^\n]*\n)*(?=\{)", lark):
        with contextlib.suppress(ValueError):  # it stands in a literal, or llguidance will say what is wrong
            decoder.raw_decode(lark, directive.end())
    return objects


BACKEND = GuidanceBackend
