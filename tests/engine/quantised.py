"""Writes a small checkpoint in each maker's format, from the layouts alone. packers/ has the makers' own writers.

A packer takes a matrix of [outputs, inputs], and gives its module's tensors and the weights that they stand for.
"""

import re

from tests.engine.families import PROJECTION, rewrite, tensors_of, write_family
from tests.engine.oracle import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
FP8 = torch.float8_e4m3fn
AWQ_COLUMN_IN_NIBBLE = [0, 2, 4, 6, 1, 3, 5, 7]
# Every input is whole groups of 128, which two ranks cut, but for MLA's latent.
SIZES = {"hidden_size": 128, "intermediate_size": 384, "vocab_size": 208, "num_attention_heads": 4}
CHANGES = {
    "qwen2": SIZES | {"head_dim": 32},
    "qwen3": SIZES | {"tie_word_embeddings": False},
    "mixtral": SIZES | {"head_dim": 32, "intermediate_size": 128},
    "qwen3 moe with a dense block": SIZES | {"head_dim": 32, "moe_intermediate_size": 128},
    "deepseek v3": SIZES | {"num_key_value_heads": 4, "kv_lora_rank": 128, "moe_intermediate_size": 128},
    "llama4": SIZES | {"head_dim": 32, "intermediate_size": 128, "intermediate_size_mlp": 384},
}


def write_source(folder, family, **changes):
    return write_family(folder, family, **CHANGES[family] | changes)


def headroom(*shape):
    """Random weights would all have about the same scale, which would hide a mix-up."""
    return 2.0 ** torch.randint(3, shape)


