"""A bad grammar fails at load, with its file, its line, a caret and the mend."""

import pytest

from reasoning_parsers import Grammar, GrammarError, Parser, limits

CALL = 'call = "<c>" NAME ARGS "</c>"\n'
THOUGHT = 'thought = "<t>" REASONING "</t>"\n'

# (grammar with § where the caret points, the fault, the mend)
BAD = [
    # Syntax
    ('thought§: "<t>" REASONING "</t>"', "not grammar syntax", "Write `=` here"),
    ("thought = §<t> REASONING </t>", "not grammar syntax", "straight quotes"),
    ("thought = §“<t>” REASONING “</t>”", "not grammar syntax", "straight quotes"),
    ('thought = "<t>"\n  §REASONING "</t>"', "not grammar syntax", "`|` to go on"),
    ('§Thought = "<t>" REASONING "</t>"', "not grammar syntax", "lower case"),
    ("§// calls\n" + CALL, "not grammar syntax", "comment with #"),
    ('thought = "<t>" REASONING ("</t>"§', "not grammar syntax", "`)`"),
    ("use hermes §qwen3", "not grammar syntax", "`,`"),
    ('call = "<c>" {"function": §{"name": NAME}}', "not grammar syntax", "does not nest"),
    ('thought = "<t>" REASONING §"</t>\n', "does not end", "Close it"),
    ('end = "a§\\q"', "unknown escape \\q", "backslash as \\\\"),
    ('end = §"\\u0000"', "NUL or a surrogate", "the character itself"),
    ('end = §"\\ud83d"', "NUL or a surrogate", "the character itself"),
    (CALL + '%quote §"$x"', "nothing can be spliced", "dollar sign"),
    ('call = "<c>" §{"a": NAME, "a": ARGS}', "one key twice", "keys of its own"),
    # Names
    ('call = "<c>" NAME §args* "</c>"', "undefined rule `args`", "the hole ARGS"),
    ('call = "<c>" NAME §parm* "</c>"\nparam = "<k>" KEY ">" VALUE "</k>"', "undefined rule `parm`", "mean param"),
    ("end = §stop", "undefined rule `stop`", "Define it: stop ="),
    ('end = "<§$stop>"', "undefined rule `stop`", "dollar sign as \\$"),
    (THOUGHT + '§spare = "x"', "unused rule `spare`", "remove it"),
    ('§thoughts = "<t>" REASONING "</t>"', "unused rule `thoughts`", "Did you mean thought"),
    ('thought = "<t>" §REASON "</t>"', "unknown hole REASON", "Did you mean REASONING"),
    ('thought = "<t>" §XYZ "</t>"', "unknown hole XYZ", "The holes are ARGS"),
    ("use §hermez", "no grammar `hermez`", "Did you mean hermes"),
    ("use §zzz", "no grammar `zzz`", "Put zzz.grammar beside"),
    ('thought = "<t>" REASONING ("</t>" | §&end)', "cannot look ahead to `end`", "&calls"),
    ('end = a\na = "x" b\nb = "y" §a', "`a` contains itself", "Only an argument may nest"),
    ('call = "<c>" NAME arg* "</c>"\narg = §"<" KEY ">" arg "</>"', "`arg` contains itself", "(VALUE | arg*)"),
    ('n = NAME\ncall = §"<c $n>" ARGS', "only markup can be spliced", "outside the quotes"),
    # Settings
    (THOUGHT + "§%start inside", "unknown setting %start", "Did you mean %starts"),
    (THOUGHT + "§%zzz", "unknown setting %zzz", "The settings are"),
    (THOUGHT + "§%starts within", "%starts cannot take this", "`inside` or `outside`"),
    (THOUGHT + "§%interleaved true", "%interleaved cannot take this", "`yes` or `no`"),
    (CALL + '§%ids "call"', "%ids cannot take this", "{random:N}"),
    (CALL + '§%quote "a" "b"', "%quote cannot take this", "one quoted marker"),
    (CALL + "§%tolerate all", "%tolerate cannot take this", "nested_quotes"),
    (THOUGHT + "§%switch a if b", "cannot have a condition", "Remove the `if`"),
    ("%version §2\nsyntax @ of the future", "format version '2', and this release reads version 1", "Upgrade"),
    (CALL + '%version "§1.1"', "format version '1.1'", "Upgrade"),
    ("§%version\n" + CALL, "%version cannot take this", "the number 1"),
    # Blocks
    ('thought = §"<t>" "</t>"', "needs REASONING", '"<opener>" REASONING "<closer>"'),
    ('thought = §"<t>" REASONING? "</t>"', "outside any loop or option", "Write it as"),
    ('thought = §"<t>" REASONING', "a marker on each side", "Write it as"),
    ('thought = §"<t>"? REASONING "</t>"', "a marker on each side", "Write it as"),
    ('thought = "<t>" REASONING "</t>" §CONTENT', "only markers around one REASONING", "Write it as"),
    ('thought = "<t>" REASONING §"\\n\\n"', "no marker at all", "Whitespace alone is only layout"),
    ('thought = "<t>" REASONING §"</t>"?', "no marker at all", "required"),
    ('answer = "<a>" CONTENT (§"</a>" | "")', "no marker at all", "required"),
    ('thought = §WORD REASONING "</t>"', "begin with any word", "Begin it with a literal"),
    ('end = §"</s>"?', "`end` must be markers alone", "at least one of them required"),
    ('header = §"<h>" NAME', "`header` must be markers alone", "literals"),
    ('thought = "```" REASONING §"```"', "two meanings: it opens reasoning, and it closes", "of its own"),
    (THOUGHT + 'call = §"<t>" NAME ARGS', "two meanings: it opens reasoning, and it opens a call", "of its own"),
    # Loops
    ('end = "<e>" (§"a"?)+', "repeat with nothing in it", "not optional"),
    ('end = "<e>" §"\\n"*', "repeat with nothing in it", "not optional"),
    ('end = (§"a"+ "b")+ "c"', "holds another loop", "one loop"),
    ('end = "<e>" (§' + '"<a>"+ ' * 8 + '"<b>")', "in more than 10,000 ways", "fewer loops"),
    ('end = (§"<a>" | "<a>" "<a>" | "<a><a><a>" | "<a><a>")+ "<b>"', "in more than 10,000 ways", "same literal"),
    ('w = WORD\nend = §"<$w$w$w>"', "at most two holes", "outside the quotes"),
    (CALL + "calls = §call*", "no marker at all", "required"),
    (CALL + 'calls = "<s>" (§call | ",")+', "only markers in it", "between them"),
    # Calls
    ('call = "<c>" §ARGS "</c>"', "a call has no name", "Add NAME"),
    ('call = §"<c>" {"arguments": ARGS}', "a call has no name", "Add NAME"),
    ('call = §"<c>" ID "</c>"', "a call has no name", "%ids"),
    ('call = "<c>" NAME ("<k>" §KEY "</k>")* "</c>"', "this key has no value", "Follow it with VALUE"),
    ('call = "<c>" NAME "<v>" §VALUE "</v>"', "this value has no key", "Put KEY before it"),
    ('call = "<c>" NAME "<k>" KEY ">" (JSON | §STRING) "</c>"', "two holes are possible at one point", "different"),
    ('call = "<c>" NAME "\\n" §KEY ":" VALUE "</c>"', "nothing divides NAME from KEY", "only layout"),
    ('call = "<c>" §NAME', "nothing marks the end of the call", "End `call` with a literal"),
    ('call = "<c>" NAME §">" ("<k>" KEY ">" VALUE "</k>")*', "nothing marks the end of the call", "End `call`"),
    ('call = §NAME "(" ARGS ")"', "could begin with any word", "or with ^"),
    ('call = §WORD ":" NAME ARGS', "could begin with any word", "or with ^"),
    ('call = "<c>" NAME §^ ARGS', "^ can only begin the calls", "start of `calls`"),
    ('calls = §"<c>" NAME ARGS', "`calls` never uses `call`", "rule `call`"),
    (CALL + 'calls = "<s>" §ID ">" call', "ID stands outside `call`", "Move it into"),
    ('call = "<c>" NAME ":" §CONTENT "</c>"', "cannot stand in a call", "`thought` or `answer`"),
    ('call = "<c>" §{"name": NAME, "x": VALUE}', "a record holds NAME, ID and ARGS", "Remove the other holes"),
    ('call = "<c>" (§NAME ",")+ ARGS', "NAME cannot follow NAME", "one NAME"),
    ('call = "<c>" NAME ARGS §ARGS', "ARGS cannot follow ARGS", "one ARGS"),
    ('call = "<c>" NAME ARGS "<k>" §KEY ">" VALUE "</c>"', "KEY cannot follow ARGS", "or else keys"),
    ('call = "<c>" NAME "<k>" KEY ">" (§TYPE ",")+ "=" VALUE "</c>"', "TYPE cannot follow TYPE", "one TYPE"),
]


