"""The comparison of a host's result with a conformance case's expectation."""

from dataclasses import dataclass, field

from conformance.runner import are_meant, load_cases, text_faults, typed
from conformance.runner import strict_object as runnable

__all__ = ["Call", "Result", "faults", "load_cases", "runnable"]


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


def faults(case, result):
    """How a result differs from the case's. No host has a field for `complete`: such a call must not be runnable."""
    if case.get("or_flagged"):  # no host reports problems, so what is left to check is that nothing wrong would run
        calls = [call for call in result.calls if runnable(call.arguments) is not None]
        return [] if are_meant(case, calls) else [f"calls {calls}, not all of which were meant"]
    found = list(text_faults(case, result))
    wanted = case["expect"].get("tool_calls") or []
    if [call.name for call in result.calls] != [want["name"] for want in wanted]:
        return [*found, f"calls {result.calls}, expected {wanted}"]
    for call, want in zip(result.calls, wanted, strict=True):
        arguments = runnable(call.arguments)
        if (arguments is not None) != want.get("complete", True):
            found.append(f"arguments {call.arguments!r}, expected {want}")
        elif arguments is not None and typed(arguments) != typed(want.get("arguments", arguments)):
            found.append(f"arguments {call.arguments!r}, expected {want['arguments']}")
        if call.id is not None and call.id != want.get("id", call.id):
            found.append(f"id {call.id!r}, expected {want['id']!r}")
    return found
