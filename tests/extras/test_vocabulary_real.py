import pytest
from transformers import AutoTokenizer

from reasoning_parsers.engine.tokens.vocabulary import Vocabulary


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM3-3B"])
def test_every_token_has_the_bytes_that_the_tokenizer_decodes(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    vocabulary = Vocabulary.of(tokenizer)
    assert (vocabulary.size, vocabulary.eos_id) == (len(tokenizer), tokenizer.eos_token_id)
    decoded = [tokenizer.backend_tokenizer.decode([token], False) for token in range(vocabulary.size)]
    assert [vocabulary.bytes_of(token).decode(errors="replace") for token in range(vocabulary.size)] == decoded


def test_tokens_added_later_are_noticed():
    tokenizer = AutoTokenizer.from_pretrained("gpt2")
    before = Vocabulary.of(tokenizer)
    assert Vocabulary.of(tokenizer) is before
    tokenizer.add_tokens(["<think>"])
    assert Vocabulary.of(tokenizer).bytes_of(before.size) == b"<think>"
    assert "<think>" not in before.added.values()
