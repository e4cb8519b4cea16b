"""The example endpoint as a real server, with a real model and the `openai` client."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import openai
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "endpoint.py"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}, "sunny": {"type": "boolean"}},
    "required": ["city", "sunny"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Is it sunny in Rome?"}], "temperature": 0}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    log = tmp_path_factory.mktemp("endpoint") / "log"
    command = [sys.executable, EXAMPLE, "HuggingFaceTB/SmolLM2-135M-Instruct", "--tool-call-parser=hermes", "--port=0"]
    with log.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as server:
        try:
            deadline = time.monotonic() + 300
            while not (found := re.search(r"running on (\S+) ", log.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            assert found[1].startswith("http://127.0.0.1:")
            with openai.OpenAI(base_url=f"{found[1]}/v1", api_key="none", max_retries=0, timeout=300) as client:
                yield client.chat.completions
        finally:
            server.terminate()


def ask(chat, stream=False, **body):
    if not stream:
        return chat.create(**QUESTION | body).choices[0]
    with chat.stream(**QUESTION | body) as events:
        return events.get_final_completion().choices[0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"guided_choice": []}, "choice"),
        ({"guided_choice": [], "stream": True}, "choice"),
        ({"guided_regex": "("}, "regex"),
        ({"tool_choice": "required"}, "at least one tool"),
        ({"tool_choice": "required", "tools": TOOLS, "guided_choice": ["a"]}, "another constraint"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": 1}]}, "cannot be rendered"),
        ({"chat_template_kwargs": {"chat_template": "Hi."}}, "own chat template"),
    ],
)
def test_a_bad_request_is_refused_and_the_next_succeeds(chat, bad, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        ask(chat, extra_body=bad)
    choice = ask(chat, extra_body={"guided_choice": ["yes", "no"]})
    assert choice.message.content in ("yes", "no")
    assert choice.finish_reason == "stop"


def test_a_stream_comes_in_pieces_and_equals_the_whole(chat):
    chunks = [chunk.choices[0] for chunk in chat.create(**QUESTION, max_tokens=6, stream=True)]
    pieces = [chunk.delta.content for chunk in chunks if chunk.delta.content]
    whole = ask(chat, max_tokens=6)
    assert len(pieces) > 2
    assert "".join(pieces) == whole.message.content
    assert chunks[-1].finish_reason == whole.finish_reason == "length"


def fits(text):
    value = json.loads(text)
    return list(value) == ["city", "sunny"] and value["city"] in ("Oslo", "Rome") and isinstance(value["sunny"], bool)


@pytest.mark.parametrize(("stream", "choice"), [(False, "required"), (True, {"function": {"name": "weather"}})])
def test_a_forced_call(chat, stream, choice):
    answer = ask(chat, stream, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
    (call,) = answer.message.tool_calls
    assert (answer.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert fits(call.function.arguments)


def test_a_json_schema(chat):
    answer = ask(chat, response_format={"type": "json_schema", "json_schema": {"name": "weather", "schema": SCHEMA}})
    assert fits(answer.message.content)
