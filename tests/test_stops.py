"""Where generation should stop, and which tokens a detokenizer must keep."""

from types import SimpleNamespace

import pytest
from built_ins import calls_any_tool
from test_properties import every_grammar
from test_token_ids import QWEN
from toy_tokenizers import byte_level, encode, essence, with_markers

from reasoning_parsers import DelegatingParser, Grammar, InvalidRequestError, Parser, ReasoningParser
from reasoning_parsers.engine.tokens.vocabulary import added_tokens


def with_eos(tokenizer, eos_token):
    """As transformers wraps a tokenizer."""
    return SimpleNamespace(backend_tokenizer=tokenizer, eos_token=eos_token, decode=tokenizer.decode)


@pytest.mark.parametrize(
    ("grammar", "stops"),
    [
        ("qwen3", ["<|im_end|>", "<|endoftext|>"]),
        ("gpt-oss", ["<|return|>", "<|call|>"]),
        ("muse", ["<|eot|>", "<|end_of_text|>"]),
        ("kimi_k3", ["<|close|>message<|sep|>", "<|end_of_msg|>"]),
        ("gigachat3", ["</s>"]),  # its other end token also begins a call
        (Grammar('thought = "<t>" REASONING "</t>"'), []),
        (Grammar('thought = "<t>" REASONING "</t>"\nend = "<end>" ("<a>" | "<b>\\n")'), ["<end><a>", "<end><b>"]),
    ],
)
def test_stop_strings(grammar, stops):
    assert Parser(grammar).stop_strings == stops


def test_a_stop_string_has_the_suffix_of_the_tokenizer():
    tokenizer = byte_level(["<｜hy_eos:v1｜>"])
    parser = Parser("hy_v3", tokenizer)
    assert (parser.stop_strings, parser.stop_token_ids) == (["<｜hy_eos:v1｜>"], encode(tokenizer, "<｜hy_eos:v1｜>"))


def test_stop_token_ids_are_the_formats_and_the_tokenizers():
    tokenizer = byte_level([*QWEN, "<eos>"])
    assert Parser("qwen3", tokenizer).stop_token_ids == encode(tokenizer, "<|im_end|><|endoftext|>")
    wrapped = with_eos(tokenizer, "<eos>")
    assert Parser("qwen3", wrapped).stop_token_ids == encode(tokenizer, "<|im_end|><|endoftext|><eos>")


def test_a_token_that_is_only_part_of_an_end_does_not_stop():
    tokenizer = byte_level(["<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"])
    assert Parser("kimi_k3", tokenizer).stop_token_ids == encode(tokenizer, "<|end_of_msg|>")


def test_marker_tokens_leave_out_the_header_and_what_the_format_lacks():
    markers = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|im_end|>", "<|endoftext|>"]
    assert Parser("qwen3", byte_level(QWEN)).marker_tokens == markers


@pytest.mark.parametrize("member", ["stop_token_ids", "marker_tokens"])
def test_tokens_need_the_tokenizer(member):
    with pytest.raises(InvalidRequestError, match="tokenizer="):
        getattr(Parser("qwen3"), member)


def test_a_hand_written_parser_stops_with_its_tool_grammar_and_keeps_every_token():
    class Bare(ReasoningParser):
        pass

    tokenizer = byte_level(QWEN)
    parser = DelegatingParser(Bare, "hermes", tokenizer)
    assert parser.stop_strings == ["<|im_end|>", "<|endoftext|>"]
    assert parser.stop_token_ids == encode(tokenizer, "<|im_end|><|endoftext|>")
    assert parser.marker_tokens == QWEN


@every_grammar
@pytest.mark.sweep
def test_a_server_that_heeds_them_loses_nothing(grammar):
    tokenizer = with_markers(grammar)
    parser = Parser(grammar, tokenizer)
    skipped = {token.content for token in added_tokens(tokenizer).values()} - set(parser.marker_tokens)
    call = {"name": "f", "arguments": {"a": "b"}}
    reader = Parser(grammar, tools=[{"name": "f"}])
    message = {"tool_calls": [call]} if calls_any_tool(grammar) else {"content": reader.parse("").content + "Yes."}
    text = reader.render(message)
    whole = essence(reader.parse(text))
    for stop in parser.stop_strings:
        text = "".join(text.partition(stop)[:2])
    for token in skipped:
        text = text.replace(token, "")
    assert essence(reader.parse(text)) == whole
