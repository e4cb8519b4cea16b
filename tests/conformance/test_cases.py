import json
from collections import Counter

import pytest

from conformance.runner import faults, first_fault, load_cases, message_faults, new_parser

CASES = load_cases()
FROM_TEMPLATES = load_cases("templates")


def case_id(case):
    return case["id"]


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_case(case):
    assert next(faults(case), None) is None


def test_ids_are_unique():
    assert [name for name, count in Counter(map(case_id, CASES)).items() if count > 1] == []


@pytest.mark.parametrize("case", FROM_TEMPLATES, ids=case_id)
@pytest.mark.sweep
def test_the_expected_message_renders_and_reads_back(case):
    parser = new_parser(case)
    text = parser.render(case["expect"])
    # Where a format's ids are optional, the renderer leaves them out.
    calls = [{"name": call["name"], "arguments": call["arguments"]} for call in case["expect"].get("tool_calls") or []]
    rendered = {"output": text, "exact": True, "expect": case["expect"] | {"tool_calls": calls}}
    assert list(message_faults(rendered, parser.parse(text))) == []


CALL = {"name": "f", "arguments": {"a": 1}}
GOOD = {
    "reasoning_parser": "qwen3",
    "tool_parser": "hermes",
    "output": f"<think>Hm.</think>One.<tool_call>{json.dumps(CALL)}</tool_call>",
    "expect": {"reasoning": "Hm.", "content": "One.", "tool_calls": [CALL], "problems": []},
}


@pytest.mark.parametrize(
    "wrong",
    [
        {"reasoning": "Hm"},
        {"content": None},
        {"tool_calls": []},
        {"tool_calls": [{**CALL, "name": "g"}]},
        {"tool_calls": [{**CALL, "arguments": {"a": True}}]},
        {"tool_calls": [{**CALL, "complete": False}]},
        {"tool_calls": [{**CALL, "id": "other"}]},
        {"problems": ["unknown_tool"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("or_flagged", [False, True])
def test_the_runner_notices_a_wrong_message(wrong, or_flagged):
    assert first_fault(GOOD) is None
    assert first_fault({**GOOD, "or_flagged": or_flagged, "expect": GOOD["expect"] | wrong})
