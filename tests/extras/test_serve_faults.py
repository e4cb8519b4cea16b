"""`serve` under the faults of an upstream, of a client and of its operator. The upstream is scripted."""

import http.client
import itertools
import json
import logging
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
from click.testing import CliRunner
from serve_kit import HELLO, Cut, ScriptedUpstream, ask, call, command, in_thread, tool, wait_for

from reasoning_parsers.cli import main

CHAT = "/v1/chat/completions"
WEATHER = [tool("weather")]
NAMED = "--engine=llama.cpp", "--reasoning-parser=qwen3", "--tool-call-parser=hermes"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def upstream():
    with ScriptedUpstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(upstream):
    with in_thread(upstream.url, keep_alive=0.02) as server:
        yield server


def connection(server):
    return closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60))


def fetch(server, path, body=None, **headers):
    with connection(server) as link:
        link.request("GET" if body is None else "POST", path, body, headers)
        response = link.getresponse()
        return response.status, response.read().decode()


def chat(**fields):
    return json.dumps({"messages": HELLO, **fields}).encode()


def error_of(server, stream=False, **body):
    with pytest.raises(openai.APIStatusError) as raised:
        ask(server, stream, **body)
    return raised.value.status_code, raised.value.body["message"]


def endless(handler):
    handler.begin()
    while True:
        handler.write("word ")
        time.sleep(0.005)


# The upstream


@both_ways
def test_an_upstream_that_is_down(stream):
    with ScriptedUpstream() as gone, in_thread(gone.url) as server:
        assert fetch(server, "/health")[0] == 200
        gone.__exit__()
        status, message = error_of(server, stream)
        assert status == 502 and "cannot be reached" in message
        assert fetch(server, "/health")[0] == 503


@both_ways
def test_an_upstream_that_is_slow(upstream, stream):
    done = threading.Event()
    with in_thread(upstream.url, timeout=1) as server:
        upstream.play(lambda handler: (handler.begin(), done.wait(60)))
        assert error_of(server, stream) == (504, "The upstream did not answer in time.")
    done.set()


@both_ways
@pytest.mark.parametrize(("given", "wanted"), [(400, 400), (401, 401), (404, 502), (429, 429), (500, 502), (503, 503)])
def test_an_upstream_that_answers_an_error(upstream, server, stream, given, wanted):
    upstream.play(lambda handler: handler.answer(given, {"error": {"message": "No luck."}}))
    assert error_of(server, stream) == (wanted, f"The upstream answered {given} at /completion: No luck.")


def test_a_template_that_raises_is_the_requests_fault(upstream, server):
    upstream.play()
    upstream.routes["/apply-template"] = lambda handler: handler.answer(500, {"error": {"message": "Roles alternate."}})
    assert error_of(server) == (400, "The chat template refuses the messages: Roles alternate.")


def test_a_redirect_is_not_followed(upstream, server):
    upstream.play(lambda handler: handler.answer(307, b"", location=upstream.url + "/elsewhere"))
    assert error_of(server)[0] == 502 and not upstream.bodies("/elsewhere")


@pytest.mark.parametrize(
    "last",
    [
        b"",
        b'data: {"cont',
        b"data: <html>\n\n",
        b"data: [1]\n\n",
        b'data: {"error": {"message": "Out of memory."}}\n\n',
    ],
    ids=["closed", "half an event", "no JSON", "another form", "an error"],
)
def test_an_upstream_that_breaks_off_never_gives_a_finished_turn(upstream, server, last):
    seen = threading.Event()

    def breaking(handler):
        handler.begin()
        handler.write("Well. ", call("Oslo"), "\n")
        seen.wait(60)
        handler.wfile.write(last)

    upstream.play(breaking, breaking, "Hello.")
    with connection(server) as link:
        link.request("POST", CHAT, chat(stream=True, tools=WEATHER))
        response = link.getresponse()
        seen.set()
        events = [json.loads(line[6:]) for line in response.read().splitlines() if line.startswith(b"data: ")]
    assert events[-1]["error"]["code"] == 502
    choices = [event["choices"][0] for event in events[:-1]]
    assert choices and not any(choice["finish_reason"] or "tool_calls" in choice["delta"] for choice in choices)
    assert error_of(server, tools=WEATHER)[0] == 502
    assert ask(server).content == "Hello."


