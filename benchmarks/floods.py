"""The cost of a character on floods, at one size and at ten times that, for every shape of grammar.

Each flood is parsed whole and streamed, under a 2 GB cap on memory. It fails where the cost grows 2 times or more.
"""

import argparse
import re
import resource
import sys
import time

from reasoning_parsers import Parser

TOOLS = [{"name": "f", "parameters": {"type": "object", "properties": {"s": {"type": "string"}, "v": {}}}}]
HERMES = '<tool_call>{"name": "f", "arguments": '
TAGS = "<tool_call>\n<function=f>\n"
NS = "]<]minimax[>["
TREE = f'{NS}<tool_call>{NS}<invoke name="f">{NS}<v>'
FINAL = "<|start|>assistant<|channel|>final<|message|>"
CALL = HERMES + "{}}</tool_call>"
EXAMPLE = TAGS + "<parameter=s>x</parameter></function></tool_call>"

# (parser, title): what comes first, what repeats, what comes last
FLOODS = {
    ("qwen3", "whitespace in reasoning"): ("<think>x", " \n", "x"),
    ("qwen3", "whitespace first"): ("", " \n", "x"),
    ("qwen3", "<"): ("<think>", "<", "x"),
    ("qwen3", "reasoning openers"): ("", "<think>", "x"),
    ("qwen3", "stray closers"): ("x", "</think>", "x"),
    ("qwen3", "end tokens"): ("x", "<|im_end|>\n", ""),
    ("qwen3", "call openers"): ("<think>", "<tool_call>", "x"),
    ("qwen3", "drafts"): ("<think>x", CALL + " no ", "</think>x"),
    ("qwen3", "calls that prove drafts"): ("<think>x", CALL, " no"),
    ("qwen3", "unfinished drafts"): ("<think>x", HERMES + '{"s": "x ', "</think>x"),
    ("qwen3", "drafts with no name"): ("<think>x", '<tool_call>{"a": "', "</think>x"),
    ("qwen3", "a long draft"): ("<think>x" + HERMES + '{"s": "', "a ", '"}}</tool_call> no'),
    ("qwen3", "whitespace after a draft"): ("<think>x" + CALL, " \n", "no"),
    ("qwen3", "mentions"): ("<think>x", "<tool_call> tags ", "</think>x"),
    ("qwen3", "quoted closers"): ("<think>x", "`</think>` ", "</think>x"),
    ("qwen3", "closers after backticks"): ("x", "`</think> ", "x"),
    ("qwen3_5", "drafts nested in a value"): ("x" + TAGS + "<parameter=s>", EXAMPLE, "</think>x"),
    ("qwen3_5", "unfinished drafts"): ("x", TAGS + "<parameter=s>x ", "</think>x"),
    ("hermes", "backticks"): ("x", "`", CALL + "x"),
    ("hermes", "spans"): ("x", "`a` ``b ", CALL + "x"),
    ("hermes", "indentation"): ("`\n", " >", CALL + "x"),
    ("hermes", "fences"): ("", "```\n~~~\n", CALL + "x"),
    ("hermes", "examples in fences"): ("", f"```\n{CALL}\n```\n", "x"),
    ("hermes", "examples in one fence"): ("```\n", CALL + "x\n", "```"),
    ("hermes", "unfinished examples"): ("", "`" + HERMES + '{"s": "x` ', "x"),
    ("hermes", "mentions in code"): ("", "`<tool_call>` ", "x"),
    ("hermes", "markers with no text between"): ("x", "</tool_call> ", "f"),
    ("hermes", "whitespace before a record"): ("", " \n", '<a> {"name": "f"}'),
    ("hermes", "closers after a call"): (CALL, "</tool_call>", "x"),
    ("hermes", "whitespace after an opener"): ("<tool_call>", " \n", '{"name": "f"}'),
    ("hermes", "an endless name"): ('<tool_call>{"name": "', "a", '"}'),
    ("hermes", "an endless key"): (HERMES + '{"', "a", '": 1}}'),
    ("hermes", "an endless number"): (HERMES + '{"v": ', "1", "}}"),
    ("hermes", "backslashes"): (HERMES + '{"s": "', "\\\\", '"}}'),
    ("hermes", "backslashes, wrapped"): (HERMES + '"{\\"s\\": \\"', "\\\\\\\\", '\\"}"}'),
    ("hermes", "deep ["): (HERMES + '{"v": ', "[", ""),
    ("hermes", "deep {"): (HERMES, '{"v":', ""),
    ("hermes", "calls"): ("", HERMES + "{}}</tool_call>", ""),
    ("hermes", "problems"): ("", '<tool_call>{"name": "g", "arguments": {x}}</tool_call>', ""),
    ("hermes", "records with no name"): ("", '<tool_call>{"a": "', ""),
    ("hermes", "unknown keys"): ("<tool_call>{", '"a": 1, ', '"name": "f"}'),
    ("qwen3_coder", "whitespace in a value"): (TAGS + "<parameter=s>", " \n", "x"),
    ("qwen3_coder", "whitespace after a closer"): (TAGS + "<parameter=s>x</parameter>", " \n", "x"),
    ("qwen3_coder", "< in a value"): (TAGS + "<parameter=s>", "<", "x"),
    ("qwen3_coder", "closers in a value"): (TAGS + "<parameter=s>", "</parameter>\n", "x"),
    ("qwen3_coder", "call closers in a value"): (TAGS + "<parameter=s>", "x</function>\n</tool_call>", "x"),
    ("qwen3_coder", "whitespace after those"): (TAGS + "<parameter=s>x</function>", " \n", "</tool_call>x"),
    ("qwen3_coder", "an endless key"): (TAGS + "<parameter=", "a", ">"),
    ("qwen3_coder", "an endless number"): (TAGS + "<parameter=v>", "1", "</parameter></function>"),
    ("qwen3_coder", "deep ["): (TAGS + "<parameter=v>", "[", "</parameter></function>"),
    ("qwen3_coder", "parameters"): (TAGS, "<parameter=v>1</parameter>", "</function>"),
    ("qwen3_coder", "closers after an answer"): ("x", "</function>\n", ""),
    ("qwen3_coder", "closers after a call"): (EXAMPLE, "</parameter></function>", ""),
    ("qwen3_coder", "repeated closers of a value"): (TAGS + "<parameter=s>x", "</parameter>", "</function>"),
    ("qwen3_coder", "examples in a value"): (TAGS + "<parameter=s>", EXAMPLE, "</parameter></function>"),
    ("qwen3_coder", "unclosed examples in a value"): (TAGS + "<parameter=s>", TAGS + "<parameter=s>x", EXAMPLE),
    ("qwen3_coder", "unfinished examples"): ("", f"```\n{TAGS}<parameter=s>x\n```\n", "x"),
    ("glm47", "an endless name"): ("</think><tool_call>", "a", "</tool_call>"),
    ("kimi_k2", "calls in a section"): (
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>f:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
        "",
    ),
    ("minicpm5", "entities"): ('<function name="f"><param name="s">', "&amp;&", "</param></function>"),
    ("minimax_m3", "deep elements"): (TREE, f"{NS}<a>", ""),
    ("minimax_m3", "list items"): (TREE, f"{NS}<item>1{NS}</item>", f"{NS}</v>{NS}</invoke>"),
    ("pythonic", "backslashes"): ("[f(s='", "\\\\", "')]"),
    ("pythonic", "an endless number"): ("[f(v=", "1", ")]"),
    ("pythonic", "deep ["): ("[f(v=", "[", ""),
    ("pythonic", "calls"): ("[", "f(), ", "f()]"),
    ("lfm2", "nested quotes"): ("<|tool_call_start|>[f(s='", "', a", "')]"),
    ("gemma4", "deep {"): ("<|tool_call>call:f", "{v:", ""),
    ("gemma4", "half quotes"): ('<|tool_call>call:f{s:<|"|>', '<|"', '<|"|>}'),
    ("llama3_json", "a bare object"): ("{", '"a": [1], ', '"b": 1}'),
    ("gpt-oss", "empty messages"): (FINAL + "x<|end|>", FINAL + " <|end|>", ""),
    ("gpt-oss", "headers"): ("", "<|start|>assistant<|channel|>", ""),
    ("gpt-oss", "whitespace between messages"): (FINAL + "x<|end|>", " \n", FINAL + "x"),
    ("minicpmv", "spelled newlines"): ("x", "\\n`", "x"),
}


