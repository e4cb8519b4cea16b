"""The TensorRT-LLM adapter, against stand-ins for the classes that it touches. The real ones need a GPU."""

import abc
import importlib.metadata
import json
import sys
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import pytest

from reasoning_parsers.adapters import shared, trtllm

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}}]
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": "1"}}\n</tool_call>'


def abstract(name, *methods, **members):
    return abc.ABCMeta(name, (), {method: abc.abstractmethod(lambda: None) for method in methods} | members)


@dataclass
class Split:
    content: str = ""
    reasoning_content: str = ""


@pytest.fixture
def host(monkeypatch):
    host = SimpleNamespace(reasoning={"qwen3": "built in"}, tool={"qwen3": "built in"}, choices=None)

    def register_reasoning_parser(*keys, **defaults):
        def register(cls):
            assert not cls.resolves_thinking_from_prompt or (cls.reasoning_start and cls.reasoning_end)
            host.reasoning.update(dict.fromkeys(keys, (cls, defaults)))

        return register

    def read_choices(attribute):
        if attribute != "main":
            raise AttributeError(attribute)
        choices = {*host.reasoning, *host.tool}  # the command fixes them when it is imported
        return lambda: setattr(host, "choices", choices)

    modules = {
        "llmapi.reasoning_parser": {
            "BaseReasoningParser": abstract(
                "BaseReasoningParser",
                "parse",
                "parse_delta",
                "finish",
                __init__=lambda self, *, chat_template_kwargs: None,
                resolves_thinking_from_prompt=False,
            ),
            "ReasoningParserResult": Split,
            "register_reasoning_parser": register_reasoning_parser,
        },
        "serve.tool_parser.base_tool_parser": {
            "BaseToolParser": abstract(
                "BaseToolParser", "detect_and_parse", "has_tool_call", "structure_info", "finish"
            )
        },
        "serve.tool_parser.core_types": dict.fromkeys(
            ("StreamingParseResult", "StructureInfo", "ToolCallItem"), SimpleNamespace
        ),
        "serve.tool_parser.tool_parser_factory": {"ToolParserFactory": SimpleNamespace(parsers=host.tool)},
        "commands.serve": {"__getattr__": read_choices},
    }
    for path, members in modules.items():
        parts = ["tensorrt_llm", *path.split(".")]
        for name in (".".join(parts[:n]) for n in range(1, len(parts) + 1)):
            monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(members)
    yield host
    sys.modules.pop(f"{trtllm.__name__}.parsers", None)  # it holds on to this test's stand-ins
    vars(trtllm).pop("parsers", None)


def launcher():
    (script,) = importlib.metadata.entry_points(group="console_scripts", name="reasoning-parsers-trtllm-serve")
    return script.load()


def turn(host, names, text, size, kwargs):
    """What the server does with one output: whole where `size` is 0, else in chunks."""
    cls, defaults = host.reasoning[names[0]]
    first, second = cls(chat_template_kwargs=kwargs, **defaults), host.tool[names[1]]()
    assert first.needs_raw_special_tokens and second.needs_raw_special_tokens
    if size:
        splits = [*(first.parse_delta(text[n : n + size]) for n in range(0, len(text), size)), first.finish()]
        results = [*(second.parse_streaming_increment(split.content, TOOLS) for split in splits), second.finish(TOOLS)]
    else:
        splits = [first.parse(text)]
        results = [second.detect_and_parse(splits[0].content, TOOLS)]
        assert second.has_tool_call(splits[0].content) == bool(results[0].calls)
    items = [item for result in results for item in result.calls]
    calls = [
        (item.name, "".join(more.parameters for more in items if more.tool_index == item.tool_index))
        for item in items
        if item.name
    ]
    return "".join(s.reasoning_content for s in splits), "".join(r.normal_text for r in results), calls


QWEN = "rp_qwen3", "rp_hermes"
ONE_CALL = [("f", '{"a": "1"}')]


