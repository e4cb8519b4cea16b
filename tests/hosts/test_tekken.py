"""A Tekken tokenizer, from the file that vLLM's dependency mistral-common installs."""

import importlib.resources

from transformers import MistralCommonBackend

from reasoning_parsers import Parser, ReasoningParserManager


def test_token_ids_work_behind_the_backend_of_transformers():
    path = importlib.resources.files("mistral_common") / "data" / "tekken_240911.json"
    tokenizer = MistralCommonBackend(tokenizer_path=str(path))
    opener = tokenizer.convert_tokens_to_ids("[TOOL_CALLS]")
    said, call = "A 🦦 types [TOOL_CALLS].", '[{"name": "f", "arguments": {"a": "🦦"}}]'
    said_ids, call_ids = (tokenizer.encode(text, add_special_tokens=False) for text in (said, call))
    message = Parser("mistral", tokenizer).parse(f"{said}[TOOL_CALLS]{call}", [*said_ids, opener, *call_ids])
    assert message.content == said
    assert [(call.name, call.arguments) for call in message.tool_calls] == [("f", '{"a": "🦦"}')]

    legacy = ReasoningParserManager.get_reasoning_parser("deepseek_r1")(tokenizer)
    assert legacy.is_reasoning_end(tokenizer.encode("🦦</think>", add_special_tokens=False))
    assert not legacy.is_reasoning_end(tokenizer.encode("<think>🦦", add_special_tokens=False))
