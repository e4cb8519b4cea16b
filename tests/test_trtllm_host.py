"""The TensorRT-LLM adapter, against stand-ins for the classes that it touches. The real ones need a GPU."""

import abc
import importlib.metadata
import json
import sys
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import pytest

from reasoning_parsers.adapters import trtllm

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
        return lambda cls: host.reasoning.update(dict.fromkeys(keys, (cls, defaults)))

    def read_choices(attribute):
        if attribute != "main":
            raise AttributeError(attribute)
        choices = {*host.reasoning, *host.tool}  # the command fixes them when it is imported
        return lambda: setattr(host, "choices", choices)

    modules = {
        "llmapi.reasoning_parser": {
            "BaseReasoningParser": abstract(
                "BaseReasoningParser", "parse", "parse_delta", __init__=lambda self, *, chat_template_kwargs: None
            ),
            "ReasoningParserResult": Split,
            "register_reasoning_parser": register_reasoning_parser,
        },
        "serve.tool_parser.base_tool_parser": {
            "BaseToolParser": abstract("BaseToolParser", "detect_and_parse", "has_tool_call", "structure_info")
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
    for module in ("parsers", "patches"):  # they hold on to this test's stand-ins
        sys.modules.pop(f"{trtllm.__name__}.{module}", None)
        vars(trtllm).pop(module, None)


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
        (QWEN, None, '<tool_call>{"name": "f", "arguments":', ("", "", [("f", "{")])),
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
