"""SGLang's chat and Responses handlers, over an engine that says what a test has scripted."""

import asyncio
import contextlib
import json
from types import SimpleNamespace
from unittest import mock

from host_cases import Result, runnable
from sglang_kit import SERVER_ARGS, flags, smollm3

from reasoning_parsers.adapters.sglang import patches

# isort: split
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.parser.template_manager import TemplateManager
from sglang.srt.runtime_context import get_context


def essence(result):
    return result.reasoning.strip(), result.content.strip(), [(c.name, runnable(c.arguments)) for c in result.calls]


class Engine:
    """In the place of SGLang's TokenizerManager: it says `output`, a token at a time."""

    server_args, mm_processor, model_path, served_model_name = SERVER_ARGS, None, "m", "m"
    request_logger = SimpleNamespace(log_requests=False, log_requests_level=0)
    num_reserved_tokens = 0

    def __init__(self, output, tokenizer=None):
        self.tokenizer, self.processor, self.output = tokenizer or smollm3(), None, output
        self.config_value = get_context().config_leaf
        self.model_config = SimpleNamespace(
            hf_config=SimpleNamespace(model_type="smollm3", architectures=["SmolLM3ForCausalLM"]),
            is_multimodal=False,
            context_len=4096,
            vocab_size=len(self.tokenizer),
            get_default_sampling_params=dict,
        )

    def create_abort_task(self, _):
        return None

    async def generate_request(self, generation, _):
        self.generation = generation
        ids = self.tokenizer.encode(self.output, add_special_tokens=False)
        skips = generation.sampling_params.get("skip_special_tokens", True)
        for count in range(1, len(ids) + 1) if generation.stream else [len(ids)]:
            reason = {"type": "stop", "matched": self.tokenizer.eos_token_id} if count == len(ids) else None
            meta = {"id": generation.rid or "r", "prompt_tokens": 1, "completion_tokens": count, "weight_version": "1"}
            text = self.tokenizer.decode(ids[:count], skip_special_tokens=skips)
            yield {"text": text, "output_ids": ids[:count], "meta_info": meta | {"finish_reason": reason}}


@contextlib.contextmanager
def started(names, output="", handler=OpenAIServingChat, tokenizer=None, *, checks_template=False):
    """A handler of a server that was given these names. The check of a template takes seconds."""
    no_check = contextlib.nullcontext() if checks_template else mock.patch.object(patches, "_check_template")
    with flags(*names), no_check:
        engine, templates = Engine(output, tokenizer), TemplateManager()
        templates.initialize_templates(engine, "m")
        yield handler(engine, templates)


def serve(output, handler, ask, names=("rp_qwen3", "rp_hermes"), tokenizer=None):
    """The response's JSON, or that of each event, and what the engine was asked for."""

    async def answer(serving):
        response = await ask(serving)
        if hasattr(events := getattr(response, "body_iterator", response), "__aiter__"):
            lines = "".join([event async for event in events]).splitlines()
            return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        return json.loads(response.body) if hasattr(response, "body") else response.model_dump()

    with started(names, output, handler, tokenizer) as serving:
        return asyncio.run(answer(serving)), getattr(serving.tokenizer_manager, "generation", None)


def chat(output, names=("rp_qwen3", "rp_hermes"), tokenizer=None, **body):
    request = ChatCompletionRequest(**{"model": "m", "messages": [{"role": "user", "content": "Hi."}], **body})
    response, generation = serve(
        output, OpenAIServingChat, lambda chat: chat.handle_request(request, None), names, tokenizer
    )
    if "message" in response:
        return SimpleNamespace(error=response)
    chunks = response if request.stream else [response]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    result = Result()
    for part in (choice.get("delta") or choice.get("message") or {} for choice in choices):
        result.add(part.get("reasoning_content"), part.get("content"))
        for item in part.get("tool_calls") or ():
            result.add_call(
                item["index"], item["function"].get("name"), item["function"].get("arguments"), item.get("id")
            )
    return SimpleNamespace(
        id=chunks[0]["id"],
        said=essence(result),
        call_ids=[call.id for call in result.calls],
        finish_reason=choices[-1]["finish_reason"],
        generation=generation,
    )
