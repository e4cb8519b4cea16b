"""One real step of TRL's `GRPOTrainer`, with the format reward of examples/."""

import torch
from datasets import Dataset
from test_rollout_examples import example
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_step_learns_from_the_format_reward(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    reward, seen = example("format_reward")(tokenizer), []

    def recorded(completion_ids, **others):
        rewards = reward(completion_ids=completion_ids, **others)
        seen.extend(zip(completion_ids, rewards, strict=True))
        return rewards

    # With so few tokens, some answers end and others are cut off.
    config = GRPOConfig(
        tmp_path,
        max_steps=1,
        num_generations=8,
        per_device_train_batch_size=8,
        max_completion_length=10,
        temperature=0.7,
        learning_rate=1e-3,
        optim="sgd",
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
        seed=0,
    )
    prompts = Dataset.from_list([{"prompt": [{"role": "user", "content": "What is the capital of France?"}]}])
    trainer = GRPOTrainer(MODEL, recorded, config, prompts, processing_class=tokenizer)
    weights = trainer.model.model.norm.weight
    before = weights.detach().clone()
    trainer.train()

    assert trainer.state.global_step == 1
    assert [reward for _, reward in seen] == [float(ids[-1] == tokenizer.eos_token_id) for ids, _ in seen]
    assert {reward for _, reward in seen} == {0, 1}
    assert not torch.equal(weights, before)
