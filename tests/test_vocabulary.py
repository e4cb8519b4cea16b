import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from toy_tokenizers import BYTE_LEVEL, BYTES, METASPACE, byte_level, described, encode, ready, sentencepiece

from reasoning_parsers import Parser, ReasoningParser
from reasoning_parsers.engine.tokens.vocabulary import Vocabulary
from reasoning_parsers.errors import InvalidRequestError

TEXT = " thin hi\n\t\x00\x7f é\xad\xa0 😀 中"


def metaspace(*args):
    return sentencepiece(*args, space=METASPACE)


class Wrapper:
    """The two members of a transformers tokenizer that are read."""

    def __init__(self, backend, eos_token):
        self.backend_tokenizer = backend
        self.eos_token = eos_token


every_kind = pytest.mark.parametrize("build", [byte_level, sentencepiece, metaspace])


@every_kind
def test_the_bytes_of_the_ids_are_the_text(build):
    tokenizer = build()
    pieces = [Vocabulary.of(tokenizer).bytes_of(token) for token in tokenizer.encode(TEXT).ids]
    assert b"".join(pieces) == TEXT.encode()
    assert pieces[:2] == [b" ", b"thin"]
    assert b"\xf0" in pieces


@every_kind
def test_added_tokens_keep_their_spelling(build):
    first = build().get_vocab_size()
    vocabulary = Vocabulary.of(build(["<Ġé think>", "<｜end▁of▁turn｜>"]))
    assert vocabulary.added == {first: "<Ġé think>", first + 1: "<｜end▁of▁turn｜>"}
    assert [vocabulary.bytes_of(token).decode() for token in vocabulary.added] == list(vocabulary.added.values())
    assert (vocabulary.special, vocabulary.size, vocabulary.eos_id) == ({first, first + 1}, first + 2, None)
    assert not Vocabulary.of(build(["<think>"], False)).special


def test_a_piece_outside_the_byte_alphabet_is_read_as_the_tokenizer_reads_it():
    tokenizer = ready(described([*BYTES, "｜odd｜"], None, BYTE_LEVEL))
    token = tokenizer.token_to_id("｜odd｜")
    assert Vocabulary.of(tokenizer).bytes_of(token).decode() == tokenizer.decode([token]) == "｜odd｜"


def test_unknown_ids_have_no_bytes():
    class WithGap:
        added_tokens_decoder, eos_token_id = {}, None

        def get_vocab(self):
            return {"a": 0, "▁": 2}

    vocabulary = Vocabulary.of(WithGap())
    assert [vocabulary.bytes_of(token) for token in (-1, 0, 1, 2, 3, 10**30)] == [b"", b"a", b"", b" ", b"", b""]


def test_a_tokenizer_as_it_is_loaded_needs_no_compiling():
    markers = ["<think>", "</think>"]
    loaded, usable = described(BYTES, BYTE_LEVEL, BYTE_LEVEL, markers), byte_level(markers)
    assert Vocabulary.of(loaded) is Vocabulary.of(loaded)
    assert ReasoningParser(loaded).vocab == usable.get_vocab()
    message = Parser("qwen3", loaded).parse("ab", encode(usable, "<think>a</think>b"))
    assert (message.reasoning, message.content) == ("a", "b")


def test_the_end_token_comes_from_the_wrapper_and_follows_it():
    backend = byte_level(["<a>", "<b>"])
    wrapper = Wrapper(backend, "<a>")
    assert Vocabulary.of(wrapper).eos_id == backend.token_to_id("<a>")
    wrapper.eos_token = "<b>"
    assert Vocabulary.of(wrapper).eos_id == backend.token_to_id("<b>")


def test_neither_the_cache_nor_the_vocabulary_keeps_the_tokenizer_alive():
    tokenizer = byte_level()
    vocabulary = Vocabulary.of(tokenizer)
    tokenizer.witness = set()  # Older tokenizers take no weak reference themselves.
    dead_tokenizer, dead_vocabulary = weakref.ref(tokenizer.witness), weakref.ref(vocabulary)
    del tokenizer
    gc.collect()
    assert dead_tokenizer() is None
    del vocabulary
    assert dead_vocabulary() is None


def test_a_pickle_does_not_carry_the_cache():
    tokenizer = byte_level()
    before = pickle.dumps(tokenizer)
    Vocabulary.of(tokenizer)
    assert pickle.dumps(tokenizer) == before


def test_threads_share_one_vocabulary():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(Vocabulary.of, [byte_level()] * 64))) == 1


@pytest.mark.parametrize("tokenizer", [None, "gpt2", {}, object()])
def test_anything_else_is_refused_by_its_type(tokenizer):
    with pytest.raises(InvalidRequestError, match=type(tokenizer).__name__):
        Vocabulary.of(tokenizer)


def test_a_decoder_of_another_kind_is_refused():
    tokenizer = ready(described("a", None, {"type": "WordPiece", "prefix": "##", "cleanup": True}, merges=[]))
    with pytest.raises(InvalidRequestError, match="need a byte-level or SentencePiece"):
        Vocabulary.of(tokenizer)


def test_the_module_loads_no_tokenizer_library():
    module = "reasoning_parsers.engine.tokens.vocabulary"
    code = f"import sys, {module}; print({{'tokenizers', 'transformers'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
