"""The fast paths hold no rule of their own, so each delta is the one that the slow path gives."""

import copy
import json
import re

import pytest
from conformance.runner import load_cases, new_parser
from hypothesis import strategies as st
from test_properties import WHITESPACE, check, every_grammar
from toy_tokenizers import byte_level, detokenize, encode, streamed, with_markers

from reasoning_parsers import Parser, testing
from reasoning_parsers.engine.run.stream import Stream
from reasoning_parsers.parser import request_format
from reasoning_parsers.selection import find

NOTATIONS = ["hermes", "qwen3_coder", "minicpm5", "minimax_m3", "pythonic", "gemma4"]
TOOLS = [{"name": "f", "parameters": {"properties": {"code": {"type": "string"}, "rows": {"type": "array"}}}}]
# As a real tokenizer cuts: whole tags, words with their space, and runs of punctuation with the newline after them.
like_tokens = re.compile(r"<[^<>\s=]{1,30}>| ?\w+| ?[^\w\s<]+\n*|\s+|<").findall


def in_pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)] if size else like_tokens(text)


def said(delta):
    return delta.reasoning, delta.content, [(call.index, call.name, call.arguments) for call in delta.tool_calls]


def all_but_ids(message):
    calls = [(call.name, call.arguments, call.complete) for call in message.tool_calls]
    return message.reasoning, message.content, calls, message.problems, message.spans, message.ended


def assert_paths_agree(parser, pieces):
    slow = request_format(parser).open()
    for piece in pieces:
        assert said(parser.parse_delta(piece)) == said(slow.step(piece)), piece
    slow.finish()
    assert said(parser.finish()) == said(slow.delta())
    assert all_but_ids(parser.message) == all_but_ids(slow.message())


def rendered(name, arguments, **fields):
    return Parser(name, tools=TOOLS).render({**fields, "tool_calls": [{"name": "f", "arguments": arguments}] * 2})


@every_grammar
@pytest.mark.sweep
def test_the_fast_paths_give_the_deltas_of_the_slow_path(grammar):
    def agree(case):
        output, whitespace, size = case
        assert_paths_agree(Parser(grammar, tools=output.tools, whitespace=whitespace), in_pieces(output.text, size))

    outputs = testing.outputs(grammar) | testing.damaged(grammar)
    check(st.tuples(outputs, st.sampled_from(WHITESPACE), st.integers(0, 5)), agree, 0.08)


@pytest.mark.slow
def test_they_agree_on_the_conformance_cases_in_pieces_like_tokens():
    for case in load_cases():
        assert_paths_agree(new_parser(case), like_tokens(case["output"]))


@pytest.mark.parametrize("name", NOTATIONS)
def test_they_agree_on_long_values(name):
    code = 'if a < b <|im: print(f"{a}\\n", {"k": {}}  )\n}\n  }\n</p> &amp; 字'
    rows = [{"id": n, "tags": ["a}", {}]} for n in range(9)]
    arguments = {"code": code, "rows": rows, "list_at_first": json.dumps(rows) + code * 3, "number_at_first": "12 m"}
    for size in (0, 1, 2, 3, 5, 8, 13, 40, 100):
        assert_paths_agree(Parser(name, tools=TOOLS), in_pieces(rendered(name, arguments), size))


@pytest.mark.parametrize(
    ("name", "prompt", "pieces"),
    [
        ("hermes", "<|im_start|>assistant\nThe answer", [" is", " 42"]),
        ("hermes", '<|im_start|>assistant\n<tool_call>\n{"name": "f", "', ["arg", 'uments": {}}']),
        ("minimax_m2_append_think", "]~b]ai\n<think>\n", ["Let", " me"]),
        ("inkling", None, ["a b.", "g<|content_invoke_tool_json|>", "x"]),
    ],
)
@pytest.mark.parametrize("whitespace", WHITESPACE)
def test_they_agree_after_a_prompt_and_before_a_label(name, prompt, pieces, whitespace):
    assert_paths_agree(Parser(name, tools=TOOLS, prompt=prompt, whitespace=whitespace), pieces)


def test_a_skipped_token_at_the_end_takes_nothing_from_prefilled_content():
    tokenizer = byte_level(["<tool_call>", "</tool_call>"])
    parser = Parser("hermes", tokenizer, prompt="<|im_start|>assistant\nThe answer")
    deltas = detokenize(tokenizer, encode(tokenizer, " is 42</tool_call>"), skip_special=True)
    assert streamed(parser, deltas).content == " is 42"


def test_they_agree_on_a_value_that_proves_invalid_at_its_end():
    pieces = ['[TOOL_CALLS][{"name": "f", "arguments": {"a": -k, "c": [[1]],', ' "b": 1}', ', "id": "abcdefghi"}]']
    assert_paths_agree(Parser("mistral", tools=TOOLS), pieces)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5", "gemma4", "openai_gptoss", "kimi_k2"])
def test_token_ids_change_no_delta(name):
    text = rendered(name, {"code": "a = b, 字", "rows": [1, 2]}, reasoning="One, 字 two.\n\nThree.")
    tokenizer = with_markers(find(name, "reasoning"))
    with_ids, text_only = Parser(name, tokenizer, TOOLS), Parser(name, tools=TOOLS)
    for piece, ids in detokenize(tokenizer, encode(tokenizer, text)):
        assert said(with_ids.parse_delta(piece, ids)) == said(text_only.parse_delta(piece))
    assert said(with_ids.finish()) == said(text_only.finish())
    assert all_but_ids(with_ids.message) == all_but_ids(text_only.message)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5"])
def test_a_well_formed_turn_never_takes_the_slow_path(name, monkeypatch):
    text = rendered(name, {"code": "a = 1", "rows": [1, 2]}, reasoning="Let me look.\n\nNow.")
    monkeypatch.setattr(Stream, "step", lambda _, piece: pytest.fail(f"{piece!r} took the slow path"))
    parser = Parser(name, tools=TOOLS)
    list(parser.stream(like_tokens(text)))
    assert [call.complete for call in parser.message.tool_calls] == [True, True]


def test_a_known_plain_token_with_another_text_is_a_mismatch():
    tokenizer = byte_level()
    parser, ids = Parser("qwen3", tokenizer), encode(tokenizer, "a")
    for text in "aaaab":
        parser.parse_delta(text, ids)
    parser.finish()
    assert (parser.message.content, [p.code for p in parser.message.problems]) == ("aaaab", ["token_mismatch"])


@pytest.mark.parametrize("begun", [["So", " far"], ["<tool"], ["<tool_call>", '{"name": "f", "arguments": {"a": "b']])
def test_a_fast_path_takes_no_bytes_and_nothing_after_the_end(begun):
    parser = Parser("hermes", tools=TOOLS)
    for piece in begun:
        parser.parse_delta(piece)
    with pytest.raises(TypeError, match="decode it first"):
        parser.parse_delta(b" far")
    with pytest.raises(TypeError, match="must be a str"):
        parser.parse_delta(0)
    parser.finish()
    for finished in (parser, copy.deepcopy(parser)):
        with pytest.raises(RuntimeError, match="after finish"):
            finished.parse_delta(" far")
