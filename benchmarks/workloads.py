"""The turns that the benchmarks parse, in Qwen's formats. Each call of a workload gives turns with new text."""

import json
import random
from typing import NamedTuple

from peers import Call, Request, Result
from texts import chinese, code, module_path, prose

PROMPT = "<|im_start|>user\nGo on.<|im_end|>\n<|im_start|>assistant\n"
_rng = random.Random(0)


class Turn(NamedTuple):
    request: Request
    text: str
    expected: Result


def tool(name, **types):
    properties = {key: {"type": kind, "description": f"The {key} to use."} for key, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": f"Run {name}.", "parameters": schema}}


TOOLS = [tool("write_file", path="string", text="string"), tool("plot", values="array")]
AGENT_TOOLS = [tool(f"tool_{n}", path="string", limit="integer", recursive="boolean", tags="array") for n in range(20)]


def markup(tool_parser, name, arguments):
    if tool_parser == "hermes":
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def turn(reasoning="", content="", calls=(), tool_parser="hermes", tools=TOOLS):
    request = Request("qwen3" if reasoning else None, tool_parser, tools, prompt=PROMPT)
    text = f"<think>\n{reasoning}\n</think>\n\n" if reasoning else ""
    text += content + "\n".join(markup(tool_parser, *call) for call in calls)
    expected = Result(reasoning, content, [Call(name, json.dumps(arguments)) for name, arguments in calls])
    return Turn(request, text, expected)


def write(tool_parser, text):
    return turn(calls=[("write_file", {"path": "a.py", "text": text})], tool_parser=tool_parser)


def plot(tool_parser, length):
    return turn(calls=[("plot", {"values": _rng.choices(range(1000), k=length)})], tool_parser=tool_parser)


def agent(tool_parser, reasoning):
    first, second = (f"tool_{n}" for n in _rng.sample(range(20), 2))
    calls = [
        (first, {"path": module_path(_rng), "limit": _rng.randrange(100)}),
        (second, {"path": module_path(_rng), "recursive": True}),
    ]
    return turn(reasoning, calls=calls, tool_parser=tool_parser, tools=AGENT_TOOLS)


# Each gives the turns of one round, which share a request.
WORKLOADS = {
    "English reasoning and answer": lambda: [turn(prose(3500), prose(500))],
    "Chinese and emoji": lambda: [turn(chinese(2000), chinese(300))],
    "code in the answer": lambda: [turn("Here it is.", f"```python\n{code(16_000)}\n```")],
    "JSON call, 16 KB of code": lambda: [write("hermes", code(16_000))],
    "JSON call, 1,000 numbers": lambda: [plot("hermes", 1000)],
    "tagged call, 16 KB of code": lambda: [write("qwen3_coder", code(16_000))],
    "tagged call, 1,000 numbers": lambda: [plot("qwen3_coder", 1000)],
    "agent turn, JSON": lambda: [agent("hermes", prose(70)) for _ in range(10)],
    "agent turn, tagged": lambda: [agent("qwen3_coder", prose(70)) for _ in range(10)],
}

# Each gives a turn whose length is proportional to `n`.
GROWING = {
    "reasoning": lambda n: turn(prose(300 * n), "Done."),
    "Chinese": lambda n: turn(chinese(300 * n), "Done."),
    "code in the answer": lambda n: turn(content=code(3000 * n)),
    "JSON string": lambda n: write("hermes", code(3000 * n)),
    "JSON list": lambda n: plot("hermes", 200 * n),
    "tagged string": lambda n: write("qwen3_coder", code(3000 * n)),
    "tagged list": lambda n: plot("qwen3_coder", 200 * n),
    "many calls": lambda n: turn(calls=[("plot", {"values": [1]})] * 20 * n, tool_parser="qwen3_coder"),
    "whitespace in reasoning": lambda n: turn("x" + " \n" * 1000 * n + "x", "Done."),
    "whitespace in a tagged value": lambda n: write("qwen3_coder", "x" + " \n" * 1000 * n + "x"),
    "< in reasoning": lambda n: turn("x" + "<" * 2000 * n + "x", "Done."),
    "< in a tagged value": lambda n: write("qwen3_coder", "x" + "<" * 2000 * n + "x"),
}
