"""Lines a detokenizer's text up with the ids that it came from.

The ids say where the added tokens stand, also those that the text skips. The text says how far to go, so what the
detokenizer holds back, or removes as a stop string, is never read.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice

from .marks import TokenFormat, Utf8Decoder

_ORDINARY = -1
_PIECE = 256  # of expected text, which is sliced as it is matched
_REPLACEMENT = "\ufffd"


class Aligner:
    def __init__(self, tokens: TokenFormat) -> None:
        self._tokens = tokens
        self.texts = tokens.vocabulary.texts
        self._decoder = Utf8Decoder("replace")
        self._expected: deque[tuple[str, int]] = deque()  # text still to come, and its added token if it is one
        self._text = ""  # that has come and is not yet matched
        self._keeps_special: bool | None = None  # None until the text has shown it
        self._foreign: list[str] = []  # special tokens of no marker: at the very end, they end the turn
        self.level = True  # text and ids have come equally far

    def feed(self, text: str, token_ids: Sequence[int]) -> str:
        """The marked text that is now certain."""
        vocabulary = self._tokens.vocabulary
        if self.level and len(token_ids) == 1 and (marker := self._tokens.markers.get(token_id := token_ids[0])):
            if text == vocabulary.added[token_id]:
                if token_id in vocabulary.special:
                    self._keeps_special = True
                return marker
            if not text:
                self._expected.append((vocabulary.added[token_id], token_id))
                self.level = False
                return ""
        texts = [vocabulary.text_of(token_id) or "" for token_id in token_ids] if self.level else [""]
        if all(texts) and text == "".join(texts):
            return text
        self._decode(token_ids)
        text = self._match(self._text + text, False)
        self.level = not (self._expected or self._text or self._foreign or self._decoder.buffer)
        return text

    def _decode(self, token_ids: Sequence[int]) -> None:
        vocabulary = self._tokens.vocabulary
        run: list[str] = []
        for token_id in token_ids:
            if token_id in self._tokens.markers or token_id in vocabulary.special:
                self._expect("".join(run) + self._decoder.decode(b"", True))
                self._expected.append((vocabulary.added[token_id], token_id))
                run.clear()
            else:
                whole = None if self._decoder.buffer else vocabulary.text_of(token_id)
                run.append(whole or self._decoder.decode(vocabulary.bytes_of(token_id)))
        self._expect("".join(run))

    def finish(self) -> tuple[str, str, int]:
        """The rest of the marked text, its end if that may have been a stop string, and the length of the foreign
        special tokens that close it."""
        rest = ""
        if self._text:
            self._expect(self._decoder.decode(b"", True))
            rest = self._match(self._text, True)
        implied: list[str] = []
        for spelling, token_id in () if self._text else self._expected:
            if not self._is_implied(token_id):
                break
            self._pass_token(spelling, token_id, implied)
        tail = "".join(implied)
        return rest + tail, tail if self._keeps_special is None else "", len("".join(self._foreign))

    def _expect(self, text: str) -> None:
        for start in range(0, len(text), _PIECE):
            self._expected.append((text[start : start + _PIECE], _ORDINARY))

    def _match(self, text: str, final: bool) -> str:
        expected, position = self._expected, 0
        out: list[str] = []
        while expected and position < len(text):
            spelling, token_id = expected[0]
            if token_id == _ORDINARY:
                position = self._match_ordinary(text, position, out)
                continue
            written = self._is_written(spelling, token_id, text[position : position + 2 * len(spelling)], final)
            if written is None:
                break
            expected.popleft()
            position += len(spelling) * written
            if written or token_id in self._tokens.vocabulary.special:
                self._pass_token(spelling, token_id, out)
        self._text = text[position:]
        if self._text and (final or not expected):
            self._emit(self._text if expected else self._unaccompanied(final), out)
        return "".join(out)

    def _pass_token(self, spelling: str, token_id: int, out: list[str]) -> None:
        if token_id in self._tokens.markers:
            self._emit(self._tokens.markers[token_id], out)
        else:
            self._foreign.append(spelling)

    def _is_implied(self, token_id: int) -> bool:
        """Whether a token at the very end counts although the text lacks it. Else it was a stop string."""
        special = token_id in self._tokens.vocabulary.special
        ends_turn = token_id in self._tokens.end_ids or token_id not in self._tokens.markers
        return special and (ends_turn or not self._keeps_special)

    def _is_written(self, spelling: str, token_id: int, ahead: str, final: bool) -> bool | None:
        """Whether the text spells this added token; None where that is not known yet."""
        if "▁" in spelling:  # SentencePiece decodes it to a space, in an added token too
            ahead = ahead.replace(" ", "▁")
        following = "".join(text for text, kind in islice(self._expected, 1, len(spelling) + 1) if kind == _ORDINARY)
        if token_id not in self._tokens.vocabulary.special:
            return None if len(ahead) < len(spelling) and spelling.startswith(ahead) else ahead.startswith(spelling)
        # A skipped token may be followed by ordinary ones that spell the same.
        twice = following.startswith(spelling) and not self._keeps_special
        sought = spelling * (1 + twice)
        if not ahead.startswith(sought) and sought.startswith(ahead) and not (final and following.startswith(ahead)):
            return None
        self._keeps_special = ahead.startswith(sought)
        return self._keeps_special

    def _match_ordinary(self, text: str, position: int, out: list[str]) -> int:
        expected, _ = self._expected.popleft()
        start, done = position, 0
        while done < len(expected) and position < len(text):
            size = min(len(expected) - done, len(text) - position)
            if not text.startswith(expected[done : done + size], position):
                size = 1
                # Detokenizers differ in spaces and in broken characters, and the text has the last word.
                missing, extra = (c.isspace() or c == _REPLACEMENT for c in (expected[done], text[position]))
                if missing != extra:
                    done, position = done + missing, position + extra
                    continue
            done, position = done + size, position + size
        if done < len(expected):
            self._expected.appendleft((expected[done:], _ORDINARY))
        self._emit(text[start:position], out)
        return position

    def _unaccompanied(self, final: bool) -> str:
        """Text that came with no ids is taken at its word, but for what may be the start of a token."""
        text, spellings = self._text, [self._tokens.vocabulary.added[n] for n in self._tokens.markers]
        marked = self._tokens.mark(text)
        window = range(max(0, len(text) - max(map(len, spellings), default=0)), len(text))
        cut = next((n for n in window if not final and any(s.startswith(marked[n:]) for s in spellings)), len(text))
        self._text = text[cut:]
        return marked[:cut]

    def _emit(self, text: str, out: list[str]) -> None:
        if text:
            out += [*self._foreign, text]
            self._foreign.clear()