# The client


@both_ways
def test_a_client_that_leaves_cancels_the_generation(upstream, server, stream):
    upstream.play(endless)
    with connection(server) as link:
        link.request("POST", CHAT, chat(stream=stream))
        wait_for(upstream.bodies)
    assert upstream.dropped.wait(60)


def test_steering_cancels_the_free_generation(upstream, server):
    upstream.play(endless, "yes")
    assert ask(server, guided_choice=["yes", "no"]).content == "yes"
    assert upstream.dropped.wait(60)


def test_a_slow_client_holds_the_engine_back_but_not_the_shutdown(upstream, tmp_path):
    stalled, most = threading.Event(), 10_000

    def flood(handler):
        handler.begin()
        handler.connection.settimeout(2)
        try:
            handler.write(*itertools.repeat("word " * 2000, most))  # 100 MB
        except TimeoutError:
            stalled.set()

    upstream.play(flood)
    flags = f"--upstream={upstream.url}", "--shutdown-timeout=1"
    with command(tmp_path / "log", *NAMED, *flags) as server, connection(server) as link:
        link.request("POST", CHAT, chat(stream=True))
        assert stalled.wait(60)
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(60)


def test_comments_keep_a_stream_alive_while_a_call_is_written(upstream, server):
    commented = threading.Event()

    def slow_call(handler):
        handler.begin()
        handler.write(call("Oslo")[:-20])
        commented.wait(60)
        handler.write(call("Oslo")[-20:])
        handler.end()

    upstream.play(slow_call)
    with connection(server) as link:
        link.request("POST", CHAT, chat(stream=True, tools=WEATHER))
        response = link.getresponse()
        before = list(itertools.takewhile(lambda line: line != b": keep-alive\n", response))
        commented.set()
        assert b"weather" not in b"".join(before) and b"weather" in response.read()


def test_a_body_over_the_limit_is_refused(upstream, server):
    upstream.play()
    status, text = fetch(server, CHAT, b"", **{"Content-Length": "100001"})
    assert status == 413 and "100,000 bytes" in json.loads(text)["error"]["message"]
    assert fetch(server, CHAT, iter([b" " * 50_000, b" " * 50_001]))[0] == 413  # chunked, so with no length
    assert not upstream.requests


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"\xff", b"[" * 50_000, b'{"temperature": NaN}'], ids=lambda b: str(b[:4])
)
def test_a_body_that_is_no_json_object(server, body):
    status, text = fetch(server, CHAT, body)
    assert status == 400 and "JSON" in json.loads(text)["error"]["message"]


def test_a_body_may_have_a_byte_order_mark(upstream, server):
    upstream.play("Hello.")
    assert fetch(server, CHAT, b"\xef\xbb\xbf" + chat())[0] == 200


def test_nothing_in_a_request_chooses_a_url_a_file_or_a_template(upstream, server):
    upstream.play()
    url = upstream.url + "/elsewhere"
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    for body, named in [
        ({"messages": image}, "only text"),
        ({"chat_template": "Hi."}, "chat_template"),
        ({"chat_template_kwargs": {"chat_template": "Hi."}}, "cannot set `chat_template`"),
        ({"upstream": url}, "upstream"),
        ({"guided_json": {"$ref": url}}, "$ref"),
    ]:
        status, message = error_of(server, **body)
        assert status == 400 and named in message
    assert not upstream.requests


def test_authorization_is_passed_on_and_never_logged(upstream, server, caplog):
    caplog.set_level(logging.DEBUG, "reasoning_parsers")
    upstream.play(lambda handler: handler.answer(401, {"error": "Bad key: client-key"}, set_cookie="id=1"), "Hello.")
    assert error_of(server)[0] == 401
    assert {request.headers["Authorization"] for request in upstream.requests} == {"Bearer client-key"}
    assert "answered 401" in caplog.text and "client-key" not in caplog.text
    assert fetch(server, CHAT, chat())[0] == 200
    assert not {"Authorization", "Cookie"} & set(upstream.requests[-1].headers)


