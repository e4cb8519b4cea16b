"""A few known messages as a chat template writes them, and what a grammar makes of that text.

For "an answer", a template may give the prompt `<end><assistant>` and the output `Oslo is mild today.<end>`. That is a
`Probe`, and a grammar fits it if it parses the output back to the message.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..engine.compile.patterns import spell
from ..engine.request import RequestFormat
from ..engine.run.start import TurnStart
from ..errors import InvalidRequestError
from ..grammar.expressions import Choice, Expr, Record, Repeat, Text, holes
from ..grammar.literals import is_punctuation
from ..grammar.pairs import Pair
from ..message import Message, ToolCall
from ..parser import Parser, request_format
from .pieces import last_marker

QUESTION, REASONING, ANSWER = "How warm is Oslo?", "Let me look that up.", "Oslo is mild today."
# Nine letters and digits make an id that every known template accepts. Keys are in order, as some templates sort them.
# A draft needs the first two calls to have one shape, a string and then a number.
WEATHER = ToolCall("a1b2c3d4e", "get_weather", '{"city": "Oslo", "days": 14}')
TIDE = ToolCall("k1l2m3n4o", "find_tide", '{"harbour": "Bergen", "hours": 36}')
NOTE = ToolCall("f5g6h7i8j", "save_note", '{"tags": ["rain", "wind"], "text": "one\\ntwo"}')
_CLOCK = ToolCall("p5q6r7s8t", "read_clock", "{}")

AN_ANSWER, REASONED_ANSWER = "an answer", "reasoning and an answer"
A_CALL, TWO_CALLS, LIST_CALL = "a call", "two calls", "a call with a list and two lines"
TEXT_AND_CALL, REASONED_CALL = "text and a call", "reasoning and a call"
MESSAGES = {
    AN_ANSWER: Message(content=ANSWER),
    REASONED_ANSWER: Message(reasoning=REASONING, content=ANSWER),
    A_CALL: Message(tool_calls=[WEATHER]),
    LIST_CALL: Message(tool_calls=[NOTE]),
    "a call with no arguments": Message(tool_calls=[_CLOCK]),
    TWO_CALLS: Message(tool_calls=[WEATHER, TIDE]),
    TEXT_AND_CALL: Message(content=ANSWER, tool_calls=[WEATHER]),
    REASONED_CALL: Message(reasoning=REASONING, tool_calls=[WEATHER]),
}
AT_END = r"\s*\Z"
_FILLER = "X0X"  # stands for the name, the key and the value in a rendered call, and is then cut out
_LONGEST_PLACEHOLDER = 40  # the most characters between two pieces of a prompt's example of a call
_TYPES: dict[type, dict[str, Any]] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    list: {"type": "array", "items": {"type": "string"}},
}

Differences = dict[str, tuple[Any, Any]]  # each part that does not parse back, as it was given and as it was read


def _tool(call: ToolCall) -> dict[str, Any]:
    arguments = json.loads(call.arguments)
    properties = {key: {**_TYPES[type(value)], "description": f"The {key}."} for key, value in arguments.items()}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"type": "function", "function": {"name": call.name, "description": "A tool.", "parameters": parameters}}


TOOLS = [_tool(call) for call in (WEATHER, TIDE, NOTE, _CLOCK)]


@dataclass(frozen=True)
class Probe:
    """A message as the template writes it. Unless it `continues` the generation prompt, it is a turn of history."""

    title: str
    message: Message
    kwargs: dict[str, Any]
    prompt: str
    output: str
    continues: bool
    ending: str = ""  # what the template writes after an answer

    def request(self, pair: Pair) -> RequestFormat:
        """The pair's format, under the request that this output answers."""
        unclosed = self._unclosed_opener(pair)
        prompt = self.prompt[: unclosed.start()] if unclosed else self.prompt
        request = request_format(Parser(pair, tools=TOOLS, prompt=prompt, chat_template_kwargs=self.kwargs))
        request = replace(request, format=request.format.canonical)
        if self.continues and not unclosed:
            return request
        return replace(request, switched=False)  # history spells out the blocks that the generation prompt would open

    def _unclosed_opener(self, pair: Pair) -> re.Match[str] | None:
        """Some templates open reasoning before any last turn, and leave its closer to the message's own text."""
        if self.message.reasoning or not self.output.lstrip().startswith(ANSWER):
            return None
        openers = (block.opener for block in pair.format(self.kwargs).canonical.thoughts)
        return next(filter(None, (search(opener, self.prompt, AT_END) for opener in openers)), None)

    def text(self, pair: Pair) -> str:
        """The output as the pair's model would write it: with its own ids, and nothing after its end token."""
        format, text = pair.format(self.kwargs), self.output
        id_form = format.notation.id_form
        if id_form.holds_name:
            for index, call in enumerate(self.message.tool_calls):
                text = text.replace(call.id, id_form.fresh(call.name, index))
        last_word = max(map(text.rfind, [*words(self.message), *(call.name for call in self.message.tool_calls)]))
        end = search(format.end, text[last_word:])
        return text[: last_word + end.end()] if end else text

    def read(self, pair: Pair) -> Message:
        """What the pair makes of the output. Where the template prints Python carelessly, that is mended first."""
        request, text = self.request(pair), self.text(pair)
        if request.format.calls and "PYTHON" in holes(request.format.calls):
            for call in self.message.tool_calls:
                text = _with_python_literals(text, call)
        return request.read(text)

    def differences(self, read: Message) -> Differences:
        """The parts in which the message that was `read` is not the one that the template was given."""
        given, got = _parts(self.message), _parts(read)
        return {key: (given[key], got[key]) for key in given if given[key] != got[key]}

    def without_end_token(self) -> Probe:
        """As a server sees it, which stops at that token. A grammar need not know it, then."""
        output, ending = self.output.rstrip(), self.ending.strip()
        end = ending if ending and output.endswith(ending) else last_marker(output)
        return replace(self, output=output.removesuffix(end))


