"""A flag is honoured with the meaning that its user had, or refused with the cause."""

import json

import pytest

from tests.engine.families import write_family
from tests.engine.folders import edit_config
from tests.engine.oracle import load_model, torch
from tests.engine.published import MODELS


def test_yarn_stretches_the_context_past_max_position_embeddings(tilewright, tmp_path):
    folder = write_family(tmp_path, "qwen2", max_position_embeddings=32)
    edit_config(folder, rope_parameters={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32})
    ids = [3 + i * 37 % 200 for i in range(127)]
    command = ["generate", "--model", folder, "--device", "cpu", "--prompt-ids", ",".join(map(str, ids))]
    [answer] = tilewright.json(*command, "--prompt-logprobs", "--max-model-len", 128)
    with torch.no_grad():
        exact = load_model(folder, torch.float32)(torch.tensor([ids])).logits[0, :-1].log_softmax(1)
    errors = torch.tensor(answer["prompt_logprobs"][1:]) - exact[range(126), ids[1:]]
    assert errors[32:].abs().mean() < 0.03
    assert "is 129, but the model's limit is 128" in tilewright(*command, "--max-model-len", 129, status=2).stderr


@pytest.mark.parametrize("command", ["generate --prompt a", "serve --port 0", "serve --dry-run", "tune --list"])
def test_a_context_above_the_models_limit_is_refused(tilewright, model, command):
    result = tilewright(*command.split(), "--model", model, "--device", "cpu", "--max-model-len", 129, status=2)
    assert "is 129, but the model's limit is 128; it follows from max_position_embeddings" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause", "status"),
    [
        ("--context 100 --cache-tokens 64", "is 100, but --cache-tokens leaves room for only 64", 2),
        ("--kv-cache-dtype float16", "--kv-cache-dtype is fp16 but the model computes in bf16", 1),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(tilewright, model, flags, cause, status):
    result = tilewright("generate", "--model", model, "--prompt", "a", "--device", "cpu", *flags.split(), status=status)
    assert cause in result.stderr


@pytest.fixture
def r1(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MODELS["r1"]))
    return tmp_path


@pytest.mark.parametrize(("tp", "dp"), [(1, 8), (2, 4)])
def test_vllms_replicas_share_their_experts(tilewright, r1, tp, dp):
    """In vLLM, tp * dp ranks split the experts, tp of them split the heads, and each replica has the limits in full."""
    flags = ["-tp", tp, "-dp", dp, "--enable-expert-parallel", "--max-num-batched-tokens", 4, "--max-num-seqs", 2]
    lines = tilewright("tune", "--list", "--model", r1, "--device", "cpu", "--context", 9, *flags).stdout.splitlines()

    def values(op, key):
        rows = (
            dict(pair.split("=") for pair in line.split(":")[1].split(",")) for line in lines if line.startswith(op)
        )
        return {row.get(key, "0") for row in rows}

    assert values("moe:", "local_experts") == {"32"}
    assert max(map(int, values("moe:", "tokens"))) == 4 * dp
    assert values("decode:", "heads") == {str(128 // tp)}
    assert values("decode:", "kv_lens") == {"9", "9/9"}


def test_sglangs_replicas_each_have_all_experts(tilewright, r1):
    def listing(flags):
        return tilewright("tune", "--list", "--model", r1, "--device", "cpu", *flags.split()).stdout

    assert listing("--tp 2 --dp 4 --enable-ep-moe") == listing("--tp 2 --enable-ep-moe")
