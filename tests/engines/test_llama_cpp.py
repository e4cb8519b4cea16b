"""`serve` in front of a real llama.cpp with SmolLM2-135M-Instruct, and the `openai` client.

`nox -s llama` provides `llama-server` on the path, and the model's file as `SMOLLM2_GGUF`.
"""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from serve_kit import ask, command, free_port, running, tool

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}, "sunny": {"type": "boolean"}},
    "required": ["city", "sunny"],
    "additionalProperties": False,
}
QUESTION = [{"role": "user", "content": "What is the capital of Italy? Answer in one sentence."}]
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("llama"), free_port()
    llama = ["llama-server", "--model", os.environ["SMOLLM2_GGUF"], "--host", "127.0.0.1", "--port", str(port)]
    llama += [
        "--chat-template-file",
        Path(__file__).with_name("reasoning.jinja"),
        "--threads",
        "1",
        "--ctx-size",
        "2048",
    ]
    flags = f"--upstream=http://127.0.0.1:{port}", "--engine=llama.cpp"
    with (
        running(llama, folder / "llama.log", "server is listening"),
        command(folder / "serve.log", *flags, '--chat-template-kwargs={"enable_thinking": false}') as server,
    ):
        server.llama_log = folder / "llama.log"
        yield server


def turn_of(server, stream=False, **body):
    return ask(server, stream, **{"messages": QUESTION, "temperature": 0, "max_tokens": 120} | body)


def test_the_format_is_detected(server):
    assert "the tool parser hermes" in server.log.read_text()


@both_ways
def test_a_plain_answer(server, stream):
    turn = turn_of(server, stream)
    assert "Rome" in turn.content and "<|im_end|>" not in turn.content
    assert (turn.reasoning, turn.finish, turn.problems) == ("", "stop", [])
    assert turn.usage["prompt_tokens"] > 10 and turn.usage["completion_tokens"] > 3


def test_the_limit_and_a_stop_string(server):
    turn = turn_of(server, max_tokens=3)
    assert (turn.finish, turn.usage["completion_tokens"]) == ("length", 3)
    turn = turn_of(server, stop="Rome")
    assert turn.finish == "stop" and turn.content and "Rome" not in turn.content


@both_ways
def test_a_schema_after_reasoning(server, stream):
    response_format = {"type": "json_schema", "json_schema": {"name": "weather", "schema": SCHEMA}}
    turn = turn_of(server, stream, **THINKING, response_format=response_format)
    assert "Rome" in turn.reasoning and (turn.finish, turn.problems) == ("stop", [])
    assert 0 < turn.usage["completion_tokens_details"]["reasoning_tokens"] < turn.usage["completion_tokens"]
    jsonschema.validate(json.loads(turn.content), SCHEMA)


@both_ways
def test_a_forced_call_and_the_next_turn(server, stream):
    tools = [tool("weather", SCHEMA), tool("weather_tomorrow", SCHEMA)]
    choice = "required" if stream else {"type": "function", "function": {"name": "weather"}}
    turn = turn_of(server, stream, **THINKING, tools=tools, tool_choice=choice, max_tokens=300)
    (call,) = turn.tool_calls
    assert turn.reasoning and (turn.content, turn.finish, turn.problems) == ("", "tool_calls", [])
    assert call.name.startswith("weather") and turn.usage["prompt_tokens"] > 100  # the prompt shows the tools
    jsonschema.validate(json.loads(call.arguments), SCHEMA)

    function = {"name": call.name, "arguments": call.arguments}
    history = [
        {"role": "assistant", "reasoning": turn.reasoning, "tool_calls": [{"id": call.id, "function": function}]},
        {"role": "tool", "tool_call_id": call.id, "content": "It is sunny."},
    ]
    following = turn_of(server, stream, messages=QUESTION + history, tools=tools, max_tokens=8)
    assert following.content or following.codes == ["truncated_call"]
    assert following.usage["prompt_tokens"] > turn.usage["prompt_tokens"] + 20


def test_choices_of_any_characters(server):
    choices = ['a "b" \\ é\n😀', "[x]*"]
    for choice in choices:
        assert turn_of(server, guided_choice=[choice]).content == choice


def test_llama_cpp_reads_an_awkward_schema_as_it_is_sent(server):
    values = [
        {"type": "string", "pattern": r"^(?=a)\w\s\d+$"},
        {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{1,3}$"},
        {"type": "string", "minLength": 3000, "maxLength": 100_000},
        {"type": "array", "items": {"type": "string", "maxLength": 1000}, "minItems": 1000, "maxItems": 1000},
        {"type": "integer", "minimum": 0.5, "maximum": 1e30},
        {"type": ["string", "null"], "format": "uri"},
        {"enum": ["a\\b", 'c"', None]},
        {"$ref": "#/definitions/a b"},
        {"description": "Anything."},
        {"minLength": 1},
        {"type": "array", "items": True},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        True,
    ]
    properties = {f"é{number}": value for number, value in enumerate(values)}
    schema = {"properties": properties, "required": ["é0"], "definitions": {"a b": {"type": "null"}}}
    assert turn_of(server, guided_json=schema, max_tokens=8).content.startswith("{")
    turn = turn_of(server, tools=[tool("f", schema)], tool_choice="required", max_tokens=8)
    assert turn.withheld[0]["arguments"].startswith("{")
    assert "failed to parse grammar" not in server.llama_log.read_text(errors="replace")