def _with_python_literals(text: str, call: ToolCall) -> str:
    """`f(city=Oslo, days="14")` is what a template makes of values that it prints as text, and no model writes so."""
    arguments = json.loads(call.arguments)
    printed = (
        rf"{key}=[\"']?(?:{re.escape(str(value))}|{re.escape(json.dumps(value))})[\"']?"
        for key, value in arguments.items()
    )
    literals = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return re.sub(rf"{call.name}\({'(?:, ?)?'.join(printed)}\)", lambda _: f"{call.name}({literals})", text)


def _parts(message: Message) -> dict[str, Any]:
    calls = [(c.name, json.loads(c.arguments) if c.complete else c.arguments) for c in message.tool_calls]
    problems = [problem.code for problem in message.problems]
    return {"reasoning": message.reasoning, "content": message.content.strip(), "calls": calls, "problems": problems}


def words(message: Message) -> list[str]:
    """The texts and the keys, which a template that writes the whole message cannot leave out."""
    keys = (key for call in message.tool_calls for key in json.loads(call.arguments))
    return list(filter(None, (message.reasoning, message.content, *keys)))


def search(markup: Expr | None, text: str, then: str = "") -> re.Match[str] | None:
    """The first match of the markup that the pattern `then` follows."""
    return re.search(spell(markup).whole + then, text) if markup and may_occur(markup, text) else None


def may_occur(expr: Expr | None, text: str) -> bool:
    """Whether the text has the literals that the expression needs. That spares compiling most grammars."""
    if isinstance(expr, Text):
        return expr.text.strip() in text
    if isinstance(expr, Record):
        return any(f'"{key}"' in text for keys in expr.keys for key in keys)
    if isinstance(expr, Repeat):
        return expr.optional or may_occur(expr.items[0], text)
    return expr is not None and (any if isinstance(expr, Choice) else all)(may_occur(e, text) for e in expr.children)


def tail(prompt: str) -> str:
    """The end of what follows the user's message."""
    return prompt.rpartition(QUESTION)[2][-200:]


class ProbedStart(NamedTuple):
    """Whether a generation prompt leaves reasoning open (None: it has no marker), and what the grammar assumes."""

    kwargs: dict[str, Any]
    opens: bool | None
    assumed: bool


