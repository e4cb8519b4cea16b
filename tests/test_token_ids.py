"""Rule 25: what the ids add to the text."""

import gc
import weakref

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from test_properties import GRAMMARS
from toy_tokenizers import (
    BYTE_LEVEL,
    BYTES,
    byte_level,
    described,
    detokenize,
    encode,
    essence,
    sentencepiece,
    spell,
    streamed,
    with_markers,
)

from reasoning_parsers import InvalidRequestError, Parser, testing
from reasoning_parsers.engine.tokens.vocabulary import added_tokens

QWEN = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|pad|>"]
both_kinds = pytest.mark.parametrize("build", [byte_level, sentencepiece])


@pytest.mark.parametrize("grammar", GRAMMARS, ids=lambda grammar: grammar.name)
@pytest.mark.sweep
def test_any_detokenizer_gives_the_result_of_the_text(grammar):
    tokenizer = with_markers(grammar)

    @settings(max_examples=8)
    @given(testing.outputs(grammar), st.integers(1, 8), st.booleans(), st.sampled_from([0, 1, 9]))
    def check(output, step, skip_special, lag):
        # Such a text could take the first character of the next marker into a token of its own.
        begun = tuple(token.content[:-1] for token in added_tokens(tokenizer).values() if token.content[-1] == "]")
        assume(not output.message.content.endswith(begun))
        ids = encode(tokenizer, output.text)
        parser = Parser(grammar, tokenizer, tools=output.tools)
        want = parser.parse(output.text)
        got = streamed(parser, detokenize(tokenizer, ids, step, skip_special, lag))
        assert (essence(got), got.spans) == (essence(want), want.spans)
        assert essence(parser.parse(tokenizer.decode(ids, skip_special), ids)) == essence(want)
        assert essence(parser.parse_ids(ids)) == essence(want)

    check()


@both_kinds
@pytest.mark.parametrize("skip_special", [False, True])
@pytest.mark.parametrize("lag", [0, 3])
def test_only_the_token_makes_the_marker(build, skip_special, lag):
    tokenizer = build(QWEN)
    ids = encode(tokenizer, "<think>é") + spell(tokenizer, "</think>") + encode(tokenizer, "😀</think>")
    ids += spell(tokenizer, "</think>b<|im_end|>") + encode(tokenizer, "<|im_end|>")
    message = streamed(Parser("qwen3", tokenizer), detokenize(tokenizer, ids, 1, skip_special, lag))
    assert essence(message) == ("é</think>😀", "</think>b<|im_end|>", [], [])


def test_match_tokens_false_reads_a_spelled_marker():
    tokenizer = byte_level(QWEN)
    ids = encode(tokenizer, "<think>a") + spell(tokenizer, "</think>b")
    message = streamed(Parser("qwen3", tokenizer, match_tokens=False), detokenize(tokenizer, ids, skip_special=True))
    assert essence(message) == ("a", "b", [], [])


def test_an_ordinary_less_than_is_not_withheld():
    tokenizer = byte_level(QWEN)
    parser = Parser("qwen3", tokenizer)
    assert [parser.parse_delta(c, spell(tokenizer, c)).content for c in "a</"] == ["a", "<", "/"]


def test_a_marker_token_inside_a_value_is_its_text():
    tokenizer = byte_level(QWEN)
    text = '<tool_call>{"name": "f", "arguments": {"a": "x</tool_call><think>"}}</tool_call>'
    message = streamed(Parser("qwen3", tokenizer), detokenize(tokenizer, encode(tokenizer, text), skip_special=True))
    assert essence(message) == ("", "", [("f", '{"a": "x</tool_call><think>"}', True)], [])


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize(
    ("output", "kept", "content"),
    [
        ("</think>Yes. STOP", "</think>Yes. ", "Yes. "),
        ("</think>Yes.</tool_call>", "</think>Yes.", "Yes."),
        ("</think>Yes.<tool_call>", "</think>Yes.<tool_", "Yes.<tool_"),
        ("</think>Yes.<|im_end|>", "</think>Yes.", "Yes."),
    ],
)
def test_a_stop_string_does_not_come_back(output, kept, content, special):
    tokenizer = byte_level(QWEN, special)
    deltas = [("", [token]) for token in encode(tokenizer, output)] + [(character, []) for character in kept]
    assert essence(streamed(Parser("qwen3", tokenizer), deltas)) == ("", content, [], [])


@pytest.mark.parametrize("skip_special", [False, True])
def test_a_foreign_special_token_ends_the_turn_and_is_text_elsewhere(skip_special):
    tokenizer = byte_level(QWEN)
    ids = encode(tokenizer, "a</think>b<|pad|>c<|im_end|>")
    message = streamed(Parser("deepseek_r1", tokenizer), detokenize(tokenizer, ids, 1, skip_special))
    assert essence(message) == ("a", "b<|pad|>c", [], [])
    assert message.spans[-1].kind == "markup"


@pytest.mark.parametrize("skip_special", [False, True])
def test_a_last_marker_that_is_text_is_kept_where_others_were_skipped_too(skip_special):
    tokenizer = byte_level(QWEN)
    ids = encode(tokenizer, "<think>a</think><tool_call>b</tool_call>")
    parser = Parser("qwen3", tokenizer, tool_choice="none")
    assert streamed(parser, detokenize(tokenizer, ids, 1, skip_special)).content == "<tool_call>b</tool_call>"


