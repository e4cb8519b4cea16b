"""`serve --engine vllm` in front of a real vLLM HTTP server, which has no parser and a scripted engine."""

import json
import sys
from pathlib import Path

import openai
import pytest
import xgrammar
from conformance.runner import load_cases
from serve_kit import AS_CITY, CITY, ask, call, case_faults, case_request, free_port, in_thread, running, tool

from reasoning_parsers.serve.vllm import VllmEngine

MODEL = "HuggingFaceTB/SmolLM3-3B"
END = "<|im_end|>"
THOUGHT = "<think>\nLet me see.\n</think>\n\n"
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Scripting(VllmEngine):
    """Tells the scripted engine what to write in each generation."""

    def play(self, *outputs, step=1):
        self.outputs = [self.encode(output) if isinstance(output, str) else output for output in outputs]
        self.step, self.bodies = step, []

    async def body(self, upstream, generation):
        self.bodies.append(await super().body(upstream, generation))
        script = json.dumps({"choices": [self.outputs.pop(0)], "step": self.step})
        return self.bodies[-1] | {"vllm_xargs": {"script": script}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("vllm"), free_port()
    vllm = [sys.executable, Path(__file__).with_name("vllm_scripted.py"), "serve", MODEL]
    vllm += ["--host", "127.0.0.1", "--port", str(port), "--disable-log-stats", "--max-model-len", "4096"]
    with (
        running(vllm, folder / "log", "Application startup complete", **ENVIRONMENT, LAST_REQUEST=str(folder / "last")),
        in_thread(f"http://127.0.0.1:{port}", Scripting) as server,
    ):
        yield server


@both_ways
@pytest.mark.parametrize("case", load_cases("smollm3"), ids=lambda case: case["id"])
def test_real_outputs(server, case, stream):
    server.engine.play(case["token_ids"], step=1 if stream else 7)
    turn = ask(server, stream, **case_request(case))
    assert case_faults(case, turn) == []
    assert turn.usage["completion_tokens"] == len(case["token_ids"])
    assert bool(turn.usage["completion_tokens_details"]["reasoning_tokens"]) >= bool(turn.reasoning)


def test_a_spelled_marker_is_text_and_keeps_its_tokens(server):
    engine = server.engine
    free = [*engine.encode("<think>\nIt ends at </"), *engine.encode("think>, in Kraków 😀")]
    engine.play(free + engine.encode(END), '{"city": "Oslo"}' + END)
    turn = ask(server, stream=True, response_format=AS_CITY)
    assert (turn.reasoning, turn.content) == ("It ends at </think>, in Kraków 😀", '{"city": "Oslo"}')
    first, second = engine.bodies
    assert second["prompt"] == first["prompt"] + free + engine.encode("\n</think>\n\n")
    assert json.loads(second["structured_outputs"]["json"]) == CITY and "structured_outputs" not in first


@both_ways
@pytest.mark.parametrize("free", [THOUGHT + "No need for a call." + END, "<think>\nLet me see." + END])
def test_calls_are_forced_by_a_structural_tag(server, stream, free):
    calls = f"{call('Oslo')}\n{call('Rome')}"
    server.engine.play(free, calls + END)
    turn = ask(server, stream, tools=[tool("weather")], tool_choice="required")
    assert (turn.reasoning, turn.content, len(turn.calls), turn.problems) == ("Let me see.", "", 2, [])
    second = server.engine.bodies[1]
    assert server.engine.tokenizer.decode(second["prompt"]).endswith(THOUGHT)
    tokens = xgrammar.TokenizerInfo.from_huggingface(server.engine.tokenizer)
    tag = xgrammar.GrammarCompiler(tokens).compile_structural_tag(second["structured_outputs"]["structural_tag"])
    assert all(map(xgrammar.GrammarMatcher(tag).accept_token, server.engine.encode(calls + END)))


def test_a_history_with_a_call_that_was_cut_off_and_a_stop_string(server):
    earlier = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"ci'}}
    messages = [
        {"role": "user", "content": "Hi."},
        {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": "1", "content": "Bad arguments."},
    ]
    server.engine.play(THOUGHT + "One two three." + END)
    turn = ask(server, messages=messages, tools=[tool("weather")], stop="two")
    assert (turn.content.strip(), turn.finish) == ("One", "stop")


def test_what_vllm_refuses_keeps_its_status_and_words(server):
    server.engine.play("Hi." + END)
    with pytest.raises(openai.BadRequestError, match="4096"):
        ask(server, stream=True, messages=[{"role": "user", "content": "word " * 5000}])
