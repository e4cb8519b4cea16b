"""The xgrammar back end."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import xgrammar

from ..constraints.spec import Spec
from ..schema.features import XGRAMMAR_GAPS
from ..schema.patterns import without_anchors
from ..schema.rewriting import spell_strings_for_xgrammar
from .backend import MAX_BLANKS, PARALLEL_FROM, THREADS, Backend
from .matcher import Matcher, Tokens

if TYPE_CHECKING:
    from .matcher import Masks


class XgrammarMatcher(Matcher):
    """A `Matcher` over `tokens`, around xgrammar's own matcher `inner`."""

    def __init__(self, tokens: Tokens, inner: xgrammar.GrammarMatcher) -> None:
        super().__init__(tokens)
        self.inner = inner

    def _consume(self, token: int) -> bool:
        return self.inner.accept_token(token)

    def _undo(self, count: int) -> None:
        self.inner.rollback(count)

    def _may_end(self) -> bool:
        return self.inner.is_completed()


class XgrammarBackend(Backend):
    """Compiles constraints with xgrammar. The arguments are those of `Backend`."""

    def __init__(self, tokenizer: Any, tokens: Tokens, max_drafts: int) -> None:
        super().__init__(tokenizer, tokens, max_drafts)
        self._text_compiler = self._compiler(self.texts())
        self.pool = xgrammar.BatchGrammarMatcher(THREADS) if THREADS > 1 else None

    def compile(self, spec: Spec) -> Callable[[], Matcher]:
        if spec.kind == "json" or (spec.schemas() and "format" not in json.loads(spec.text)):
            spec = spec.rewritten(spell_strings_for_xgrammar)
        for schema in spec.schemas():
            XGRAMMAR_GAPS.check(schema)
        compiled, tokens = self._compile(spec), self.tokens
        xgrammar.GrammarMatcher(compiled).fill_next_token_bitmask(first := self.allocate(1))
        if not first.any():
            raise ValueError("no text fits it")
        return lambda: XgrammarMatcher(tokens, xgrammar.GrammarMatcher(compiled))

    def fill(self, masks: Masks, matchers: list[XgrammarMatcher], rows: list[int]) -> None:
        if self.pool and len(rows) >= PARALLEL_FROM:
            self.pool.batch_fill_next_token_bitmask([matcher.inner for matcher in matchers], masks, rows)
        else:
            for matcher, row in zip(matchers, rows, strict=True):
                matcher.inner.fill_next_token_bitmask(masks, row)

    def _compile(self, spec: Spec) -> xgrammar.CompiledGrammar:
        compiler = self._text_compiler
        if spec.kind == "regex":
            return compiler.compile_regex(without_anchors(spec.text))
        if spec.kind == "choice":
            choices = (json.dumps(choice, ensure_ascii=False) for choice in json.loads(spec.text))
            return compiler.compile_grammar("root ::= " + " | ".join(choices))
        if spec.kind == "grammar":
            is_lark = re.search(r"^[ \t]*start[ \t]*:(?!:)", spec.text, re.MULTILINE)
            return compiler.compile_lark(spec.text) if is_lark else compiler.compile_grammar(spec.text)
        if spec.kind != "structural_tag":
            return compiler.compile_json_schema(spec.text, strict_mode=False, max_whitespace_cnt=MAX_BLANKS)
        if spec.is_derived or "format" in (tag := json.loads(spec.text)):
            return self._tag_compiler.compile_structural_tag(spec.text)
        items = [xgrammar.StructuralTagItem(**structure) for structure in tag["structures"]]
        return self._tag_compiler.compile_structural_tag(items, tag["triggers"])

    @cached_property
    def _tag_compiler(self) -> xgrammar.GrammarCompiler:
        """A tag's markers may be special tokens, so here they keep their text."""
        return self._compiler([self.vocabulary.bytes_of(token) for token in range(self.tokens.size)])

    def _compiler(self, texts: list[bytes]) -> xgrammar.GrammarCompiler:
        info = xgrammar.TokenizerInfo(texts, stop_token_ids=sorted(self.tokens.ends))
        return xgrammar.GrammarCompiler(info, max_threads=THREADS, cache_enabled=False)


BACKEND = XgrammarBackend
