"""The reward and the mask of examples/, and the form of a message for chat templates."""

import runpy
from pathlib import Path

from test_parse_ids import CALL
from test_token_ids import QWEN
from toy_tokenizers import byte_level, encode

from reasoning_parsers import Message, Parser, ToolCall

EXAMPLES = Path(__file__).parent.parent / "examples"
TOOLS = [{"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}]


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


def test_only_a_well_formed_turn_that_has_ended_is_rewarded():
    tokenizer = byte_level(QWEN)
    rewards = {
        f"Hm.</think>{CALL}<|im_end|><|pad|>": 1,
        "Hm.</think>Yes.<|im_end|>": 1,
        "Hm.</think>Yes.": 0,
        "Hm.<|im_end|>": 0,
        f"Hm.{CALL}<|im_end|>": 0,
        "Hm.</think>" + CALL.replace('"é"', "1") + "<|im_end|>": 0,
    }
    prompts = ["<|im_start|>assistant\n<think>\n"] * len(rewards)
    reward = example("format_reward")(tokenizer, TOOLS)
    assert reward(prompts=prompts, completion_ids=[encode(tokenizer, text) for text in rewards]) == [*rewards.values()]


def test_the_mask_leaves_out_reasoning_an_incomplete_call_and_padding():
    tokenizer = byte_level(QWEN)
    broken = CALL.replace('"é"', "?")
    ids = encode(tokenizer, f"<think>Hm.</think>Ok{broken}{CALL}<|im_end|><|im_end|><|pad|>")
    mask = example("loss_mask")(Parser("qwen3", tokenizer), ids)
    kept = [token for token, counts in zip(ids, mask, strict=True) if counts]
    assert tokenizer.decode(kept, False) == f"<think></think>Ok{CALL}<|im_end|>"


def test_a_message_for_a_chat_template():
    calls = [ToolCall("1", "f", '{"a": [1, 2.5]}'), ToolCall("2", "f", '{"a": ', complete=False)]
    assert Message(reasoning="Hm.", tool_calls=calls).to_chat_template() == {
        "role": "assistant",
        "content": "",
        **dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "Hm."),
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": {"a": [1, 2.5]}}}],
    }
    assert Message(content="Yes.", tool_calls=calls[1:]).to_chat_template() == {"role": "assistant", "content": "Yes."}


def test_an_integer_that_python_refuses_does_not_raise():
    digits = "9" * 5000
    (call,) = Parser("hermes").parse(CALL.replace('"é"', digits)).to_chat_template()["tool_calls"]
    assert call["function"]["arguments"] == {"a": digits}
