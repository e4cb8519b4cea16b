"""`serve --engine openai`, with SmolLM3's tokenizer and template, over a scripted plain completions endpoint."""

import json

import openai
import pytest
from conformance.runner import load_cases
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from serve_kit import AS_CITY, Cut, ScriptedUpstream, ask, call, case_faults, case_request, in_thread, tool

from reasoning_parsers.serve.openai import OpenAIEngine

MODEL = "HuggingFaceTB/SmolLM3-3B"
PATH = "/v1/completions"
END = "<|im_end|>"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def upstream():
    with ScriptedUpstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(upstream):
    with in_thread(upstream.url, OpenAIEngine, model=MODEL) as server:
        yield server


@both_ways
@pytest.mark.parametrize("case", load_cases("smollm3"), ids=lambda case: case["id"])
def test_real_outputs(upstream, server, case, stream):
    output = case["output"]
    upstream.play(output.removesuffix(END) if output.endswith(END) else Cut(output))
    assert case_faults(case, ask(server, stream, **case_request(case))) == []
    assert [request.path for request in upstream.requests] == [PATH]


def test_only_standard_fields_are_sent(upstream, server):
    upstream.play("<think>\nLet me see.\n</think>\n\nHello.")
    turn = ask(server, temperature=0.5)
    (body,) = upstream.bodies(PATH)
    assert body.keys() == {"model", "prompt", "max_tokens", "stream", "stream_options", "stop", "temperature"}
    assert body["model"] == MODEL and body["prompt"].endswith("Hi.<|im_end|>\n<|im_start|>assistant\n")
    assert (turn.usage["prompt_tokens"], turn.usage["completion_tokens"]) == (7, 14)
    assert 4 <= turn.usage["completion_tokens_details"]["reasoning_tokens"] <= 5
    with pytest.raises(openai.BadRequestError, match="top_k"):
        ask(server, top_k=5)


def test_tokens_are_counted_here_where_the_endpoint_gives_no_usage(upstream, server):
    upstream.play(lambda handler: (handler.begin(), handler.event("Hello there.", "eos_token")))
    turn = ask(server)
    assert (turn.finish, turn.usage["completion_tokens"]) == ("stop", 3)
    assert turn.usage["prompt_tokens"] == len(server.engine.encode(upstream.bodies(PATH)[0]["prompt"]))


def test_an_aborted_generation_is_an_error(upstream, server):
    upstream.play(lambda handler: (handler.begin(), handler.event("Hello", "abort")))
    with pytest.raises(openai.InternalServerError, match="abort"):
        ask(server)


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ({"response_format": AS_CITY}, '{"city": "Oslo"}', '{"town": "Oslo"}'),
        ({"response_format": {"type": "json_object"}}, "{}", "Sure: {}"),
        ({"guided_choice": ["yes", "no"]}, "no", "maybe"),
    ],
)
def test_an_answer_is_checked_where_it_cannot_be_enforced(upstream, server, body, good, bad):
    upstream.play(f"<think>\nHm.\n</think>\n\n{good}", bad)
    assert ask(server, **body).problems == []
    turn = ask(server, **body)
    assert (turn.content, turn.codes) == (bad, ["schema_violation"])


def test_a_forced_call_is_opened_and_then_checked(upstream, server):
    upstream.play("<think>\nHm.\n</think>\n\nNo need.", '{"city": 1}}\n</tool_call>')
    turn = ask(server, tools=[tool("weather")], tool_choice="required")
    assert (turn.reasoning, turn.calls, turn.codes) == ("Hm.", [("weather", '{"city": 1}')], ["schema_violation"])
    assert upstream.bodies(PATH)[1]["prompt"].endswith('</think>\n\n<tool_call>\n{"name": "weather", "arguments": ')


@both_ways
def test_pydantic_ai_completes_a_loop_of_three_turns(upstream, server, stream):
    provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="-")
    agent = Agent(OpenAIChatModel(MODEL, provider=provider))
    asked = []

    @agent.tool_plain
    def weather(city: str) -> str:
        """The weather in a city."""
        asked.append(city)
        return json.dumps({"Oslo": "rain", "Rome": "sun"}[city])

    async def drain(_, events):
        async for _ in events:
            pass

    thought = "<think>\nLet me see.\n</think>\n\n"
    upstream.play(thought + call("Oslo"), thought + call("Rome"), thought + "Go to Rome.")
    result = agent.run_sync("Oslo or Rome?", event_stream_handler=drain if stream else None)
    assert (asked, result.output) == (["Oslo", "Rome"], "Go to Rome.")
    last_prompt = upstream.bodies(PATH)[2]["prompt"]
    assert '"rain"' in last_prompt and '"sun"' in last_prompt
    assert call("Oslo") in last_prompt and call("Rome") in last_prompt  # though this template writes no calls
