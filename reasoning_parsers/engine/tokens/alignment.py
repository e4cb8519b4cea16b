"""Lines a detokenizer's text up with the ids that it came from.

The ids say where the added tokens stand, also those that the text skips. The text says how far to go, so what the
detokenizer holds back, or removes as a stop string, is never read.

The aligner may assume that a token's id comes no later than its text. It queues the text that the ids lead it to
expect, and takes from the queue as the real text comes. With `¤` for a mark, and special tokens skipped:

    feed("a", [a])      -> "a"
    feed("", [closer])  -> ""            the text may yet spell the token, or end here at a stop string
    feed("b", [b])      -> "¤/think>b"   it went on without it, so the token was skipped

Where the text is not what the ids spell, the aligner reports that, and takes the text at its word from that delta on.
"""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from ...message import Problem
from .. import problems
from .marks import TokenFormat, Utf8Decoder

_ORDINARY = -1
_PIECE = 256  # of expected text, which is sliced as it is matched
_REPLACEMENT = "\ufffd"


def _is_unreliable(character: str) -> bool:
    """Whether detokenizers differ in it. SentencePiece decodes `▁` to a space, in an added token too."""
    return character.isspace() or character in (_REPLACEMENT, "▁")


class _MismatchError(Exception):
    """The ids do not spell the text."""


