"""`parse_ids` in every family, on both kinds of tokenizer. Each pair compiles anew, which is too slow for `pytest`."""

from hypothesis import given, settings
from hypothesis import strategies as st
from test_properties import every_grammar
from test_token_ids import both_kinds
from toy_tokenizers import encode, essence, with_markers

from reasoning_parsers import Parser, testing


def assert_tiles(spans, length):
    assert [span.start for span in spans] + [length] == [0] + [span.end for span in spans]
    assert all(span.start < span.end for span in spans)


@both_kinds
@every_grammar
def test_ids_alone_give_the_result_of_text_and_ids(grammar, build):
    tokenizer = with_markers(grammar, build)
    stops = Parser(grammar, tokenizer).stop_token_ids

    @settings(max_examples=6)
    @given(testing.outputs(grammar) | testing.damaged(grammar), st.integers(0, 3), st.integers(0, 3))
    def check(output, cut, padding):
        ids = encode(tokenizer, output.text)
        ids = ids[: len(ids) - cut] + stops[:1] * padding
        parser = Parser(grammar, tokenizer, tools=output.tools)
        got, text = parser.parse_ids(ids), tokenizer.decode(ids, False)
        assert_tiles(got.token_spans, len(ids))
        assert {span.call for span in got.token_spans} >= set(range(len(got.tool_calls)))
        want = parser.parse(text, ids)
        assert "token_mismatch" not in essence(want)[3]
        if "\ufffd" not in text:  # decoders differ in how many they write for a broken character
            left_out = {"token_spans": True, "tool_calls": {"__all__": {"id"}}}
            assert got.model_dump(exclude=left_out) == want.model_dump(exclude=left_out)

    check()
