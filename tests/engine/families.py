"""Small random checkpoints of each family, written by transformers, and their block-FP8 forms."""

import json
import re
import shutil

from tests.engine.folders import edit_config
from tests.engine.oracle import TINY, YARN, randomise, torch, transformers
from tests.support.environment import require_module

safetensors = require_module("safetensors.torch")

BLOCK = 128
EXPERTS = 12
PROJECTION = re.compile(r"((?<!weights)_proj|_proj_with_mqa|\.w[123k]|\.wq_b)(\.weight)?$")

# Wider than an FP8 block, and no multiple of one.
COMMON = TINY | {"hidden_size": 168}
QWEN_MOE = {"num_experts": EXPERTS, "num_experts_per_tok": 3, "moe_intermediate_size": 152}
DEEPSEEK = {
    "num_key_value_heads": 6,
    "q_lora_rank": 128,
    "kv_lora_rank": 144,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "head_dim": 16,
    "v_head_dim": 32,
    "first_k_dense_replace": 1,
    "n_routed_experts": EXPERTS,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 72,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "rope_parameters": {"rope_type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0, **YARN},
}
LLAMA4 = {
    "num_hidden_layers": 4,
    "intermediate_size": 128,
    "intermediate_size_mlp": 200,
    "num_local_experts": EXPERTS,
    "interleave_moe_layer_step": 2,
    "attention_chunk_size": 12,
    "floor_scale": 5,
    "attn_scale": 0.5,
}
GPT_OSS = {
    "num_local_experts": EXPERTS,
    "sliding_window": 11,
    "rope_parameters": {"rope_type": "yarn", "truncate": False, **YARN},
}
# Each is a model_type, and its settings beyond COMMON.
FAMILIES = {
    "mistral": ("mistral", {"sliding_window": 11}),
    "qwen2": ("qwen2", {"head_dim": 28, "sliding_window": 11}),
    "qwen2 with a window": ("qwen2", {"use_sliding_window": True, "sliding_window": 11, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 64, "tie_word_embeddings": True}),
    "qwen3 with biases": ("qwen3", {"attention_bias": True}),
    "mixtral": ("mixtral", {"num_local_experts": EXPERTS}),
    "qwen3 moe": ("qwen3_moe", QWEN_MOE | {"norm_topk_prob": True}),
    "qwen3 moe with a dense block": ("qwen3_moe", QWEN_MOE | {"mlp_only_layers": [0]}),
    "deepseek v2 lite": ("deepseek_v2", DEEPSEEK | {"q_lora_rank": None, "routed_scaling_factor": 1.0}),
    "deepseek v2": ("deepseek_v2", DEEPSEEK | {"topk_method": "group_limited_greedy"}),
    "deepseek v3": ("deepseek_v3", DEEPSEEK),
    "llama4": ("llama4_text", LLAMA4),
    "llama4 with two experts a token": ("llama4_text", LLAMA4 | {"num_experts_per_tok": 2, "use_qk_norm": False}),
    "gpt-oss": ("gpt_oss", GPT_OSS),
}


def give_clear_routing(model, experts):
    """Keeps the first `experts` values of the residual stream for the routers, so that rounding changes no choice.

    A token's embedding puts evenly spaced levels there, in an order of its own. No layer writes to them.
    """
    is_gpt_oss = model.config.model_type == "gpt_oss"
    levels = torch.linspace(-2, 2, experts)
    for name, weight in model.state_dict().items():
        if name.endswith("embed_tokens.weight"):
            weight[:, :experts] = 0.3 * levels[torch.rand(len(weight), experts).argsort()]
        elif name.endswith("post_attention_layernorm.weight"):
            weight[:experts] = 1
        elif name.endswith((".gate.weight", ".router.weight")):
            weight.copy_(torch.eye(experts, weight.shape[1])[torch.randperm(experts)])
        elif name.endswith("e_score_correction_bias"):
            weight.normal_(0, 0.1)
        elif name.endswith("router.bias"):
            # It rules two experts out, whatever the token, and so makes no near tie.
            weight.zero_()[:2] = -30
        elif name.endswith("gate_up_proj_bias"):
            weight.normal_(0, 0.5)
        elif name.endswith("down_proj_bias"):
            weight.normal_(0, 0.2)[..., :experts] = 0
        elif name.endswith("feed_forward.experts.down_proj") or (is_gpt_oss and name.endswith("down_proj")):
            weight[..., :experts] = 0
        elif name.endswith("o_proj.bias"):
            weight[:experts] = 0
        elif "o_proj" in name or "down_proj" in name:
            weight[..., :experts, :] = 0


def give_clear_biased_routing(model):
    """For a sigmoid router without groups. Its bias picks one expert and rules two out, and so makes no near tie."""
    give_clear_routing(model, EXPERTS)
    for name, bias in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            bias.zero_()[:3] = torch.tensor([2, -2, -2])


def write_family(folder, name, dtype=torch.bfloat16, **changes):
    model_type, settings = FAMILIES[name]
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **COMMON | settings | changes)
    )
    randomise(model)
    if any("experts" in key for key in model.state_dict()):
        give_clear_routing(model, changes.get("n_routed_experts", EXPERTS))
    model.to(dtype).save_pretrained(folder)
    return folder


