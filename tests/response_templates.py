"""Response templates for each kind of field, each with an output and the message that it stands for."""

ANCHOR = "<|bot|>"
THINKING = {"open": "<plan>", "close": "</plan>"}
CONTENT = {"close": ["<|done|>", "<|eos|>"]}
NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
EACH = {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}}
RECORDS = {"open": "<run>", "close": "</run>", "content": "json", "transform": {"function": "{content}"}}
JSON = {"open_pattern": r"<run (?P<name>\w+)>", "close": "</run>", "content": "json", "transform": NAMED}
TAG = r"<arg (?P<key>\w+)>(?P<value>.*?)</arg>"
PROPERTIES = {"n": {"type": "integer"}, "s": {"type": "string"}}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": PROPERTIES}}}
    for name in ("f", "g", "g.h")
]
F = ("f", {"n": 1})


def template(**fields):
    fields = {"thinking": THINKING, "content": CONTENT, **fields}
    return {"start_anchor": ANCHOR, "fields": {name: field for name, field in fields.items() if field is not None}}


def calls(field, **changes):
    return template(tool_calls={**field, "repeats": True, **changes})


def tagged(pattern=TAG, **options):
    return calls(JSON, content="xml-inline", content_args={"tag_pattern": pattern, **options})


def only(*made):
    return "", "", list(made)


