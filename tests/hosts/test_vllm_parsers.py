"""Our names through vLLM's own ParserManager, alone and beside its parsers."""

import json
import logging

import pytest
from host_cases import faults, load_cases, runnable
from prometheus_client import REGISTRY
from toy_tokenizers import byte_level
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from vllm.tokenizers.hf import get_cached_tokenizer
from vllm_kit import HEADER, SCHEMA, WEATHER, Chat, call, encode, smollm3

from reasoning_parsers.adapters.vllm.request_parser import monitor

NO_OPTION = "a request has no field for whitespace= or interleaved="
NO_TOOLS = "vLLM discards the calls of a request without tools, so it is parsed as with tool_choice none"
TOOL_FORM = "the chat endpoint refuses tools in another API's form"
EXACT_NAMES = "vLLM's registry matches names exactly, and we list them in lower case"
EXCLUDED = {
    "keep/layout-stays": NO_OPTION,
    "repeat/asked-for": NO_OPTION,
    "flush/kimi-ends-in-section-opener": NO_TOOLS,
    "flush/gigachat3-ends-in-opener-that-begins-with-an-end-token": NO_TOOLS,
    "types/no-schema": NO_TOOLS,
    "hermes-schemas-unknown": NO_TOOLS,
    "types/responses-form": TOOL_FORM,
    "types/anthropic-form": TOOL_FORM,
    "tools/mcp-form": TOOL_FORM,
    "responses-namespace-schema": TOOL_FORM,
    "names/alias/tool/Granite_20B_FC": EXACT_NAMES,
    "names/alias/reasoning/Qwen3-5": EXACT_NAMES,
}


def essence(result):
    return result.reasoning.strip(), result.content.strip(), [(c.name, runnable(c.arguments)) for c in result.calls]


@pytest.mark.no_cover
def test_conformance_cases_whole_and_streamed():
    # A case with no ids gets a tokenizer with no markers: another model's would rightly change their meaning.
    plain = get_cached_tokenizer(AutoTokenizer.from_pretrained("gpt2"))
    cases, failed, run = load_cases(), {}, 0
    for case in (case for case in cases if case["id"] not in EXCLUDED):
        names = (name and f"rp_{name}" for name in (case["reasoning_parser"], case["tool_parser"]))
        body = {key: case[key] for key in ("tools", "tool_choice", "chat_template_kwargs") if case.get(key)}
        chat = Chat(*names, case.get("prompt") or "", smollm3() if "token_ids" in case else plain, **body)
        results = chat.every_way(case.get("token_ids") or encode(case["output"], plain))
        if found := [fault for result in results for fault in faults(case, result)]:
            failed[case["id"]] = found[0]
        run += 1
    assert failed == {}
    assert run == len(cases) - len(EXCLUDED) >= 1042
    assert run >= 0.9 * len(cases)


@pytest.mark.parametrize(
    "names",
    [
        ("rp_qwen3", "rp_hermes"),
        ("rp_auto", "rp_auto"),
        ("rp_qwen3", "hermes"),
        ("qwen3", "rp_hermes"),
        ("deepseek_r1", "rp_hermes"),
    ],
    ids="+".join,
)
@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("<think>\nHm.\n</think>\n\nIf a < b.", ("Hm.", "If a < b.", [])),
        (f"<think>\nHm.\n</think>\n\n{call('Oslo')}", ("Hm.", "", [("weather", {"city": "Oslo"})])),
        (
            f"<think>Hm.</think>Two.\n{call('Oslo')}\n{call('Łódź')}",
            ("Hm.", "Two.", [("weather", {"city": "Oslo"}), ("weather", {"city": "Łódź"})]),
        ),
    ],
    ids=["answer", "call", "calls"],
)
def test_pairs_with_vllms_own(names, output, expected):
    chat, ids = Chat(*names, tools=WEATHER), encode(output)
    assert essence(chat.whole(ids)) == expected
    for step in (1, 3):
        result = chat.streamed(ids, step)
        result.reasoning = result.reasoning.removeprefix("<think>")  # vLLM's deepseek_r1 leaks it in a longer chunk
        assert essence(result) == expected


@pytest.mark.parametrize("prompt", [HEADER, f"{HEADER}<think>\n"])
def test_our_reasoning_hands_a_call_and_its_ids_to_vllms_tool_parser(prompt):
    chat = Chat("rp_qwen3", "qwen3_coder", prompt, tools=WEATHER)
    output = "Hm.<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"
    for result in chat.every_way(encode("<think>" * (prompt == HEADER) + output)):
        assert essence(result) == ("Hm.", "", [("weather", {"city": "Oslo"})])


@pytest.mark.parametrize("tool", ["hermes", "rp_hermes"])
def test_a_draft_does_not_reach_the_tool_parser(tool):
    draft = f"Maybe {call('Rome')} but no."
    for result in Chat("rp_qwen3", tool, tools=WEATHER).every_way(encode(f"<think>{draft}</think>{call('Oslo')}")):
        assert essence(result) == (draft, "", [("weather", {"city": "Oslo"})])


