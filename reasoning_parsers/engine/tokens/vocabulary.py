"""The bytes that each token id stands for, read once from a tokenizer."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import InvalidRequestError
from ..budget import COMPILED, LEARNED, Cache
from ..run.plain_tokens import PlainTokenCaches, TokenText

# Byte-level BPE spells a printable byte as itself, and the others in order from U+0100.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_LEVEL = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}
_BYTE_LEVEL_SPACE = "Ġ"
# `translate` is slow for a character that its table lacks.
_BYTE_OF = {byte: byte for byte in range(0x100)} | _BYTE_LEVEL
_TEXT_BYTES = 160  # a place in the dict, an id and a string, without its characters
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_KNOWN_DECODERS = {"ByteLevel", "ByteFallback", "Metaspace", "Replace", "Fuse", "Strip"}

_lock = threading.Lock()
_python_tokenizers: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()


class Vocabulary:
    """A snapshot of a tokenizer's tokens. It holds no reference to the tokenizer. Get one with `Vocabulary.of`.

    Args:
        added: The added tokens by id, each with `content` and `special`.
        piece: Gives an id's piece as the tokenizer stores it, such as `Ġthe`, or None for an unknown id.
        decode: Gives the bytes of a piece.
        size: The number of ordinary tokens.
        eos_id: The tokenizer's end token, if it has one.
    """

    def __init__(
        self,
        added: Mapping[int, Any],
        piece: Callable[[int], str | None],
        decode: Callable[[str], bytes],
        size: int,
        eos_id: int | None,
    ) -> None:
        self.added: dict[int, str] = {token_id: token.content for token_id, token in added.items()}
        self.special: frozenset[int] = frozenset(token_id for token_id, token in added.items() if token.special)
        self.eos_id = eos_id
        self._piece, self._decode = piece, decode
        self.size = max(size, max(added, default=-1) + 1)
        while piece(self.size) is not None:  # the ids have gaps
            self.size += 1
        self.texts: Cache[int, str] = Cache(LEARNED)  # of the ordinary tokens that are whole characters
        self.parts: Cache[int, bytes] = Cache(LEARNED)  # of those that hold a part of one
        self._read_text = _text_reader(self.added, piece, decode, self.size)
        self.plain_tokens = PlainTokenCaches(self._read_text)
        self.formats: Cache[object, object] = Cache(COMPILED)  # for marks.py
        self.ids_by_piece: dict[str, int] = {}  # the tokenizer's `get_vocab()`, once a legacy parser has asked for it

    @classmethod
    def of(cls, tokenizer: Any) -> Vocabulary:
        """The same object for as long as `tokenizer` lives, gains no id and keeps its end token."""
        inner = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if inner is tokenizer and (hasattr(tokenizer, "added_tokens_decoder") or _tekken_in(tokenizer)):
            return cls._of_python_tokenizer(tokenizer)
        backend = compiled(inner)
        if not hasattr(backend, "id_to_token"):
            raise InvalidRequestError(
                "Token ids need a fast transformers tokenizer or a tokenizers.Tokenizer, "
                f"but the tokenizer is of type {type(tokenizer).__name__}.",
                "tokenizer",
            )
        eos_token = getattr(tokenizer, "eos_token", None)
        eos_token = None if eos_token is None else str(eos_token)
        with _lock:
            # The tokenizer owns the cache: older ones take no weak reference. Copies and pickles leave it behind.
            cache: dict[str | None, Vocabulary] = vars(backend).setdefault("_reasoning_parsers_vocabularies", {})
            known = cache.get(eos_token)
            if known is None or backend.id_to_token(known.size) is not None:
                read = cls._of_model if hasattr(backend, "model") else cls._of_pieces
                known = cache[eos_token] = read(backend, None if eos_token is None else backend.token_to_id(eos_token))
            return known

    @classmethod
    def _of_model(cls, backend: Any, eos_id: int | None) -> Vocabulary:
        """Tokens are read from the model as they come: reading them all would hold up the first request."""
        size = backend.get_vocab_size(with_added_tokens=False)
        return cls(added_tokens(backend), backend.model.id_to_token, _piece_decoder(backend.decoder), size, eos_id)

    @classmethod
    def _of_pieces(cls, tokenizer: Any, eos_id: int | None) -> Vocabulary:
        """For a tokenizer that does not show its decoder, so that the pieces must tell its kind."""
        vocab = tokenizer.get_vocab()
        if all(chr(code) in vocab for code in _BYTE_LEVEL):
            decode: Callable[[str], bytes] = _decode_byte_level
        elif any("▁" in piece for piece in vocab):
            decode = _replacing([("▁", " ")], has_fallback=True)
        else:
            raise _other_kind("has the pieces of neither")
        pieces = {token_id: piece for piece, token_id in vocab.items()}
        return cls(added_tokens(tokenizer), pieces.get, decode, len(pieces), eos_id)

    @classmethod
    def _of_python_tokenizer(cls, tokenizer: Any) -> Vocabulary:
        """Some models ship only a tokenizer written in Python, on tiktoken or SentencePiece."""
        with _lock:
            if tokenizer not in _python_tokenizers:
                tekken = _tekken_in(tokenizer)
                read = cls._of_tekken(tekken) if tekken else cls._of_pieces(tokenizer, tokenizer.eos_token_id)
                _python_tokenizers[tokenizer] = read
            return _python_tokenizers[tokenizer]

    @classmethod
    def _of_tekken(cls, tekken: Any) -> Vocabulary:
        """Tekken's pieces lose the bytes of partial characters, so the bytes are read. Special ids come first."""
        specials = range(tekken.num_special_tokens)
        added = {token_id: SimpleNamespace(content=tekken.id_to_piece(token_id), special=True) for token_id in specials}
        ordinary = range(len(specials), tekken.n_words)
        pieces = {token_id: tekken.id_to_byte_piece(token_id).decode("latin-1") for token_id in ordinary}
        return cls(added, pieces.get, lambda piece: piece.encode("latin-1"), tekken.n_words, tekken.eos_id)

    def text_of(self, token_id: int) -> str | None:
        """The text of `token_id`, where that is an ordinary token of whole characters. It is remembered in `texts`."""
        known = self.texts.get(token_id)
        if known or token_id in self.parts:
            return known
        if text := self._read_text(token_id):
            return self.texts.store(token_id, text, _TEXT_BYTES + 4 * len(text))
        if token_id not in self.added and (part := self.bytes_of(token_id)):
            self.parts.store(token_id, part, _TEXT_BYTES + len(part))
        return None

    def bytes_of(self, token_id: int) -> bytes:
        """What `token_id` adds in the middle of a text. That may be part of a character; an unknown id adds nothing."""
        if token_id in self.added:
            return self.added[token_id].encode()
        return self._decode(self._piece(token_id) or "") if 0 <= token_id < self.size else b""