# title: (template, what the prompt has after the anchor, output, (reasoning, content, calls))
CASES = {
    "literals": (template(), "", "<plan> hm </plan>\nok<|eos|>", ("hm", "ok", [])),
    "a prefilled opener": (template(), "<plan>\n", "hm</plan>ok", ("hm", "ok", [])),
    "a prefilled block": (template(), "<plan></plan>", "ok", ("", "ok", [])),
    "lists": (
        template(thinking={"open": ["<a>", "<a>>"], "close": ["</a>", "</b>"]}),
        "",
        "<a>>hm</b>ok",
        ("hm", "ok", []),
    ),
    "literals are data": (
        template(thinking={"open": '$end\\"#.*', "close": "\x07\u2028'\n%unsplit😀"}),
        "",
        "$end\\\"#.*hm\x07\u2028'\n%unsplit😀ok",
        ("hm", "ok", []),
    ),
    "patterns": (
        template(thinking={"open_pattern": r"\s*<(?:plan|[Ii]dea)(?: \d+)?>\n?", "close_pattern": r"</\w+>\s*|$"}),
        "",
        "<Idea 12>\nhm</idea> ok",
        ("hm", "ok", []),
    ),
    "a closer that begins a line": (
        template(thinking={"open": "Plan:", "close": "\nAnswer:"}),
        "",
        "Plan: no Answer: yet\nAnswer: ok",
        ("no Answer: yet", "ok", []),
    ),
    "an anchor that takes in the opener": (
        {
            **template(thinking={"open_pattern": r"(?=[\s\S]*?</plan>)", "close": "</plan>"}),
            "start_anchor": [ANCHOR + "<plan>", ANCHOR + "</plan>"],
        },
        "<plan>",
        "hm</plan>ok",
        ("hm", "ok", []),
    ),
    "repeats and join": (
        template(thinking={**THINKING, "repeats": True, "join": ""}, content={"repeats": True, "join": ""}),
        "",
        "<plan>a</plan>b<plan>c</plan>d",
        ("ac", "bd", []),
    ),
    "messages": (
        template(
            thinking={**THINKING, "repeats": True, "join": "\n"},
            content={"open": "<say>", "close": "</say>"},
            tool_calls={**JSON, "repeats": True},
        ),
        "",
        '<plan>a</plan><|bot|><plan>b</plan><|bot|><say>ok</say><|bot|><run f>{"n": 1}</run>',
        ("a\nb", "ok", [F]),
    ),
    "a record": (
        calls(RECORDS),
        "",
        '<plan>hm</plan>ok<run>{"arguments": {"n": 1}, "name": "f"}</run><run>{"name": "g", "arguments": {}}</run>',
        ("hm", "ok", [F, ("g", {})]),
    ),
    "a call inside reasoning": (
        calls(JSON),
        "",
        "<plan>try <run f>{}</run></plan>ok",
        ("try <run f>{}</run>", "ok", []),
    ),
    "a record with other keys": (
        calls(RECORDS, transform={"function": {"name": "{content.tool}", "arguments": "{content.input}"}}),
        "",
        '<run>{"tool": "f", "why": [1], "input": {"n": 1}}</run>',
        only(F),
    ),
    "a name in the opener": (calls(JSON), "", '<run f>{"n": 1}</run>', only(F)),
    "a group that is not used": (
        calls(JSON, open_pattern=r"<run>fn\.(?P<name>[^:]+):(?P<index>\d+)<args>"),
        "",
        '<run>fn.f:0<args>{"n": 1}</run>',
        only(F),
    ),
    "a list": (
        calls(RECORDS, transform=EACH, transform_each=True, repeats=False),
        "",
        '<run>[{"name": "f", "arguments": {"n": 1}}, {"name": "g", "arguments": {}}]</run>',
        only(F, ("g", {})),
    ),
    "no closer": (
        template(tool_calls={"open": "[RUN]", "content": "json", "transform": EACH, "transform_each": True}),
        "",
        '[RUN][{"name": "f", "arguments": {"n": 1}}]',
        only(F),
    ),
    "unquoted keys": (
        calls(JSON, content_args={"unquoted_keys": True, "string_delims": [["<q>", "<q>"]]}),
        "",
        '<run f>{n:1,s:<q>a, b:"c"<q>,l:[true,{k:null}]}</run>',
        only(("f", {"n": 1, "s": 'a, b:"c"', "l": [True, {"k": None}]})),
    ),
    "Python calls": (
        calls(RECORDS, content="python-call-list", transform=EACH, transform_each=True, repeats=False),
        "",
        "<run>[f(n=1, s='a)'), g.h()]</run>",
        only(("f", {"n": 1, "s": "a)"}), ("g.h", {})),
    ),
    "tags": (tagged(), "", "<run f><arg n>1</arg>\n<arg s>\n2 </arg></run>", only(("f", {"n": 1, "s": "\n2 "}))),
    "padded tags": (
        tagged(r"<arg (?P<key>[^>]+)>\s*(?P<value>.*?)\s*</arg>"),
        "",
        "<run f><arg s>\na\nb\n</arg></run>",
        only(("f", {"s": "a\nb"})),
    ),
    "tags of JSON": (
        tagged(value_parser={"name": "json", "args": {"allow_non_json": True}}),
        "",
        '<run f><arg s>"a"</arg><arg l>[1]</arg><arg t>plain</arg></run>',
        only(("f", {"s": "a", "l": [1], "t": "plain"})),
    ),
    "tags that say their type": (
        tagged(
            r'<arg (?P<key>\w+) raw="(?P<raw>yes|no)">(?P<value>.*?)</arg>',
            value_parser_by={"group": "raw", "parsers": {"no": {"name": "json"}}},
        ),
        "",
        '<run f><arg x raw="yes">1</arg><arg y raw="no">2</arg></run>',
        only(("f", {"x": "1", "y": 2})),
    ),
    "tags that say any type": (
        tagged(
            r"<arg (?P<key>\w+):(?P<type>\w+)>(?P<value>.*?)</arg>",
            value_parser={"name": "json"},
            value_parser_by={"group": "type", "parsers": {"str": {"name": "text"}}},
        ),
        "",
        "<run f><arg x:str>1</arg><arg y:strange>2</arg></run>",
        only(("f", {"x": "1", "y": 2})),
    ),
    "a tag that the template never closes": (
        calls(tagged()["fields"]["tool_calls"], open_pattern=r"<run>\s*<fn=(?P<name>[^>]+)>"),
        "",
        "<run>\n<fn=f><arg n>1</arg></fn>\n</run>",
        only(F),
    ),
}