def rewrite(source, folder, tensors, **changes):
    folder.mkdir()
    shutil.copy(source / "config.json", folder)
    edit_config(folder, **changes)
    safetensors.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def tensors_of(folder):
    return safetensors.load_file(folder / "model.safetensors")


def block_scale(block, headroom):
    return (block.abs().amax((-2, -1), True) * headroom / 448).clamp(min=1e-30)


def best_scale(block):
    """What `--quantization fp8` gives a block of weights."""
    scales = torch.stack([block_scale(block, eighths / 8) for eighths in range(8, 16)])
    errors = ((block / scales).to(torch.float8_e4m3fn).double() * scales - block).square().sum((-2, -1), True)
    return scales.gather(0, errors.argmin(0, True))[0]


def quantised(values, block_rows=1, headroom=lambda: 1):
    """The codes and scales of block FP8, over the last two dimensions, and the values that they stand for.

    With a `headroom` of None, each block has its best scale.
    """
    bands = [
        [(block, block_scale(block, headroom()) if headroom else best_scale(block)) for block in band.split(BLOCK, -1)]
        for band in values.float().split(block_rows, -2)
    ]

    def joined(part):
        return torch.cat([torch.cat([part(*pair) for pair in band], -1) for band in bands], -2)

    codes = joined(lambda block, scale: block / scale).to(torch.float8_e4m3fn)
    return codes, joined(lambda _, scale: scale), codes.float() * joined(lambda block, scale: scale.expand_as(block))


def write_fp8(source, folder, headroom=lambda: 1):
    """Gives a block-FP8 checkpoint, and the same weights in float32."""
    stored, exact = tensors_of(source), tensors_of(source)
    for name in filter(PROJECTION.search, exact):
        stored[name], stored[f"{name}_scale_inv"], exact[name] = quantised(exact[name], BLOCK, headroom)
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
    folder.mkdir()
    return rewrite(source, folder / "fp8", stored, quantization_config=scheme), rewrite(source, folder / "exact", exact)


def as_multimodal(source, folder):
    """A Llama 4 text model, as the published checkpoints hold it."""
    tensors = {f"language_model.{name}": value for name, value in tensors_of(source).items()}
    rewrite(source, folder, tensors | {"vision_model.class_embedding": torch.zeros(4)})
    text = json.loads((source / "config.json").read_text())
    whole = {"architectures": ["Llama4ForConditionalGeneration"], "text_config": text | {"attn_temperature_tuning": 4}}
    # They leave out what the layers' numbers imply.
    whole["text_config"] |= {"no_rope_layers": [], "layer_types": None, "moe_layers": None}
    (folder / "config.json").write_text(json.dumps(whole))
    return folder
