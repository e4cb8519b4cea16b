"""A format as one tokenizer spells it (rule 25).

Where a marker holds an added token, the token's first character is replaced by a lone surrogate, in the grammar and
in the text decoded from ids alike. Decoded text cannot hold one, so the same characters in ordinary tokens are text.

With `¤` for the surrogate, the closer `</think>` becomes `¤/think>`. The added token decodes to `¤/think>` and matches
it, while the tokens `</`, `think`, `>` decode to `</think>` and do not. A mark keeps every length and position.
"""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ...grammar.expressions import Choice, Expr, Splice, Text, transform, written
from ...grammar.expressions import Sequence as Items
from ...grammar.format import Format
from ...grammar.literals import all_literals, is_punctuation
from ...grammar.stops import stop_strings
from ..budget import COMPILED, Cache
from ..compile.machine import MACHINE_BYTES, Machine, Options
from ..compile.patterns import spell
from .added import AddedTokenSplitter
from .vocabulary import Vocabulary

_FIRST_MARK = 0xD800
_FORMAT_BYTES = 60_000  # two copies of its expressions
Utf8Decoder = codecs.getincrementaldecoder("utf-8")


def _can_be_marker(token: str) -> bool:
    """Some tokenizers add words, punctuation and whitespace, which a model also spells in other ways."""
    if is_punctuation(token) or token != token.strip() or token.isalnum():
        return False
    return not token.startswith(('"', "\\"))


def _tokens_in(tokens: dict[int, str], exprs: Iterable[Expr], quote: str = "") -> dict[int, str]:
    """Those of the tokens that stand in a literal of the expressions, or in a notation's quote."""
    literals = "\0".join([*all_literals(exprs), quote])
    return {token_id: token for token_id, token in tokens.items() if token in literals}


def _specialise(expr: Expr, tokens: dict[int, str]) -> Expr:
    """A marker with a variable part, such as a checkpoint's suffix, becomes the tokens that spell it."""
    if not isinstance(expr, Splice):
        return expr
    pattern = re.compile(spell(expr).whole)
    fixed_parts = _tokens_in(tokens, [expr])
    text = written(expr)
    before, _, after = text.partition(text.strip() or "\0")
    found = [token for token_id, token in tokens.items() if token_id not in fixed_parts and pattern.fullmatch(token)]
    return Choice(tuple(Text(before + token + after) for token in found)) if found else expr


