"""For the tests of `serve`, all on loopback: the command, the server in a thread, and a scripted upstream."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import openai
import uvicorn
from conformance.runner import call_faults, text_faults

from reasoning_parsers import ParserManager
from reasoning_parsers.cli.options import load_tokenizer
from reasoning_parsers.serve.app import ServerSettings, create_app
from reasoning_parsers.serve.llama_cpp import LlamaCppEngine
from reasoning_parsers.serve.upstream import Upstream

HEADER = "<|im_start|>assistant\n"
HELLO = [{"role": "user", "content": "Hi."}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
AS_CITY = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}


def tool(name, parameters=CITY, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def call(city, name="weather"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition was never met"
        time.sleep(0.01)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def client_of(url, key="client-key"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=300, http_client=direct)


@contextmanager
def running(command, log, ready, **environment):
    """A server's process, and the match of the pattern `ready` in its log."""
    env = {**os.environ, **environment}
    with log.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink, env=env) as process:
        try:
            wait_for(lambda: process.poll() is not None or re.search(ready, log.read_text(errors="replace")), 600)
            assert process.poll() is None, log.read_text(errors="replace")
            yield process, re.search(ready, log.read_text(errors="replace"))
        finally:
            process.kill()


@contextmanager
def command(log, *flags, **environment):
    """`reasoning-parsers serve` with these flags."""
    line = [sys.executable, "-m", "reasoning_parsers", "serve", "--port=0", *flags]
    with running(line, log, r"running on (\S+) ", **environment) as (process, found), client_of(found[1]) as client:
        yield SimpleNamespace(process=process, url=found[1], client=client, log=log)


@contextmanager
def in_thread(url, engine_class=LlamaCppEngine, parsers=("qwen3", "hermes"), model=None, **settings):
    """The server in this process, which starts much sooner."""

    async def connect():
        async with Upstream.open(url, 60) as upstream:
            return await engine_class.connect(upstream, model, load_tokenizer)

    engine, factory = asyncio.run(connect()), ParserManager.get_parser(*parsers)
    settings = ServerSettings(
        **{"upstream": url, "timeout": 60, "max_body_bytes": 100_000, "keep_alive": 60} | settings
    )
    app = create_app(engine, lambda **request: factory(engine.tokenizer, **request), settings)
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_for(lambda: server.started)
        port = server.servers[0].sockets[0].getsockname()[1]
        with client_of(f"http://127.0.0.1:{port}") as client:
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}", port=port, client=client, engine=engine)
    finally:
        server.should_exit = True
        thread.join(60)


def ask(server, stream=False, **body):
    """The turn, as a client has it once it has joined the chunks."""
    body = {"model": "m", "messages": HELLO} | body
    create = server.client.chat.completions.create
    known = {key: body.pop(key) for key in ("model", "messages")}
    if stream:
        chunks = [
            c.to_dict() for c in create(**known, stream=True, stream_options={"include_usage": True}, extra_body=body)
        ]
        *choices, last = (choice for chunk in chunks for choice in chunk["choices"])
        assert choices[0]["delta"] == {"role": "assistant"} and not any(choice["finish_reason"] for choice in choices)
        parts, usage = [choice["delta"] for choice in choices], chunks[-1]["usage"]
    else:
        response = create(**known, extra_body=body).to_dict()
        (last,), usage = response["choices"], response["usage"]
        parts = [last["message"]]
    calls = []
    for part in (part for delta in parts for part in delta.get("tool_calls", ())):
        if "id" in part:
            calls.append(SimpleNamespace(id=part["id"], name=part["function"]["name"], arguments="", complete=True))
        calls[part.get("index", -1)].arguments += part["function"]["arguments"]
    return SimpleNamespace(
        reasoning="".join(part.get("reasoning", "") for part in parts),
        content="".join(part.get("content") or "" for part in parts),
        tool_calls=calls,
        calls=[(call.name, call.arguments) for call in calls],
        finish=last["finish_reason"],
        problems=last["problems"],
        codes=[problem["code"] for problem in last["problems"]],
        withheld=last.get("withheld_tool_calls", []),
        usage=usage,
        parts=parts,
    )


def case_request(case):
    """The fields of the request for one of SmolLM3's conformance cases."""
    return {"tools": case.get("tools"), "chat_template_kwargs": {"enable_thinking": "</think>" not in case["prompt"]}}


def case_faults(case, turn):
    wanted = case["expect"]["tool_calls"] or []
    faults = list(text_faults(case, turn))
    for found, want in zip(turn.tool_calls, wanted, strict=True):
        faults += call_faults(found, want)
    finish = "length" if not case["output"].endswith("<|im_end|>") else "tool_calls" if wanted else "stop"
    return faults + [f"the finish reason {turn.finish}, expected {finish}"] * (turn.finish != finish)


class Cut(str):
    """An output that meets the limit of tokens."""


class ScriptedUpstream(ThreadingHTTPServer):
    """Answers as llama.cpp's server does, and at /v1/completions as a plain endpoint does.

    Each generation takes the next of `outputs`: a text, a list of its tokens, or a function that gets the handler.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.prompt, self.template = HEADER, "{{ messages[0].content }}{# tool_calls, reasoning_effort #}"
        self.outputs, self.requests, self.routes = [], [], {}
        self.dropped = threading.Event()  # a connection was closed while we wrote

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def play(self, *outputs, prompt=HEADER):
        self.outputs, self.prompt, self.requests, self.routes = list(outputs), prompt, [], {}
        self.dropped.clear()

    def bodies(self, path="/completion"):
        return [request.body for request in self.requests if request.path == path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        upstream = self.server
        self.body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        upstream.requests.append(SimpleNamespace(path=self.path, body=self.body, headers=self.headers))
        self.generated = 0
        try:
            if self.path in upstream.routes:
                upstream.routes[self.path](self)
            elif self.path in ("/completion", "/v1/completions"):
                output = upstream.outputs.pop(0)
                output(self) if callable(output) else self.generate(output)
            else:
                self.answer(200, self.lookup())
        except ConnectionError:
            upstream.dropped.set()

    def lookup(self):
        if self.path == "/tokenize":
            return {"tokens": [{"piece": piece} for piece in re.findall(r"<.*?>|\S", self.body["content"])]}
        return {"prompt": self.server.prompt, "chat_template": self.server.template, "model_path": "/m/tiny.gguf"}

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def generate(self, output):
        self.begin()
        tokens = re.findall(r"(?s)</?\w+>|\w+|.", output) if isinstance(output, str) else output
        limit = self.body.get("n_predict") or self.body.get("max_tokens")
        self.write(*tokens[:limit])
        self.end(is_cut=isinstance(output, Cut) or len(tokens[:limit]) < len(tokens))

    def begin(self):
        self.answer(200, b"", content_type="text/event-stream")

    def write(self, *tokens):
        for token in tokens:
            self.generated += 1
            self.event(token)

    def end(self, is_cut=False):
        self.event("", "length" if is_cut else "stop")
        if self.path == "/v1/completions":
            usage = {"prompt_tokens": 7, "completion_tokens": self.generated}
            self.wfile.write(
                f"data: {json.dumps({'choices': [], 'usage': usage})}\r\n\r\ndata: [DONE]\r\n\r\n".encode()
            )

    def event(self, text, reason=None, **fields):
        if self.path == "/v1/completions":
            event = {"choices": [{"text": text, "finish_reason": reason, **fields}]}
        else:
            event = {"content": text, "stop": bool(reason), "stop_type": "limit" if reason == "length" else "eos"}
            event |= {"tokens_evaluated": 7, "tokens_predicted": self.generated, **fields}
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