def _text_reader(
    added: Mapping[int, str], piece_of: Callable[[int], str | None], decode: Callable[[str], bytes], size: int
) -> TokenText:
    """Gives the text of an ordinary token of whole characters, and an empty text for any other."""
    is_byte_level = decode is _decode_byte_level

    def read_text(token_id: int) -> str:
        if token_id in added or not 0 <= token_id < size:
            return ""
        piece = piece_of(token_id) or ""
        if is_byte_level and (word := piece.replace(_BYTE_LEVEL_SPACE, " ")).isascii():
            return word  # most pieces, without the cost of decoding
        try:
            return decode(piece).decode()
        except UnicodeDecodeError:
            return ""

    return read_text


def compiled(tokenizer: Any) -> Any:
    """From tokenizers 1.0 on, a `Tokenizer` only describes the object that encodes and decodes."""
    if hasattr(tokenizer, "encode") or not hasattr(type(tokenizer), "compile"):
        return tokenizer
    cache, key = vars(tokenizer), "_reasoning_parsers_compiled"
    return cache.get(key) or cache.setdefault(key, tokenizer.compile())


def added_tokens(tokenizer: Any) -> Mapping[int, Any]:
    """By id, as transformers, tokenizers 1.0 and earlier tokenizers each give them."""
    found = getattr(tokenizer, "added_tokens_decoder", getattr(tokenizer, "added_tokens", None))
    return found if isinstance(found, Mapping) else getattr(tokenizer, "get_added_tokens_decoder", dict)()


def _tekken_in(tokenizer: Any) -> Any:
    """The Tekken tokenizer inside the wrapper that transformers or vLLM puts around one, or None."""
    inner: Any = getattr(tokenizer, "tokenizer", None)
    if hasattr(inner, "instruct_tokenizer"):
        inner = inner.instruct_tokenizer.tokenizer
    return inner if hasattr(inner, "id_to_byte_piece") else None


def _other_kind(evidence: str) -> InvalidRequestError:
    message = f"Token ids need a byte-level or SentencePiece tokenizer, but this one {evidence}."
    return InvalidRequestError(message, "tokenizer")


def _piece_decoder(decoder: Any) -> Callable[[str], bytes]:
    steps = list(_flatten(json.loads(decoder.__getstate__()))) if decoder is not None else []
    kinds = {step["type"] for step in steps}
    if unknown := kinds - _KNOWN_DECODERS:
        raise _other_kind(f"decodes with {min(unknown)}")
    if "ByteLevel" in kinds:
        return _decode_byte_level
    replacements = [(step["replacement"], " ") for step in steps if step["type"] == "Metaspace"]
    replacements += [
        (step["pattern"]["String"], step["content"]) for step in steps if "String" in step.get("pattern", ())
    ]
    return _replacing(replacements, has_fallback="ByteFallback" in kinds)


def _replacing(replacements: list[tuple[str, str]], has_fallback: bool) -> Callable[[str], bytes]:
    def decode(piece: str) -> bytes:
        if has_fallback and (byte := _FALLBACK_BYTE.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        for old, new in replacements:
            piece = piece.replace(old, new)
        return piece.encode()

    return decode


def _decode_byte_level(piece: str) -> bytes:
    try:
        return piece.translate(_BYTE_OF).encode("latin-1")
    except UnicodeEncodeError:  # The tokenizer, too, takes a piece outside the byte alphabet as it is spelled.
        return piece.encode()


def _flatten(decoder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if decoder["type"] == "Sequence":
        for step in decoder["decoders"]:
            yield from _flatten(step)
    else:
        yield decoder