def in_words(nibbles):
    """Eight to an int32 along the last dimension, the first lowest."""
    padded = torch.nn.functional.pad(nibbles.long(), (0, -nibbles.shape[-1] % 8))
    return (padded.unflatten(-1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).int()


def rounded_to_int4(weight, group, symmetric, scale_type):
    """Values and zero points from 0 to 15, the scales, and the weights."""
    groups = weight.unflatten(1, (-1, group or weight.shape[1]))
    low, high = groups.amin(2, True).clamp(max=0), groups.amax(2, True).clamp(min=0)
    scales = (torch.maximum(-low, high) / 7.5 if symmetric else (high - low) / 15).clamp(min=1e-4).to(scale_type)
    zeros = torch.full_like(low, 8) if symmetric else (-low / scales).round().clamp(0, 15)
    if not symmetric and group == 32:
        # Random weights would never have a zero point of 0, which borrows from its neighbour in GPTQ's first format.
        # It clips half of the group, which longer ones could not afford.
        zeros[::17, 0] = 0
    values = ((groups / scales).round() + zeros).clamp(0, 15)
    return values.flatten(1), zeros[..., 0], scales[..., 0], ((values - zeros) * scales).flatten(1)


def awq(weight, group=32):
    def along_outputs(nibbles):
        return in_words(nibbles.T.unflatten(1, (-1, 8))[..., AWQ_COLUMN_IN_NIBBLE].flatten(1))

    values, zeros, scales, exact = rounded_to_int4(weight, group, False, torch.float16)
    return {"qweight": along_outputs(values), "qzeros": along_outputs(zeros), "scales": scales.T}, exact


def gptq(weight, group=32, symmetric=True, version=1):
    values, zeros, scales, exact = rounded_to_int4(weight, group, symmetric, torch.float16)
    tensors = {
        "qweight": in_words(values).T,
        "qzeros": in_words(zeros.T) - (0x11111111 if version == 1 else 0),
        "scales": scales.T,
    }
    return tensors | {"g_idx": (torch.arange(weight.shape[1]) // (group or weight.shape[1])).int()}, exact


def compressed_int4(weight, group=32, symmetric=True):
    values, zeros, scales, exact = rounded_to_int4(weight, group, symmetric, torch.bfloat16)
    tensors = {"weight_packed": in_words(values), "weight_scale": scales, "weight_shape": torch.tensor(weight.shape)}
    return tensors | ({} if symmetric else {"weight_zero_point": in_words(zeros.T).T}), exact


def rounded_to_e2m1(groups, scales):
    """Two to a byte, and the weights."""
    sizes = ((groups / scales).abs()[..., None] - E2M1).abs().argmin(-1)
    codes = (sizes + 8 * (groups < 0)).flatten(1).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4, (groups.sign() * E2M1[sizes] * scales).flatten(1)


def mxfp4(weight):
    groups = weight.unflatten(1, (-1, 32))
    exponents = (groups.abs().amax(2, True) / 6).clamp(min=1e-9).log2().ceil()
    packed, exact = rounded_to_e2m1(groups, 2**exponents)
    return {"weight_packed": packed, "weight_scale": (exponents[..., 0] + 127).to(torch.uint8)}, exact


def nvfp4(weight, maker):
    groups = weight.unflatten(1, (-1, 16))
    whole = weight.abs().max() * headroom() / (6 * 448)
    scales = (groups.abs().amax(2, True) / 6 / whole).clamp(2**-9, 448).to(FP8)
    packed, exact = rounded_to_e2m1(groups, scales.float() * whole)
    tensors = {"weight_scale": scales[..., 0]}
    if maker == "modelopt":
        return tensors | {"weight": packed, "weight_scale_2": whole, "input_scale": torch.tensor(0.01)}, exact
    globals_ = {"weight_global_scale": 1 / whole[None], "input_global_scale": torch.tensor([100.0])}
    return tensors | globals_ | {"weight_packed": packed}, exact


def fp8(weight, by, largest_input=None, name="weight_scale", pow2=False):
    """`by` is tensor, channel, or the side of a block."""
    rows, columns = {"tensor": weight.shape, "channel": (1, weight.shape[1])}.get(by, (by, by))
    largest = torch.nn.functional.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)[0]
    scales = (largest * headroom(*largest.shape) / 448).clamp(min=1e-9)
    scales = 2 ** scales.log2().ceil() if pow2 else scales
    spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: len(weight), : weight.shape[1]]
    values = (weight / spread).to(FP8)
    tensors = {"weight": values, name: scales.squeeze() if by == "tensor" else scales}
    inputs = {"input_scale": torch.tensor(largest_input / 448)} if largest_input else {}
    return tensors | inputs, values.float() * spread


def with_separate_experts(tensors):
    """Llama 4's, as LLM Compressor makes modules of them."""
    separate = {}
    for name, value in tensors.items():
        module, _, kind = name.rpartition(".")
        if not module.endswith(".experts"):
            separate[name] = value
            continue
        for part, matrices in zip(kind.split("_")[:-1], value.mT.chunk(kind.count("_"), 1), strict=True):
            separate |= {f"{module}.{i}.{part}_proj.weight": matrix for i, matrix in enumerate(matrices)}
    return separate


def with_fused_experts(separate, like):
    def fused(name, experts):
        module, _, kind = name.rpartition(".")
        parts = kind.split("_")[:-1]
        return torch.stack([torch.cat([separate[f"{module}.{i}.{p}_proj.weight"] for p in parts]).T for i in experts])

    return {name: separate[name] if name in separate else fused(name, range(len(like[name]))) for name in like}


def write_quantised(source, folder, scheme, packers, more=None):
    """Gives the checkpoint, and the same weights in float32.

    `packers` is one for every projection, or has patterns of modules, of which the first that is found decides.
    """
    torch.manual_seed(1)
    rules = packers if isinstance(packers, dict) else {"": packers}
    original = tensors_of(source)
    stored, exact = with_separate_experts(original), with_separate_experts(original)
    for name in [name for name in exact if exact[name].ndim == 2]:
        found = (pack for key, pack in rules.items() if (re.search(key, name) if key else PROJECTION.search(name)))
        if pack := next(found, None):
            tensors, exact[name] = pack(stored.pop(name).float())
            stored |= {name.removesuffix("weight") + key: value for key, value in tensors.items()}
    stored, exact = (
        {name: value.contiguous().clone() for name, value in each.items()}
        for each in (stored | (more or {}), with_fused_experts(exact, original))
    )
    folder.mkdir()
    return rewrite(source, folder / "stored", stored, quantization_config=scheme), rewrite(
        source, folder / "exact", exact
    )


def q4_0(weight):
    """The weights that --quantization int4 makes."""
    groups = weight.unflatten(-1, (-1, 32))
    scales = (groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -8).float()
    return ((groups.float() / scales).nan_to_num().round().clamp(-8, 7) * scales).flatten(-2)