def test_markers_that_decode_to_nothing():
    tokenizer = sentencepiece([f"<ctrl{n}>" for n in (0, 1, 2, 3, 4, 100)])
    ids = encode(tokenizer, 'Hm.<ctrl2>Ok.<ctrl3>{"name":"f","arguments":{}}<ctrl4><ctrl100>')
    parser = Parser("ergo", tokenizer, prompt=encode(tokenizer, "Hi\nAssistant<ctrl0><ctrl1>"))
    message = streamed(parser, detokenize(tokenizer, ids, skip_special=True))
    assert essence(message) == ("Hm.", "Ok.", [("f", "{}", True)], [])


def test_a_space_that_the_detokenizer_strips_stays_stripped():
    tokenizer = sentencepiece(QWEN)
    message = Parser("qwen3", tokenizer).parse("a b</think>", encode(tokenizer, " a b</think>"))
    assert essence(message) == ("", "a b", [], [])


def test_text_that_comes_without_ids_is_taken_at_its_word():
    tokenizer = byte_level(QWEN)
    deltas = [("<think>", encode(tokenizer, "<think>")), ("a</th", []), ("ink>b<", [])]
    assert essence(streamed(Parser("qwen3", tokenizer), deltas)) == ("a", "b<", [], [])


def test_the_suffix_of_a_marker_is_the_tokenizers():
    tokenizer = byte_level(["<think:v1>", "</think:v1>"])
    parser = Parser("hy_v3", tokenizer)
    text = "<think:v1>a</think>b</think:v1>c"
    assert essence(parser.parse(text, encode(tokenizer, text))) == ("a</think>b", "c", [], [])
    assert parser.render({"reasoning": "a", "content": "c"}) == "<think:v1>a</think:v1>c"


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_prompt_of_ids(with_ids):
    tokenizer = byte_level(QWEN)
    history = encode(tokenizer, "<|im_start|>assistant\n<think>x</think>y<|im_end|>" * 200)
    opened = history + encode(tokenizer, "<|im_start|>assistant\n<think>" + "so " * 500)
    ids = encode(tokenizer, "a</think>b") * with_ids
    assert essence(Parser("qwen3", tokenizer, prompt=opened).parse("a</think>b", ids)) == ("a", "b", [], [])


def test_a_header_that_a_user_spelled_is_no_header():
    tokenizer = byte_level(QWEN)
    prompt = encode(tokenizer, "<|im_start|>assistant\n<think>") + spell(tokenizer, "<|im_start|>assistant\n")
    assert Parser("qwen3", tokenizer, prompt=prompt).parse("a").reasoning == "a"


def test_ids_without_a_usable_tokenizer_are_refused_by_name():
    with pytest.raises(InvalidRequestError, match="tokenizer"):
        Parser("qwen3", prompt=[1, 2])
    with pytest.raises(InvalidRequestError, match="of type object"):
        Parser("qwen3", object()).parse("a", [1])
    with pytest.raises(InvalidRequestError, match="rendered text or its token ids"):
        Parser("qwen3", prompt=[{"role": "user", "content": "Hi"}])


def test_unknown_ids_add_nothing():
    tokenizer = byte_level(QWEN)
    assert Parser("qwen3", tokenizer).parse("a", [10**7, *encode(tokenizer, "a"), -1]).content == "a"


def test_the_cache_does_not_keep_a_tokenizer_alive():
    class Wrapper:
        backend_tokenizer = None

    wrapper = Wrapper()
    wrapper.backend_tokenizer = byte_level(QWEN)
    parser = Parser("qwen3", wrapper)
    parser.parse("a", encode(wrapper.backend_tokenizer, "a"))
    parser.find_reasoning_end([0])
    references = [weakref.ref(wrapper), weakref.ref(parser._turn.tokens.vocabulary)]
    del wrapper, parser
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_needs_special_tokens_only_for_markers_inside_the_turn():
    tokenizer = described(BYTES, BYTE_LEVEL, BYTE_LEVEL, ["<think>", "</think>"], special=False)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    assert not Parser("qwen3", tokenizer).needs_special_tokens
    assert Parser("qwen3", byte_level(QWEN)).needs_special_tokens


@both_kinds
def test_a_tokenizer_that_is_written_in_python(build):
    backend = build(QWEN)

    class InPython:
        added_tokens_decoder = added_tokens(backend)
        eos_token_id = backend.token_to_id("<|im_end|>")
        get_vocab = backend.get_vocab

    ids = encode(backend, "<think>é 😀") + spell(backend, "</think>") + encode(backend, "</think>b c")
    message = streamed(Parser("qwen3", InPython()), detokenize(backend, ids, skip_special=True))
    assert essence(message) == ("é 😀</think>", "b c", [], [])


def test_a_header_with_a_space_after_its_token():
    tokenizer = sentencepiece(QWEN)
    prompt = encode(tokenizer, "<|im_start|> assistant\n<think> so")
    assert Parser("qwen3", tokenizer, prompt=prompt).parse("a</think>b").reasoning == "a"


@pytest.mark.parametrize("skip_special", [False, True])
def test_a_marker_that_sentencepiece_decodes_with_spaces(skip_special):
    tokenizer = sentencepiece([f"<｜tool▁{name}｜>" for name in ("calls▁begin", "call▁begin", "sep", "call▁end")])
    ids = encode(tokenizer, "a b<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<｜tool▁call▁end｜>")
    message = streamed(Parser("deepseek_v31", tokenizer), detokenize(tokenizer, ids, 1, skip_special))
    assert essence(message) == ("", "a b", [("f", "{}", True)], [])


def test_a_last_token_that_the_text_lacks_never_becomes_text():
    tokenizer = byte_level(QWEN)
    parser = Parser("qwen3", tokenizer, tool_choice="none")
    assert parser.parse("Hi", encode(tokenizer, "Hi<tool_call>")).content == "Hi"
    parser.parse_delta("H", encode(tokenizer, "H"))
    assert parser.parse_delta("i", None).content == "i"
