"""On `cpu`, the peak of resident memory is at most the weights, plus the KV pages in use, plus 200 MB."""

import json
import math
import struct
import subprocess
import sys

import pytest

ALLOWANCE = 200e6
BYTES = {"F32": 4, "BF16": 2, "F8_E4M3": 1}
HIDDEN, VOCABULARY, BLOCK = 2048, 1024, 128
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}
FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}}
# A child's peak starts at its parent's size, so a small process stands between pytest and the program.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


def mlp(module, inter, names=("gate_proj", "up_proj", "down_proj")):
    shapes = ([inter, HIDDEN], [inter, HIDDEN], [HIDDEN, inter])
    return {f"{module}.{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def dense():
    return {"model_type": "llama", "intermediate_size": 24576}, mlp("mlp", 24576), {}


def separate_experts(experts, inter, top_k):
    config = {"model_type": "mixtral", "intermediate_size": inter, "num_local_experts": experts}
    matrices = {}
    for expert in range(experts):
        matrices |= mlp(f"block_sparse_moe.experts.{expert}", inter, ("w1", "w3", "w2"))
    return config | {"num_experts_per_tok": top_k}, matrices, {"block_sparse_moe.gate.weight": [experts, HIDDEN]}


def transposed_experts():
    inter = 28672
    config = {"model_type": "llama4_text", "intermediate_size": inter, "num_local_experts": 1, "num_experts_per_tok": 1}
    fused = {
        "feed_forward.experts.gate_up_proj": [1, HIDDEN, 2 * inter],
        "feed_forward.experts.down_proj": [1, inter, HIDDEN],
    }
    return config, fused | mlp("feed_forward.shared_expert", inter), {"feed_forward.router.weight": [1, HIDDEN]}


def write_zeros(folder, model, stored):
    """Writes a checkpoint of one layer as a sparse file. Returns how many values its projections and the rest have."""
    config, matrices, others = model
    matrices = matrices | {f"self_attn.{name}_proj.weight": [128, HIDDEN] for name in "qkv"}
    matrices["self_attn.o_proj.weight"] = [HIDDEN, 128]
    others = others | {f"{name}_layernorm.weight": [HIDDEN] for name in ("input", "post_attention")}
    wide = "BF16" if stored == "F8_E4M3" else stored
    tensors = {"model.embed_tokens.weight": (wide, [VOCABULARY, HIDDEN]), "model.norm.weight": (wide, [HIDDEN])}
    tensors |= {f"model.layers.0.{name}": (wide, shape) for name, shape in others.items()}
    rest = sum(math.prod(shape) for _, shape in tensors.values())
    for name, shape in matrices.items():
        tensors[f"model.layers.0.{name}"] = (stored, shape)
        if stored != wide:
            tensors[f"model.layers.0.{name}_scale_inv"] = ("F32", [size // BLOCK for size in shape])

    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.truncate(file.write(struct.pack("<Q", len(text)) + text) + end)
    (folder / "config.json").write_text(json.dumps(COMMON | config | (FP8 if stored != wide else {})))
    return sum(math.prod(shape) for shape in matrices.values()), rest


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