@pytest.mark.parametrize(
    ("names", "output", "expected"),
    [
        (("rp_qwen3", "hermes"), "<think>a </thin", ("a </thin", "", [])),
        (("rp_qwen3", "hermes"), "No thought.", ("", "No thought.", [])),
        (("qwen3", "rp_hermes"), "<think>a</think>b <tool_c", ("a", "b <tool_c", [])),
        (("rp_qwen3", None), "<think>a</think>b </thin", ("a", "b </thin", [])),
        ((None, "rp_hermes"), "<think>a</think> <tool_c", ("", "<think>a</think> <tool_c", [])),
    ],
)
def test_the_end_of_a_stream_is_flushed(names, output, expected):
    for result in Chat(*names, tools=WEATHER).every_way(encode(output)):
        assert essence(result) == expected


@pytest.mark.parametrize("reasoning", ["rp_qwen3", "qwen3"])
@pytest.mark.parametrize("body", [{}, {"tools": WEATHER, "tool_choice": "none"}])
def test_a_call_that_vllm_would_discard_stays_text(reasoning, body):
    for result in Chat(reasoning, "rp_hermes", **body).every_way(encode(f"<think>a</think>{call('Oslo')}")):
        assert essence(result) == ("a", call("Oslo"), [])


def test_a_marker_spelled_in_ordinary_tokens_is_text():
    ids = [*encode("<think>a"), *encode("</"), *encode("think>b"), *encode("</think>c")]
    for result in Chat("rp_qwen3", "rp_hermes").every_way(ids):
        assert essence(result) == ("a</think>b", "c", [])


@pytest.mark.parametrize("names", [("rp_qwen3", "rp_hermes"), (None, "rp_hermes"), ("rp_qwen3", "hermes")])
def test_markers_that_are_special_tokens_reach_the_parser(names):
    special = byte_level(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    chat = Chat(*names, tokenizer=PreTrainedTokenizerFast(tokenizer_object=special), tools=WEATHER)
    assert chat.request.skip_special_tokens is False
    assert essence(chat.streamed(encode(call("Oslo"), chat.tokenizer))) == ("", "", [("weather", {"city": "Oslo"})])


@pytest.mark.parametrize("reasoning", ["rp_qwen3", "qwen3"])
def test_a_call_cut_anywhere_is_whole_or_cannot_be_run(reasoning):
    chat, ids, seen = Chat(reasoning, "rp_hermes", tools=WEATHER), encode(f"<think>a</think>{call('Oslo')}"), set()
    for size in range(4, len(ids)):
        for result in chat.every_way(ids[:size]):
            for cut in result.calls:
                seen.add(cut.arguments)
                assert runnable(cut.arguments or "{}") in (None, {"city": "Oslo"})
    assert {"\n!", '{"city": "Oslo"}'} <= seen


def test_problems_are_logged_once_with_the_request(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", True)
    monitor.cache_clear()  # earlier tests have used up its lines
    chat = Chat("rp_qwen3", "rp_hermes", tools=WEATHER, request_id="r7")
    chat.streamed(encode(call("Oslo"))[:-4])
    assert caplog.text.count("Request chatcmpl-r7: truncated_call") == 1


@pytest.mark.parametrize("tool", ["rp_hermes", "hermes"])
@pytest.mark.parametrize("reasoning", ["rp_qwen3", "rp_deepseek_r1"])
def test_an_answer_that_is_forced_from_the_first_token_is_not_hidden_as_reasoning(reasoning, tool):
    hidden = {"prompt": f"{HEADER}<think>\n", "include_reasoning": False}
    chat = Chat(reasoning, tool, structured_outputs={"json": SCHEMA}, **hidden)
    assert [result.content for result in chat.every_way(encode('{"city": "Oslo"}'))] == ['{"city": "Oslo"}'] * 4
    chat = Chat(reasoning, tool, tools=WEATHER, tool_choice="required", **hidden)
    for result in chat.every_way(encode(call("Oslo"))):
        assert essence(result) == ("", "", [("weather", {"city": "Oslo"})])
    assert [result.content for result in Chat(reasoning, tool, **hidden).every_way(encode("A secret"))] == [""] * 4


@pytest.mark.parametrize(
    ("output", "count"), [("Sure.", 4), ("<think>Hm.<|im_end|>", 4), ("<think></think>aa", 0), ("<think>b</think>a", 0)]
)
def test_a_constraint_that_never_began_is_reported(output, count):
    def reported():
        return REGISTRY.get_sample_value("reasoning_parsers_problems_total", {"code": "unenforced_constraint"}) or 0

    before = reported()
    Chat("rp_qwen3", "rp_hermes", structured_outputs={"regex": "a+"}).every_way(encode(output))
    Chat("rp_qwen3", "rp_hermes").every_way(encode(output))
    assert reported() - before == count


def test_reasoning_tokens_are_counted_from_where_the_prompt_leaves_off():
    thought = encode("One and two.")
    for prompt, count in ((f"{HEADER}<think>", len(thought)), (f"{HEADER}<think></think>", 0)):
        chat = Chat("rp_qwen3", "rp_hermes", prompt)
        parser = chat.parser()
        parser.set_prompt_token_ids(chat.prompt)
        assert parser.count_reasoning_tokens([*thought, *encode("</think>Three.")]) == count


def test_a_call_keeps_the_id_that_the_model_wrote():
    call_text = f"<|tool_call_begin|>functions.weather:4<|tool_call_argument_begin|>{json.dumps({'city': 'Oslo'})}"
    ids = encode(f"<|tool_calls_section_begin|>{call_text}<|tool_call_end|><|tool_calls_section_end|>")
    for result in Chat(None, "rp_kimi-k2", tools=WEATHER).every_way(ids):
        assert [c.id for c in result.calls] == ["functions.weather:4"]
