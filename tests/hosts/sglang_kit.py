"""SGLang with our entry point loaded, and no engine. Import this before anything of SGLang's."""

import functools
import importlib.machinery
import re
import sys
from unittest.mock import MagicMock

import transformers
from host_cases import Result
from toy_tokenizers import BYTE_LEVEL, BYTES, described

SERVER = ["entrypoints.openai.serving_responses", "parser.template_manager", "constrained.reasoner_grammar_backend"]
CHUNK_SIZES = (1, 7, 10**6)
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


class _NoTorchvision:
    """The last resort of imports. SGLang's server modules import torchvision, which text never uses."""

    def find_spec(self, name, *_):
        if name.partition(".")[0] == "torchvision":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock()

    def exec_module(self, module):
        pass


def _import_server():
    transformers.utils.is_torchvision_available()  # cached, so that transformers is not misled
    sys.modules["sglang.srt.managers.multimodal_processor"] = MagicMock()  # it uses torchvision when imported
    sys.meta_path.append(finder := _NoTorchvision())
    try:
        for name in SERVER:
            importlib.import_module(f"sglang.srt.{name}")
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name, module in sys.modules.items() if type(module).__name__ == "MagicMock"]:
            del sys.modules[name]


_import_server()

from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest  # noqa: E402
from sglang.srt.function_call.function_call_parser import FunctionCallParser  # noqa: E402
from sglang.srt.parser.reasoning_parser import ReasoningParser  # noqa: E402
from sglang.srt.plugins import load_plugins  # noqa: E402
from sglang.srt.runtime_context import get_serving, publish  # noqa: E402
from sglang.srt.server_args import ServerArgs  # noqa: E402

load_plugins()
SERVER_ARGS = ServerArgs(model_path="dummy")
publish(SERVER_ARGS, role="tokenizer")


def flags(reasoning, tool):
    return get_serving().override(reasoning_parser=reasoning, tool_call_parser=tool)


@functools.cache
def smollm3():
    return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")


def tokenizer_with(*markers, chat_template=None):
    """A small tokenizer, in which each tag of the markers is one token."""
    tags = sorted({tag for marker in markers for tag in re.findall(r"<[^<>]+>|\[[^\[\]]+\]", marker or "")})
    backend = described(BYTES, BYTE_LEVEL, BYTE_LEVEL, tags)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat_template)


def call(city):
    return f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


class Stages:
    """The calls that the chat endpoint makes to its two parser classes."""

    def __init__(self, reasoning, tool, prompt="", tokenizer=None, **body):
        self.names, self.tokenizer = (reasoning, tool), tokenizer
        self.request = ChatCompletionRequest(model="m", messages=[{"role": "user", "content": "Hi."}], **body)
        self.request._response_parser_prefix = prompt

    def parsers(self):
        (reasoning, tool), request = self.names, self.request
        active = bool(tool and request.tools and request.tool_choice != "none")
        with flags(reasoning, tool):
            return (
                reasoning
                and ReasoningParser(reasoning, request.stream_reasoning, True, request, self.tokenizer, active),
                active and FunctionCallParser(request.tools, tool, self.tokenizer),
            )

    def whole(self, text):
        (first, second), result = self.parsers(), Result()
        result.reasoning, result.content = first.parse_non_stream(text) if first else ("", text)
        if second and second.has_tool_call(result.content):
            result.content, calls = second.parse_non_stream(result.content)
            for index, item in enumerate(calls):
                result.add_call(index, item.name, item.parameters)
        return result

    def events(self, chunks):
        """(reasoning, content, calls), in the order in which a client gets them."""
        first, second = self.parsers()
        for number, text in enumerate(chunks or [""], 1):
            last = number >= len(chunks)
            if first:
                results = [first.parse_stream_chunk(text), *([first.parse_stream_end()] if last else [])]
                reasoning, text = map("".join, zip(*results, strict=True))
                yield reasoning, "", []
            for content, calls in second.parse_stream_segments(text, finished=last) if second else [(text, [])]:
                yield "", content, calls

    def streamed(self, chunks):
        result = Result()
        for reasoning, content, calls in self.events(chunks):
            result.add(reasoning, content)
            for item in calls:
                result.add_call(item.tool_index, item.name, item.parameters)
        return result

    def every_way(self, text, sizes=CHUNK_SIZES):
        cuts = ([text[n : n + size] for n in range(0, len(text), size)] for size in sizes)
        return [self.whole(text), *map(self.streamed, cuts)]
