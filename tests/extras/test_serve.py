"""What `serve` makes of requests and outputs, over a scripted llama.cpp."""

import json

import openai
import pytest
from serve_kit import AS_CITY, CITY, HEADER, Cut, ScriptedUpstream, ask, call, in_thread, tool

from reasoning_parsers import Grammar, InvalidRequestError, Message, Parser, ParserManager, ToolCall
from reasoning_parsers.selection import find
from reasoning_parsers.serve.markup import bridge_to_answer, bridge_to_call

WEATHER = [tool("weather")]
THOUGHT = "<think>\nLet me see.\n</think>\n\n"
OSLO = '{"city": "Oslo"}'
OPENING = '<tool_call>\n{"name": "weather", "arguments": '
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def upstream():
    with ScriptedUpstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(upstream):
    with in_thread(upstream.url) as server:
        yield server


@both_ways
def test_reasoning_an_answer_and_their_usage(upstream, server, stream):
    upstream.play(THOUGHT + "Hello.")
    turn = ask(server, stream)
    assert (turn.reasoning, turn.content, turn.finish, turn.problems) == ("Let me see.", "Hello.", "stop", [])
    details = {"reasoning_tokens": 6}
    assert turn.usage == {"prompt_tokens": 7, "completion_tokens": 14, "total_tokens": 21} | {
        "completion_tokens_details": details
    }
    assert {"<think>", "</tool_call>"} <= set(upstream.bodies()[0]["preserved_tokens"])


def test_the_model_is_listed(server):
    assert [model.id for model in server.client.models.list()] == ["tiny.gguf"]


def test_options_reach_the_engine(upstream, server):
    upstream.play("Hello.")
    options = {"temperature": 0, "top_k": 3, "seed": 1, "logit_bias": {"5": -100}}
    variables = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "low"}
    ask(server, **options, **variables, repetition_penalty=1.5, max_completion_tokens=9, stop="END", top_p=None, n=1)
    (body,) = upstream.bodies()
    assert body.items() >= (options | {"repeat_penalty": 1.5, "n_predict": 9}).items()
    assert body["stop"][:2] == ["END", "<|im_end|>"] and "top_p" not in body
    sent = upstream.bodies("/apply-template")[0]["chat_template_kwargs"]
    assert sent == {"enable_thinking": False, "reasoning_effort": "low"}


def test_history_is_rewritten_as_templates_want_it(upstream, server):
    upstream.play("Hello.")
    calls = [
        {"id": str(n), "function": {"name": "f", "arguments": given}}
        for n, given in enumerate(['{"ci', OSLO, {}, "", "{"])
    ]
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": calls, "refusal": None},
        {"role": "tool", "tool_call_id": "0", "content": "Sun."},
    ]
    ask(server, messages=messages)
    system, assistant, result = upstream.bodies("/apply-template")[0]["messages"]
    assert (system, result) == ({"role": "system", "content": "a\nb"}, messages[2])
    assert (assistant["content"], assistant["reasoning"], assistant["reasoning_content"]) == ("", "Hm.", "Hm.")
    assert [call["function"]["arguments"] for call in assistant["tool_calls"]] == ["{}", OSLO, "{}", "{}"]


@pytest.mark.parametrize(("result", "kept"), [({"role": "user"}, 0), ({"role": "tool"}, 1)])
def test_an_incomplete_call_stays_in_the_history_only_for_its_result(upstream, server, result, kept):
    upstream.play("Hello.")
    cut = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": '{"ci'}}]}
    ask(server, messages=[cut, result, {"role": "assistant"}, {"role": "tool", "tool_call_id": "a"}])
    assert len(upstream.bodies("/apply-template")[0]["messages"][0].get("tool_calls", [])) == kept


def test_the_effort_sets_the_switch_of_a_template_that_has_no_effort(upstream, monkeypatch):
    monkeypatch.setattr(upstream, "template", "{{ enable_thinking }}")
    with in_thread(upstream.url) as server:
        upstream.play("a", "b", "c")
        ask(server, reasoning_effort="none")
        ask(server, reasoning_effort="low")
        ask(server, reasoning_effort="low", chat_template_kwargs={"enable_thinking": False})
    sent = [body["chat_template_kwargs"] for body in upstream.bodies("/apply-template")]
    assert sent == [{"enable_thinking": is_on} for is_on in (False, True, False)]


