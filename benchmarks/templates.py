"""Runs `detect` and `detect --draft` on every chat template of `trl` and `llama-cpp-python`, and tests the results.

The test is of other messages and tools than detection's probes, which this file renders and cuts by itself. A name
misreads if it gives other calls or other reasoning than the template was given, or loses the answer. A draft uses no
built-in grammar, and counts if it reads back every call. The bar is no misreading, a name for 95% of the templates
that write calls, and a draft for 80%. A template that stands in several files counts once.
"""

import argparse
import contextlib
import itertools
import json
import sys
from collections import Counter
from pathlib import Path

from reasoning_parsers import Grammar, ParserManager, detect
from reasoning_parsers.detection import sandbox
from reasoning_parsers.detection.draft import draft
from reasoning_parsers.detection.observation import without_changes
from reasoning_parsers.detection.pieces import shared_start
from reasoning_parsers.detection.template import Template

sys.path.append(str(Path(__file__).parent.parent / "tests" / "extras"))
from template_kit import RenderedHere, published_templates

QUESTION, REASONING, ANSWER = "Plan my trip.", "Trains first.\nThen the hotel.", "Take the 9:15, from track 2."
BOOK = "book_seat", {"coach": 7, "quiet": True, "to": "São Paulo", "weight": 2.5}
MAIL = "send_mail", {"body": "Dear Ann,\nsee you at 9.", "copies": ["a@b.example", "c@d.example"]}
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}
VARIABLES = {"bos_token": "", "eos_token": "", "functions": "", "datetime": ""}


def tool(name, arguments):
    properties = {key: {"type": TYPES[type(value)], "description": key} for key, value in arguments.items()}
    for schema in properties.values():
        schema |= {"items": {"type": "string"}} if schema["type"] == "array" else {}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


TOOLS = [tool(*BOOK), tool(*MAIL)]


def turn(template, message):
    """The prompt and the output of an assistant's message, both empty where the template refuses it."""
    user = {"role": "user", "content": QUESTION}
    for tools in (TOOLS, None):
        prompt, text = (
            sandbox.render_here(
                template, {"messages": chat, "add_generation_prompt": len(chat) == 1, "tools": tools, **VARIABLES}
            )
            for chat in ([user], [user, {"role": "assistant", **message}])
        )
        if isinstance(prompt, str) and isinstance(text, str):
            prompt, text = prompt.rpartition(QUESTION)[2], text.rpartition(QUESTION)[2]
            shared = prompt if text.startswith(prompt) else shared_start(prompt, text)
            return shared, text[len(shared) :]
    return "", ""


def written_calls(template):
    """Each list of calls that the template writes whole, with its prompt and its output."""
    for calls in ([BOOK], [MAIL], [MAIL, BOOK]):
        for content, dump in itertools.product(("", None), (dict, json.dumps)):
            functions = [{"name": name, "arguments": dump(arguments)} for name, arguments in calls]
            records = [{"id": f"abcdefgh{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
            prompt, output = turn(template, {"content": content, "tool_calls": records})
            if all(key in output and repr(arguments) not in output for _, arguments in calls for key in arguments):
                yield calls, prompt, output
                break


def misread_calls(turns, parser):
    for calls, prompt, output in turns:
        message = ParserManager.get_parser(None, parser)(tools=TOOLS, prompt=prompt).parse(output)
        if [(call.name, call.complete and json.loads(call.arguments)) for call in message.tool_calls] != calls:
            return f"{output!r} as {message.tool_calls}"
    return None


def misread_reasoning(template, found):
    prompt, output = turn(template, {"content": ANSWER, "reasoning_content": REASONING})
    if REASONING not in output or ANSWER not in output:
        return None
    message = ParserManager.get_parser(found.reasoning_parser, found.tool_parser)(prompt=prompt).parse(output)
    is_right = message.reasoning == REASONING and message.content.strip().startswith(ANSWER)
    return None if is_right else f"{output!r} as {message.reasoning!r} and {message.content!r}"


def outcomes(text):
    """What to count for a template, each with a line to print if it is a miss."""
    template, found = without_changes(text), detect(text)
    turns = list(written_calls(template))
    yield "templates", None
    faults = [
        found.tool_parser and misread_calls(turns, found.tool_parser),
        found.reasoning_parser and misread_reasoning(template, found),
    ]
    if fault := next(filter(None, faults), None):
        yield "misread", f"{found.reasoning_parser} and {found.tool_parser} read {fault}"
    if not turns:
        return
    yield "write calls", None
    yield ("named", None) if found.tool_parser else ("unnamed", found.reasons[1])
    fault = "there is no draft of its calls"
    with contextlib.suppress(ValueError):
        fault = misread_calls(turns, Grammar(draft(Template(text)).text))
    yield ("not drafted", fault) if fault else ("drafted", None)


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("folder", type=Path, help="where the two packages are, or are downloaded to")
    templates = published_templates(arguments.parse_args().folder)
    sandbox.render_all = RenderedHere
    counts = Counter()
    for text, name in {text: name for name, text in templates.items()}.items():
        for kind, miss in outcomes(text):
            counts[kind] += 1
            if miss:
                print(f"{name}: {kind}: {miss}", flush=True)
    calling = counts["write calls"]
    print(f"{counts['templates']} templates in {len(templates)} files, {counts['misread']} misread by a detected name")
    print(f"{calling} write calls: {counts['named']} get a name, and a draft reads those of {counts['drafted']}")
    return bool(counts["misread"] or counts["named"] < 0.95 * calling or counts["drafted"] < 0.8 * calling)


if __name__ == "__main__":
    sys.exit(main())