class Aligner:
    """Follows one stream. `tokens` is the format as the stream's tokenizer spells it, and `reported` its problems."""

    def __init__(self, tokens: TokenFormat, reported: list[Problem]) -> None:
        self._tokens = tokens
        self._reported = reported
        self._vocabulary = tokens.vocabulary
        self.texts = tokens.vocabulary.texts
        self._expected: deque[tuple[str, int]] = deque()  # text still to come, and its added token if it is one
        self._ahead = b""  # of ordinary tokens that came with no text, while nothing else was expected
        self._text = ""  # that has come and is not yet matched
        self._keeps_special: bool | None = None  # None until the text has shown it
        self._foreign: list[str] = []  # from a special token of no marker on: at the very end, all of it is markup
        self._has_text = self._ignores_ids = False
        self._after_broken = False  # the last character matched was U+FFFD
        self.ended = False  # by an end token that the stream is not given
        self.level = True  # text and ids have come equally far

    @cached_property
    def _decoder(self) -> codecs.BufferedIncrementalDecoder:
        return Utf8Decoder("replace")

    def feed(self, text: str, token_ids: Sequence[int]) -> str:
        """Takes a delta's `text` and `token_ids`, and returns the marked text that is now certain."""
        if text:
            self._has_text = True
        if len(token_ids) != 1:
            return self._align(text, token_ids)
        vocabulary, token_id = self._vocabulary, token_ids[0]
        if token_id in vocabulary.added:
            return self._feed_added(text, token_id)
        part = vocabulary.parts.get(token_id)
        if part is None and text == vocabulary.text_of(token_id) and self.level:
            return text
        if self.level or self._ahead:
            # A character that is split over tokens has no text until the last of them, and then all of it.
            ahead = self._ahead + (part or vocabulary.bytes_of(token_id))
            if not text and len(ahead) <= _PIECE:
                self._ahead, self.level = ahead, not ahead
                return ""
            if text == ahead.decode("utf-8", "replace") and _REPLACEMENT not in text:
                self._ahead, self.level = b"", True
                return text
        return self._align(text, token_ids)

    def _feed_added(self, text: str, token_id: int) -> str:
        if self.level and (marker := self._tokens.markers.get(token_id)):
            spelling = self._vocabulary.added[token_id]
            if text == spelling:
                if token_id in self._vocabulary.special:
                    self._keeps_special = True
                return marker
            if not text:
                self._expected.append((spelling, token_id))
                self.level = False
                return ""
        return self._align(text, (token_id,))

    def _align(self, text: str, token_ids: Sequence[int]) -> str:
        """For any delta. `feed` has short cuts for a single token."""
        vocabulary = self._vocabulary
        if self.level:
            texts = [vocabulary.text_of(token_id) or "" for token_id in token_ids]
            if all(texts) and text == "".join(texts):
                return text
        self._expect_ahead()
        if not self._ignores_ids:
            self._decode(token_ids)
        text = self._match_or_give_up(self._text + text, has_ids=bool(token_ids), final=False)
        self.level = not (self._expected or self._text or self._foreign or self._decoder.buffer or self._ignores_ids)
        return text

    def _expect_ahead(self) -> None:
        if self._ahead:
            self._expect(self._decoder.decode(self._ahead))
            self._ahead = b""

    def _decode(self, token_ids: Sequence[int]) -> None:
        vocabulary = self._vocabulary
        run: list[str] = []
        for token_id in token_ids:
            if token_id in self._tokens.markers or token_id in vocabulary.special:
                self._expect("".join(run) + self._decoder.decode(b"", final=True))
                self._expected.append((vocabulary.added[token_id], token_id))
                run.clear()
            else:
                whole = None if self._decoder.buffer else vocabulary.text_of(token_id)
                run.append(whole or self._decoder.decode(vocabulary.bytes_of(token_id)))
        self._expect("".join(run))

    def finish(self) -> tuple[str, str, int]:
        """Ends the stream.

        Returns the rest of the marked text, the end of that rest which may have been a stop string, and the length of
        the foreign special tokens that close the output.
        """
        rest = ""
        self._expect_ahead()
        if self._text:
            self._expect(self._decoder.decode(b"", final=True))
            rest = self._match_or_give_up(self._text, has_ids=False, final=True)
        if not self._has_text and any(text.strip() for text, token_id in self._expected if token_id == _ORDINARY):
            self._reported.insert(0, problems.IDS_WITHOUT_TEXT())
        implied: list[str] = []
        if not self._text:
            for spelling, token_id in self._expected:
                if not self._is_implied(token_id):
                    break
                self._pass_token(spelling, token_id, implied)
        if self._expected and self._expected[-1][1] in self._tokens.stop_ids:  # it was removed as a stop string
            self.ended = True
        tail = "".join(implied)
        doubtful = tail if self._keeps_special is None else ""
        return rest + tail, doubtful, len("".join(self._foreign))

    def _expect(self, text: str) -> None:
        for start in range(0, len(text), _PIECE):
            self._expected.append((text[start : start + _PIECE], _ORDINARY))

    def _match_or_give_up(self, text: str, *, has_ids: bool, final: bool) -> str:
        foreign, count = self._foreign, len(self._foreign)
        try:
            return self._match(text, has_ids=has_ids and not self._ignores_ids, final=final)
        except _MismatchError:
            self._reported.insert(0, problems.TOKEN_MISMATCH())  # first, wherever the output was cut
            self._ignores_ids, self.ended, self._foreign = True, False, foreign[:count]
            self._expected.clear()
            self._decoder.reset()
            return self._match(text, has_ids=False, final=final)

    def _match(self, text: str, *, has_ids: bool, final: bool) -> str:
        expected, position = self._expected, 0
        out: list[str] = []
        while expected and position < len(text):
            spelling, token_id = expected[0]
            if token_id == _ORDINARY:
                position = self._match_ordinary(text, position, out)
                continue
            if self._after_broken and text[position] == _REPLACEMENT:  # byte fallback writes one for each byte
                self._emit(_REPLACEMENT, out)
                position += 1
                continue
            written = self._is_written(spelling, token_id, text[position : position + 2 * len(spelling)], final)
            if written is None:
                break
            expected.popleft()
            if written:
                position += len(spelling)
            elif token_id not in self._vocabulary.special:
                raise _MismatchError
            self._pass_token(spelling, token_id, out)
        self._text = text[position:]
        if self._text and not expected:
            if has_ids and not all(map(_is_unreliable, self._text)):
                raise _MismatchError
            self._emit(self._unaccompanied(final), out)
        elif final:
            self._emit(self._text, out)
        return "".join(out)

    def _pass_token(self, spelling: str, token_id: int, out: list[str]) -> None:
        marker, stops = self._tokens.markers.get(token_id), token_id in self._tokens.stop_ids
        if marker and not (stops and self.ended):
            self._emit(marker, out)
        else:
            self._foreign.append(marker or spelling)
            self.ended = self.ended or stops

    def _is_implied(self, token_id: int) -> bool:
        """Whether a token at the very end counts although the text lacks it. Else it was a stop string."""
        special = token_id in self._vocabulary.special
        ends_turn = token_id in self._tokens.end_ids or token_id not in self._tokens.markers
        return special and (ends_turn or not self._keeps_special)

    def _is_written(self, spelling: str, token_id: int, ahead: str, final: bool) -> bool | None:
        """Whether the text spells this added token; None where that is not known yet."""
        if "▁" in spelling:  # SentencePiece decodes it to a space, in an added token too
            ahead = ahead.replace(" ", "▁")
        following = "".join(text for text, kind in islice(self._expected, 1, len(spelling) + 1) if kind == _ORDINARY)
        if token_id not in self._vocabulary.special:
            return None if len(ahead) < len(spelling) and spelling.startswith(ahead) else ahead.startswith(spelling)
        # A skipped token may be followed by ordinary ones that spell the same.
        twice = following.startswith(spelling) and not self._keeps_special
        sought = spelling + spelling if twice else spelling
        if not ahead.startswith(sought) and sought.startswith(ahead) and not (final and following.startswith(ahead)):
            return None
        self._keeps_special = ahead.startswith(sought)
        return self._keeps_special

    def _match_ordinary(self, text: str, position: int, out: list[str]) -> int:
        expected, _ = self._expected.popleft()
        start, done = position, 0
        while done < len(expected) and position < len(text):
            size = min(len(expected) - done, len(text) - position)
            if text.startswith(expected[done : done + size], position):
                of_expected = of_text = size
            else:
                of_expected, of_text = self._reconcile(expected[done], text[position])
            done, position = done + of_expected, position + of_text
            if of_text:
                self._after_broken = text[position - 1] == _REPLACEMENT
        if done < len(expected):
            self._expected.appendleft((expected[done:], _ORDINARY))
        self._emit(text[start:position], out)
        return position

    def _reconcile(self, expected: str, written: str) -> tuple[int, int]:
        """Which of two characters to pass, as a count for each: the one that the ids spell, and that of the text.

        Detokenizers differ in spaces and in broken characters, and the text has the last word.
        """
        if expected == written:
            return 1, 1
        if self._after_broken:
            # With byte fallback, one broken character turns every byte of its run into U+FFFD.
            if written == _REPLACEMENT:
                return 0, 1
            if not (expected.isascii() and expected.isprintable()):
                return 1, 0
        if not (_is_unreliable(expected) or _is_unreliable(written)):
            raise _MismatchError
        return int(_is_unreliable(expected)), int(_is_unreliable(written))

    def _unaccompanied(self, final: bool) -> str:
        """Text that came with no ids is taken at its word, but for what may be the start of a token."""
        if final:
            pieces, self._text = [self._text], ""
        else:
            pieces, self._text = self._tokens.splitter.split_partial(self._text)
        return self._tokens.mark("".join(pieces))

    def _emit(self, text: str, out: list[str]) -> None:
        if self._foreign and text.isspace():
            self._foreign.append(text)
        elif text:
            out += [*self._foreign, text]
            self._foreign, self.ended = [], False
