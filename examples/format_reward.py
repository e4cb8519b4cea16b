"""A format reward for TRL's `GRPOTrainer`: `GRPOTrainer(..., reward_funcs=format_reward(tokenizer, tools))`."""

from reasoning_parsers import Parser


def format_reward(tokenizer, tools=None, grammar="qwen3"):
    """The reward is 1 for a turn that is well formed and has ended, and otherwise 0."""

    def well_formed(prompts, completion_ids, **_):
        rewards = []
        for prompt, ids in zip(prompts, completion_ids, strict=True):
            if not isinstance(prompt, str):  # chat messages: the rendered text says whether reasoning is already open
                prompt = tokenizer.apply_chat_template(prompt, tools=tools, add_generation_prompt=True, tokenize=False)
            message = Parser(grammar, tokenizer, tools=tools, prompt=prompt, strict=True).parse_ids(ids)
            rewards.append(float(message.ended and not message.problems))
        return rewards

    return well_formed
