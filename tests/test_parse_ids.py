"""`parse_ids`: an output from its token ids alone, with spans that are counted in tokens."""

import array
import json
import pickle

import pytest
from test_stops import with_eos
from test_token_ids import QWEN, both_kinds
from toy_tokenizers import (
    BYTE_LEVEL,
    BYTES,
    METASPACE,
    byte_level,
    described,
    encode,
    essence,
    ready,
    sentencepiece,
    spell,
    streamed,
)

from reasoning_parsers import DelegatingParser, InvalidRequestError, Message, Parser, ReasoningParser, Span

CALL = '<tool_call>{"name": "f", "arguments": {"a": "é"}}</tool_call>'
OTHER_CALL = CALL.replace('"f"', '"g"')


def parts(tokenizer, ids, message):
    """Each token span, with the text that its tokens decode to."""
    return [(span.kind, span.call, tokenizer.decode(ids[span.start : span.end], False)) for span in message.token_spans]


@both_kinds
def test_each_call_has_spans_of_its_own(build):
    tokenizer = build(QWEN)
    ids = encode(tokenizer, f"<think>Hm 😀</think>Ok{CALL}{OTHER_CALL}<|im_end|><|pad|><|pad|>")
    message = Parser("qwen3", tokenizer).parse_ids(ids)
    assert parts(tokenizer, ids, message) == [
        ("markup", None, "<think>"),
        ("reasoning", None, "Hm 😀"),
        ("markup", None, "</think>"),
        ("content", None, "Ok"),
        ("tool_call", 0, CALL),
        ("tool_call", 1, OTHER_CALL),
        ("markup", None, "<|im_end|><|pad|><|pad|>"),
    ]
    assert [(span.kind, span.call) for span in message.spans] == [(s.kind, s.call) for s in message.token_spans]


def test_a_token_that_straddles_goes_to_a_call_then_to_a_field():
    tokenizer = byte_level()  # it has the tokens ".<" and ">I"
    ids = encode(tokenizer, f"<think>Hm.</think>I ask.{CALL}I wait")
    assert parts(tokenizer, ids, Parser("qwen3", tokenizer).parse_ids(ids)) == [
        ("markup", None, "<think>"),
        ("reasoning", None, "Hm."),
        ("markup", None, "</think"),
        ("content", None, ">I ask"),
        ("tool_call", 0, f".{CALL}I"),
        ("content", None, " wait"),
    ]


def test_a_token_that_begins_a_character_goes_with_that_character():
    tokenizer = ready(described(BYTES, BYTE_LEVEL, BYTE_LEVEL, QWEN, merges=[("Ġ", "ð")]))  # a space and a first byte
    ids = encode(tokenizer, "<think>a</think> 😀")
    assert parts(tokenizer, ids, Parser("qwen3", tokenizer).parse_ids(ids))[-1] == ("content", None, " 😀")


@both_kinds
def test_an_output_that_stops_inside_a_character(build):
    tokenizer = build(QWEN)
    ids = encode(tokenizer, "a😀")[:-1]
    message = Parser("qwen3", tokenizer).parse_ids(ids + encode(tokenizer, "<|pad|>"))
    assert (message.content, message.token_spans[0]) == ("a\ufffd", Span(0, 4, "content"))


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("broken", ["a語", "\n語", "\x01😀", "é😀"])
@pytest.mark.parametrize("then", ["", " ", "é c"])
def test_a_broken_character_before_a_marker_is_no_mismatch(broken, then, special):
    tokenizer = sentencepiece(QWEN, special)  # it decodes each byte of the run to a U+FFFD of its own
    ids = encode(tokenizer, f"<think>{broken}")[:-1] + encode(tokenizer, f"{then}</think>b")
    text = tokenizer.decode(ids, False)
    due = (text.removeprefix("<think>").removesuffix("</think>b").strip(), "b", [], [])
    assert essence(Parser("qwen3", tokenizer).parse(text, ids)) == due
    assert essence(streamed(Parser("qwen3", tokenizer), [("", ids), *((character, []) for character in text)])) == due


@pytest.mark.parametrize(
    ("tail", "extra", "ended"),
    [
        ("", [], False),
        ("<|pad|><|pad|>", [], False),
        ("", [-100, -100], False),
        ("<|im_end|>", [], True),
        ("<|im_end|><|im_end|><|endoftext|>", [], True),
        ("<|im_end|>\n<|pad|>", [], True),
        ("<|im_end|>", [-100, 10**7], True),
        ("<|im_end|>", [0, 0, 0], True),
        ("<eos>", [], True),
        ("<eos>\n<|pad|><|endoftext|>", [], True),
    ],
)
def test_padding_is_markup(tail, extra, ended):
    tokenizer = byte_level([*QWEN, "<eos>"])
    ids = encode(tokenizer, "Yes" + tail) + extra
    parser = Parser("qwen3", with_eos(tokenizer, "<eos>"))
    message = parser.parse_ids(ids)
    assert (essence(message), message.ended) == (("", "Yes", [], []), ended)
    assert message.token_spans == [Span(0, 3, "content"), Span(3, len(ids), "markup")][: 1 + (len(ids) > 3)]
    if not extra:
        assert parser.parse("Yes" + tail, ids) == message.model_copy(update={"token_spans": []})


