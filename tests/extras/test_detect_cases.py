"""Detects the parser names of published chat templates from their text alone, and runs their cases with those names.

benchmarks/templates.py takes every template, and this one for each tool parser.
"""

import pytest
from conformance.runner import load_cases, message_faults, new_parser
from otter import run, saved
from template_kit import RenderedHere, published_templates

from reasoning_parsers import detect
from reasoning_parsers.detection import sandbox

LEAST_TEMPLATES = 20


@pytest.fixture(scope="module")
def templates(pytestconfig):
    return published_templates(pytestconfig.cache.mkdir("chat-templates"))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(sandbox, "render_all", RenderedHere)


@pytest.mark.parametrize(
    ("file", "reasoning", "tool"),
    [
        ("NVIDIA-Nemotron-Nano-v2", "nemotron_nano_v2", "nemotron_nano_v2"),
        ("Apriel-1.6-15b-Thinker-fixed", "apriel16", "apriel16"),
        ("CohereForAI-c4ai-command-r-plus-tool_use", None, "command_r"),
        ("fireworks-ai-llama-3-firefunction-v2", None, "firefunction_v2"),
    ],
)
def test_where_history_is_unlike_the_prompt_the_right_name_is_found_and_passes(
    templates, tmp_path, file, reasoning, tool
):
    text = templates[f"{file}.jinja"]
    assert (detect(text).reasoning_parser, detect(text).tool_parser) == (reasoning, tool)
    run("check", tool, "--examples", 1, "--chat-template", saved(tmp_path / "a.jinja", text))


def test_a_template_that_changes_a_list_gets_its_name(templates):
    found = detect(templates["Kimi-K2-Thinking.jinja"])
    assert (found.reasoning_parser, found.tool_parser) == ("kimi_k2", "kimi_k2")
    assert "the sandbox forbids" in found.reasons[-1]


def test_the_detected_names_pass_the_cases(templates):
    cases = [case for case in load_cases("templates") if case["template"] in templates]
    chosen = {case["tool_parser"]: case["template"] for case in cases}.values()
    detections = {name: detect(templates[name]) for name in chosen}
    cases = [case for case in cases if case["template"] in detections]
    failed = []
    for case in cases:
        found = detections[case["template"]]
        names = {"reasoning_parser": found.reasoning_parser, "tool_parser": found.tool_parser}
        if fault := next(message_faults(case, new_parser(case | names).parse(case["output"])), None):
            failed.append(f"{case['id']}, as {found.reasoning_parser} and {found.tool_parser}: {fault}")
    passed = len(cases) - len(failed)
    print(*failed, f"{passed} of {len(cases)} cases pass, from {len(detections)} templates", sep="\n")
    assert len(detections) >= LEAST_TEMPLATES
    assert not failed
