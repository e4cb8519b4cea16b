"""Tiny tokenizers of both kinds, and the ways in which a server hands their output over."""

import functools
import re

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from tokenizers.decoders import DecodeStream

from reasoning_parsers.grammar.expressions import Text, descend
from reasoning_parsers.grammar.files import shape_of

_TOKEN_LIKE = re.compile(r"\]<\]minimax\[>\[|<[^<>\s=]+>|\[/?[A-Z_]+\]|｜[A-Z]+｜|◁/?think▷|\]~b\]|\[e~\[")
_MERGES = [("<", "/"), ("t", "h"), ("i", "n"), ("th", "in"), (">", "I"), (">", "{"), (".", "<")]


def byte_level(added=(), special=True):
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, _MERGES)]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, _MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens([AddedToken(token, special=special, normalized=False) for token in added])
    return tokenizer


def sentencepiece(added=(), special=True):
    letters = [chr(code) for code in range(0x21, 0x7F)]
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *letters, *map("".join, _MERGES)]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, _MERGES, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_tokens([AddedToken(token, special=special, normalized=False) for token in added])
    return tokenizer


@functools.cache
def with_markers(grammar, build=byte_level):
    """A tokenizer in which everything in the grammar that looks like a token is a special one."""
    shape = shape_of(grammar, {})
    texts = [node.text for expr in shape.expressions() for node in descend(expr) if isinstance(node, Text)]
    return build(sorted({token for text in [*texts, shape.notation.quote] for token in _TOKEN_LIKE.findall(text)}))


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).ids


def spell(tokenizer, text):
    """The text in ordinary tokens, even where it is that of an added one."""
    return [token for character in text for token in encode(tokenizer, character)]


def detokenize(tokenizer, ids, step=1, skip_special=False, lag=0):
    """(text, ids) deltas. With `lag`, that many characters are held back until the last."""
    decoder, deltas, held = DecodeStream(skip_special_tokens=skip_special), [], ""
    for start in range(0, len(ids), step):
        held += "".join(decoder.step(tokenizer, token) or "" for token in ids[start : start + step])
        ready = max(0, len(held) - lag)
        deltas.append((held[:ready], ids[start : start + step]))
        held = held[ready:]
    return [*deltas, (held, [])]


def essence(message):
    calls = [(call.name, call.arguments, call.complete) for call in message.tool_calls]
    return message.reasoning, message.content, calls, [problem.code for problem in message.problems]


def streamed(parser, deltas):
    """The stream's message, once its deltas have been checked against it."""
    out = [*(parser.parse_delta(text, ids) for text, ids in deltas), parser.finish()]
    message = parser.message
    assert "".join(delta.reasoning for delta in out) == message.reasoning
    assert "".join(delta.content for delta in out) == message.content
    arguments = "".join(call.arguments for delta in out for call in delta.tool_calls)
    assert arguments == "".join(call.arguments for call in message.tool_calls)
    return message
