"""The engine against transformers, teacher-forced.

A model matches if the median error of a row of logits, against the float32 run, is at most twice that of transformers'
own bfloat16 run, and greedy tokens agree wherever the top two logits differ by more than 0.25.
"""

import json
import random

import pytest

from tests.engine.folders import edit_config
from tests.support.environment import require_module

torch = require_module("torch")
transformers = require_module("transformers")

CLEAR_MARGIN = 0.25
# No two widths are equal, and head_dim is not hidden / heads, so that a mix-up cannot pass.
TINY = {
    "vocab_size": 203,
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.01,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"factor": 8.0, "original_max_position_embeddings": 32}
# Small enough for chunked prefill, mixed steps, waiting and preemption.
CROWDED = {"step_tokens": 16, "sequences": 3, "context": 96, "cache_pages": 7}


def write_tiny(folder, dtype=torch.bfloat16, max_shard_size="1GB", **changes):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY | changes))
    for name, weight in model.named_parameters():
        # transformers' own weights are so small that attention would be uniform.
        if weight.ndim == 1:
            torch.nn.init.normal_(weight, 1, 0.2)
        else:
            torch.nn.init.normal_(weight, 0, 0.3 if "embed" in name else 1.3 / weight.shape[1] ** 0.5)
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    return folder


def random_sequences(*lengths):
    generator = random.Random(1)
    return [
        {
            "prompt": generator.choices(range(TINY["vocab_size"]), k=prompt),
            "forced": generator.choices(range(TINY["vocab_size"]), k=forced),
        }
        for prompt, forced in lengths
    ]


MIXED = random_sequences((37, 30), (1, 25), (17, 40), (70, 5))


