"""The legacy interface on grammars: the generated adapters and `BaseThinkingReasoningParser`."""

import pickle
from types import SimpleNamespace

import pytest
from toy_tokenizers import byte_level, detokenize, encode

from reasoning_parsers import BaseThinkingReasoningParser, DeltaMessage, ParserManager, ReasoningParser
from reasoning_parsers import ReasoningParserManager as Manager

TOKENIZER = byte_level(["<think>", "</think>", "<tool_call>", "</tool_call>"])
OPEN, CLOSE, CALL = map(TOKENIZER.token_to_id, ["<think>", "</think>", "<tool_call>"])
Qwen3, R1 = Manager.get_reasoning_parser("qwen3"), Manager.get_reasoning_parser("deepseek-r1")


class Think(BaseThinkingReasoningParser):
    start_token = "<think>"

    @property
    def end_token(self):
        return "</think>"


class Extended(Qwen3):
    pass


def stream(parser, deltas, flush=True):
    text, ids, out = "", [], []
    for piece, new in ((delta, []) if isinstance(delta, str) else delta for delta in deltas):
        out.append(parser.extract_reasoning_streaming(text, text + piece, piece, ids, ids + new, new))
        text, ids = text + piece, ids + new
    out = [delta for delta in [*out, parser.finish_streaming() if flush else None] if delta is not None]
    assert all(delta.reasoning or delta.content for delta in out)
    return "".join(d.reasoning or "" for d in out) or None, "".join(d.content or "" for d in out) or None


def test_every_built_in_name_has_an_adapter_that_agrees_with_its_grammar():
    names = [name for name in Manager.list_registered() if name not in ("hf", "response_template", "auto")]
    assert len(names) > 60
    for name in names:
        adapter = Manager.get_reasoning_parser(name)(None)
        text = f"{adapter.reasoning_start_str} a {adapter.reasoning_end_str} b <"
        message = ParserManager.get_parser(name)(whitespace="keep").parse(text)
        expected = message.reasoning or None, message.content or None
        assert isinstance(adapter, ReasoningParser)
        assert adapter.extract_reasoning(text, None) == stream(adapter, text) == expected, name


@pytest.mark.parametrize("make", [R1, Think])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>\n a\n</think>\n\nb ", ("\n a\n", "\n\nb ")),
        ("a</think>b", ("a", "b")),
        ("a </thin", ("a </thin", None)),
        ("</think>b", (None, "b")),
        ("", (None, None)),
    ],
)
def test_fields_keep_whitespace_and_are_none_where_absent(make, text, expected):
    assert make(None).extract_reasoning(text, request=None) == stream(make(object()), text) == expected
    for skip in (False, True):
        assert stream(make(TOKENIZER), detokenize(TOKENIZER, encode(TOKENIZER, text), 1, skip)) == expected


def test_an_instance_is_reused_for_a_new_stream():
    parser = Qwen3(None)
    assert stream(parser, "<think>a</thi", flush=False) == ("a", None)
    assert stream(parser, "b") == (None, "b")
    assert parser.finish_streaming() is None


def test_a_fresh_instance_catches_up_with_previous_text():
    delta = Qwen3(None).extract_reasoning_streaming("<think>a</th", "<think>a</think>b", "ink>b", [], [], [])
    assert delta == DeltaMessage(content="b")


def test_the_request_switches_reasoning():
    make, off = Manager.get_reasoning_parser("qwen3_5"), {"enable_thinking": False}
    request = SimpleNamespace(chat_template_kwargs=off)
    assert make(None, chat_template_kwargs=off, model_config=1).extract_reasoning("a", None) == (None, "a")
    parser = make(None)
    assert parser.extract_reasoning("a", request) == (None, "a")
    assert parser.extract_reasoning("a", None) == ("a", None)
    assert parser.adjust_request(request) is request
    assert stream(parser, "a") == (None, "a")


@pytest.mark.parametrize("special", [True, False])
def test_special_tokens_are_kept_where_markers_need_them(special):
    parser = Think(byte_level(["<think>", "</think>"], special))
    assert parser.adjust_request(SimpleNamespace(skip_special_tokens=True)).skip_special_tokens is not special
    assert parser.adjust_request(None) is None


@pytest.mark.parametrize("make", [Qwen3, Think])
def test_token_ids(make):
    parser, (a, b) = make(tokenizer=TOKENIZER), encode(TOKENIZER, "ab")
    assert parser.model_tokenizer is TOKENIZER
    assert parser.vocab["</think>"] == CLOSE
    assert parser.vocab is make(TOKENIZER).vocab
    assert not parser.is_reasoning_end([OPEN, a])
    assert parser.is_reasoning_end([OPEN, a, CLOSE, b])
    assert not parser.is_reasoning_end([OPEN, a, CLOSE, b, OPEN])
    assert parser.is_reasoning_end_streaming([OPEN, a, CLOSE], iter([CLOSE]))
    assert parser.extract_content_ids([OPEN, a, CLOSE, b]) == [b]
    assert parser.count_reasoning_tokens([OPEN, a, a, CLOSE, b]) == 2
    assert parser.find_reasoning_end([a, CLOSE, b]) == (1, False)
    assert parser.reasoning_end_token_ids == {CLOSE}
    assert parser.implicit_reasoning_end_token_ids == ({CALL} if make is Qwen3 else set())


def test_markers_are_text_of_any_length():
    class Odd(BaseThinkingReasoningParser):
        start_token, end_token = '"$go\\n', "# stop\there"

    parser = Odd(TOKENIZER)
    assert parser.extract_reasoning('"$go\\na# stop\thereb', None) == ("a", "b")
    assert (parser.start_token_id, parser.end_token_id) == (None, None)
    assert (Think(TOKENIZER).start_token_id, Think(TOKENIZER).end_token_id) == (OPEN, CLOSE)
    *before, last = encode(TOKENIZER, "a# stop\there")
    assert parser.find_reasoning_end([last], before) == (0, False)


def test_a_tokenizer_with_only_a_vocabulary_streams_by_text():
    parser = Think(SimpleNamespace(get_vocab=lambda: {"</think>": 7}))
    assert stream(parser, [("a", [1]), ("</think>", [7]), ("b", [2])]) == ("a", "b")
    assert parser.end_token_id == 7


def test_missing_markers_are_refused():
    with pytest.raises(ValueError, match="start_token and end_token must be defined in Half"):
        type("Half", (BaseThinkingReasoningParser,), {"start_token": "<a>"})(None)


def test_adapter_classes_pickle():
    for adapter in (Qwen3, Extended, Manager.get_reasoning_parser("hf")):
        assert pickle.loads(pickle.dumps(adapter)) is adapter


def test_an_instance_that_is_given_another_stream_reads_that_one():
    parser = Manager.get_reasoning_parser("deepseek_r1")(None)
    parser.extract_reasoning_streaming("", "a</think>b", "a</think>b", [], [], [])
    assert parser.extract_reasoning_streaming("still thinking", "still thinking!", "!", [], [], []).reasoning == "!"
