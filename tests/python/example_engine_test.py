"""examples/paged_engine.py, against float32 transformers on the real model."""

import json
import runpy
import sys

import pytest

from tests.support.environment import SOURCE_FOLDER, require_module

torch = require_module("torch")
transformers = require_module("transformers")
require_module("tilewright")

EXAMPLE = str(SOURCE_FOLDER / "examples/paged_engine.py")
NEAR_TIE = 0.25
PROMPTS = [
    "The capital of France is",
    "<|im_start|>user\nSay yes.<|im_end|>\n<|im_start|>assistant\nYes.",
    "A paged cache keeps the keys and values of each sequence in blocks of a fixed size, which need not be next to "
    "each other. The benefit of that is",
    "def fibonacci(n):",
]


@pytest.fixture(scope="module")
def engine_class():
    return runpy.run_path(EXAMPLE)["Engine"]


def test_it_gives_transformers_greedy_tokens_but_for_near_ties(engine_class, real_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    prompts, max_tokens = [tokenizer.encode(text) for text in PROMPTS], 14
    # With so few pages, the later requests join a running batch, on pages that others have used.
    engine = engine_class(real_model, pages=6)
    engine.cache.fill_(torch.nan)
    steps, step = [], engine.step
    engine.step = lambda batch: steps.append({request.cached > 0 for request in batch}) or step(batch)
    outputs = engine.generate(prompts, max_tokens)
    assert {True, False} in steps, "no step had both a prefill and a decode"

    oracle = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    agreed = 0
    for prompt, output in zip(prompts, outputs, strict=True):
        assert tokenizer.eos_token_id not in output[:-1]
        assert len(output) == max_tokens or output[-1] == tokenizer.eos_token_id
        # The oracle reads our tokens, so every step is compared, even after a near tie.
        with torch.no_grad():
            logits = oracle(torch.tensor([prompt + output[:-1]])).logits[0, len(prompt) - 1 :]
        shortfalls = logits.amax(-1) - logits[range(len(output)), output]
        assert shortfalls.max() <= NEAR_TIE
        agreed += int((shortfalls == 0).sum())
    assert agreed >= 0.9 * sum(map(len, outputs))


def test_it_refuses_a_request_or_a_model_that_it_cannot_run(engine_class, real_model, tmp_path):
    engine = engine_class(real_model, pages=1)
    for prompt, max_tokens in (([], 4), ([1] * 13, 4), ([1], 0)):
        with pytest.raises(ValueError, match="at most 16 tokens together"):
            engine.generate([prompt], max_tokens)
    config = json.loads((real_model / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_scaling": {"rope_type": "llama3"}}))
    with pytest.raises(ValueError, match="no RoPE scaling"):
        engine_class(tmp_path)


def test_it_runs_as_a_script(real_model, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, str(real_model), PROMPTS[0], "--max-tokens", "1"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == "The capital of France is Paris\n"
