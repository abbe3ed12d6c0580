"""The peers of `moe`: vLLM's and SGLang's Triton GEMMs, launched by their own code with their own tuned configs."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from bench.peers.python.engine_files import import_files
from bench.peers.python.expert_rows import BLOCK, as_operand, sorted_by_expert, sum_choices
from bench.peers.python.job import Call, Job, require

PLAIN_KEYS = ("tokens", "experts", "top_k", "hidden", "inter", "dtype", "out_dtype", "router")
# Its intermediate results have 16 bits, so it rounds many activations to other FP8 values than the reference does.
FP8_TOLERANCE = 0.08
COMPUTE_TYPES = {torch.bfloat16: tl.bfloat16, torch.float16: tl.float16}
HOPPER = (9, 0)
# The engines tune most shapes only on this one, whose SMs are an H100's.
BEST_TUNED_HOPPER = "NVIDIA H200"

# Takes the rows and their scales, the weights and theirs, and the output.
Multiply = Callable[[Tensor, Tensor | None, Tensor, Tensor | None, Tensor], None]


@dataclass(frozen=True)
class Gemms:
    """An engine's two GEMMs of a layer, for one routing."""

    gate_up: Multiply
    down: Multiply
    # Of the activations between them.
    rows: int


class Card:
    """What the engines ask about the device."""

    def __init__(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        self.is_amd = on_gpu and bool(torch.version.hip)
        self.is_nvidia = on_gpu and not self.is_amd
        self.capability = torch.cuda.get_device_capability(device) if self.is_nvidia else (0, 0)
        own = torch.cuda.get_device_name(device) if on_gpu else "cpu"
        self.names = list(dict.fromkeys([own, BEST_TUNED_HOPPER] if self.capability == HOPPER else [own]))
        # The one whose configs are looked up.
        self.name = own


class Layer:
    def __init__(self, job: Job) -> None:
        job.require_op("moe")
        job.require_only(*PLAIN_KEYS)
        require("logits" not in job.operands, "it is timed with router=given")
        hidden, inter = job.operands["down"].shape[1:]
        require(hidden % BLOCK == 0 and inter % BLOCK == 0, f"hidden and inter must be multiples of {BLOCK}")
        require(job.operands["x"].numel(), "it is not timed with no tokens")
        self.is_fp8 = "down_scales" in job.operands
        self.expert_ids, self.expert_weights = job["expert_ids"].contiguous(), job["expert_weights"].contiguous()
        self.tokens, self.top_k = self.expert_ids.shape
        weights = [torch.cat([job["gate"], job["up"]], 1), job["down"].contiguous()]
        if self.is_fp8:
            weights += [torch.cat([job["gate_scales"], job["up_scales"]], 1), job["down_scales"]]
        self.arguments = (job["x"].contiguous(), job["out"].contiguous(), *weights)
        self.block_shape = [BLOCK, BLOCK] if self.is_fp8 else None
        # Both engines' lookups of a config begin with these.
        self.lookup = (weights[0].shape, weights[1].shape, self.top_k, "fp8_w8a8" if self.is_fp8 else None, self.tokens)
        self.formats = {
            "compute_type": COMPUTE_TYPES[job["x"].dtype],
            "use_fp8_w8a8": self.is_fp8,
            "block_shape": self.block_shape,
            **dict.fromkeys(["use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16", "per_channel_quant"], False),
        }

    def call(self, detail: str, gemms: Gemms) -> Call:
        def run(x: Tensor, out: Tensor, gate_up: Tensor, down: Tensor, *scales: Tensor) -> Tensor:
            gate_up_scales, down_scales = scales or (None, None)
            inner = x.new_empty(gemms.rows, gate_up.shape[1])
            results = x.new_empty(self.tokens, self.top_k, x.shape[1])
            gemms.gate_up(*as_operand(x, down.dtype), gate_up, gate_up_scales, inner)
            gemms.down(*as_operand(inner, down.dtype, gated=True), down, down_scales, results)
            return sum_choices(results, out)

        return Call(detail, run, self.arguments, tolerance=FP8_TOLERANCE if self.is_fp8 else 0)

    def calls(self, card: Card, lookups: ModuleType, gemms_of: Callable[[], Gemms]) -> list[Call]:
        calls = []
        for name in card.names:
            card.name = name
            lookups.get_moe_configs.cache_clear()
            calls.append(self.call(f"its config for {name}, rows sorted beforehand", gemms_of()))
        return calls


def engine_logger(name: str) -> SimpleNamespace:
    def log(message: str, *arguments: object, **_: object) -> None:
        logging.getLogger(name).info(message, *arguments)

    return SimpleNamespace(**dict.fromkeys(["info", "info_once", "warning", "warning_once"], log))


def set_triton_allocator(device: torch.device) -> None:
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))