class TokenFormat:
    """A format and a vocabulary together. Requests share one: get it with `TokenFormat.of`.

    Args:
        vocabulary: The tokenizer's tokens.
        format: The format, as its grammar states it.
        match_tokens: Whether a marker that is an added token counts only as that token. If not, nothing is marked.
    """

    def __init__(self, vocabulary: Vocabulary, format: Format, match_tokens: bool) -> None:
        self.vocabulary = vocabulary
        candidates = {token_id: token for token_id, token in vocabulary.added.items() if _can_be_marker(token)}
        self.format = format.transformed(lambda expr: _specialise(expr, candidates))
        quote = format.notation.quote
        used = _tokens_in(candidates, self.format.expressions(), quote)
        self.splitter = AddedTokenSplitter(used.values())

        firsts = sorted({token[0] for token in used.values()}) if match_tokens else []
        self._marks = {first: chr(_FIRST_MARK + index) for index, first in enumerate(firsts)}
        self.marked = self._marked_format()
        # The marked text of the format's added tokens by id, and those of them that differ from their spelling.
        self.markers = {token_id: self.mark(token) for token_id, token in used.items()}
        self.marked_tokens = self.markers if match_tokens else {}

        self.foreign = vocabulary.special - used.keys()  # special tokens that the format does not know
        self.end_ids = frozenset(_tokens_in(used, filter(None, [self.format.end])))
        inside_a_turn = _tokens_in(used, replace(self.format, header=None, end=None).expressions(), quote)
        self.needs_special_tokens = not vocabulary.special.isdisjoint(inside_a_turn)

        self.end_detectors: Cache[object, object] = Cache(COMPILED)  # for reasoning_end.py
        self._machines: Cache[tuple[Options, bool], Machine] = Cache(COMPILED)

    @classmethod
    def of(cls, vocabulary: Vocabulary, format: Format, match_tokens: bool) -> TokenFormat:
        """The shared object for these arguments, which are the constructor's."""
        formats = vocabulary.formats
        found = formats.get((format, match_tokens))
        if not isinstance(found, cls):
            found = cls(vocabulary, format, match_tokens)
            formats.store((format, match_tokens), found, _FORMAT_BYTES + sys.getsizeof(found.foreign))
        return found

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The tokens that by themselves end a turn: those of the format, and the tokenizer's own."""
        vocabulary, stops = self.vocabulary, stop_strings(self.format)
        found = {token_id for token_id, token in vocabulary.added.items() if token in stops}
        # A tokenizer's end token that the format uses for something else does not stop generation.
        if vocabulary.eos_id is not None and vocabulary.eos_id not in self.markers:
            found.add(vocabulary.eos_id)
        return frozenset(found)

    @property
    def marker_ids(self) -> dict[str, int]:
        """The id of each of the format's added tokens, by its spelling."""
        return {self.vocabulary.added[token_id]: token_id for token_id in self.markers}

    @cached_property
    def marker_tokens(self) -> tuple[str, ...]:
        """The added tokens that stand in a marker of the output, in the order of their ids."""
        added, special = self.vocabulary.added, self.vocabulary.special
        candidates = {token_id: added[token_id] for token_id in sorted(special | self.markers.keys())}
        in_output = replace(self.format, header=None).expressions()
        return tuple(_tokens_in(candidates, in_output, self.format.notation.quote).values())

    def machine(self, options: Options, splits: bool = False) -> Machine:
        """The machine of the marked format under a request's `options`.

        With `splits`, reasoning is told from content even where the grammar leaves it in there.
        """
        key = (options, splits and self.marked.unsplit)
        if machine := self._machines.get(key):
            return machine
        format = replace(self.marked, unsplit=False) if splits else self.marked
        machine = Machine(format, options, self.unmark if self._marks else None)
        machine.plain_tokens = self.vocabulary.plain_tokens
        return self._machines.store(key, machine, MACHINE_BYTES)

    def _marked_format(self) -> Format:
        format = self.format
        marked = format.transformed(lambda expr: Text(self.mark(expr.text)) if isinstance(expr, Text) else expr)
        header = format.header and transform(format.header, self._marked_with_gaps)
        return replace(marked, header=header, notation=replace(format.notation, quote=self.mark(format.notation.quote)))

    def _marked_with_gaps(self, expr: Expr) -> Expr:
        """Some SentencePiece tokenizers put a space after each added token of a prompt, so a literal is cut there."""
        if not isinstance(expr, Text):
            return expr
        parts = self.splitter.replace(expr.text, lambda token: token + "\0").split("\0")
        return Items(tuple(Text(self.mark(part)) for part in parts))

    def mark(self, text: str) -> str:
        """Marks `text` that has no ids, in which every spelling of a token counts as that token."""
        return self.splitter.replace(text, lambda token: self._marks.get(token[0], token[0]) + token[1:])

    def unmark(self, text: str) -> str:
        """Marked `text` as a user would read it."""
        if not text.isascii():
            for first, mark in self._marks.items():
                text = text.replace(mark, first)
        return text

    def pieces(self, token_ids: Iterable[int], *, final: bool = False) -> Iterator[str]:
        """The marked text of each of `token_ids`. A character that is split over tokens comes with the last.

        Where the ids are `final` and stop inside a character, one more piece stands for that.
        """
        decoder, vocabulary = Utf8Decoder("replace"), self.vocabulary
        between_characters = True
        for token_id in token_ids:
            piece = self.markers.get(token_id) or vocabulary.texts.get(token_id) or vocabulary.text_of(token_id)
            if piece and between_characters:
                yield piece
                continue
            if token_id in self.markers:
                yield decoder.decode(b"", final=True) + self.markers[token_id]
            else:
                yield decoder.decode(vocabulary.bytes_of(token_id))
            between_characters = not decoder.getstate()[0]
        if final and not between_characters:
            yield decoder.decode(b"", final=True)

    def suffixes(self, token_ids: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        """Ever longer ends of `token_ids`, as an index and pieces. The turn is nearly always in the first."""
        size = 64
        while True:
            start = max(0, len(token_ids) - size)
            yield start, list(self.pieces(as_ints(token_ids[start:])))
            if not start:
                return
            size *= 8


def as_ints(token_ids: Iterable[int] | None) -> list[int]:
    """`token_ids`, which may be a tensor or None, as a list."""
    return [] if token_ids is None else list(map(int, token_ids))
