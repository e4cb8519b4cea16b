import pytest
from test_docs import NEED_EXTRAS, ROOT, examples, run

MODEL = """
from transformers import AutoModelForCausalLM, AutoTokenizer
name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
prompt = "<|im_start|>user\\nIs ice cold?<|im_end|>\\n<|im_start|>assistant\\n"
prompts, schema = [prompt], {"type": "boolean"}
model.generation_config.max_time = 5
"""


@pytest.mark.parametrize("name", sorted(NEED_EXTRAS))
def test_the_examples_run(name, tmp_path):
    (tmp_path / "outputs.jsonl").write_text('{"output": "<think>a</think>b"}\n' * 4)
    blocks = examples(ROOT / "docs" / name)
    assert blocks
    for program in [[MODEL, *blocks]] if name == "transformers.md" else [[block] for block in blocks]:
        run(program, tmp_path, cwd=tmp_path)


def test_the_quickstart_runs_with_the_real_tokenizer(tmp_path):
    run(examples(ROOT / "docs" / "quickstart.md"), tmp_path, cwd=tmp_path)
