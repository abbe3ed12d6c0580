"""On `cpu`, the peak of resident memory is at most the weights, plus the KV pages in use, plus 200 MB."""

import subprocess
import sys

import pytest

from tests.engine.sparse_checkpoints import dense, separate_experts, transposed_experts, write_zeros

ALLOWANCE = 200e6
# A child's peak starts at its parent's size, so a small process stands between pytest and the program.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


def peak_of(tilewright, *arguments):
    command = [sys.executable, "-S", "-c", MEASURE, tilewright.path, "generate", "--device", "cpu", *arguments]
    return int(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout)


# In each, a second copy of the projections would pass the allowance.
@pytest.mark.parametrize(
    ("model", "stored", "flags"),
    [
        pytest.param(dense(), "BF16", [], id="mapped"),
        pytest.param(dense(), "F32", [], id="converted"),
        pytest.param(dense(), "BF16", ["--quantization", "fp8"], id="quantised"),
        pytest.param(separate_experts(256, 128, 2), "F8_E4M3", [], id="many small FP8 experts"),
        pytest.param(transposed_experts(), "BF16", [], id="transposed experts", marks=pytest.mark.long),
    ],
)
def test_loading_holds_one_copy_of_the_weights(tilewright, tmp_path, model, stored, flags):
    projections, rest = write_zeros(tmp_path, model, stored)
    weights = projections * (1 if flags or stored == "F8_E4M3" else 2) + rest * 2
    peak = peak_of(tilewright, "--model", tmp_path, "--prompt-ids", "1,2,3", "--max-tokens", 2, *flags)
    assert weights <= peak <= weights + ALLOWANCE


# In each, the checkpoint's pages would pass the allowance if they stayed.
@pytest.mark.parametrize(
    ("inter", "stored", "flags", "bits"),
    [(24576, "BF16", ["--quantization", "int4"], 4 + 16 / 32), (73728, "AWQ", [], 4 + 24 / 128)],
    ids=["quantised", "repacked"],
)
def test_loading_4_bit_weights_holds_only_the_packed_ones(tilewright, tmp_path, inter, stored, flags, bits):
    projections, rest = write_zeros(tmp_path, dense(inter), stored)
    weights = projections * bits / 8 + rest * 2
    peak = peak_of(tilewright, "--model", tmp_path, "--prompt-ids", "1,2,3", "--max-tokens", 2, *flags)
    assert weights <= peak <= weights + ALLOWANCE


@pytest.mark.long
def test_a_full_step_through_wide_experts_stays_within_the_allowance(tilewright, tmp_path):
    projections, rest = write_zeros(tmp_path, separate_experts(4, 10240, 4), "BF16")
    peak = peak_of(tilewright, "--model", tmp_path, "--prompt-ids", ",".join(["1"] * 512), "--max-tokens", 1)
    assert peak <= 2 * (projections + rest) + ALLOWANCE


def test_the_real_model_and_its_tokenizer_stay_within_the_allowance(tilewright, real_model):
    weights = (real_model / "model.safetensors").stat().st_size
    peak = peak_of(tilewright, "--model", real_model, "--chat", "--prompt", "Hi", "--max-tokens", 4)
    assert peak <= weights + ALLOWANCE


@pytest.mark.parametrize(("flags", "cached_tokens"), [([], 32), (["--idle-cache-mb", 0], 0)])
def test_idle_pages_keep_a_prefix_only_within_their_limit(tilewright, model, flags, cached_tokens):
    prompts = f"{list(range(40))}\n" * 2
    arguments = ["--model", model, "--prompts", "-", "--sequences", 1, "--max-tokens", 2, "--device", "cpu", *flags]
    first, second = tilewright.json("generate", *arguments, stdin=prompts)
    assert (first["cached_tokens"], second["cached_tokens"]) == (0, cached_tokens)
