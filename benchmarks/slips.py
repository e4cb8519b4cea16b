"""Makes one slip in a turn of good calls, in every way and every family, and sorts what the parser makes of it.

A slip drops or doubles a marker or a closing bracket, or drops the last character of a tag that is several tokens.

    recovered  all the calls that the model meant are complete, and no other is
    flagged    a call is lost or incomplete, and a problem says so
    silent     a call is lost or incomplete, and no problem says so
    wrong      a complete call is not one that the model meant, or the stream differs from the whole

The bar is no wrong call, at most 1% silent and at least 70% recovered. tests/test_slips.py holds the parser to it.
Markers are found here by their look and not from the grammar, so that the measure does not depend on the engine.
"""

import argparse
import functools
import json
import re
import sys
from collections import Counter
from pathlib import Path

from reasoning_parsers import Message, ParserManager, ToolCall, testing
from reasoning_parsers.testing.slips import outcome, slips

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from built_ins import tool_families
from toy_tokenizers import detokenize, encode, essence, streamed, with_markers

# A slip in CDATA would spell another valid value.
PARTS = re.compile(r"(?s)<!\[CDATA\[.*?\]\]>|(?P<part>(?:\]<\]minimax\[>\[)?<[^<>\n]+>|\[[A-Z_]+\]|[}\])])")
SEVERAL_TOKENS = re.compile(r"\b(?:param|parameter|function|invoke)\b")
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
CODE = 'def tides(port):\n    if not port:\n        return {"high": [6, 18]}\n\n    print(f"{port}\\n")'
TURNS = {
    "plain": [("tide", {"port": "Cork", "days": 2}), ("save", {"path": "notes.txt", "text": "High at six"})],
    "one": [("search", {"query": "spring tides"})],
    "three": [("open", {"path": "a.txt"}), ("seek", {"line": 40, "column": 2}), ("close", {"path": "a.txt"})],
    "twice": [("tide", {"port": "Cork", "days": 2}), ("tide", {"port": "Brest", "days": 3})],
    "scalars": [("moor", {"depth": 2.5, "fenders": True, "berth": None}), ("hail", {"urgent": False, "channel": -1})],
    "no-arguments": [("now", {}), ("tide", {"port": "Cork"}), ("whoami", {})],
    "optional": [("find", {"pattern": "*.py"}), ("find", {"pattern": "*.md", "root": "docs", "limit": 5})],
    "names": [("files.read", {"file_path": "a.txt", "name": "log"}), ("web-search", {"query": "Cork", "top_k": 3})],
    "code": [("write", {"path": "tides.py", "text": CODE}), ("run", {"cmd": "python tides.py | sort", "wait": 5})],
    "nested": [
        ("plot", {"boat": {"name": "Asgard", "draught": 2}, "ports": ["Cork", "Brest"], "days": 2}),
        ("log", {"legs": [{"to": "Cork", "miles": 40}, {"to": "Brest", "miles": 260}]}),
    ],
}


def families():
    """Each grammar that can call any tool, by the first of its names."""
    return {grammar.tool_names[0]: grammar for grammar in tool_families().values()}


def schema(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema(item) for key, item in value.items()}}
    return {"type": "array", "items": schema(value[0])} if isinstance(value, list) else {"type": TYPES[type(value)]}


def tools_for(calls):
    """A parameter is required if every call of its tool gives it."""
    tools = []
    for name in dict(calls):
        given = [arguments for called, arguments in calls if called == name]
        declared = {key: value for arguments in given for key, value in arguments.items()}
        required = [key for key in declared if all(key in arguments for arguments in given)]
        parameters = schema(declared) | {"required": required}
        tools.append({"type": "function", "function": {"name": name, "parameters": parameters}})
    return tools


def read_as_text(new_parser, text):
    """The message, or None where the stream differs from it."""
    try:
        testing.assert_streamed_equals_whole(new_parser, list(text))
    except AssertionError:
        return None
    return new_parser().parse(text)


def read_with_ids(new_parser, tokenizer, text):
    """The same, token by token, where each marker is an added token."""
    ids = encode(tokenizer, text)
    message = new_parser(tokenizer).parse(text, ids)
    return message if essence(streamed(new_parser(tokenizer), detokenize(tokenizer, ids))) == essence(message) else None


def plausible_slips(parser, message):
    """A model cannot write a part of one token, so only a tag of several tokens is clipped."""
    return (s for s in slips(parser, message, PARTS) if s.kind != "clipped" or SEVERAL_TOKENS.search(s.part))


def judged(family, calls, with_ids=False):
    """Each slip in the family's turn of these calls, with its outcome."""
    new_parser = functools.partial(ParserManager.get_parser(None, family), tools=tools_for(calls))
    meant = [ToolCall(f"call_{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(calls)]
    tokenizer = with_markers(families()[family]) if with_ids else None
    for slip in plausible_slips(new_parser(), Message(tool_calls=meant)):
        read = read_with_ids(new_parser, tokenizer, slip.text) if with_ids else read_as_text(new_parser, slip.text)
        yield slip, outcome(read, meant) if read else "wrong"


def meets_the_bar(count):
    total = count.total()
    return not count["wrong"] and count["silent"] <= 0.01 * total and count["recovered"] >= 0.7 * total > 0


def figures(count):
    shares = ", ".join(f"{count[key]} {key}" for key in ("recovered", "flagged", "silent", "wrong"))
    return f"{count.total()} slips: {shares} ({count['recovered'] / count.total():.1%} recovered)"


def main():
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("--families", nargs="+", choices=families(), default=families(), metavar="NAME")
    cli.add_argument("--turns", nargs="+", choices=TURNS, default=TURNS, help="the sets of calls; by default all")
    cli.add_argument("--modes", nargs="+", choices=("text", "ids"), default=("text", "ids"), help="by default both")
    cli.add_argument("--show", nargs="+", default=(), metavar="OUTCOME", help="print the slips with these outcomes")
    args = cli.parse_args()
    holds = True
    for turn in args.turns:
        for mode in args.modes:
            count = Counter()
            for family in args.families:
                for slip, result in judged(family, TURNS[turn], with_ids=mode == "ids"):
                    count[result] += 1
                    if result in args.show:
                        print(result, family, slip.kind, slip.part, json.dumps(slip.text, ensure_ascii=False))
            holds &= meets_the_bar(count)
            print(f"{turn:13}{mode:5}{figures(count)}{'' if meets_the_bar(count) else '  MISSED'}", flush=True)
    return not holds


if __name__ == "__main__":
    sys.exit(main())
