"""Small model folders, written without transformers, for the tests that are not about numbers."""

import json
import math
import random
import struct
from pathlib import Path
from typing import Any

Tensors = dict[str, tuple[str, list[int], bytes]]

CONFIG: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 260,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 128,
    "torch_dtype": "bfloat16",
}
CHAT_TEMPLATE = "{% for message in messages %}<{{ message.role }}>{{ message.content }}{% endfor %}<bot>"


def random_tensors() -> Tensors:
    generator = random.Random(0)
    shapes = {
        "model.embed_tokens": [260, 32],
        "model.layers.0.input_layernorm": [32],
        "model.layers.0.self_attn.q_proj": [32, 32],
        "model.layers.0.self_attn.k_proj": [16, 32],
        "model.layers.0.self_attn.v_proj": [16, 32],
        "model.layers.0.self_attn.o_proj": [32, 32],
        "model.layers.0.post_attention_layernorm": [32],
        "model.layers.0.mlp.gate_proj": [48, 32],
        "model.layers.0.mlp.up_proj": [48, 32],
        "model.layers.0.mlp.down_proj": [32, 48],
        "model.norm": [32],
        "lm_head": [260, 32],
    }

    def bf16(shape: list[int]) -> bytes:
        mean = 1 if len(shape) == 1 else 0
        return b"".join(struct.pack("<f", generator.gauss(mean, 0.3))[2:] for _ in range(math.prod(shape)))

    return {f"{module}.weight": ("BF16", shape, bf16(shape)) for module, shape in shapes.items()}


def header_of(tensors: Tensors) -> dict[str, Any]:
    header, offset = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    return header


def safetensors(tensors: Tensors, header: dict[str, Any] | None = None, misalignment: int = 0) -> bytes:
    text = json.dumps(header or header_of(tensors)).encode()
    text += b" " * ((misalignment - 8 - len(text)) % 16)
    return struct.pack("<Q", len(text)) + text + b"".join(data for _, _, data in tensors.values())


def byte_tokenizer() -> dict[str, Any]:
    """A token's id is its byte, so a test can work out any text by itself."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    vocab = {chr(byte): byte for byte in visible} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    return {"added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}


def model_files(shards: int = 1) -> dict[str, bytes]:
    documents = {
        "config.json": CONFIG,
        "tokenizer.json": byte_tokenizer(),
        "tokenizer_config.json": {"chat_template": CHAT_TEMPLATE},
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    tensors = random_tensors()
    if shards == 1:
        return files | {"model.safetensors": safetensors(tensors)}
    weight_map = {name: f"model-{i % shards + 1}-of-{shards}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        files[shard] = safetensors({name: tensor for name, tensor in tensors.items() if weight_map[name] == shard})
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": weight_map}).encode()}


def write_model(folder: Path, shards: int = 1) -> Path:
    folder.mkdir()
    for name, contents in model_files(shards).items():
        (folder / name).write_bytes(contents)
    return folder


def edit_config(folder: Path, **changes: object) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
