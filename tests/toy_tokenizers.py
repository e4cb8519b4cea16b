"""Tiny tokenizers of both kinds, and the ways in which a server hands their output over."""

import functools
import json
import re

from tokenizers import AddedToken, Tokenizer
from tokenizers.decoders import DecodeStream

from reasoning_parsers.grammar.expressions import Text, descend
from reasoning_parsers.grammar.files import format_of

_TOKEN_LIKE = re.compile(r"\]<\]minimax\[>\[|<[^<>\s=]+>|\[/?[A-Z_]+\]|｜[A-Z]+｜|◁/?think▷|\]~b\]|\[e~\[")
_MERGES = [("<", "/"), ("t", "h"), ("i", "n"), ("th", "in"), (">", "I"), (">", "{"), (".", "<")]
IS_COMPILED = hasattr(Tokenizer, "compile")  # tokenizers 1.0 or later
BYTES = [chr(code) for code in (*range(0x21, 0x7F), *range(0xA1, 0x144)) if code != 0xAD]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}
REPLACE = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}


def described(pieces, pre_tokenizer, decoder, added=(), special=True, merges=_MERGES):
    """A `Tokenizer`, from the tokenizer.json that releases on both sides of 1.0 read."""
    vocab = {piece: n for n, piece in enumerate(dict.fromkeys([*pieces, *map("".join, merges)]))}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": "<0x00>" in vocab}
    parts = {"version": "1.0", "model": model, "pre_tokenizer": pre_tokenizer, "decoder": decoder}
    tokenizer = Tokenizer.from_str(json.dumps(parts))
    tokenizer.add_tokens([AddedToken(token, special=special, normalized=False) for token in added])
    return tokenizer


def ready(tokenizer):
    return tokenizer.compile() if IS_COMPILED else tokenizer


def byte_level(added=(), special=True):
    return ready(described(BYTES, BYTE_LEVEL, BYTE_LEVEL, added, special))


def sentencepiece(added=(), special=True, space=REPLACE):
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *map(chr, range(0x21, 0x7F))]
    decoder = {"type": "Sequence", "decoders": [space, {"type": "ByteFallback"}, {"type": "Fuse"}]}
    return ready(described(pieces, METASPACE, decoder, added, special))


def marker_texts(grammar):
    """Everything in the grammar that looks like a token."""
    format = format_of(grammar, {})
    texts = [node.text for expr in format.expressions() for node in descend(expr) if isinstance(node, Text)]
    return sorted({token for text in [*texts, format.notation.quote] for token in _TOKEN_LIKE.findall(text)})


@functools.cache
def with_markers(grammar, build=byte_level):
    """A tokenizer in which everything in the grammar that looks like a token is a special one."""
    return build(marker_texts(grammar))


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).ids


def spell(tokenizer, text):
    """The text in ordinary tokens, even where it is that of an added one."""
    return [token for character in text for token in encode(tokenizer, character)]


def detokenize(tokenizer, ids, step=1, skip_special=False, lag=0):
    """(text, ids) deltas. With `lag`, that many characters are held back until the last."""
    bound, passed = ([tokenizer], []) if IS_COMPILED else ([], [tokenizer])
    decoder, deltas, held = DecodeStream(*bound, skip_special_tokens=skip_special), [], ""
    for start in range(0, len(ids), step):
        held += "".join(decoder.step(*passed, token) or "" for token in ids[start : start + step])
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