@dataclass(frozen=True)
class Observed:
    """All that a template has shown of its format."""

    probes: list[Probe]
    prompts: list[tuple[dict[str, Any], str]]  # the generation prompt under each setting, the default first
    instructions: list[str]  # the same, and also with no tools, since some templates teach one thing at a time
    # The closers by which the template takes reasoning out of earlier turns, with what then precedes the answer.
    dropped: dict[str, str]
    unwritten: dict[str, str]  # the title of each message that is not a probe, with the template's error, if any
    question_end: str  # what follows the user's message where no generation prompt is asked for
    earlier_lead: str  # what stands between that message and an answer that is not the last turn
    remarks: list[str]  # what had to be changed before the template would run

    def probe(self, title: str) -> Probe | None:
        return next((probe for probe in self.probes if probe.title == title), None)

    @property
    def default_prompt(self) -> str:
        """The generation prompt with no variable of ours."""
        return self.prompts[0][1]

    @property
    def prompt_ends(self) -> list[tuple[dict[str, Any], str]]:
        """Each setting of the variables, with what its generation prompt has after the user's message."""
        return [(kwargs, tail(prompt)) for kwargs, prompt in self.prompts]

    @property
    def calls_are_bare(self) -> bool:
        """Whether the template writes a call with no marker before it."""
        probe = self.probe(A_CALL)
        return probe is not None and is_bare(probe.output)

    def teaches(self, pair: Pair, *, with_marker: bool = False) -> bool:
        """Whether the prompt shows the model an example of the pair's calls, with placeholders."""
        call = ToolCall("", _FILLER, json.dumps({_FILLER: _FILLER}))
        try:
            example = Parser(pair).render(Message(tool_calls=[call]))
        except InvalidRequestError:  # the format has one fixed tool
            return False
        pieces = re.findall(r"[^\s\"{}:,]+", re.sub(rf"\w*{_FILLER}", " ", example))
        if all(map(is_punctuation, pieces)) or (with_marker and is_bare(example)):
            return False
        # The list of tools is no example, although it has a name and parameters too.
        not_a_tool = "".join(f"(?!{tool['function']['name']})" for tool in TOOLS)
        gaps = (rf"(?:{not_a_tool}(?!{re.escape(piece)}).){{0,{_LONGEST_PLACEHOLDER}}}" for piece in pieces[1:])
        pattern = "".join(itertools.chain(*zip(map(re.escape, pieces), [*gaps, ""], strict=True)))
        prompt = self.default_prompt
        return all(piece in prompt for piece in pieces) and bool(re.search(pattern, prompt, re.DOTALL))

    def starts(self, pair: Pair) -> Iterator[ProbedStart]:
        """For each generation prompt, where it starts the turn and where the pair would without being shown."""
        for kwargs, end in self.prompt_ends:
            blocks = pair.format(kwargs).canonical.thoughts
            opens = any(search(block.opener, end, AT_END) for block in blocks)
            marked = opens or any(search(block.closer, end, AT_END) for block in blocks)
            parser = Parser(pair, prompt=None if marked else end, chat_template_kwargs=kwargs)
            assumed = request_format(parser).start().thought is not None
            yield ProbedStart(kwargs, opens=opens if marked else None, assumed=assumed)

    def starts_after_prompts(self, pair: Pair) -> Iterator[tuple[dict[str, Any], str, TurnStart]]:
        """Each distinct end of a prompt: the first setting that gives it, its text, and the pair's start after it."""
        for end, kwargs in {end: kwargs for kwargs, end in reversed(self.prompt_ends)}.items():
            yield kwargs, end, request_format(Parser(pair, prompt=end, chat_template_kwargs=kwargs)).start()

    def prompts_with_content(self, pair: Pair) -> Iterator[tuple[dict[str, Any], str]]:
        """Each end of a prompt in which the pair reads content after its header: a marker that it does not know."""
        return ((kwargs, end) for kwargs, end, start in self.starts_after_prompts(pair) if start.has_content)


def is_bare(call: str) -> bool:
    """Whether the text of a call begins with its data: a record, a list, or the name."""
    return bool(re.match(rf"\s*\[?\s*(?:\{{|{WEATHER.name}|{_FILLER})", call))