@functools.cache
def import_vllm(device: torch.device) -> tuple[Card, ModuleType]:
    card = Card(device)
    answers = {
        "tl": tl,
        "triton": triton,
        "init_logger": engine_logger,
        "direct_register_custom_op": lambda **_: None,
        "MoEActivation": SimpleNamespace(SILU="silu"),
        "VLLM_BATCH_INVARIANT": False,
        "VLLM_TUNED_CONFIG_FOLDER": None,
        "get_config": lambda: None,
        "get_device_name_as_file_name": lambda: card.name.replace(" ", "_"),
        "current_platform": SimpleNamespace(
            is_cuda=lambda: card.is_nvidia,
            is_rocm=lambda: card.is_amd,
            is_device_capability_family=lambda family: card.capability[0] == family // 10,
            is_integrated_gpu=lambda _: False,
        ),
        "enable_swap_ab": lambda rows, columns: card.capability == HOPPER and rows < 64 <= columns,
        "resolve_moe_use_td": lambda: False,
        "warn_if_moe_use_td_ineffective": lambda *_, **__: None,
        "set_triton_allocator": set_triton_allocator,
        "moe_align_block_size": lambda expert_ids, block_rows, *_, **__: sorted_by_expert(expert_ids, block_rows),
    }
    return card, import_files("vllm", answers, "fused_moe")[0]


def vllm(_: ModuleType, job: Job) -> list[Call]:
    layer = Layer(job)
    card, engine = import_vllm(job.device)

    def gemms_of() -> Gemms:
        config = engine.try_get_optimal_moe_config(*layer.lookup, block_shape=layer.block_shape)
        experts = len(job.operands["down"])
        routing = engine._prepare_expert_assignment(layer.expert_ids, config, layer.tokens, layer.top_k, experts, None)

        def multiply(is_down: bool, a: Tensor, a_scales: Any, b: Tensor, b_scales: Any, out: Tensor) -> None:
            tensors = (a, b, out.view(layer.tokens, layer.top_k, -1), a_scales, b_scales, layer.expert_weights)
            top_k = 1 if is_down else layer.top_k
            engine.invoke_fused_moe_triton_kernel(*tensors, *routing, is_down, top_k, config, **layer.formats)

        return Gemms(functools.partial(multiply, False), functools.partial(multiply, True), layer.expert_ids.numel())

    return layer.calls(card, engine, gemms_of)


@functools.cache
def import_sglang(device: torch.device) -> tuple[Card, ModuleType, ModuleType]:
    card = Card(device)
    deterministic = SimpleNamespace(enable_deterministic_inference=False)
    answers = {
        "is_cuda": lambda: card.is_nvidia,
        "is_hip": lambda: card.is_amd,
        "is_sm90_supported": lambda: card.capability == HOPPER,
        "is_arch_support_pdl": lambda: card.capability >= HOPPER,
        "get_device_name": lambda: card.name,
        "envs": SimpleNamespace(SGLANG_USE_AITER=SimpleNamespace(get=lambda: False)),
        "get_exec": lambda: SimpleNamespace(deterministic=deterministic),
        "get_moe_padding_size": lambda _: 0,
        **dict.fromkeys(["is_xpu", "is_gfx95_supported", "is_batch_invariant_mode_enabled"], lambda: False),
        **dict.fromkeys(["get_config", "get_config_lookup"], lambda: None),
    }
    kernels, lookups = import_files("sglang", answers, "fused_moe_triton_kernels", "fused_moe_triton_config")
    vars(lookups)["logger"] = engine_logger(lookups.__name__)
    return card, kernels, lookups


def sglang(_: ModuleType, job: Job) -> list[Call]:
    layer = Layer(job)
    require(job.operands["down"].dtype != torch.float8_e4m3fnuz, "it takes quantised rows only in e4m3fn")
    card, kernels, lookups = import_sglang(job.device)
    # It would keep the earlier problems' weights alive.
    kernels.clear_b_tma_desc_cache()

    def gemms_of() -> Gemms:
        up, (down, _) = lookups.try_get_optimal_moe_config(
            *layer.lookup, block_shape=layer.block_shape, return_down_config=True
        )
        up, down = dict(up), dict(down or up)
        up_tma, down_tma = up.pop("USE_TMA", False), down.pop("USE_TMA", False)
        routing = sorted_by_expert(layer.expert_ids, up["BLOCK_SIZE_M"])

        def multiply(a: Tensor, a_scales: Any, b: Tensor, b_scales: Any, out: Tensor, **options: object) -> None:
            tensors = (a, b, None, out, a_scales, b_scales, None, layer.expert_weights, layer.expert_ids, *routing)
            kernels.invoke_fused_moe_kernel(*tensors, filter_expert=False, **layer.formats, **options)

        # TMA reads the second GEMM's rows in sorted order, padding included, so the first must write them so.
        first = {"mul_routed_weight": False, "top_k": layer.top_k, "b_use_tma": up_tma, "c_sorted": down_tma}
        second = {"mul_routed_weight": True, "top_k": 1, "a_use_tma": down_tma, "b_use_tma": down_tma}
        rows = len(routing[0]) if down_tma else layer.expert_ids.numel()
        return Gemms(
            functools.partial(multiply, config=up, **first), functools.partial(multiply, config=down, **second), rows
        )

    return layer.calls(card, lookups, gemms_of)
