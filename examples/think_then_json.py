"""A model thinks freely, within a budget, and then answers in JSON that fits a schema."""

import argparse
from typing import Literal

from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from reasoning_parsers import Parser
from reasoning_parsers.adapters.transformers import DeltaStreamer, GateLogitsProcessor
from reasoning_parsers.structured_output import StructuredOutputManager, StructuredOutputsParams


class Answer(BaseModel, extra="forbid"):
    capital: str = Field(pattern="^[A-Za-z ]{1,20}$")
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]


options = argparse.ArgumentParser(description=__doc__)
options.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
options.add_argument("--backend", default="guidance")
options.add_argument("--budget", type=int, default=24)
options.add_argument("--dtype", default="float32")
args = options.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)
model = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype)
question = "What is the capital of Portugal, and on which continent is it? Answer in JSON."
messages = [{"role": "user", "content": question}]
prompt = f"{tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)}<think>\n"
inputs = tokenizer(prompt, return_tensors="pt", add_special_tokens=False)

manager = StructuredOutputManager(tokenizer, args.backend, "qwen3", eos_token_ids=model.generation_config.eos_token_id)
gate = GateLogitsProcessor(manager, StructuredOutputsParams(json=Answer), inputs.input_ids, thinking_budget=args.budget)
parser = Parser("qwen3", tokenizer, prompt=prompt)
streamer = DeltaStreamer(parser, tokenizer)
model.generate(**inputs, logits_processor=[gate], streamer=streamer, do_sample=False, max_new_tokens=args.budget + 200)
manager.clear_backend()

print("reasoning:", repr(parser.message.reasoning))
print("content:", repr(parser.message.content))
print("answer:", Answer.model_validate_json(parser.message.content))