def test_an_effort_that_can_have_no_effect_is_refused(upstream, monkeypatch):
    monkeypatch.setattr(upstream, "template", "{{ messages }}")
    with in_thread(upstream.url) as server, pytest.raises(openai.BadRequestError, match="`reasoning_effort`"):
        ask(server, reasoning_effort="low")


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"guided_choice": []}, "`guided_choice`"),
        ({"guided_json": "{"}, "`guided_json`"),
        ({"response_format": {"type": "json_object", "schema": CITY}}, "`json_schema.schema`"),
        ({"guided_choice": [], "stream": True}, "`guided_choice`"),
        ({"n": 2}, "`n`"),
        ({"logprobs": True}, "logprobs"),
        ({"best_of": 2}, "best_of"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stop": [""]}, "stop"),
        ({"messages": []}, "messages"),
        ({"guided_grammar": 'start: "a"'}, "guided_grammar"),
        ({"guided_regex": "("}, "guided_regex"),
        ({"tool_choice": "required"}, "at least one tool"),
        ({"tools": WEATHER, "tool_choice": {"type": "function", "function": {"name": "other"}}}, "lacks 'other'"),
        ({"tools": [tool('a"b')], "tool_choice": "required"}, "because of its name"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tools": [tool("f", {"type": "object", "required": 1}, strict=True)]}, "schema of the tool"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(upstream, server, body, named):
    upstream.play()
    with pytest.raises(openai.BadRequestError) as raised:
        ask(server, **body)
    assert named in raised.value.body["message"] and not upstream.bodies()


def test_tools_are_refused_without_a_tool_parser(upstream):
    with in_thread(upstream.url, parsers=("qwen3", None)) as server, pytest.raises(openai.BadRequestError) as raised:
        ask(server, tools=WEATHER)
    assert "no tool-call parser" in raised.value.body["message"]


# Calls


@both_ways
def test_each_call_comes_whole(upstream, server, stream):
    upstream.play(f"{THOUGHT}{call('Oslo')}\n{call('Rome')}")
    turn = ask(server, stream, tools=WEATHER)
    assert (turn.calls, turn.finish) == ([("weather", OSLO), ("weather", '{"city": "Rome"}')], "tool_calls")
    assert sum(len(part.get("tool_calls", ())) for part in turn.parts) == 2


@both_ways
@pytest.mark.parametrize("ending", [str, Cut], ids=["end token", "limit"])
def test_a_call_that_was_cut_off_is_withheld(upstream, server, stream, ending):
    upstream.play(ending(f'{call("Oslo")}\n{OPENING}{{"city": "Ro'))
    turn = ask(server, stream, tools=WEATHER)
    assert (turn.calls, turn.finish, turn.codes) == ([("weather", OSLO)], "length", ["truncated_call"])
    assert [(call["arguments"], call["complete"]) for call in turn.withheld] == [('{"city": "Ro', False)]


@pytest.mark.parametrize(
    ("name", "whole", "unclosed"),
    [
        ("functionary_v31", f"<function=weather>{OSLO}", "<|python_tag|>remove('/tmp/a"),
        ("react", f"Action: weather\nAction Input: {OSLO}", "Action: python\nAction Input: remove('/tmp/a"),
    ],
)
def test_a_value_with_no_closer_is_withheld_at_the_limit(upstream, name, whole, unclosed):
    tools = [*WEATHER, tool("python", {"properties": {"code": {"type": "string"}}})]
    upstream.play(Cut(unclosed), Cut(unclosed), unclosed, Cut(whole), prompt="")
    with in_thread(upstream.url, parsers=(None, name)) as server:
        for stream in (False, True):
            turn = ask(server, stream, tools=tools)
            assert (turn.calls, turn.finish, turn.codes) == ([], "length", ["truncated_call"])
            assert [(call["name"], call["complete"]) for call in turn.withheld] == [("python", False)]
        assert ask(server, tools=tools).finish == "tool_calls"
        assert ask(server, tools=tools).calls == [("weather", OSLO)]


def test_a_problem_counts_the_sent_calls_first(upstream, server):
    upstream.play(f'{OPENING}{{"city": oops oops}}}}\n</tool_call>\n{call("Oslo")}')
    turn = ask(server, tools=WEATHER)
    assert turn.calls == [("weather", OSLO)] and {problem["call"] for problem in turn.problems} == {1}


def test_a_flag_streams_the_arguments(upstream):
    with in_thread(upstream.url, stream_arguments=True) as server:
        upstream.play(f"{call('Oslo')}\n{call('Rome')}", Cut(OPENING + '{"city": "Ro'))
        turn = ask(server, stream=True, tools=WEATHER, parallel_tool_calls=False)
        assert (turn.calls, turn.finish) == ([("weather", OSLO)], "tool_calls") and len(turn.parts) > 4
        turn = ask(server, stream=True, tools=WEATHER)
        assert (turn.calls, turn.finish, turn.withheld) == ([("weather", '{"city": "Ro')], "length", [])


@both_ways
def test_without_parallel_calls_only_the_first_is_sent(upstream, server, stream):
    upstream.play(f"{call('Oslo')}\n{call('Rome')}")
    turn = ask(server, stream, tools=WEATHER, parallel_tool_calls=False)
    assert (turn.calls, turn.finish, len(turn.withheld)) == ([("weather", OSLO)], "tool_calls", 1)


def test_the_prompt_shows_only_the_tools_that_may_be_called(upstream, server):
    upstream.play(call("Oslo"), "Hello.")
    assert ask(server, tools=WEATHER, tool_choice="none").content == call("Oslo")
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": WEATHER}}
    ask(server, tools=[tool("other"), *WEATHER], tool_choice=allowed)
    assert [body.get("tools") for body in upstream.bodies("/apply-template")] == [None, WEATHER]


def test_an_end_token_that_closes_a_call_is_put_back(upstream):
    text = Parser("beam").render(Message(tool_calls=[ToolCall("", "weather", OSLO)]))
    (end,) = [end for end in Parser("beam").stop_strings if text.endswith(end)]

    def stopping_at(word):
        return lambda handler: (handler.begin(), handler.event(text.removesuffix(end), "stop", stopping_word=word))

    upstream.play(stopping_at(end), stopping_at("the request's own"), prompt="")
    with in_thread(upstream.url, parsers=("beam", "beam")) as server:
        assert ask(server, tools=WEATHER).calls == [("weather", OSLO)]
        assert ask(server, tools=WEATHER).calls == []


def test_a_strict_tool_is_checked(upstream, server):
    upstream.play(OPENING + '{"city": 1}}\n</tool_call>')
    assert ask(server, tools=[tool("weather", strict=True)]).codes == ["schema_violation"]


# Steering

STARTS = pytest.mark.parametrize(
    ("prompt", "free", "kept"),
    [
        (HEADER, THOUGHT + "It is Oslo, I believe.", THOUGHT),
        (HEADER, "<think>\nLet me see.", THOUGHT),
        (HEADER + "<think>\n", "Let me see.", THOUGHT.removeprefix("<think>\n")),
        (HEADER, "It is Oslo, I believe.", ""),
        (HEADER, "", ""),
    ],
    ids=["closed", "ends inside", "opened by the prompt", "skipped", "empty"],
)


@both_ways
@STARTS
def test_a_schema_holds_after_free_reasoning(upstream, server, stream, prompt, free, kept):
    upstream.play(free, OSLO, prompt=prompt)
    turn = ask(server, stream, response_format=AS_CITY)
    assert (turn.reasoning, turn.content) == ("Let me see." if kept else "", OSLO)
    assert (turn.finish, turn.problems) == ("stop", [])
    first, second = upstream.bodies()
    assert "json_schema" not in first and (second["prompt"], second["json_schema"]) == (prompt + kept, CITY)


@both_ways
@STARTS
def test_a_call_is_forced_after_free_reasoning(upstream, server, stream, prompt, free, kept):
    upstream.play(free, OSLO, prompt=prompt)
    turn = ask(server, stream, tools=WEATHER, tool_choice="required")
    assert (turn.reasoning, turn.content, turn.calls) == ("Let me see." if kept else "", "", [("weather", OSLO)])
    assert (turn.finish, turn.problems) == ("tool_calls", [])
    second = upstream.bodies()[1]
    assert (second["prompt"], second["json_schema"]["required"]) == (prompt + kept + OPENING, ["city"])


def test_with_reasoning_over_the_constraint_starts_at_once(upstream, server):
    upstream.play('sa"y', prompt=HEADER + "<think>\n\n</think>\n\n")
    turn = ask(server, guided_choice=['sa"y', "é"])
    assert (turn.content, turn.problems) == ('sa"y', [])
    assert upstream.bodies()[0]["grammar"] == r'root ::= "\U00000073\U00000061\U00000022\U00000079" | "\U000000e9"'


def test_an_empty_schema_takes_any_json(upstream, server):
    upstream.play("", "[1]")
    assert ask(server, guided_json={}).problems == [] and "array" in upstream.bodies()[1]["json_schema"]["type"]


def test_the_model_chooses_among_the_required_tools(upstream, server):
    upstream.play(THOUGHT + call("Rome"), 'weather", "arguments": ', OSLO)
    turn = ask(server, tools=[tool("weather_all"), *WEATHER], tool_choice="required")
    assert (turn.calls, turn.problems) == ([("weather", OSLO)], [])
    assert upstream.bodies()[1]["prompt"].endswith('{"name": "') and "|" in upstream.bodies()[1]["grammar"]


@both_ways
def test_beside_a_schema_the_model_may_still_call(upstream, server, stream):
    upstream.play(THOUGHT + call("Oslo"), THOUGHT + "Oslo.", '{"city": "<tool_call>"}')
    turn = ask(server, stream, tools=WEATHER, response_format=AS_CITY)
    assert (turn.reasoning, turn.calls, turn.problems) == ("Let me see.", [("weather", OSLO)], [])
    turn = ask(server, stream, tools=WEATHER, response_format=AS_CITY)
    assert (turn.content, turn.calls, turn.problems) == ('{"city": "<tool_call>"}', [], [])


def test_the_limit_of_tokens_spans_the_generations(upstream, server):
    upstream.play("<think>\nLet me see.", OSLO)
    turn = ask(server, response_format=AS_CITY, max_tokens=11)
    assert (turn.content, turn.finish, turn.usage["completion_tokens"]) == ('{"city', "length", 11)
    assert turn.codes == ["schema_violation"]
    upstream.play(THOUGHT)
    turn = ask(server, tools=WEATHER, tool_choice="required", max_tokens=3)
    assert (turn.reasoning, turn.finish, turn.codes) == ("Let", "length", ["unclosed_reasoning", "missing_call"])


def test_our_closing_never_completes_arguments_that_were_cut_off(upstream, server):
    upstream.play("", Cut('{"days": 1'))
    turn = ask(server, tools=[tool("weather", {"properties": {"days": {"type": "integer"}}})], tool_choice="required")
    assert (turn.calls, turn.finish) == ([], "length")


def test_what_llama_cpp_cannot_read_is_left_out_and_checked(upstream, server):
    city = {"type": "string", "pattern": r"^(?=R)\w+$", "maxLength": 5000, "minLength": 1}
    upstream.play("", OSLO, "Oslo")
    turn = ask(server, guided_json={"type": "object", "properties": {"city": city}})
    assert upstream.bodies()[1]["json_schema"]["properties"] == {"city": {"type": "string", "minLength": 1}}
    assert (turn.content, turn.codes) == (OSLO, ["schema_violation"])
    assert ask(server, guided_regex="Os").codes == ["schema_violation"]
    assert not any("grammar" in body for body in upstream.bodies())


def test_a_forced_call_keeps_what_can_be_enforced_of_its_schema(upstream, server):
    schema = {"properties": {"city": {"type": "string", "pattern": "^(?=R)"}}, "required": ["city"]}
    upstream.play("", OSLO)
    turn = ask(server, tools=[tool("weather", schema)], tool_choice="required")
    assert (turn.calls, turn.codes) == ([("weather", OSLO)], ["schema_violation"])
    assert upstream.bodies()[1]["json_schema"]["properties"] == CITY["properties"]


def test_a_tagged_call_is_opened_for_the_model(upstream):
    with in_thread(upstream.url, parsers=(None, "qwen3_coder")) as server:
        upstream.play(">\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>")
        turn = ask(server, tools=WEATHER, tool_choice="required")
    assert (turn.calls, turn.problems) == ([("weather", OSLO)], [])
    assert upstream.bodies()[0]["prompt"].endswith("<tool_call>\n<function=weather")


def built_in(kind):
    """One name for each grammar."""
    entries = {find(name, kind): name for name in ParserManager.list_registered(kind)}
    return [name for entry, name in entries.items() if isinstance(entry, Grammar)]


def test_our_markup_makes_a_call_in_every_format():
    for name in built_in("tool"):
        parser = Parser(name)
        if name in ("cline_xml", "codeact", "search_r1"):
            with pytest.raises(InvalidRequestError):  # their markup depends on the tool's name
                bridge_to_call(parser, after_reasoning=False)
            continue
        for reasons in {False, bool(parser.reasoning_start_str)}:
            bridge, markup = bridge_to_call(parser, after_reasoning=reasons)
            whole = parser.render(Message(reasoning="Hm." * reasons, tool_calls=[ToolCall("", "weather", OSLO)]))
            text = whole[: whole.index("Hm.") + 3 if reasons else 0] + bridge + markup.before_name
            text += markup.opening("weather")
            text += whole.rpartition("weather")[2] if markup.closing is None else OSLO + markup.closing
            (found,) = parser.parse(text).tool_calls
            assert (found.name, json.loads(found.arguments), found.complete) == ("weather", {"city": "Oslo"}, True), (
                name
            )


def test_our_markup_leads_to_the_answer_in_every_format():
    refused = []
    for name in built_in("reasoning"):
        parser = ParserManager.get_parser(name)()
        try:
            bridge = bridge_to_answer(parser, after_reasoning=True)
        except InvalidRequestError:
            refused.append(name)
            continue
        whole = parser.render(Message(reasoning="Hm.", content="x"))
        message = parser.parse(whole[: whole.index("Hm.") + 3] + bridge + OSLO)
        assert (message.reasoning, message.content) == ("Hm.", OSLO), name
    # These leave the reasoning in the content, or have none.
    assert all("append" in name or name == "functionary_v32" for name in refused), refused