def oracle_logits(folder, sequences, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    with torch.no_grad():
        rows = [
            model(torch.tensor([each["prompt"] + each["forced"][:-1]])).logits[0, len(each["prompt"]) - 1 :]
            for each in sequences
        ]
    return torch.cat(rows).float()


class Oracle:
    def __init__(self, folder, sequences):
        self.exact = oracle_logits(folder, sequences, torch.float32)
        self.own_error = self.errors(oracle_logits(folder, sequences, torch.bfloat16))

    def errors(self, logits):
        return (logits - self.exact).norm(dim=1) / self.exact.norm(dim=1)

    def assert_matched_by(self, logits):
        errors = self.errors(logits.reshape(self.exact.shape))
        print(f"median error {errors.median():.5f}; transformers in bfloat16 has {self.own_error.median():.5f}")
        assert errors.median() <= 2 * self.own_error.median()
        # A median would hide a fault in a few rows, such as those at the edge of a chunk.
        assert errors.max() <= 4 * self.own_error.max()
        top = self.exact.topk(2)
        clear = top.values[:, 0] - top.values[:, 1] > CLEAR_MARGIN
        assert clear.any()
        assert logits.reshape(self.exact.shape).argmax(1)[clear].tolist() == top.indices[clear, 0].tolist()


@pytest.fixture
def engine_logits(built_program, tmp_path):
    def run(folder, sequences, device, limits):
        out = tmp_path / "logits.bin"
        job = {"model": str(folder), "device": device, "limits": limits, "sequences": sequences, "out": str(out)}
        result = built_program("forced_logits")(stdin=json.dumps(job))
        assert result.stderr == "", "a kernel failed, and the ladder hid it"
        return torch.frombuffer(bytearray(out.read_bytes()), dtype=torch.float32)

    return run


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, id="grouped heads"),
        pytest.param({"tie_word_embeddings": True}, id="tied"),
        pytest.param({"num_key_value_heads": 6, "head_dim": None}, id="plain heads"),
        pytest.param({"num_key_value_heads": 1, "hidden_act": "gelu_pytorch_tanh"}, id="one kv head and gelu"),
        pytest.param({"dtype": torch.float16}, id="fp16"),
        pytest.param({"dtype": torch.float32, "max_shard_size": "200KB"}, id="fp32 in shards"),
        pytest.param({"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}, id="theta"),
        pytest.param({"rope_parameters": {"rope_type": "linear", "factor": 4.0}}, id="linear"),
        pytest.param({"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}, id="dynamic"),
        pytest.param({"rope_parameters": {"rope_type": "llama3", **LLAMA3}}, id="llama3"),
        pytest.param({"rope_parameters": {"rope_type": "yarn", **YARN}}, id="yarn"),
        pytest.param(
            {"rope_parameters": {"rope_type": "yarn", "mscale": 0.5, "mscale_all_dim": 2.0, "truncate": False, **YARN}},
            id="yarn with mscale",
        ),
    ],
)
def test_tiny_llama_matches_on_cpu(engine_logits, tmp_path, changes):
    folder = write_tiny(tmp_path / "tiny", **changes)
    Oracle(folder, MIXED).assert_matched_by(engine_logits(folder, MIXED, "cpu", CROWDED))


def test_old_spellings_give_the_same_bits(engine_logits, tmp_path):
    scaling = {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}
    folder = write_tiny(tmp_path / "tiny", torch.float16, rope_parameters=scaling)
    new = engine_logits(folder, MIXED, "cpu", CROWDED)
    edit_config(folder, rope_parameters=None, rope_theta=500, rope_scaling={"type": "llama3", **LLAMA3})
    edit_config(folder, dtype=None, torch_dtype="float16")
    assert torch.equal(engine_logits(folder, MIXED, "cpu", CROWDED), new)


def test_equal_llama3_factors_leave_nothing_to_blend(engine_logits, tmp_path):
    scaling = {"rope_type": "llama3", **LLAMA3, "high_freq_factor": 1.0}
    folder = write_tiny(tmp_path / "tiny", rope_parameters=scaling)
    Oracle(folder, MIXED).assert_matched_by(engine_logits(folder, MIXED, "cpu", CROWDED))


@pytest.mark.parametrize(
    "mistake",
    [{"rope_parameters": {"rope_type": "default"}}, {"rms_norm_eps": 1e-6}, {"hidden_act": "gelu"}],
    ids=["no scaling", "another epsilon", "another activation"],
)
def test_the_fixtures_expose_a_mistake(engine_logits, tmp_path, mistake):
    folder = write_tiny(tmp_path / "tiny", rope_parameters={"rope_type": "llama3", **LLAMA3})
    oracle = Oracle(folder, MIXED)
    edit_config(folder, **mistake)
    logits = engine_logits(folder, MIXED, "cpu", CROWDED)
    with pytest.raises(AssertionError, match="median"):
        oracle.assert_matched_by(logits)


@pytest.mark.parametrize("device", ["emu:sm_80", "emu:gfx942"])
def test_tiny_llama_matches_on_emulated_gpus(engine_logits, tmp_path, device):
    folder = write_tiny(tmp_path / "tiny", rope_parameters={"rope_type": "llama3", **LLAMA3})
    sequences = random_sequences((19, 6), (3, 16))
    limits = {"step_tokens": 8, "sequences": 2, "context": 32}
    Oracle(folder, sequences).assert_matched_by(engine_logits(folder, sequences, device, limits))


def real_sequences(folder, *pairs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [{"prompt": tokenizer.encode(prompt), "forced": tokenizer.encode(forced)} for prompt, forced in pairs]


def test_real_model_matches_on_cpu(engine_logits, real_model):
    sequences = real_sequences(
        real_model,
        (
            "A matrix product reads each weight once for every row of its input, unless the kernel works on tiles. "
            "With tiles, a block of threads loads a piece of each matrix into fast memory, and then",
            " uses every value many times before it moves on to the next piece.",
        ),
        ("def square(x):", "\n    return x * x\n\nprint(square(12))"),
    )
    limits = {"step_tokens": 32, "sequences": 2, "context": 80}
    Oracle(real_model, sequences).assert_matched_by(engine_logits(real_model, sequences, "cpu", limits))


@pytest.mark.long
@pytest.mark.parametrize("device", ["emu:sm_80", "emu:sm_90a", "emu:gfx942"])
def test_real_model_matches_on_emulated_gpus(engine_logits, real_model, device):
    sequences = real_sequences(real_model, ("The capital of France", " is Paris."))
    limits = {"step_tokens": 4, "sequences": 1, "context": 8}
    Oracle(real_model, sequences).assert_matched_by(engine_logits(real_model, sequences, device, limits))


def test_generate_gives_the_chat_answer_of_transformers(tilewright, real_model):
    question = "What is the capital of France?"
    (answer,) = tilewright.json("generate", "--model", real_model, "--chat", "--prompt", question, "--device", "cpu")

    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    messages = [{"role": "user", "content": question}]
    assert answer["prompt_ids"] == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert answer["text"] == tokenizer.decode(answer["output_ids"], skip_special_tokens=True)
    assert "Paris" in answer["text"]
    assert (answer["finish_reason"], answer["output_ids"][-1]) == ("stop", tokenizer.eos_token_id)

    sequence = {"prompt": answer["prompt_ids"], "forced": answer["output_ids"]}
    logprobs = oracle_logits(real_model, [sequence], torch.float32).log_softmax(1)
    chosen = logprobs.gather(1, torch.tensor(answer["output_ids"])[:, None])[:, 0]
    assert (logprobs.max(1).values - chosen).max() <= CLEAR_MARGIN
    assert answer["logprobs"] == pytest.approx(chosen.tolist(), abs=CLEAR_MARGIN)
