"""For every family, what `render` accepts reads back exactly, however full of markup and Markdown it is."""

import json
import random

import pytest
from built_ins import calls_any_tool

from reasoning_parsers import InvalidRequestError, Parser, registry
from reasoning_parsers.grammar.files import built_in_files, format_of
from reasoning_parsers.grammar.literals import all_literals

GRAMMARS = [g for g in map(registry.built_in, built_in_files()) if g.reasoning_names or g.tool_names]
STRING = {"type": "string"}
PROPERTIES = {"path": STRING, "html": STRING, "mode": STRING}
TOOLS = [
    {"name": "write", "parameters": {"properties": PROPERTIES, "required": ["path", "html"]}},
    {"name": "list_files", "parameters": {"properties": {"path": STRING}}},
]
MARKDOWN = ["`", "``", "```", "\n```\n", "\n```json\n", "\n~~~\n", "`code`", "\n\n", "\n    ", "\n> ", "\n- "]
PLAIN = ["word", "Some prose.", " ", "\n", "write", "path", "mode", '"', "'", "\\", "{", "}", "[", "]", ",", "<", ">"]
ELEMENTS = ["<html>", "</html>", "</path>"]
MESSAGES = 30

every_family = pytest.mark.parametrize("grammar", GRAMMARS, ids=lambda grammar: grammar.name)
every_tool_family = pytest.mark.parametrize("grammar", [*filter(calls_any_tool, GRAMMARS)], ids=lambda g: g.name)


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def example(grammar, *calls):
    """The markup of the calls alone, as a file would quote it."""
    parser = Parser(grammar, tools=TOOLS)
    nothing = {"content": parser.parse("").content}
    return parser.render({**nothing, "tool_calls": calls}).removeprefix(parser.render(nothing)).strip()


def assert_reads_back(new_parser, message, text, rng):
    """Whole and streamed, and with no call that needed mending."""
    parser = new_parser()
    cuts = sorted(rng.sample(range(len(text) + 1), len(text) // 4))
    list(parser.stream(text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)))
    for read in (parser.parse(text), parser.message):
        calls = [call(found.name, **json.loads(found.arguments)) for found in read.tool_calls if found.complete]
        assert {"reasoning": read.reasoning, "content": read.content, "tool_calls": calls} == message, text
        assert [problem for problem in read.problems if problem.call is not None] == [], text


class Noise:
    """Draws messages whose texts are made of a family's markers, pieces of its calls, and Markdown."""

    def __init__(self, grammar, rng):
        self.rng = rng
        format = format_of(grammar, {})
        self.markers = sorted(all_literals(format.expressions()))
        self.prefix = Parser(grammar).parse("").content
        self.reasons = bool(format.thoughts) and not format.unsplit
        self.call = example(grammar, call("write", path="a", html="b", mode="c")) if calls_any_tool(grammar) else ""

    def text(self):
        rng, pieces = self.rng, []
        for _ in range(rng.randint(1, 5)):
            start, stop = sorted(rng.choices(range(len(self.call) + 1), k=2))
            of_call = [self.call, self.call[start:], self.call[:stop], self.call[start:stop]]
            pieces.append(rng.choice(rng.choice([self.markers, MARKDOWN, PLAIN + ELEMENTS, of_call])))
        return "".join(pieces)

    def message(self):
        rng = self.rng

        def sometimes(otherwise):
            return self.text() if rng.random() < 0.4 else otherwise

        calls = [call("write", path=sometimes("a"), html=self.text()), call("list_files", path=sometimes("."))]
        return {
            "reasoning": sometimes("").strip() if self.reasons else "",
            "content": self.prefix + sometimes("").strip(),
            "tool_calls": rng.sample(calls, rng.randint(0, 2)) if self.call else [],
        }


@every_family
@pytest.mark.sweep
def test_what_is_accepted_reads_back_exactly(grammar):
    rng, accepted = random.Random(grammar.name), 0
    noise = Noise(grammar, rng)
    for _ in range(MESSAGES):
        options = {"tools": rng.choice([TOOLS, TOOLS, None]), "whitespace": rng.choice(["trim", "keep"])}
        message = noise.message()
        try:
            text = Parser(grammar, **options).render(message)
        except InvalidRequestError:
            continue
        accepted += 1
        assert_reads_back(lambda options=options: Parser(grammar, **options), message, text, rng)
    assert accepted >= MESSAGES / 4


def balanced_values(grammar):
    format = format_of(grammar, {})
    examples = [
        example(grammar, call("list_files", path="docs")),
        example(grammar, call("write", path="a", html="b", mode="c")),
    ]
    if quote := format.notation.quote:  # Brace notation has no way to write its own quote inside a string.
        examples = [text.replace(quote, '"') for text in examples]
    if not format.in_messages:  # There, a second message would forge a turn.
        examples.append("\n".join(examples))
    yield "<html>\n<body><p>Hello</p></body>\n</html>"
    yield '<html lang="en"><path>a</path><mode>b</mode></html>\n'
    yield "# Title\n\n```sh\nmake `docs`\n```\n~~~\nAn open fence, and an open `span"
    for calls in examples:
        yield calls
        yield f"Call it so:\n```\n{calls}\n```\nThat is all."
        yield f"Write {calls} to call it."
        yield f"<html>{calls}</html>"


@every_tool_family
@pytest.mark.sweep
def test_a_value_whose_markup_is_balanced_is_accepted(grammar):
    rng, prefix = random.Random(0), Parser(grammar).parse("").content
    for value in balanced_values(grammar):
        for calls in (
            [call("write", path="a", html=value)],
            [call("write", html=value, path="a", mode="w"), call("list_files", path=value)],
        ):
            message = {"reasoning": "", "content": prefix, "tool_calls": calls}
            text = Parser(grammar, tools=TOOLS).render(message)
            assert_reads_back(lambda: Parser(grammar, tools=TOOLS), message, text, rng)
