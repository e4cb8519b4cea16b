"""vLLM's own parser classes, driven as its chat endpoint drives them."""

import functools

from host_cases import Call, Result
from tokenizers.decoders import DecodeStream
from toy_tokenizers import byte_level, with_markers
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.message_assembly import assemble_chat_message_fields
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.parser import ParserManager
from vllm.plugins import load_general_plugins
from vllm.tokenizers.hf import get_cached_tokenizer

from reasoning_parsers.engine.tokens.vocabulary import added_tokens
from reasoning_parsers.selection import resolve

TOY_END = "<|toy_end|>"
MODEL = "HuggingFaceTB/SmolLM3-3B"
HEADER = "<|im_start|>assistant\n"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]

load_general_plugins()


@functools.cache
def smollm3():
    return get_cached_tokenizer(AutoTokenizer.from_pretrained(MODEL))


@functools.cache
def toy_tokenizer(name):
    """A tiny tokenizer in which the markers of this name's grammars are special tokens."""
    pair = resolve(name, None)
    tokenizers = [with_markers(grammar) for grammar in (pair.reasoning, pair.tool) if grammar]
    added = {token.content for tokenizer in tokenizers for token in added_tokens(tokenizer).values()}
    if name.startswith("hy_"):  # its grammar has these in pieces, around a suffix
        words = ("think", "tool_calls", "tool_call", "tool_sep", "arg_key", "arg_value")
        added |= {f"<{slash}{word}>" for word in words for slash in ("", "/")}
    return PreTrainedTokenizerFast(tokenizer_object=byte_level(sorted({*added, TOY_END})), eos_token=TOY_END)


def encode(text, tokenizer=None):
    return (tokenizer or smollm3()).encode(text, add_special_tokens=False)


def call(city):
    return f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


class Chat:
    """One request, from `adjust_request` on."""

    def __init__(self, reasoning, tool, prompt=HEADER, tokenizer=None, **body):
        self.tokenizer = tokenizer or smollm3()
        self.cls = ParserManager.get_parser(tool, reasoning, enable_auto_tools=True, tokenizer=self.tokenizer)
        self.request = ChatCompletionRequest(model="m", messages=[{"role": "user", "content": "Hi."}], **body)
        self.prompt = encode(prompt, self.tokenizer)
        parser = self.parser()
        parser.set_prompt_token_ids(self.prompt)
        self.request = parser.adjust_request(self.request)
        self.reasoning_ended = self.request.resolve_reasoning_ended(parser, self.prompt)
        self._serving = {"enable_auto_tools": True, "parser_cls": self.cls}

    def parser(self):
        return self.cls(self.tokenizer, self.request.tools, chat_template_kwargs=self.request.chat_template_kwargs)

    def _texts(self, ids):
        decoder = DecodeStream(skip_special_tokens=self.request.skip_special_tokens)
        return [decoder.step(self.tokenizer.backend_tokenizer, token) or "" for token in ids]

    def whole(self, ids):
        parser = self.parser()
        parser.set_prompt_token_ids(self.prompt)
        parsed = parser.parse("".join(self._texts(ids)), self.request, True, ids)
        reasoning, content, calls = assemble_chat_message_fields(self.request, *parsed, **self._serving)
        return Result(
            reasoning or "", content or "", [Call(c.function.name, c.function.arguments, c.id) for c in calls]
        )

    def streamed(self, ids, step=1):
        processor, result = ChatStreamProcessor(self.request, self.parser(), **self._serving), Result()
        texts = self._texts(ids)
        for start in range(0, len(ids), step):
            chunk, finish = slice(start, start + step), "stop" if start + step >= len(ids) else None
            if delta := processor.step("".join(texts[chunk]), ids[chunk], finish, self.prompt).delta:
                result.add(delta.reasoning, delta.content)
                for part in delta.tool_calls:
                    result.add_call(part.index, part.function.name, part.function.arguments, part.id)
        return result

    def every_way(self, ids):
        return [self.whole(ids), *(self.streamed(ids, step) for step in (1, 3, len(ids) + 1))]
