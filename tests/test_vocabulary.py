import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from reasoning_parsers.engine.vocabulary import Vocabulary
from reasoning_parsers.errors import InvalidRequestError

TEXT = " hi hi\n\t\x00\x7f é\xad\xa0 😀 中"


def byte_level():
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "hi", "Ġhi", "｜odd｜"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("h", "i"), ("Ġ", "hi")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece(space=None):
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "h", "i", "é", "hi", "▁hi"]
    merges = [("h", "i"), ("▁", "hi")]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.decoder = decoders.Sequence(
        [space or decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer


def metaspace():
    return sentencepiece(decoders.Metaspace())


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
    assert pieces[0] == b" hi"
    assert b"\xf0" in pieces


@every_kind
def test_added_tokens_keep_their_spelling(build):
    tokenizer = build()
    first = tokenizer.get_vocab_size()
    tokenizer.add_tokens(["<Ġé think>"])
    tokenizer.add_special_tokens(["<｜end▁of▁turn｜>"])
    vocabulary = Vocabulary.of(tokenizer)
    assert vocabulary.added == {first: "<Ġé think>", first + 1: "<｜end▁of▁turn｜>"}
    assert [vocabulary.bytes_of(token).decode() for token in vocabulary.added] == list(vocabulary.added.values())
    assert (vocabulary.special, vocabulary.size, vocabulary.eos_id) == ({first + 1}, first + 2, None)


def test_a_piece_outside_the_byte_alphabet_is_read_as_the_tokenizer_reads_it():
    tokenizer = byte_level()
    token = tokenizer.token_to_id("｜odd｜")
    assert Vocabulary.of(tokenizer).bytes_of(token).decode() == tokenizer.decode([token]) == "｜odd｜"


def test_unknown_ids_have_no_bytes():
    vocabulary = Vocabulary.of(Tokenizer(models.BPE({"a": 0, "b": 2}, [])))
    assert [vocabulary.bytes_of(token) for token in (-1, 0, 1, 2, 3, 10**30)] == [b"", b"a", b"", b"b", b"", b""]


@every_kind
def test_tokens_added_later_are_noticed(build):
    tokenizer = build()
    before = Vocabulary.of(tokenizer)
    assert Vocabulary.of(tokenizer) is before
    tokenizer.add_tokens(["<think>"])
    assert Vocabulary.of(tokenizer).bytes_of(before.size) == b"<think>"
    assert before.added == {}


def test_the_end_token_comes_from_the_wrapper_and_follows_it():
    backend = byte_level()
    backend.add_special_tokens(["<a>", "<b>"])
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


def test_a_decoder_of_another_kind_is_refused_by_name():
    tokenizer = byte_level()
    tokenizer.decoder = decoders.WordPiece()
    with pytest.raises(InvalidRequestError, match="WordPiece"):
        Vocabulary.of(tokenizer)


def test_the_module_loads_no_tokenizer_library():
    code = "import sys, reasoning_parsers.engine.vocabulary; print({'tokenizers', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
