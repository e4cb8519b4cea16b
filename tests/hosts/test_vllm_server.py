"""A real vLLM HTTP server on loopback, with a scripted engine, and the real `openai` and `anthropic` clients."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import anthropic
import jiter
import openai
import pytest
from host_cases import Call, Result, faults, load_cases, runnable
from prometheus_client.parser import text_string_to_metric_families
from vllm_kit import MODEL, SCHEMA, WEATHER, call, encode, smollm3
from xgrammar import StructuralTag

from reasoning_parsers import ParserManager

CASES = load_cases("smollm3")
END = "<|im_end|>"
FLAT_WEATHER = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    log, last_request, capture = folder / "log", folder / "last_request", folder / "capture.jsonl"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, Path(__file__).with_name("vllm_scripted.py"), "serve", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--disable-log-stats", "--max-model-len", "4096"]
    command += ["--reasoning-parser", "rp_qwen3", "--tool-call-parser", "rp_hermes", "--enable-auto-tool-choice"]
    env = {**os.environ, **ENVIRONMENT, "LAST_REQUEST": str(last_request), "REASONING_PARSERS_CAPTURE": str(capture)}
    direct = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=0, http_client=direct)
    with log.open("w") as out, client, subprocess.Popen(command, env=env, stdout=out, stderr=out) as process:
        try:
            deadline = time.monotonic() + 400
            while "Application startup complete" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            yield SimpleNamespace(
                url=f"http://127.0.0.1:{port}",
                http=direct,
                client=client,
                log=log,
                capture=capture,
                received=lambda: json.loads(last_request.read_text()),
            )
        finally:
            process.kill()


def script(*outputs, step=1):
    choices = [encode(output) if isinstance(output, str) else output for output in outputs]
    return {"vllm_xargs": {"script": json.dumps({"choices": choices, "step": step})}}


def chat(server, stream, *outputs, extra=(), **body):
    """The choices as a client joins them, their finish reasons and the usage."""
    body |= {"model": MODEL, "messages": [{"role": "user", "content": "Hi."}], "n": len(outputs)}
    body["extra_body"] = {**script(*outputs), **dict(extra)}
    results, reasons = [Result() for _ in outputs], [None] * len(outputs)
    if not stream:
        response = server.client.chat.completions.create(**body)
        for choice in response.choices:
            message = choice.message
            calls = [Call(c.function.name, c.function.arguments, c.id) for c in message.tool_calls or ()]
            results[choice.index] = Result(message.reasoning or "", message.content or "", calls)
            reasons[choice.index] = choice.finish_reason
    else:
        body.setdefault("stream_options", {"include_usage": True})
        for response in server.client.chat.completions.create(**body, stream=True):
            for choice in response.choices:
                result, reasons[choice.index] = results[choice.index], choice.finish_reason
                result.add(getattr(choice.delta, "reasoning", None), choice.delta.content)
                for part in choice.delta.tool_calls or ():
                    result.add_call(part.index, part.function.name, part.function.arguments, part.id)
    return SimpleNamespace(results=results, result=results[0], reasons=reasons, usage=response.usage)


def respond(server, stream, output, step=1, extra=(), **body):
    body |= {"model": MODEL, "input": "Hi.", "extra_body": {**script(output, step=step), **dict(extra)}}
    if not stream:
        return server.client.responses.create(**body)
    *events, last = server.client.responses.create(**body, stream=True)
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert items(SimpleNamespace(output=done)) == items(last.response)
    return last.response


def items(response):
    return [
        (item.name, item.arguments) if item.type == "function_call" else (item.type, item.content[0].text.strip())
        for item in response.output
    ]


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(server.http.get(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert samples
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def problems(server, code):
    return metric(server, "reasoning_parsers_problems_total", code=code)


def template_kwargs(case):
    return {"chat_template_kwargs": {"enable_thinking": "</think>" not in case["prompt"]}}


def check_case(server, case, stream):
    tools = {"tools": case["tools"]} if case.get("tools") else {}
    answer = chat(server, stream, case["token_ids"], extra=template_kwargs(case), **tools)
    assert faults(case, answer.result) == []
    ended = "tool_calls" if answer.result.calls else "stop"
    assert answer.reasons == [ended if case["output"].endswith(END) else "length"]


@both_ways
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_real_outputs(server, case, stream):
    check_case(server, case, stream)


def test_32_streams_at_once(server):
    assert len(CASES) == 16
    with ThreadPoolExecutor(32) as pool:
        assert len(list(pool.map(lambda case: check_case(server, case, True), CASES * 2))) == 32


@both_ways
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_real_outputs_through_responses(server, case, stream):
    tools = [{"type": "function", **tool["function"]} for tool in case.get("tools") or ()]
    result = Result()
    for item in respond(server, stream, case["token_ids"], 3, template_kwargs(case), tools=tools).output:
        if item.type == "function_call":
            result.calls.append(Call(item.name, item.arguments, item.call_id))
        else:
            result.add(**{"reasoning" if item.type == "reasoning" else "content": item.content[0].text})
    assert faults(case, result) == []


@pytest.mark.parametrize("step", [1, 4, 13, 1000])
@pytest.mark.parametrize("parallel", [True, False])
def test_text_and_calls_keep_their_order_in_a_responses_stream(server, step, parallel):
    output = f"<think>Hm.</think>One.{call('Oslo')}Two.{call('Bern')}Three.{END}"
    first = [("reasoning", "Hm."), ("message", "One."), ("weather", '{"city": "Oslo"}')]
    rest = [("message", "Two."), ("weather", '{"city": "Bern"}'), ("message", "Three.")]
    found = items(respond(server, True, output, step, tools=FLAT_WEATHER, parallel_tool_calls=parallel))
    assert found == first + (rest if parallel else [("message", "Two.Three.")])


@both_ways
def test_a_function_in_a_namespace_is_a_known_tool(server, stream):
    tools = [{"type": "namespace", "name": "sky", "description": "", "tools": FLAT_WEATHER}]
    unknown, output = problems(server, "unknown_tool"), call("Oslo").replace("weather", "sky__weather") + END
    response = respond(server, stream, output, tools=tools, tool_choice="required")
    assert "sky__weather" in server.received()["structural_tag"]
    assert [(item.namespace, item.name) for item in response.output] == [("sky", "weather")]
    assert problems(server, "unknown_tool") == unknown


@both_ways
@pytest.mark.parametrize(
    ("stop", "expected"),
    [("hink>b", ("a</t", "")), ("</think>", ("a", "")), ("_call>", ("a", "b<tool")), ("never there", ("a", "b"))],
)
def test_a_stop_string_inside_a_marker(server, stream, stop, expected):
    answer = chat(server, stream, f"<think>a</think>b{call('Oslo')}{END}", tools=WEATHER, stop=[stop])
    assert (answer.result.reasoning, answer.result.content) == expected
    assert answer.reasons == ["tool_calls" if stop == "never there" else "stop"]


@both_ways
@pytest.mark.parametrize(
    ("cut", "arguments"), [('", "arguments', "\n!"), ('", "arguments": {"city": "Os', '{"city": "Os\n!')]
)
def test_a_call_cut_by_max_tokens(server, stream, cut, arguments):
    written = encode(f'<tool_call>\n{{"name": "weather{cut}')
    counted = problems(server, "truncated_call")
    answer = chat(server, stream, written + encode("more"), tools=WEATHER, max_tokens=len(written))
    assert ([(c.name, c.arguments) for c in answer.result.calls], answer.reasons) == (
        [("weather", arguments)],
        ["length"],
    )
    response = respond(server, stream, written + encode("more"), tools=FLAT_WEATHER, max_output_tokens=len(written))
    assert (items(response), response.output[0].status) == ([("weather", arguments)], "incomplete")
    assert problems(server, "truncated_call") == counted + 2


@both_ways
def test_a_call_cut_by_a_stop_string_cannot_be_run(server, stream):
    answer = chat(server, stream, call("Oslo") + END, tools=WEATHER, stop=["slo"])
    assert [(c.arguments, runnable(c.arguments)) for c in answer.result.calls] == [('{"city": "O\n!', None)]


@both_ways
def test_each_choice_has_its_own_parser_and_count(server, stream):
    answer = chat(
        server,
        stream,
        f"<think>One two</think>A{END}",
        f"B{END}",
        f"<think>x</think>{call('Oslo')}{END}",
        tools=WEATHER,
    )
    assert [(r.reasoning, r.content, len(r.calls)) for r in answer.results] == [
        ("One two", "A", 0),
        ("", "B", 0),
        ("x", "", 1),
    ]
    assert answer.reasons == ["stop", "stop", "tool_calls"]
    assert answer.usage.completion_tokens_details.reasoning_tokens == 3


def test_continuous_usage_counts_up_to_the_exact_figure(server):
    chunks = server.client.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": "Hi."}],
        stream=True,
        stream_options={"include_usage": True, "continuous_usage_stats": True},
        extra_body=script(f"<think>One two three</think>Four five{END}"),
    )
    counts = [c.usage.completion_tokens_details.reasoning_tokens for c in chunks if c.usage.completion_tokens]
    assert counts == sorted(counts)
    assert counts[0] > 0
    assert counts[-1] == 3


@both_ways
def test_reasoning_can_be_left_out(server, stream):
    output, hidden = f"<think>A secret</think>Open.{END}", {"include_reasoning": False}
    assert chat(server, stream, output, extra=hidden).result == Result("", "Open.")
    response = respond(server, stream, output, extra=hidden)
    assert (items(response), response.usage.output_tokens_details.reasoning_tokens) == ([("message", "Open.")], 2)


@pytest.mark.parametrize("thinking", [True, False])
def test_the_engine_learns_the_budget_and_whether_the_prompt_ended_reasoning(server, thinking):
    chat(server, False, END, extra={"thinking_token_budget": 5, "chat_template_kwargs": {"enable_thinking": thinking}})
    assert server.received() == {"structural_tag": None, "reasoning_ended": not thinking, "thinking_token_budget": 5}


@both_ways
@pytest.mark.parametrize("named", [False, True], ids=["required", "named"])
def test_a_forced_call_gets_our_structural_tag(server, stream, named):
    output = f"<think>Hm.</think>\n\n{call('Oslo')}{END}"
    choice = {"type": "function", "function": {"name": "weather"}} if named else "required"
    result = chat(server, stream, output, tools=WEATHER, tool_choice=choice).result
    assert [(c.name, c.arguments) for c in result.calls] == [("weather", '{"city": "Oslo"}')]
    tag = server.received()["structural_tag"]
    parser = ParserManager.get_parser("qwen3", "hermes")(smollm3(), WEATHER, choice)
    ours = parser.tool_constraint("xgrammar", best_effort=True)
    _, after_reasoning = StructuralTag.model_validate_json(tag).format.elements
    assert after_reasoning == StructuralTag.model_validate_json(ours.structural_tag).format
    choice = {"type": "function", "name": "weather"} if named else "required"
    response = respond(server, stream, output, tools=FLAT_WEATHER, tool_choice=choice)
    assert items(response) == [("reasoning", "Hm."), ("weather", '{"city": "Oslo"}')]
    assert server.received()["structural_tag"] == tag


@both_ways
def test_a_call_that_cannot_be_enforced_is_a_400_and_the_next_request_succeeds(server, stream):
    schema = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}, "required": ["a"]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}]
    with pytest.raises(openai.BadRequestError, match="nowhere"):
        chat(server, stream, END, tools=tools, tool_choice="required")
    assert chat(server, stream, f"Fine.{END}").result.content == "Fine."


@both_ways
def test_a_schema_holds_from_the_first_token_through_responses(server, stream):
    text = {"format": {"type": "json_schema", "name": "place", "schema": SCHEMA}}
    response = respond(server, stream, f'<think>Hm.</think>\n\n{{"city": "Oslo"}}{END}', text=text)
    assert items(response) == [("reasoning", "Hm."), ("message", '{"city": "Oslo"}')]
    assert response.text.format.name == "place"
    assert server.received()["reasoning_ended"] and '"city"' in server.received()["structural_tag"]


# What an operator sees


@both_ways
def test_vllms_own_counter_counts(server, stream):
    def counts():
        name, mode = "vllm:tool_call_parser_invocations_total", "streaming" if stream else "non_streaming"
        return [metric(server, name, mode=mode, outcome=outcome) for outcome in ("tool_call", "no_tool_call")]

    before = counts()
    chat(server, stream, f"Fine.{END}", tools=WEATHER)
    after_text = counts()
    chat(server, stream, call("Oslo") + END, tools=WEATHER)
    assert after_text[0] == before[0] < counts()[0] and after_text[1] > before[1]


@both_ways
@pytest.mark.parametrize("header", [None, "from-a-gateway"])
def test_a_problem_is_logged_and_captured_under_the_id_that_the_client_sees(server, stream, header):
    output = f"<think>Hm.</think>a private</think>word {stream}"
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi."}], "tools": WEATHER, "stream": stream}
    headers = {"X-Request-Id": f"{header}-{stream}"} if header else {}
    response = server.client.chat.completions.create(**body, extra_body=script(output + END), extra_headers=headers)
    seen_id = [*response][-1].id if stream else response.id
    assert f"Request {seen_id}: stray_marker" in server.log.read_text() and "private" not in server.log.read_text()

    record = json.loads(server.capture.read_text().splitlines()[-1])
    assert (record["request_id"], record["output"]) == (seen_id, output)
    assert record["prompt"].endswith("Hi.<|im_end|>\n<|im_start|>assistant\n")
    terms = {key: record[key] for key in ("prompt", "tools", "tool_choice", "chat_template_kwargs") if key in record}
    again = ParserManager.get_parser("rp_qwen3", "rp_hermes")(**terms).parse(record["output"])
    assert [problem.code for problem in again.problems] == record["problem_codes"] == ["stray_marker"]


def test_the_right_names_get_no_warning_about_the_template(server):
    assert "another format" not in server.log.read_text()


# No client runs an incomplete call

WANTED = {"folder": "src", "pattern": "*.py", "depth": 12}
REMOVAL = f'<tool_call>\n{{"name": "remove", "arguments": {json.dumps(WANTED)}}}\n</tool_call>'
OPTIONAL_KEYS = {"folder": {"type": "string"}, "pattern": {"type": "string"}, "depth": {"type": "integer"}}
REMOVE = {"name": "remove", "parameters": {"type": "object", "properties": OPTIONAL_KEYS}}


def cuts(how):
    """The script, the limit and the stop strings that cut `REMOVAL` at each character, and then nowhere."""
    for position in range(1, len(REMOVAL) + 1):
        written = encode(REMOVAL[:position])
        if how == "end token":
            yield written + encode(END), 200, []
        elif how == "stop string":
            yield written + encode(f" HALT{REMOVAL[position:]}{END}"), 200, [" HALT"]
        else:
            yield written + encode(REMOVAL[position:] + END), len(written), []


def run_by_anthropic(server, stream, ids, limit=200, stop=(), step=7):
    """The arguments with which the SDK's tool runner has called the tool."""
    ran = []

    @anthropic.beta_tool
    def remove(folder: str = ".", pattern: str = "*", depth: int = 0):
        """Removes files."""
        ran.append({"folder": folder, "pattern": pattern, "depth": depth})
        return "Done."

    direct = anthropic.DefaultHttpxClient(trust_env=False, verify=False)  # loading certificates is slow
    with anthropic.Anthropic(base_url=server.url, api_key="-", max_retries=0, http_client=direct) as client:
        body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi."}], "max_tokens": limit, "stream": stream}
        runner = client.beta.messages.tool_runner(
            **body, tools=[remove], stop_sequences=list(stop), max_iterations=1, extra_body=script(ids, step=step)
        )
        try:
            for _ in runner:
                runner.generate_tool_call_response()  # this runs the calls whatever the stop reason
        except ValueError as error:
            assert stream and "Unable to parse tool parameter JSON" in str(error)
    return ran


