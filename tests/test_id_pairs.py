"""Text and ids together: pairs in a stream, ids that do not spell the text, and whether the turn has ended."""

import asyncio

import pytest
from test_parse_ids import CALL, Final
from test_stops import with_eos
from test_token_ids import QWEN, both_kinds
from toy_tokenizers import byte_level, detokenize, encode, essence, sentencepiece, spell, streamed

from reasoning_parsers import DelegatingParser, Parser

OUTPUT = f"<think>Hm.</think>Ok.{CALL}<|im_end|>"
PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def by_stream(parser, pieces):
    return list(parser.stream(pieces))


def by_astream(parser, pieces):
    async def source():
        for piece in pieces:
            yield piece

    async def collect():
        return [delta async for delta in parser.astream(source())]

    return asyncio.run(collect())


@pytest.mark.parametrize("read", [by_stream, by_astream])
def test_a_stream_takes_pairs(read):
    tokenizer = byte_level(QWEN)
    ids = encode(tokenizer, "<think>a") + spell(tokenizer, "</think>") + encode(tokenizer, "</think>b<|im_end|>")
    parser = Parser("qwen3", tokenizer)
    deltas = read(parser, [*detokenize(tokenizer, ids, skip_special=True), (None, None)])
    assert "".join(delta.reasoning for delta in deltas) == "a</think>"
    assert (essence(parser.message), parser.message.ended) == (("a</think>", "b", [], []), True)


@pytest.mark.parametrize("read", [by_stream, by_astream])
@pytest.mark.parametrize("piece", [("a", 1), ([1], "a"), ("a", "b"), ("a", [1], 2), {"text": "a"}])
def test_a_piece_of_another_shape_is_refused(read, piece):
    with pytest.raises(TypeError, match="a pair of text and a list of ids"):
        read(Parser("qwen3", byte_level(QWEN)), [piece])


@both_kinds
@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize(
    "spelled",
    [PROMPT + OUTPUT, "Something else entirely.", OUTPUT.replace("Ok", "No"), "<think>Hm."],
    ids=["with the prompt", "another output", "one word", "too few"],
)
def test_ids_that_do_not_spell_the_text_are_left_aside(build, special, spelled):
    tokenizer = build(QWEN, special)
    parser, ids = Parser("qwen3", tokenizer), encode(tokenizer, spelled)
    alone, message = parser.parse(OUTPUT), parser.parse(OUTPUT, ids)
    assert essence(message) == (*essence(alone)[:3], ["token_mismatch"])
    assert (message.spans, message.ended) == (alone.spans, True)


def test_the_text_is_parsed_alone_from_the_delta_that_differs():
    tokenizer = byte_level(QWEN)
    first = encode(tokenizer, "<think>a") + spell(tokenizer, "</think>")
    deltas = [("<think>a</think>", first), ("b</th", encode(tokenizer, "x")), ("i", encode(tokenizer, "i"))]
    deltas += [(character, spell(tokenizer, character)) for character in "nk>c"]
    assert essence(streamed(Parser("qwen3", tokenizer), deltas)) == ("a</think>b", "c", [], ["token_mismatch"])


def test_a_mismatch_loses_no_token_that_was_withheld():
    tokenizer = byte_level(QWEN)
    deltas = [("a<|pad|>", encode(tokenizer, "a<|pad|>")), ("bc", encode(tokenizer, "bx"))]
    assert essence(streamed(Parser("qwen3", tokenizer), deltas)) == ("", "a<|pad|>bc", [], ["token_mismatch"])


def test_ids_with_no_text_at_all_are_a_mismatch():
    tokenizer = byte_level(QWEN)
    parser = Parser("qwen3", tokenizer)
    (problem,) = parser.parse("", encode(tokenizer, "Yes.")).problems
    assert problem.code == "token_mismatch" and "parse_ids" in problem.message
    assert parser.parse("", encode(tokenizer, "<|im_end|>")).problems == []


def test_a_broken_character_is_no_mismatch():
    for tokenizer in byte_level(QWEN), sentencepiece(QWEN):
        ids = encode(tokenizer, "<think>aé😀")[:-1] + encode(tokenizer, "b漢</think>c")
        message = Parser("qwen3", tokenizer).parse(tokenizer.decode(ids, False), ids)
        assert (message.reasoning[-3:], message.content, message.problems) == ("\ufffdb漢", "c", [])


@pytest.mark.parametrize(
    ("grammar", "output", "ended"),
    [
        ("qwen3", "Yes.", False),
        ("qwen3", "Yes.<|im_end|>\n", True),
        ("qwen3", "Yes.<|im_end", False),
        ("qwen3", "Yes.<|im_end|>And", False),
        ("qwen3", "<think>Hm.<|im_end|>", True),
        ("gpt-oss", "<|channel|>analysis<|message|>Hm.<|end|>", False),
        ("gpt-oss", "<|channel|>commentary to=functions.f<|message|>{}<|call|>", True),
    ],
)
def test_whether_an_end_token_closed_the_turn(grammar, output, ended):
    parser = Parser(grammar)
    for character in output:
        parser.parse_delta(character)
    assert not parser.message.ended
    parser.finish()
    assert parser.message.ended is parser.parse(output).ended is ended


@pytest.mark.parametrize("special", [False, True])
def test_an_end_token_that_only_the_ids_hold_closes_the_turn(special):
    tokenizer = byte_level(QWEN, special)
    assert Parser("qwen3", tokenizer).parse("Yes.", encode(tokenizer, "Yes.<|im_end|>")).ended


def test_a_hand_written_parser_takes_pairs_and_knows_the_end():
    tokenizer = byte_level(QWEN)
    ids = encode(tokenizer, "Hm FINAL: Ok<|im_end|>")
    wrapped = with_eos(tokenizer, "<|im_end|>")
    wrapped.eos_token_id = ids[-1]
    parser = DelegatingParser(Final, None, wrapped)
    by_stream(parser, detokenize(tokenizer, ids, skip_special=True))
    assert (parser.message.content, parser.message.ended) == ("Ok", True)
    assert parser.message == parser.parse("Hm FINAL: Ok", ids)
    assert DelegatingParser(Final, "hermes").parse("Hm FINAL: Ok<|im_end|>").ended
    assert not DelegatingParser(Final, "hermes").parse("Hm FINAL: Ok").ended