def refusal(text, path="mine.grammar"):
    with pytest.raises(GrammarError) as caught:
        Grammar(text, path)
    return str(caught.value)


@pytest.mark.parametrize(("marked", "fault", "mend"), BAD, ids=[fault for _, fault, _ in BAD])
def test_an_error_has_a_place_a_caret_and_a_mend(marked, fault, mend):
    marked = "# A comment.\n\n" + marked
    before = marked[: marked.index("§")].split("\n")
    line, column, text = len(before), len(before[-1]) + 1, marked.replace("§", "")
    head, shown, caret, advice = refusal(text).split("\n")
    assert head.startswith(f"mine.grammar:{line}:{column}: ")
    assert fault in head
    assert shown == "  " + text.split("\n")[line - 1]
    assert caret == " " * (column + 1) + "^"
    assert mend in advice


def test_a_use_cycle_is_shown_in_the_file_that_closes_it(tmp_path):
    (tmp_path / "a.grammar").write_text("use b\n")
    (tmp_path / "b.grammar").write_text("\nuse a\n")
    head, shown, caret, mend = refusal("use b\n", tmp_path / "a.grammar").split("\n")
    assert head == f"{tmp_path / 'b.grammar'}:2:5: `use` goes in a cycle: a -> b -> a"
    assert (shown, caret) == ("  use a", "      ^")
    assert "a file of its own" in mend