# The operator


def test_the_command_guards_counts_captures_and_ends_gently(upstream, tmp_path):
    capture, released = tmp_path / "capture.jsonl", threading.Event()
    flags = f"--upstream={upstream.url}/v1/", "--api-key=client-key", '--extra-body={"cache_prompt": false}'
    upstream.play(Cut("<think>Hm"), lambda h: (h.begin(), h.write("Good"), released.wait(60), h.write("bye."), h.end()))
    with command(tmp_path / "log", *NAMED, *flags, REASONING_PARSERS_CAPTURE=str(capture)) as server:
        assert server.url.startswith("http://127.0.0.1:")
        for headers in ({}, {"Authorization": "Bearer wröng"}):
            assert fetch(server, CHAT, chat(), **headers)[0] == fetch(server, "/v1/models", **headers)[0] == 401
        assert [request.headers["Authorization"] for request in upstream.requests] == ["Bearer client-key"]

        assert ask(server).codes == ["unclosed_reasoning"] and upstream.bodies()[0]["cache_prompt"] is False
        assert 'problems_total{code="unclosed_reasoning"} 1.0' in fetch(server, "/metrics")[1]
        assert json.loads(capture.read_text())["output"] == "<think>Hm"

        with ThreadPoolExecutor() as pool:
            turn = pool.submit(ask, server, stream=True)
            wait_for(lambda: len(upstream.bodies()) == 2)
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: "Waiting for connections" in server.log.read_text())
            released.set()
            assert (turn.result().content, turn.result().finish) == ("Goodbye.", "stop")
        server.process.wait(60)
    log = server.log.read_text()
    assert "unclosed_reasoning" in log and "client-key" not in log and "Traceback" not in log


@pytest.mark.parametrize(
    ("flags", "warns"),
    [(["--host=0.0.0.0"], True), (["--host=0.0.0.0", "--api-key=k"], False), (["--host=::1"], False)],
)
def test_an_open_server_gets_a_warning(upstream, monkeypatch, caplog, flags, warns):
    upstream.play()
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)  # no test listens beyond loopback
    assert CliRunner().invoke(main, ["serve", f"--upstream={upstream.url}", *NAMED, *flags]).exit_code == 0
    assert ("--api-key" in caplog.text) == warns


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--engine=llama.cpp"], "shows neither reasoning nor tool calls"),
        (["--engine=openai"], "--model"),
        (["--engine=vllm"], "not in this engine's form"),
        (["--engine=llama.cpp", "--grammar=qwen33"], "Did you mean"),
        ([*NAMED, "--upstream=127.0.0.1:8080"], "such as http://"),
        ([*NAMED, "--api-key="], "not empty"),
        ([*NAMED, "--extra-body=[]"], "JSON object"),
    ],
)
def test_a_start_that_fails_says_why(upstream, flags, reason):
    upstream.play()
    result = CliRunner().invoke(main, ["serve", f"--upstream={upstream.url}", "--port=0", *flags])
    assert result.exit_code and reason in result.output


def test_detection_gets_the_templates_variables(upstream, monkeypatch, caplog):
    upstream.play()
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)
    monkeypatch.setattr(upstream, "template", "{{ messages[0].content }}{% if deep %}<seed:think>{% endif %}")
    flags = f"--upstream={upstream.url}", "--engine=llama.cpp", '--chat-template-kwargs={"deep": true}'
    assert CliRunner().invoke(main, ["serve", *flags]).exit_code == 0
    assert "Detected the reasoning parser seed_oss" in caplog.text


def test_the_start_fails_where_the_upstream_is_down():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = CliRunner().invoke(main, ["serve", f"--upstream=http://127.0.0.1:{deaf.getsockname()[1]}", *NAMED])
    assert result.exit_code == 1 and "cannot be reached" in result.output