@pytest.mark.parametrize("size", [0, 1, 5, 1000])
@pytest.mark.parametrize(
    ("names", "kwargs", "text", "expected"),
    [
        (QWEN, None, f"<think>\nHm.\n</think>\n\nOne.\n{CALL}\n{CALL}", ("Hm.", "One.", ONE_CALL * 2)),
        (QWEN, None, f"<think>Hm.\n{CALL}", ("Hm.", "", ONE_CALL)),
        (QWEN, None, f"<think>Maybe {CALL} but no.</think>Which?", (f"Maybe {CALL} but no.", "Which?", [])),
        (QWEN, None, f"<think>Hm.</think>Like `{CALL}`.", ("Hm.", f"Like `{CALL}`.", [])),
        (QWEN, None, "<think>Hm.</think>Use <tool_call> if a <", ("Hm.", "Use <tool_call> if a <", [])),
        (QWEN, None, '<tool_call>{"name": "f", "arguments":', ("", "", [("f", "\n!")])),
        (("rp_qwen3_5", "rp_hermes"), {"enable_thinking": False}, "Four.", ("", "Four.", [])),
        (
            ("rp_qwen3_5", "rp_qwen3_coder"),
            None,
            "Hm.</think><tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>",
            ("Hm.", "", ONE_CALL),
        ),
        (
            ("rp_gpt-oss", "rp_gpt-oss"),
            None,
            "<|channel|>analysis<|message|>Hm.<|end|>"
            '<|start|>assistant<|channel|>commentary to=functions.f<|message|>{"a": "1"}<|call|>',
            ("Hm.", "", ONE_CALL),
        ),
    ],
)
def test_the_two_stages(host, names, kwargs, text, expected, size):
    trtllm.register()
    assert turn(host, names, text, size, kwargs) == expected


@pytest.mark.parametrize("name", ["rp_hermes", "rp_mistral", "rp_kimi_k2", "rp_deepseek_v3", "rp_llama3_json"])
def test_the_text_around_constrained_arguments_reads_back_as_the_call(host, name):
    trtllm.register()
    parser = host.tool[name]()
    assert parser.supports_structural_tag()
    info = parser.structure_info()("f")
    (item,) = parser.detect_and_parse(f'{info.begin}{{"a": "1"}}{info.end}', TOOLS).calls
    assert (item.name, json.loads(item.parameters)) == ("f", {"a": "1"})


@pytest.mark.parametrize(
    ("name", "trigger"),
    [
        ("rp_hermes", "<tool_call>"),
        ("rp_mistral", "[TOOL_CALLS]"),
        ("rp_kimi_k2", "<|tool_calls_section_begin|>"),
        ("rp_llama3_json", '{"name": "f", "parameters": '),  # it has no opener, and any answer may begin with {
    ],
)
def test_a_strict_tool_is_triggered_by_the_opener(host, name, trigger):
    trtllm.register()
    info = host.tool[name]().structure_info()("f")
    assert info.trigger == trigger
    assert info.begin.startswith(trigger)


def after_prompt(host, name, prompt, kwargs):
    """The template's variables as the server passes them on, once it has looked at the end of the prompt."""
    cls, tail = host.reasoning[name][0], prompt[-64:].rstrip()
    assert cls.resolves_thinking_from_prompt
    if tail.endswith((cls.reasoning_start, cls.reasoning_end)):
        thinking = not tail.endswith(cls.reasoning_end)
    else:
        thinking = cls.resolve_unmarked_prompt(tail)
    return kwargs if thinking is None else {**kwargs, "thinking": thinking, "enable_thinking": thinking}