def test_a_special_token_before_the_formats_end_token_is_text():
    tokenizer = byte_level(QWEN)
    parser, text = Parser("deepseek_r1", tokenizer), "a</think><|pad|><|im_end|>"
    ids = encode(tokenizer, text)
    assert parser.parse_ids(ids).content == parser.parse(text, ids).content == "<|pad|>"


def test_zero_is_padding_only_after_an_end_token():
    tokenizer = byte_level(QWEN)
    assert Parser("qwen3", tokenizer).parse_ids([*encode(tokenizer, "Yes"), 0, 0]).content == "Yes!!"


def test_the_end_token_still_closes_a_call():
    tokenizer = byte_level(["<|channel|>", "<|message|>", "<|call|>", "<|pad|>"])
    call = "<|channel|>commentary to=functions.f<|message|>{}<|call|>"
    ids = encode(tokenizer, f"{call}<|call|><|pad|>")
    message = Parser("gpt-oss", tokenizer).parse_ids(ids)
    assert parts(tokenizer, ids, message) == [("tool_call", 0, call), ("markup", None, "<|call|><|pad|>")]


def test_only_the_token_makes_the_marker():
    tokenizer = byte_level(QWEN)
    ids = spell(tokenizer, "a</think>") + encode(tokenizer, "</think>b")
    assert essence(Parser("qwen3", tokenizer, prompt="<think>").parse_ids(ids)) == ("a</think>", "b", [], [])


def test_the_first_space_goes_where_the_tokenizer_drops_it():
    dropping = METASPACE | {"prepend_scheme": "always"}
    for tokenizer, content in [(sentencepiece(), " a b"), (sentencepiece(space=dropping), "a b")]:
        assert Parser("hermes", tokenizer).parse_ids(encode(tokenizer, " a b")).content == content


def test_any_sequence_of_integers_will_do():
    tokenizer = byte_level(QWEN)
    parser, ids = Parser("qwen3", tokenizer), encode(tokenizer, "<think>a</think>b")
    assert parser.parse_ids(tuple(ids)) == parser.parse_ids(array.array("q", ids)) == parser.parse_ids(ids)
    assert parser.parse_ids([]) == Message()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("Yes", r"text. For that, use parse\(\)"),
        ([[1, 2], [3, 4]], "a batch"),
        ({"input_ids": [1]}, "'input_ids'"),
        ([1, 2.0], "holds float"),
        (["a"], "holds str"),
        (7, "one int"),
        (None, "one NoneType"),
    ],
)
def test_what_is_no_list_of_ids_is_refused_by_name(given, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        Parser("qwen3", byte_level(QWEN)).parse_ids(given)


def test_it_needs_the_tokenizer():
    with pytest.raises(InvalidRequestError, match="tokenizer="):
        Parser("qwen3").parse_ids([1])


class Final(ReasoningParser):
    def extract_reasoning(self, model_output, request=None):
        reasoning, _, content = model_output.partition("FINAL:")
        return reasoning, content


@pytest.mark.parametrize("make", [lambda: Parser("qwen3"), lambda: DelegatingParser(Final)])
def test_ids_in_the_place_of_text_are_refused_by_name(make):
    for mistake in make().parse, make().parse_delta, lambda ids: list(make().stream(ids)):
        with pytest.raises(TypeError, match="parse_ids"):
            mistake([1, 2])
    with pytest.raises(TypeError, match="decode it"):
        make().parse(b"Yes")


@pytest.mark.parametrize("tool_parser", [None, "hermes"])
def test_a_hand_written_parser(tool_parser):
    tokenizer = byte_level(QWEN)
    ids = encode(tokenizer, f"Hm FINAL: Ok{CALL}<|im_end|><|pad|>")
    message = DelegatingParser(Final, tool_parser, with_eos(tokenizer, "<|im_end|>")).parse_ids(ids)
    answer = [("content", None, "Ok"), ("tool_call", 0, CALL)] if tool_parser else [("content", None, "Ok" + CALL)]
    assert message.ended
    assert parts(tokenizer, ids, message) == [
        ("reasoning", None, "Hm"),
        ("markup", None, " FINAL: "),
        *answer,
        ("markup", None, "<|im_end|><|pad|>"),
    ]


def test_a_message_with_token_spans_can_be_stored():
    tokenizer = byte_level(QWEN)
    message = Parser("qwen3", tokenizer).parse_ids(encode(tokenizer, f"{CALL}<|im_end|>"))
    assert pickle.loads(pickle.dumps(message)) == message
    assert Message.model_validate(json.loads(message.model_dump_json())) == message