def readable(arguments):
    """What a client could run, where it takes no arguments as an empty object and reads partial JSON."""
    found = []
    for text in arguments:
        with contextlib.suppress(ValueError):
            found.append(jiter.from_json((text or "{}").encode(), partial_mode="trailing-strings"))
    return found


def run_by_openai(server, stream, ids, limit=200, stop=(), step=7):
    extra, tools = script(ids, step=step), [{"type": "function", "function": REMOVE}]
    answer = chat(server, stream, ids, extra=extra, tools=tools, max_tokens=limit, stop=list(stop))
    return readable(call.arguments for call in answer.result.calls)


def run_by_responses(server, stream, ids, limit=200, stop=(), step=7):
    tools = [{"type": "function", **REMOVE}]
    response = respond(server, stream, ids, step, {"stop": list(stop)}, tools=tools, max_output_tokens=limit)
    return readable(item.arguments for item in response.output if item.type == "function_call")


every_client = pytest.mark.parametrize("run", [run_by_anthropic, run_by_openai, run_by_responses])


@both_ways
@every_client
@pytest.mark.parametrize("how", ["end token", "stop string", "max_tokens"])
def test_no_client_runs_a_call_that_is_cut_anywhere(server, stream, run, how):
    with ThreadPoolExecutor(4) as pool:
        ran = list(pool.map(lambda cut: run(server, stream, *cut), cuts(how)))
    before_the_brace = REMOVAL.index("}")
    assert ran[:before_the_brace] == [[]] * before_the_brace
    assert all(calls in ([], [WANTED]) for calls in ran) and ran[-1] == [WANTED]


@both_ways
@every_client
@pytest.mark.parametrize("step", [1, 7, 1000])
def test_no_client_runs_an_incomplete_call_that_something_follows(server, stream, run, step):
    stray = '<tool_call>\n{"name": "remove", "arguments": {"folder": "src"}, "pattern": "*.py"}\n</tool_call>'
    assert run(server, stream, encode(f"{stray}\nDone.{END}"), step=step) == []
    assert run(server, stream, encode(f"{stray}\n{REMOVAL}{END}"), step=step) in ([], [WANTED])


def test_a_whole_message_has_an_incomplete_call_as_text(server):
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 200}
    body |= {"tools": [{"name": "weather", "input_schema": SCHEMA}], **script(call("Oslo").partition("lo")[0] + END)}
    message = server.http.post(f"{server.url}/v1/messages", json=body).json()
    assert message["content"] == [{"type": "text", "text": 'weather {"city": "Os'}]
    assert message["stop_reason"] == "end_turn"
