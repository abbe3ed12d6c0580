"""Large checkpoints of zeros, which take no room on disk."""

import json
import math
import struct

BYTES = {"F32": 4, "BF16": 2, "F8_E4M3": 1, "I32": 4}
HIDDEN, VOCABULARY, BLOCK = 2048, 1024, 128
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}
FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": BLOCK, "zero_point": True}}


def mlp(module, inter, names=("gate_proj", "up_proj", "down_proj")):
    shapes = ([inter, HIDDEN], [inter, HIDDEN], [HIDDEN, inter])
    return {f"{module}.{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def dense(inter=24576):
    return {"model_type": "llama", "intermediate_size": inter}, mlp("mlp", inter), {}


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
    wide = "BF16" if stored in ("F8_E4M3", "AWQ") else stored
    tensors = {"model.embed_tokens.weight": (wide, [VOCABULARY, HIDDEN]), "model.norm.weight": (wide, [HIDDEN])}
    tensors |= {f"model.layers.0.{name}": (wide, shape) for name, shape in others.items()}
    rest = sum(math.prod(shape) for _, shape in tensors.values())
    for name, shape in matrices.items():
        if stored == "AWQ":
            module, (n, k) = f"model.layers.0.{name.removesuffix('.weight')}", shape
            tensors[f"{module}.qweight"] = ("I32", [k, n // 8])
            tensors[f"{module}.qzeros"] = ("I32", [k // BLOCK, n // 8])
            tensors[f"{module}.scales"] = (wide, [k // BLOCK, n])
            continue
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
    (folder / "config.json").write_text(json.dumps(COMMON | config | {"F8_E4M3": FP8, "AWQ": AWQ}.get(stored, {})))
    return sum(math.prod(shape) for shape in matrices.values()), rest
