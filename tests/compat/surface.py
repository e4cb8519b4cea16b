"""Reads the package's public surface, and says how a signature breaks the callers of an earlier one."""

import inspect

from click.testing import CliRunner

from reasoning_parsers.cli import main

GRAMMAR = """thought = "<think>" REASONING "</think>"
call = "<tool_call>" {"name": NAME, "arguments": ARGS} "</tool_call>"
"""
# What the stored messages and deltas were parsed from.
OUTPUT = '<think>Ask.</think>One moment.<tool_call>{"name": "tide", "arguments": {"port": "Cork"}}</tool_call>'


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def flags(name):
    return {word.strip(",.;") for word in command(name, "--help").split() if word.startswith("--")}


def parser_names():
    rows = [line.split() for line in command("list").splitlines()[1:]]
    return {f"{row[0]} {kind}" for row in rows for kind in row[1].split(",")}


def parameters(value):
    """For each parameter its name, whether it may be given by position, and whether it is required."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name != "self"]
    return [[p.name, p.kind is not p.KEYWORD_ONLY, p.default is p.empty] for p in named]


def breaks(old, new):
    """Why a call that fitted the parameters `old` may not fit `new`."""
    new_names = {name for name, _, _ in new}
    yield from (f"{name} is gone" for name, _, _ in old if name not in new_names)
    old_order, new_order = ([name for name, is_positional, _ in side if is_positional] for side in (old, new))
    if new_order[: len(old_order)] != old_order:
        yield f"the order was {old_order}, and is {new_order}"
    was_required = {name for name, _, is_required in old if is_required}
    yield from (f"{name} is now required" for name, _, is_required in new if is_required and name not in was_required)
