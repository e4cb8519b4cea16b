"""The conformance cases, and the comparison of a host's result with a case's expectation."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

VARIABLE = "CONFORMANCE_CASES"


def load_cases(stem="*"):
    """The cases of one file, or of all."""
    folder = os.environ.get(VARIABLE, "")
    files = sorted(Path(folder).glob(f"{stem}.jsonl")) if folder else []
    if not files:
        raise RuntimeError(f"set {VARIABLE} to the folder that holds the conformance cases ({stem}.jsonl)")
    return [json.loads(line) for path in files for line in path.read_bytes().splitlines()]


@dataclass
class Call:
    name: str
    arguments: str = ""
    id: str | None = None  # None where the host makes its own ids


@dataclass
class Result:
    """What a client has once it has joined the deltas."""

    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)

    def add(self, reasoning=None, content=None):
        self.reasoning += reasoning or ""
        self.content += content or ""

    def add_call(self, index, name=None, arguments=None, id=None):
        if index == len(self.calls):
            self.calls.append(Call(name, id=id))
        else:
            assert not name and not id, "only a call's first delta has its name and id"
        self.calls[index].arguments += arguments or ""


def _typed(value):
    """A JSON value in which True differs from 1, while 2 equals 2.0."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return isinstance(value, bool), value


def runnable(arguments):
    """The arguments as a client would run them, or None where they are no JSON object."""
    try:
        value = json.loads(arguments)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def faults(case, result):
    """How a result differs from the case's. No host has a field for `complete`: such a call must not be runnable."""
    expect, found = case["expect"], []
    for name in ("reasoning", "content"):
        got, want = getattr(result, name) or "", expect.get(name) or ""
        if (got != want) if case.get("exact") else (got.strip() != want.strip()):
            found.append(f"{name} {got!r}, expected {want!r}")
    wanted = expect.get("tool_calls") or []
    if [call.name for call in result.calls] != [want["name"] for want in wanted]:
        return [*found, f"calls {result.calls}, expected {wanted}"]
    for call, want in zip(result.calls, wanted, strict=True):
        arguments = runnable(call.arguments)
        if (arguments is not None) != want.get("complete", True):
            found.append(f"arguments {call.arguments!r}, expected {want}")
        elif arguments is not None and _typed(arguments) != _typed(want.get("arguments", arguments)):
            found.append(f"arguments {call.arguments!r}, expected {want['arguments']}")
        if call.id is not None and call.id != want.get("id", call.id):
            found.append(f"id {call.id!r}, expected {want['id']!r}")
    return found
