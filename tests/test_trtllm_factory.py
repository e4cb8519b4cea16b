"""TensorRT-LLM's interface, and the meanings of its keys."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_parsers.adapters.trtllm import ReasoningParserFactory, resolve_auto_reasoning_parser

create = ReasoningParserFactory.create_reasoning_parser
SECTION = "<|tool_calls_section_begin|>"
ON, OFF = {"enable_thinking": True}, {"enable_thinking": False}
PLAIN = (
    "deepseek-r1 qwen3 qwen3_5 laguna minimax_m2 minimax_m2_append_think minimax_m3 kimi_k2 kimi_k25 nemotron_v3 gemma4"
)
KEYS = [*((key, None) for key in PLAIN.split()), ("deepseek_v4", {"thinking": True}), ("deepseek_v4", OFF)]
PIECES = ["<think>", "</think>", "<mm:think>", "</mm:think>", "<|channel>", "<channel|>", "<tool_call>", SECTION]
PIECES += ["<", "</thin", "thought", "a", " ", "\n"]


def whole(key, kwargs, text):
    result = create(key, kwargs).parse(text)
    return result.reasoning_content, result.content


def streamed(key, kwargs, text, size):
    parser = create(key, chat_template_kwargs=kwargs)
    results = [*(parser.parse_delta(text[n : n + size]) for n in range(0, len(text), size)), parser.finish()]
    return "".join(r.reasoning_content for r in results), "".join(r.content for r in results)


@pytest.mark.parametrize(("key", "kwargs"), KEYS)
@given(text=st.lists(st.sampled_from(PIECES), max_size=8).map("".join), size=st.integers(1, 12))
@pytest.mark.slow
def test_streaming_and_finishing_equals_parse(key, kwargs, text, size):
    assert streamed(key, kwargs, text, size) == whole(key, kwargs, text)


@pytest.mark.parametrize(
    ("key", "kwargs", "text", "reasoning", "content"),
    [
        ("deepseek-r1", None, "a <", "a <", ""),
        ("qwen3", None, "a<", "", "a<"),
        ("deepseek-r1", None, "a</think>", "a", ""),
        ("deepseek-r1", None, "a </thin", "a </thin", ""),
        ("kimi_k2", None, f"<think>a{SECTION}", "a", ""),
        ("kimi_k2", None, SECTION, "", ""),
        ("kimi_k2", None, f"<think>a</think>b{SECTION}", "a", "b"),
        ("kimi_k2", None, f"<think>a{SECTION}x", "a", f"{SECTION}x"),
        ("kimi_k2", {"thinking": True}, "a", "", "a"),
        ("kimi_k25", None, "a", "a", ""),
        ("kimi_k25", {"thinking": False}, "a", "", "a"),
        ("DeepSeek-R1", None, "\n a \n</think>\n\n b ", "\n a \n", "\n\n b "),
        ("qwen3", None, "<think>a</think>b<think>c</think>d", "ac", "bd"),
        ("qwen3", ON, "a", "", "a"),
        ("qwen3_5", OFF, "a<tool_call>b</think>c", "a<tool_call>b", "c"),
        ("glm45", ON, "a", "", "a"),
        ("glm47", None, "a", "a", ""),
        ("deepseek_v4", None, "<think>a</think>b", "", "<think>a</think>b"),
        ("deepseek_v41", OFF, "a</think>b", "", "a</think>b"),
        ("deepseek_v4", ON, "a<｜DSML｜tool_calls>b</think>c", "a<｜DSML｜tool_calls>b", "c"),
        ("deepseek_v41", {"thinking": True}, "a</think>b", "a", "b"),
        ("minimax_m2_append_think", None, "a</think>b", "a", "b"),
        ("minimax_m3", ON, "a</mm:think>b", "a", "b"),
        ("minimax_m3", {"thinking_mode": "enabled", **OFF}, "a", "", "a"),
        ("laguna", ON, "a</think>b", "a", "b"),
        ("nemotron-v3", OFF, "a", "", "a"),
        ("gemma4", None, "<|channel>thought\na<channel|>b", "thought\na", "b"),
    ],
)
def test_pinned(key, kwargs, text, reasoning, content):
    assert whole(key, kwargs, text) == (reasoning, content)
    assert streamed(key, kwargs, text, 1) == streamed(key, kwargs, text, len(text)) == (reasoning, content)


def test_an_unknown_key_is_a_value_error():
    with pytest.raises(ValueError, match="Did you mean qwen3"):
        create("qwen33")


def test_every_key_makes_a_parser_with_its_markers():
    keys = ReasoningParserFactory.keys()
    assert {"deepseek-r1", "nemotron-v3", "nano-v3", "k-exaone", "qwen3_5", "glm_moe_dsa", "laguna"} <= keys
    with_no_closer = {"apriel15", "functionary-v32", "functionary_v32", "react"}
    assert {key for key in keys if not create(key).reasoning_end} == with_no_closer
    assert (create("qwen3").reasoning_start, create("qwen3").reasoning_end) == ("<think>", "</think>")


def test_the_keys_that_need_special_tokens():
    keys = ["kimi_k3", "Gemma4", "mistral", "deepseek-r1", "qwen3", "unknown"]
    assert list(filter(ReasoningParserFactory.needs_raw_special_tokens, keys)) == keys[:3]


@pytest.mark.parametrize(
    ("folder", "model_type", "template", "key"),
    [
        ("DeepSeek-R1", "deepseek_v3", None, "deepseek-r1"),
        ("DeepSeek-V3", "deepseek_v3", None, None),
        ("m", "qwen3_moe", "{% if enable_thinking %}<think>{% endif %}", "qwen3"),
        ("m", "qwen3_moe", "<think>", "deepseek-r1"),
        ("m", "qwen3_moe", "", None),
        ("m", "qwen3", None, "qwen3"),
        ("m", "laguna", None, "poolside_v1"),
        ("m", "nemotron_h", None, "nemotron-v3"),
        ("m", "llama", None, None),
    ],
)
def test_the_key_for_a_model(tmp_path, folder, model_type, template, key):
    model = tmp_path / folder
    model.mkdir()
    assert resolve_auto_reasoning_parser(str(model)) is None
    (model / "config.json").write_text(json.dumps({"model_type": model_type}), encoding="utf-8-sig")
    if template is not None:
        (model / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    assert resolve_auto_reasoning_parser(str(model)) == key


def test_a_models_template_may_have_its_own_file_and_a_broken_config_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    (tmp_path / "chat_template.jinja").write_text("<think>")
    assert resolve_auto_reasoning_parser(tmp_path) == "deepseek-r1"
    for broken in ("{", "[]"):
        (tmp_path / "config.json").write_text(broken)
        with pytest.raises(ValueError, match=r"config\.json"):
            resolve_auto_reasoning_parser(tmp_path)
