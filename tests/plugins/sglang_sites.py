"""SGLang's call sites, for call_sites.py. Only what its scheduler and model runner would give is made up."""

from types import SimpleNamespace

import torch
from sglang.srt.plugins import load_plugins  # noqa: F401

from tests.compat.cases import (
    FP8,
    HEADS,
    MLA,
    SCALE,
    Groups,
    Layer,
    block_fp8,
    decode_batch,
    extend_batch,
    quantized,
    sees_ancestors,
)
from tests.compat.quantized_layers import Fp8Layer, PackedLayer
from tests.plugins.call_sites import Sparse

LATE_MODULES = ["sglang.kernels.ops.attention.decode_attention", "sglang.srt.layers.moe"]
# Triton's interpreter has no bf16 arithmetic.
HALF = torch.float16
SINKS = torch.tensor([2.0, 4, 3, 5])


def attention_backend(batch, call, window=-1, scales=(1.0, 1.0), cap=0.0, temperature_len=-1):
    """A real layer, and the real backend with the state that its constructor would take from a model runner."""
    from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
    from sglang.kernels.ops.attention.extend_attention import extend_attention_fwd
    from sglang.srt.layers.attention.triton_backend import TritonAttnBackend
    from sglang.srt.layers.radix_attention import RadixAttention

    layer = RadixAttention(HEADS, batch.head_dim, SCALE, batch.kv_heads, 0, cap, batch.v.shape[3], window)
    layer.xai_temperature_len = temperature_len
    layer.k_scale, layer.v_scale = layer.k_scale_float, layer.v_scale_float = scales
    cache = SimpleNamespace(key=lambda: call["k_buffer"], value=lambda: call["v_buffer"])
    members = {"__getattr__": Sparse.__getattr__, "kv_layers": Sparse(read=lambda _: cache)}
    backend = object.__new__(type("Backend", (TritonAttnBackend,), members))
    vars(backend).update(
        decode_attention_fwd=torch.compiler.disable(decode_attention_fwd),
        extend_attention_fwd=torch.compiler.disable(extend_attention_fwd),
        forward_metadata=Sparse(**call, extra_attn_logits={}, max_extend_len=max(batch.q_lens)),
        _window_rail=lambda _: (call["kv_indptr"], call["kv_indices"], None),
        use_mla=batch.v_dim is not None,
        page_size=1,
        dcp_size=1,
        max_kv_splits=2,
        enable_lean_attention=False,
        use_pdl=False,
        enable_deterministic=False,
        draft_bf16_dot=True,
    )
    return backend, layer


def decode_layer(batch, sinks=None, **options):
    backend, layer = attention_backend(batch, batch.sglang_decode(), **options)
    out = backend.forward_decode(batch.q, None, None, layer, Sparse(), save_kv_cache=False, sinks=sinks)
    return out.view(batch.out.shape)


def site_decode():
    batch = decode_batch(dtype=HALF)
    yield decode_layer(batch, SINKS, cap=3.0), batch.expected(cap=3, sinks=SINKS)[0]
    batch = decode_batch(dtype=HALF, **MLA)
    yield decode_layer(batch), batch.expected()[0]


def site_fp8_decode():
    batch = decode_batch(dtype=HALF, kv_dtype=FP8)
    yield decode_layer(batch, scales=(1.5, 0.25)), batch.expected(1.5, 0.25)[0]


def extend_layer(batch, sinks=None, mask=None, **options):
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    backend, layer = attention_backend(batch, {**batch.extend(), **(mask or {})}, **options)
    forward_batch = Sparse(forward_mode=ForwardMode.EXTEND, extend_seq_lens_cpu=list(batch.q_lens))
    q = batch.q.flatten(1).contiguous()
    out = backend.forward_extend(q, batch.new_k, batch.new_v, layer, forward_batch, save_kv_cache=False, sinks=sinks)
    return out.view(batch.out.shape)


def site_extend():
    batch = extend_batch(dtype=HALF)
    yield extend_layer(batch), batch.expected(with_new=True)[0]
    yield (
        extend_layer(batch, SINKS, window=9, cap=3.0),
        batch.expected(with_new=True, window=10, cap=3, sinks=SINKS)[0],
    )
    batch = extend_batch(dtype=HALF, kv_dtype=FP8)
    yield extend_layer(batch, scales=(1.5, 0.25)), batch.expected(1.5, 0.25, with_new=True)[0]


def site_tree():
    batch = extend_batch(dtype=HALF)
    yield extend_layer(batch, mask=batch.tree()), batch.expected(with_new=True, sees=sees_ancestors)[0]


def site_refused_attention():
    batch = extend_batch(dtype=HALF)
    for _ in range(2):
        # No position is far enough for it to change a score.
        yield extend_layer(batch, temperature_len=1000), batch.expected(with_new=True)[0]


def site_linear():
    from sglang.srt.layers.quantization.fp8_utils import triton_w8a8_block_fp8_linear

    x = torch.randn(7, 256).to(HALF)
    weight, weight_scales, exact_weight = block_fp8((136, 256), (128, 128))
    codes, scales = quantized(x, 128)
    exact_x = codes.double() * scales.repeat_interleave(128, 1)
    yield triton_w8a8_block_fp8_linear(x, weight, [128, 128], weight_scales), exact_x @ exact_weight.T


def site_quantize():
    from sglang.srt.layers.quantization.fp8_utils import sglang_per_token_group_quant_fp8

    x = torch.randn(5, 256).to(HALF)
    _, scales = sglang_per_token_group_quant_fp8(x, 128, column_major_scales=True, scale_tma_aligned=True)
    yield scales, quantized(x, 128)[1]


def experts_layer(layer):
    from sglang.srt.layers.moe.moe_runner.base import MoeRunnerConfig
    from sglang.srt.layers.moe.moe_runner.triton import TritonMoeQuantInfo, fused_experts_none_to_triton
    from sglang.srt.layers.moe.token_dispatcher.standard import StandardDispatchOutput
    from sglang.srt.layers.moe.topk import StandardTopKOutput

    quantisation = {name.replace("1_", "13_"): value for name, value in layer.quantisation().items()}
    expected = layer.expected() * 2.5
    dispatched = StandardDispatchOutput(layer.x, None, StandardTopKOutput(layer.weights, layer.ids, None))
    weights = TritonMoeQuantInfo(layer.w1, layer.w2, **quantisation)
    combined = fused_experts_none_to_triton(dispatched, weights, MoeRunnerConfig(routed_scaling_factor=2.5))
    return combined.hidden_states, expected


def site_experts_layer():
    yield experts_layer(Layer())


def site_fp8_experts_layer():
    yield experts_layer(Layer(block=(128, 128)))
    yield experts_layer(Fp8Layer(activations="static"))
    yield experts_layer(Fp8Layer(by_channel=True, activations="token"))


def site_int4_experts_layer():
    yield experts_layer(PackedLayer("int4", zeros=True))


def site_deep_gemm():
    from sglang.srt.layers import deep_gemm_wrapper

    groups = Groups(masked=False)
    deep_gemm_wrapper.grouped_gemm_nt_f8f8bf16_contig(groups.a, groups.b, groups.out, groups.index)
    yield groups.out[groups.used], groups.product[groups.used]
    groups = Groups(masked=True)
    deep_gemm_wrapper.grouped_gemm_nt_f8f8bf16_masked(groups.a, groups.b, groups.out, groups.index, 4)
    yield groups.out[groups.used], groups.product[groups.used]
