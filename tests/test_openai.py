"""Our messages and chunks, as the `openai` SDK reads them."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from reasoning_parsers import Parser

ENVELOPE = {"id": "chatcmpl-1", "created": 0, "model": "model"}
CALLS = [("weather", {"city": "Kraków"}), ("clock", {"zone": "Warsaw"})]
OUTPUTS = {
    "qwen3": '<think>\nLook.\n</think>\n\nOn it.\n<tool_call>\n{"name": "weather", "arguments": {"city": "Kraków"}}\n'
    '</tool_call>\n<tool_call>\n{"name": "clock", "arguments": {"zone": "Warsaw"}}\n</tool_call><|im_end|>',
    "qwen3_5": "Look.\n</think>\n\nOn it.\n\n<tool_call>\n<function=weather>\n<parameter=city>\nKraków\n</parameter>\n"
    "</function>\n</tool_call>\n<tool_call>\n<function=clock>\n<parameter=zone>\nWarsaw\n</parameter>\n</function>\n"
    "</tool_call>",
    "kimi_k2": "<think>Look.</think>On it.<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0"
    '<|tool_call_argument_begin|>{"city": "Kraków"}<|tool_call_end|><|tool_call_begin|>functions.clock:1'
    '<|tool_call_argument_begin|>{"zone": "Warsaw"}<|tool_call_end|><|tool_calls_section_end|>',
    "gemma4": '<|channel>thought\nLook.<channel|>On it.<|tool_call>call:weather{city:<|"|>Kraków<|"|>}<tool_call|>'
    '<|tool_call>call:clock{zone:<|"|>Warsaw<|"|>}<tool_call|>',
    "mistral": '[THINK]Look.[/THINK]On it.[TOOL_CALLS]weather[ARGS]{"city": "Kraków"}'
    '[TOOL_CALLS]clock[ARGS]{"zone": "Warsaw"}',
    "openai_gptoss": "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant<|channel|>commentary<|message|>"
    'On it.<|end|><|start|>assistant<|channel|>commentary to=functions.weather<|message|>{"city": "Kraków"}<|call|>'
    '<|start|>assistant<|channel|>commentary to=functions.clock<|message|>{"zone": "Warsaw"}<|call|>',
}

each_family = pytest.mark.parametrize("name", OUTPUTS)
each_key = pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])


def sent(model, kind, choice):
    """Through JSON, and then through the SDK's validation, which its client would skip."""
    return model.model_validate_json(json.dumps({**ENVELOPE, "object": kind, "choices": [{"index": 0, **choice}]}))


def whole(name, text, key):
    message = Parser(name).parse(text)
    choice = {"message": message.to_openai(key), "finish_reason": message.finish_reason}
    return sent(ChatCompletion, "chat.completion", choice).choices[0]


def accumulated(name, text, key, size):
    parser, state = Parser(name), ChatCompletionStreamState()

    def send(delta, finish_reason=None):
        choice = {"delta": delta, "finish_reason": finish_reason}
        state.handle_chunk(sent(ChatCompletionChunk, "chat.completion.chunk", choice))

    send({"role": "assistant"})
    for delta in parser.stream(text[start : start + size] for start in range(0, len(text), size)):
        send(delta.to_openai(key))
    send({}, parser.message.finish_reason)
    [choice] = state.current_completion_snapshot.choices
    assert [call.id for call in choice.message.tool_calls or ()] == [call.id for call in parser.message.tool_calls]
    return choice


def summary(choice):
    """All but the ids, which are fresh each time."""
    message = choice.message
    calls = [(call.type, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
    return message.role, message.model_extra, message.content, calls, choice.finish_reason


@each_family
@each_key
def test_the_sdk_validates_a_message(name, key):
    choice = whole(name, OUTPUTS[name], key)
    message = choice.message
    assert (message.model_extra, message.content, choice.finish_reason) == ({key: "Look."}, "On it.", "tool_calls")
    assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == CALLS
    assert len({call.id for call in message.tool_calls}) == 2


@each_family
@each_key
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_accumulator_rebuilds_the_message(name, key, size):
    assert summary(accumulated(name, OUTPUTS[name], key, size)) == summary(whole(name, OUTPUTS[name], key))


@each_family
def test_a_cut_off_call_finishes_with_length_and_is_not_repaired(name):
    text = OUTPUTS[name].partition("saw")[0]
    choice = accumulated(name, text, "reasoning", 3)
    assert summary(choice) == summary(whole(name, text, "reasoning"))
    assert choice.finish_reason == "length"
    assert choice.message.tool_calls[1].function.arguments.endswith('"War')


@each_family
def test_wherever_the_output_is_cut_tool_calls_means_that_all_can_run(name):
    for end in range(len(OUTPUTS[name])):
        text = OUTPUTS[name][:end]
        choice = whole(name, text, "reasoning")
        assert summary(accumulated(name, text, "reasoning", 1000)) == summary(choice), text
        if choice.finish_reason == "tool_calls":
            calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls]
            assert calls in (CALLS[:1], CALLS), text


def test_a_plain_answer_finishes_with_stop():
    expected = ("assistant", {}, "Hello.", [], "stop")
    assert summary(whole("qwen3", "Hello.", "reasoning")) == expected
    assert summary(accumulated("qwen3", "Hello.", "reasoning", 2)) == expected
