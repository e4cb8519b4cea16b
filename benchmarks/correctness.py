"""Gives the same outputs to the tool parsers of vLLM, SGLang and this library, and counts the calls that come out.

The outputs are turns from slips.py, well formed and with each of their slips. A turn of a family is used only where
all three read it right, whole and with no slip, so that no parser is blamed for a format that it does not claim.

All three are judged as a client would judge them: a call can be run if its arguments parse as a JSON object.

    recovered  the calls that can be run are just those that the model meant
    wrong      a call that can be run is not one that the model meant
    lost       neither: a call is missing or cannot be run, or the parser raised an exception or never returned

A stream has one token a delta. The vocabulary is SmolLM3's, with every family's markers added as whole tokens.
"""

import argparse
import functools
import json
import signal
import sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import peers
import slips
from tokenizers.decoders import DecodeStream

from reasoning_parsers import Message, ParserManager, ToolCall

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from toy_tokenizers import marker_texts


class Ours(peers.Product):
    """Gets the token ids for a whole text too, as vLLM's parsers do, so that both modes have the same input."""

    def parse(self, text, ids):
        message = self.parser().parse(text, ids)
        return peers.Result(calls=[peers.Call(call.name, call.arguments) for call in message.tool_calls])


DRIVERS = {"vLLM": peers.Vllm, "SGLang": peers.Sglang, "reasoning-parsers": Ours}
EXAMPLE = Path(__file__).parent.parent / "examples" / "drafted-call.txt"
MODES = ("whole", "streamed")
# Between them these have every kind of value.
TURNS = ("plain", "scalars", "code", "nested")
# Seconds of CPU time. A parser's first, well-formed turn may have to wait for imports.
FIRST_TURN_LIMIT, SLIP_LIMIT = 60, 2


class NeverReturns(BaseException):
    """Not an Exception, which the peers catch."""


def give_up(signal_number, frame):
    raise NeverReturns


def runnable(result, tools):
    """The calls that a client could run. Empty arguments will do for a tool that has no parameters."""
    takes_nothing = {t["function"]["name"] for t in tools if not t["function"]["parameters"]["properties"]}
    calls = []
    for call in result.calls:
        try:
            arguments = json.loads(call.arguments or ("{}" if call.name in takes_nothing else ""))
        except ValueError:
            continue
        if call.name and isinstance(arguments, dict):
            calls.append((call.name, arguments))
    return calls


def outcome(calls, meant):
    if calls == meant:
        return "recovered"
    return "wrong" if any(calls.count(call) > meant.count(call) for call in calls) else "lost"


def read(driver, tokenizer, text, tools, seconds=FIRST_TURN_LIMIT):
    """The calls that can be run, for each of MODES."""
    ids = tokenizer.encode(text, add_special_tokens=False)
    decoder = DecodeStream(skip_special_tokens=False)
    deltas = [(decoder.step(tokenizer.backend_tokenizer, token) or "", [token]) for token in ids]
    deltas.append(("", []))  # the end token, whose text a server leaves out
    calls = {}
    for mode in MODES:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            result = driver.parse(text, ids) if mode == "whole" else driver.join(driver.stream(deltas))
        except Exception:
            result = peers.Result()
        except NeverReturns:
            print(f"{driver.name} was stopped after {seconds} seconds, {mode}: {text!r}", file=sys.stderr)
            result = peers.Result()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        calls[mode] = runnable(result, tools)
    return calls


def driver_that_reads(cls, grammar, tokenizer, text, meant):
    """A driver for the first of the family's names under which the parser reads the well-formed text, or None."""
    tools = slips.tools_for(meant)
    known = grammar.tool_names if cls is Ours else cls.parsers()[1]
    spelled = {name.replace("-", "_"): name for name in known}
    for name in grammar.tool_names:
        if their_name := spelled.get(name.replace("-", "_")):
            try:
                driver = cls(tokenizer, peers.Request(None, their_name, tools))
            except Exception:  # it needs a package, or the model's own tokenizer
                continue
            if read(driver, tokenizer, text, tools)["whole"] == meant:
                return driver
    return None