def test_a_fault_in_a_used_file_names_that_file(tmp_path):
    (tmp_path / "base.grammar").write_text('\ncall = "<c>" ARGS "</c>"\n')
    assert refusal("use base", tmp_path / "mine.grammar").startswith(f"{tmp_path / 'base.grammar'}:2:14: ")


def test_a_fault_under_a_condition_is_found_at_load():
    assert refusal(CALL + 'call = "<c>" ARGS if short').startswith("mine.grammar:2:14: a call has no name")


def test_control_characters_do_not_reach_the_terminal():
    assert "\x1b" not in refusal('end = "\x1b[2J" @')


@pytest.mark.parametrize("line", ["", "%version 1\n", "%version 1  # for ever\n", '%version "1"\n', "# %version 2\n"])
def test_a_file_is_version_1_unless_it_says_otherwise(line):
    assert Parser(Grammar(line + THOUGHT)).parse("<t>a</t>b").reasoning == "a"


def test_a_newer_version_is_refused_in_a_used_file(tmp_path):
    (tmp_path / "base.grammar").write_text("%version 2\n")
    assert "base.grammar:1:10: the file is in format version '2'" in refusal("use base", tmp_path / "mine.grammar")


def numbered(form, count, between=" "):
    return between.join(form.format(n=n, next=n + 1) for n in range(count))


PAST_A_LIMIT = {
    "a huge file": ("# padding\n" * 1_000_000, f"longer than {limits.GRAMMAR_CHARACTERS} characters"),
    "deep groups": ("end = " + '("a" ' * 3000 + ")" * 3000, f"more than {limits.GRAMMAR_NESTING} deep"),
    "deep options": ("end = " + "(" * 3000 + '"a"' + ")?" * 3000, f"more than {limits.GRAMMAR_NESTING} deep"),
    "a chain of rules": ("end = r0\n" + numbered("r{n} = r{next}\n", 1000) + 'r1000 = "a"', "levels"),
    "a rule explosion": (
        "end = r0\n" + numbered("r{n} = r{next} r{next}\n", 18) + 'r18 = "a"',
        f"over {limits.GRAMMAR_ITEMS} items",
    ),
    "a splice explosion": (
        "end = r0\n" + numbered('r{n} = "$r{next}$r{next}"\n', 12) + 'r12 = "a"',
        f"longer than {limits.LITERAL_LENGTH} characters",
    ),
    "a long literal": (f'end = "{"a" * (limits.LITERAL_LENGTH + 1)}"', "this literal is longer"),
    "a long key": ('call = "<c>" {"' + "k" * 2000 + '": NAME}', "the keys of this record are longer"),
    "options in a call": ('call = "<c>" NAME ' + numbered('"<{n}>"?', 400) + " ARGS", "ways to write this"),
    "options in a marker": ('end = "<e>" ' + '"a"? ' * 40 + '"b"', "ways to write this"),
    "a wide loop": (
        'call = "<c>" NAME (' + numbered('"<{n}>" KEY "=" VALUE ";"', 100, " | ") + ')* "</c>"',
        "ways to write this",
    ),
    "a long row": ('call = "<c>" ' + numbered('"<{n}>"', 300) + " NAME ARGS", "items in a row"),
    "many states": (
        'call = "<c>" (' + numbered('"<{n}>"', limits.GRAMMAR_STATES - 1, "|") + ") NAME ARGS",
        f"more than {limits.GRAMMAR_STATES} states",
    ),
    "many conditions": (
        numbered('end = "<e>" if key{n}\n', limits.GRAMMAR_CONDITIONS + 1),
        f"more than {limits.GRAMMAR_CONDITIONS} conditions",
    ),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
@pytest.mark.slow
def test_a_grammar_past_a_limit_is_refused_in_a_short_message(name):
    text, fault = PAST_A_LIMIT[name]
    message = refusal(text)
    assert fault in message
    assert len(message) < 600


def test_too_many_files_are_refused(tmp_path):
    for n in range(limits.GRAMMAR_FILES + 1):
        (tmp_path / f"g{n}.grammar").write_text(f"use g{n + 1}\n")
    assert f"more than {limits.GRAMMAR_FILES} files" in refusal("use g0", tmp_path / "mine.grammar")


LONGEST = "x" * limits.LITERAL_LENGTH


@pytest.mark.parametrize(
    ("opener", "written"),
    [
        (f'"{LONGEST}"', LONGEST),
        ("(" * 3000 + '"<c>"' + ")" * 3000, "<c>"),
        (numbered('"<{n}>"', 46), numbered("<{n}>", 46)),
        ('"<c>" ' + numbered('"<{n}>"?', 6), "<c><2><5>"),
    ],
    ids=["the longest literal", "idle parentheses", "the longest row", "options"],
)
def test_a_grammar_within_the_limits_parses(opener, written):
    (call,) = Parser(Grammar(f"call = {opener} NAME ARGS")).parse(written + 'f{"a": 1}').tool_calls
    assert (call.name, call.arguments) == ("f", '{"a": 1}')