def nanoseconds_a_character(name, text, step):
    best, until = float("inf"), time.process_time() + 0.02
    while best == float("inf") or time.process_time() < until:
        parser, start = Parser(name, tools=TOOLS), time.process_time()
        if step:
            for _ in parser.stream(text[n : n + step] for n in range(0, len(text), step)):
                pass
        message = parser.message if step else parser.parse(text)
        best = min(best, time.process_time() - start)
        assert message.spans[-1].end == len(text)
    return best / len(text) * 1e9


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--size", type=int, default=10_000, help="the smaller size, in characters")
    options.add_argument("--step", type=int, default=4, help="characters a delta")
    options.add_argument("-k", default="", help="a pattern for the floods to run")
    args = options.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    worst = count = 0
    for (name, title), (first, unit, last) in FLOODS.items():
        if not re.search(args.k, f"{name} {title}"):
            continue
        cells = []
        count += 1
        for step in (0, args.step):
            nanoseconds_a_character(name, first + unit * 20 + last, step)  # compiles the states
            sizes = (args.size // len(unit), 10 * args.size // len(unit))
            small = large = float("inf")
            for _ in range(3):  # on a shared machine, one reading can be slow by half
                costs = [nanoseconds_a_character(name, first + unit * n + last, step) for n in sizes]
                small, large = min(small, costs[0]), min(large, costs[1])
                if large < 1.4 * small:
                    break
            worst = max(worst, large / small)
            cells.append(f"{'streamed' if step else 'whole'} {large:7.0f} ns x{large / small:.1f}")
        print(f"{name + ': ' + title:42}", *cells, sep="  ", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"The worst growth of {count} floods is {worst:.2f}, and the process peaks at {peak} MB.")
    return worst >= 2


if __name__ == "__main__":
    sys.exit(main())