def compare(family, grammar, meant, tokenizer):
    """Counts by (parser, what), for one turn of one family. They are empty where a parser cannot read the turn."""
    tools, count = slips.tools_for(meant), Counter()
    parser = ParserManager.get_parser(None, family)(tools=tools)
    calls = [ToolCall(f"call_{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(meant)]
    message = Message(tool_calls=calls)
    text = parser.render(message)
    drivers = {name: driver_that_reads(cls, grammar, tokenizer, text, meant) for name, cls in DRIVERS.items()}
    if unable := [name for name, driver in drivers.items() if not driver]:
        print(f"{family}: a turn is left out, which {' and '.join(unable)} cannot read", file=sys.stderr)
        return count
    slipped = [slip.text for slip in slips.plausible_slips(parser, message)]
    for name, driver in drivers.items():
        count[name, "turns"] += 1
        count[name, "turn differs"] += read(driver, tokenizer, text, tools)["streamed"] != meant
        for output in slipped:
            found = read(driver, tokenizer, output, tools, SLIP_LIMIT)
            count[name, "slips"] += 1
            count[name, "slip differs"] += found["whole"] != found["streamed"]
            count.update((name, f"{outcome(found[mode], meant)} {mode}") for mode in MODES)
    return count


def table(count):
    def row(title, what, total):
        shares = (f"{count[name, what]:,} ({count[name, what] / count[name, total]:.1%})" for name in DRIVERS)
        return f"| {title} | {' | '.join(shares)} |"

    turns, slipped = (f"{count['vLLM', total]:,}" for total in ("turns", "slips"))
    return [
        f"| | vLLM {version('vllm')} | SGLang {version('sglang')} | reasoning-parsers |",
        "| --- | --: | --: | --: |",
        f"| **{turns} well-formed turns** | | | |",
        row("The stream gives other calls than the whole text", "turn differs", "turns"),
        f"| **{slipped} turns with one slip** | | | |",
        row("The stream gives other calls than the whole text", "slip differs", "slips"),
        *(row(f"All calls are recovered, {mode}", f"recovered {mode}", "slips") for mode in MODES),
        *(row(f"A wrong call reaches the client, {mode}", f"wrong {mode}", "slips") for mode in MODES),
    ]


def show_the_example(tokenizer):
    tools = slips.tools_for([("run", {"cmd": "ls"})])
    request = peers.Request("qwen3", "hermes", tools, prompt="<|im_start|>assistant\n")
    for name, cls in DRIVERS.items():
        print(f"{EXAMPLE.name}, {name}: {read(cls(tokenizer, request), tokenizer, EXAMPLE.read_text('utf-8'), tools)}")


def main():
    families = slips.families()
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("--families", nargs="+", choices=families, default=families, metavar="NAME")
    cli.add_argument("--turns", nargs="+", choices=slips.TURNS, default=TURNS, help="the sets of calls")
    args = cli.parse_args()
    signal.signal(signal.SIGVTALRM, give_up)
    tokenizer = peers.load_tokenizer()
    tokenizer.add_tokens(sorted({marker for grammar in families.values() for marker in marker_texts(grammar)}))
    tokenizer.get_vocab = functools.cache(tokenizer.get_vocab)  # some peers ask for it in every request
    show_the_example(tokenizer)
    total, compared = Counter(), []
    for family in args.families:
        count = sum((compare(family, families[family], slips.TURNS[turn], tokenizer) for turn in args.turns), Counter())
        if count:
            total += count
            compared.append(family)
            print(family, *(f"\n  {name}, {what}: {n}" for (name, what), n in sorted(count.items())), file=sys.stderr)
    if not compared:
        cli.error("the three parsers have none of these families in common")
    print(f"\n{len(compared)} families: {', '.join(compared)}\n", *table(total), sep="\n")


if __name__ == "__main__":
    main()