CHATML = "<|im_start|>assistant\n"
THOUGHT, PLAIN = ("Hm.", "Four.", []), ("", "Four.", [])
ANSWER = "Four.<|close|>response<|sep|>"
KIMI_K3 = '<|open|>message role="assistant"<|sep|><|open|>'


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize(
    ("name", "prompt", "kwargs", "text", "expected"),
    [
        ("rp_laguna", "<assistant>\n<think>", {}, "Hm.</think>Four.", THOUGHT),
        ("rp_laguna", "<assistant>\n</think>", {"enable_thinking": True}, "Four.", PLAIN),
        ("rp_qwen3", f"{CHATML}<think>\n", {}, "Hm.</think>Four.", THOUGHT),
        ("rp_qwen3", CHATML, {}, "<think>Hm.</think>Four.", THOUGHT),
        ("rp_qwen3", CHATML, {"thinking": True, "enable_thinking": True}, "Four.", PLAIN),
        ("rp_qwen3_5", f"{CHATML}<think>\n\n</think>\n\n", {}, "Four.", PLAIN),
        ("rp_qwen3_5", f"{CHATML}<think>\n", {}, f"Hm.\n{CALL}", ("Hm.", "", ONE_CALL)),
        ("rp_deepseek-r1", "<｜Assistant｜>", {}, "Hm.</think>Four.", THOUGHT),
        ("rp_deepseek_v4", "<｜Assistant｜><think>", {}, "Hm.</think>Four.", THOUGHT),
        ("rp_deepseek_v4", "<｜Assistant｜></think>", {}, "Four.", PLAIN),
        ("rp_deepseek_v4", "an unknown template", {}, "Four.", PLAIN),
        ("rp_deepseek_v4", "an unknown template", {"thinking": True}, "Hm.</think>Four.", THOUGHT),
        ("rp_glm45", "an unknown template", {}, "Four.", PLAIN),
        ("rp_minimax_m2_append_think", "]~b]ai\n<think>\n", {}, "Hm.</think>Four.", THOUGHT),
        ("rp_hy_v3", "<｜hy_Assistant｜><think>", {}, "Hm.</think>Four.", THOUGHT),
        ("rp_kimi_k3", f"{KIMI_K3}response<|sep|>", {}, ANSWER, PLAIN),
        ("rp_mistral", "[/INST]", {}, "[THINK]Hm.[/THINK]Four.", THOUGHT),
        ("rp_minimax_m3", "]~b]ai\n", {}, "<mm:think>Hm.</mm:think>Four.", THOUGHT),
    ],
)
def test_the_end_of_the_prompt_picks_the_start(host, name, prompt, kwargs, text, expected, size):
    trtllm.register()
    assert turn(host, (name, "rp_hermes"), text, size, after_prompt(host, name, prompt, kwargs)) == expected


def test_a_parser_has_the_markers_that_schemas_and_budgets_read(host):
    trtllm.register()
    parser = host.reasoning["rp_qwen3"][0]()
    assert (parser.reasoning_start, parser.reasoning_end) == ("<think>", "</think>")
    parser = host.reasoning["rp_k2_horizon"][0](chat_template_kwargs={"reasoning_effort": "low"})
    assert parser.reasoning_end == "</ifm|think_faster>"


@pytest.mark.parametrize("size", [0, 3])
def test_the_problems_of_both_stages_are_logged_and_captured(host, size, tmp_path, monkeypatch, caplog, request):
    monkeypatch.setenv("REASONING_PARSERS_CAPTURE", str(tmp_path / "turns.jsonl"))
    shared.stage_monitor.cache_clear()
    request.addfinalizer(shared.stage_monitor.cache_clear)
    trtllm.register()
    outputs = ["<think>Hm.", '<tool_call>{"name": "f", "arguments": {']
    for output in outputs:
        turn(host, QWEN, output, size, None)
    records = map(json.loads, (tmp_path / "turns.jsonl").read_text().splitlines())
    codes = ["unclosed_reasoning", "truncated_call"]
    assert [(record["output"], *record["problem_codes"]) for record in records] == list(
        zip(outputs, codes, strict=True)
    )
    assert all(code in caplog.text for code in codes)


def test_a_missing_target_stops_the_start_only_where_one_of_our_names_is_selected(host, monkeypatch):
    monkeypatch.delattr(sys.modules["tensorrt_llm.serve.tool_parser.base_tool_parser"].BaseToolParser, "finish")
    for arguments in (["--tool_parser", "rp_hermes"], ["--reasoning_parser=rp_qwen3"]):
        monkeypatch.setattr(sys, "argv", ["serve", "model", *arguments])
        with pytest.raises(SystemExit, match=r"lacks .*BaseToolParser\.finish"):
            launcher()()
    monkeypatch.setattr(sys, "argv", ["serve", "model", "--tool_parser", "qwen3"])
    launcher()()
    assert host.choices == {"qwen3"}


def test_tagged_arguments_are_not_offered_for_constraint(host):
    trtllm.register()
    assert not host.tool["rp_qwen3_coder"]().supports_structural_tag()


def test_the_launcher_registers_before_the_command_is_imported(host):
    launcher()()
    assert {"rp_qwen3", "rp_hermes", "rp_deepseek-r1"} <= host.choices
    assert "rp_hf" not in host.choices
    assert host.reasoning["qwen3"] == host.tool["qwen3"] == "built in"


def test_the_launcher_says_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_llm", None)
    with pytest.raises(SystemExit, match="needs TensorRT-LLM"):
        launcher()()
