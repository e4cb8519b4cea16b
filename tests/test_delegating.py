"""`DelegatingParser`: a hand-written reasoning parser with a tool grammar."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_tokenizers import byte_level, detokenize, encode, essence, streamed

from reasoning_parsers import (
    BaseThinkingReasoningParser,
    DelegatingParser,
    DeltaMessage,
    Message,
    Parser,
    PluginError,
    ReasoningParser,
    ReasoningParserManager,
)

TOKENIZER = byte_level(["<think>", "</think>"])
CLOSE = TOKENIZER.token_to_id("</think>")
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'


class Whole(ReasoningParser):
    def extract_reasoning(self, model_output, request):
        reasoning, _, content = model_output.removeprefix("<think>").partition("</think>")
        return reasoning or None, content or None


class OnlyStreams(ReasoningParser):
    """It looks at ids alone, as many plugins do."""

    def __init__(self, tokenizer):
        super().__init__(tokenizer)
        self.markers = self.vocab["<think>"], self.vocab["</think>"]

    def extract_reasoning_streaming(self, previous_text, current_text, delta_text, previous_ids, current_ids, ids):
        assert (previous_text + delta_text, previous_ids + ids) == (current_text, current_ids)
        if len(ids) == 1 and ids[0] in self.markers:
            return None
        return DeltaMessage(content=delta_text) if CLOSE in previous_ids else DeltaMessage(reasoning=delta_text)


class ByIds(OnlyStreams, Whole):
    def is_reasoning_end(self, input_ids):
        return CLOSE in input_ids


class Think(BaseThinkingReasoningParser):
    start_token, end_token = "<think>", "</think>"


def pieces(text, size=1):
    return [(text[n : n + size], ()) for n in range(0, len(text), size)]


def tiles(message, text):
    assert [0, *(span.end for span in message.spans)] == [*(span.start for span in message.spans), len(text)]
    assert all(a.kind != b.kind for a, b in itertools.pairwise(message.spans))
    return [(span.kind, text[span.start : span.end]) for span in message.spans]


WORDS = st.lists(st.sampled_from(["t", "think", "é", " ", "\n", "  x", "</thi"]), max_size=4).map("".join)


@pytest.mark.parametrize("legacy", [Whole, OnlyStreams, ByIds, Think])
@given(
    reasoning=WORDS,
    answer=st.none() | st.tuples(WORDS, st.sampled_from(["", CALL, CALL + "<|im_end|>", CALL[:40]])).map("".join),
    whitespace=st.sampled_from(["trim", "keep"]),
    size=st.integers(1, 9),
)
def test_it_equals_a_grammar_of_the_same_format(legacy, reasoning, answer, whitespace, size):
    text = f"<think>{reasoning}" + ("" if answer is None else f"</think>{answer}")
    expected = Parser("qwen3", whitespace=whitespace).parse(text)
    parser = DelegatingParser(legacy, "hermes", TOKENIZER, whitespace=whitespace)
    for message in (parser.parse(text), streamed(parser, pieces(text, size))):
        assert essence(message)[:3] == essence(expected)[:3]
        spans = tiles(message, text)
        for kind in ("reasoning", "content"):
            assert "".join(part for its_kind, part in spans if its_kind == kind) == getattr(message, kind)


def test_spans_and_problems():
    parser = DelegatingParser(Whole, "hermes")
    text = f"<think>t</think>\n\nb{CALL}"
    expected = [("markup", "<think>"), ("reasoning", "t"), ("markup", "</think>\n\n"), ("content", "b")]
    assert tiles(parser.parse(text), text) == [*expected, ("tool_call", CALL)]
    assert essence(parser.parse("<think>a ")) == ("a ", "", [], ["unclosed_reasoning"])
    assert isinstance(parser, Parser)


def test_spans_tile_where_fields_are_scattered_or_rewritten():
    class Odd(ReasoningParser):
        def extract_reasoning(self, model_output, request):
            parts = model_output.split("|")
            return "".join(parts[::2]), "".join(parts[1::2]).replace("x", "?")

    text = "aa|bb|cc|dxe"
    kinds = [part for part in tiles(DelegatingParser(Odd).parse(text), text) if part[0] != "markup"]
    assert kinds == [("reasoning", "aa"), ("content", "bb"), ("reasoning", "cc"), ("content", "d"), ("content", "e")]


@pytest.mark.parametrize("legacy", [ByIds, Think])
def test_the_callers_ids_are_used(legacy):
    ids = encode(TOKENIZER, "<think>a</think>b")
    parser = DelegatingParser(legacy, None, TOKENIZER)
    assert essence(streamed(parser, detokenize(TOKENIZER, ids, skip_special=True)))[:2] == ("a", "b")


@pytest.mark.parametrize("legacy", [ByIds, Think, Think(TOKENIZER)])
@pytest.mark.parametrize("as_ids", [False, True])
@pytest.mark.parametrize(("prompt", "expected"), [("Q<think>", ("a", "")), ("Q<think></think>", ("", "a"))])
def test_the_prompt_says_where_the_turn_starts(legacy, as_ids, prompt, expected):
    parser = DelegatingParser(legacy, "hermes", TOKENIZER, prompt=encode(TOKENIZER, prompt) if as_ids else prompt)
    assert essence(parser.parse("a"))[:2] == essence(streamed(parser, pieces("a")))[:2] == expected


def test_the_stream_is_live_and_ends_once():
    parser = DelegatingParser(ByIds, "hermes", TOKENIZER)
    assert parser.parse_delta("<think>a</th").reasoning == parser.message.reasoning == "a"
    assert parser.parse("x</think>y").content == "y"
    assert parser.finish().reasoning == "</th"
    assert not parser.finish()
    with pytest.raises(RuntimeError, match="after finish"):
        parser.parse_delta("b")


@pytest.mark.parametrize("legacy", [Whole, ByIds, Think])
def test_defaults_for_token_ids(legacy):
    parser, ids = DelegatingParser(legacy, "hermes", TOKENIZER), encode(TOKENIZER, "<think>ab</think>cd")
    end = 4 if legacy is Whole else 3  # with no is_reasoning_end, only content shows the end
    assert (parser.is_reasoning_end(ids[:3]), parser.is_reasoning_end(ids)) == (False, True)
    assert parser.is_reasoning_end_streaming(ids[: end + 1], [ids[end]])
    assert parser.find_reasoning_end(ids[2:], ids[:2]) == (end - 2, False)
    assert parser.find_reasoning_end(ids[:3]) == (3, False)
    assert parser.extract_content_ids(ids) == ids[4:]
    assert parser.extract_content_ids(ids[:3]) == []
    assert parser.count_reasoning_tokens(ids) == 2
    assert parser.reasoning_end_token_ids == ({CLOSE} if legacy is Think else set())


@pytest.mark.parametrize(("answer", "expected"), [(None, (1, False)), ((0, True), (0, True))])
def test_a_foreign_find_reasoning_end_takes_the_ids_alone(answer, expected):
    legacy = type("Finds", (ByIds,), {"find_reasoning_end": lambda self, token_ids: answer})
    assert DelegatingParser(legacy, None, TOKENIZER).find_reasoning_end([1, CLOSE], [2]) == expected


def test_render():
    message = Parser("qwen3").parse(f"<think>a</think>b{CALL}")
    parser = DelegatingParser(Think, "hermes")
    assert essence(parser.parse(parser.render(message))) == essence(message)
    with pytest.raises(ValueError, match="Whole cannot render reasoning"):
        DelegatingParser(Whole).render(Message(reasoning="a"))


def test_the_plugin_gets_the_chat_template_kwargs():
    class Echo(ReasoningParser):
        def __init__(self, tokenizer, **kwargs):
            self.given = kwargs["chat_template_kwargs"]

        def extract_reasoning(self, model_output, request):
            return self.given["x"], request.chat_template_kwargs["x"]

    assert essence(DelegatingParser(Echo, chat_template_kwargs={"x": "y"}).parse(""))[:2] == ("y", "y")


@pytest.mark.parametrize(
    ("method", "body", "cause"),
    [
        ("__init__", lambda *_: 1 / 0, r"ZeroDivisionError.*test_delegating.py, line \d+"),
        ("extract_reasoning", lambda *_: 1 / 0, "ZeroDivisionError"),
        ("extract_reasoning", lambda *_: "ab", r"must return \(reasoning, content\)"),
        ("extract_reasoning_streaming", lambda *_: "a", "must return a DeltaMessage"),
        ("is_reasoning_end", lambda *_: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_fault_in_the_plugin_names_it(method, body, cause):
    with pytest.raises(PluginError, match=f"plugin Faulty failed in {method}: .*{cause}"):
        streamed(DelegatingParser(type("Faulty", (Whole,), {method: body}), None, TOKENIZER, prompt="Q"), pieces("a"))


def test_layout_before_the_opener_does_not_change_the_contents_indentation():
    text = "\n<think>r</think>\n  x"
    parser = DelegatingParser(ReasoningParserManager.get_reasoning_parser("qwen3"), "hermes")
    list(parser.stream(text))
    assert parser.message.content == parser.parse(text).content == "  x"
