"""`reasoning_start_str` and `reasoning_end_str`, which servers search for and force."""

import pytest
from toy_tokenizers import byte_level, encode

from reasoning_parsers import Parser

SUFFIXED = ["<think:opensource>", "</think:opensource>"]
FAST = "<ifm|think_fast>", "</ifm|think_fast>"


@pytest.mark.parametrize(
    ("name", "added", "terms", "expected"),
    [
        ("hy_v3", None, {}, ("<think>", "</think>")),
        ("hy_v3", SUFFIXED, {}, tuple(SUFFIXED)),
        ("hy_v4", SUFFIXED, {}, tuple(SUFFIXED)),
        ("k2_horizon", None, {}, ("<ifm|think>", "</ifm|think>")),
        ("k2_horizon", None, {"chat_template_kwargs": {"reasoning_effort": "medium"}}, FAST),
        ("k2_horizon", None, {"prompt": "<|ifm|im_start|>assistant\n<ifm|think_fast>\n"}, FAST),
        ("k2_horizon", FAST, {"prompt": "<|ifm|im_start|>assistant\n<ifm|think_fast>\n"}, FAST),
        ("mistral", ["[THINK]", "[/THINK]"], {}, ("[THINK]", "[/THINK]")),
        ("mistral", ["<think>", "</think>"], {}, ("<think>", "</think>")),
    ],
)
def test_the_markers_follow_the_tokenizer_and_the_request(name, added, terms, expected):
    tokenizer = byte_level(added) if added else None
    parser = Parser(name, tokenizer, **terms)
    assert (parser.reasoning_start_str, parser.reasoning_end_str) == expected
    if tokenizer:
        assert parser.find_reasoning_end(encode(tokenizer, parser.reasoning_end_str)).offset == 0


@pytest.mark.parametrize("name", ["muse", "muse_glimmer"])
def test_a_reasoning_message_is_closed_without_ending_the_turn(name):
    assert Parser(name).reasoning_end_str == "<|eom|>"


def test_a_tokenizer_that_cannot_be_read_leaves_the_grammars_spelling():
    assert Parser("qwen3", object()).reasoning_end_str == "</think>"
