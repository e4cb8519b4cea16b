"""`CompletionWriter`, read by the `openai` package's own types."""

import json

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from reasoning_parsers import CompletionWriter, Message, Parser, Usage

OUTPUT = '<think>Hm.</think>"DELTA"\n<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>'


def test_the_events_add_up_to_the_whole_response():
    parser, writer, usage = Parser("qwen3"), CompletionWriter('"DELTA"', "reasoning_content"), Usage(3, 20, 2)
    stream = "".join(map(writer.event, parser.stream(OUTPUT))) + writer.last_events(parser.message, usage)
    *events, done, rest = stream.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "") and stream.count('"role"') == 1
    state = ChatCompletionStreamState()
    for event in events:
        state.handle_chunk(ChatCompletionChunk.model_validate_json(event.removeprefix("data: ")))
    for response in state.get_final_completion(), ChatCompletion.model_validate(writer.whole(parser.message, usage)):
        (choice,) = response.choices
        assert (response.id, response.model, choice.finish_reason) == (writer.id, '"DELTA"', "tool_calls")
        assert (choice.message.reasoning_content, choice.message.content) == ("Hm.", '"DELTA"')
        assert choice.message.tool_calls[0].function.arguments == '{"a": 1}'
        assert (response.usage.total_tokens, response.usage.completion_tokens_details.reasoning_tokens) == (23, 2)


def test_the_last_choice_has_the_problems_and_the_servers_reason():
    (choice,) = CompletionWriter("m").whole(Parser("qwen3").parse("<think>Hm"), Usage(1, 2), "length", a=1)["choices"]
    assert (choice["finish_reason"], choice["problems"][0]["code"], choice["a"]) == ("length", "unclosed_reasoning", 1)


def test_an_empty_stream_still_has_the_role():
    first, _, _ = CompletionWriter("m").last_events(Message()).split("\n\n")
    assert json.loads(first.removeprefix("data: "))["choices"][0]["delta"] == {"role": "assistant"}
