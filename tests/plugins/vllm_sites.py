"""vLLM's call sites, for call_sites.py. Only the metadata that its scheduler and model runner would give is made up."""

from types import SimpleNamespace

import torch
from vllm.plugins import load_general_plugins as load_plugins  # noqa: F401

from tests.compat.cases import (
    FP8,
    HEAD_DIM,
    HEADS,
    KV_HEADS,
    MLA,
    SCALE,
    Batch,
    Groups,
    Layer,
    block_fp8,
    decode_batch,
    quantized,
)
from tests.compat.quantized_layers import Fp8Layer, PackedLayer
from tests.plugins.call_sites import Sparse

LATE_MODULES = ["vllm.v1.attention.ops.triton_unified_attention", "vllm.model_executor.layers.fused_moe"]
# Triton's interpreter has no bf16 arithmetic.
HALF = torch.float16


def attention_layer(
    batch, cache_type="auto", slopes=None, window=None, scales=(1.0, 1.0), output_scale=None, **options
):
    from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl

    backend = TritonAttentionImpl(HEADS, HEAD_DIM, SCALE, KV_HEADS, slopes, window, cache_type, **options)
    call = batch.unified()
    metadata = Sparse(
        num_actual_tokens=len(batch.q),
        query_start_loc=call["cu_seqlens_q"],
        seq_lens=call["seqused_k"],
        max_query_len=call["max_seqlen_q"],
        max_seq_len=call["max_seqlen_k"],
        block_table=batch.table,
        causal=True,
    )
    layer = SimpleNamespace(_k_scale=torch.tensor(scales[0]), _v_scale=torch.tensor(scales[1]))
    cache = torch.cat([batch.k, batch.v], 3).transpose(1, 2).contiguous()
    out = batch.out if output_scale is None else torch.empty(batch.out.shape, dtype=FP8)
    return backend.forward(layer, batch.q, None, None, cache, metadata, out, output_scale)


def site_attention():
    batch, sinks, slopes = Batch(dtype=HALF, page=16), torch.tensor([2.0, 4, 3, 5]), [0.5, 0.25, 0.1, 0.05]
    yield (
        attention_layer(batch, window=12, logits_soft_cap=3.0, sinks=sinks),
        batch.expected(window=12, cap=3, sinks=sinks)[0],
    )
    yield attention_layer(batch, slopes=slopes), batch.expected(slopes=torch.tensor(slopes))[0]
    yield attention_layer(batch, window=16, chunk_lookback=0), batch.expected(chunk=16)[0]
    batch = Batch(dtype=HALF, page=16, kv_dtype=FP8)
    yield attention_layer(batch, "fp8", scales=(1.5, 0.25)), batch.expected(1.5, 0.25)[0]


def site_fp8_output():
    batch = Batch(dtype=HALF, page=16)
    yield attention_layer(batch, output_scale=torch.tensor(0.125)), batch.expected()[0] * 8


def site_refused_attention():
    # With a look-back longer than any sequence, nothing is hidden.
    batch = Batch(dtype=HALF, page=16)
    for _ in range(2):
        yield attention_layer(batch, window=128, chunk_lookback=1), batch.expected()[0]


def site_mla():
    from vllm.v1.attention.backends.mla.triton_mla import TritonMLAImpl

    batch = decode_batch(dtype=HALF, page=16, **MLA)
    backend = SimpleNamespace(kv_lora_rank=512, scale=SCALE, decode_sliding_window=40, _sm_count=2)
    decode = SimpleNamespace(block_table=batch.table, seq_lens=torch.tensor(batch.kv_lens, dtype=torch.int32))
    metadata, layer = SimpleNamespace(decode=decode, max_seq_len=50), SimpleNamespace(_k_scale=torch.tensor(1.0))
    results = TritonMLAImpl.forward_mqa(backend, batch.q, batch.k.squeeze(2), metadata, layer)
    yield from zip(results, batch.expected(window=40), strict=True)


def site_matmul():
    from vllm.model_executor.kernels.linear.fp8.triton import _w8a8_triton_block_scaled_mm_func as multiply

    (a, a_scales, exact_a), (b, b_scales, exact_b) = block_fp8((7, 256), (1, 128)), block_fp8((136, 256), (128, 128))
    yield multiply(a, b, a_scales, b_scales, [128, 128], HALF), exact_a @ exact_b.T


def site_quantize():
    from vllm.model_executor.layers.fused_moe.utils import moe_kernel_quantize_input

    x = torch.randn(5, 256).to(HALF)
    x[0] = 0
    _, scales = moe_kernel_quantize_input(x, None, FP8, False, [128, 128])
    yield scales.log(), quantized(x, 128)[1].log()


def quant_config(layer):
    from vllm.model_executor.layers.fused_moe import config

    if isinstance(layer, PackedLayer):
        tensors = (layer.w1_scale, layer.w2_scale, layer.w1_zp, layer.w2_zp)
        return config.int4_w4a16_moe_quant_config(*tensors, block_shape=[0, layer.group])
    if isinstance(layer, Fp8Layer):
        return config.fp8_w8a8_moe_quant_config(**{k: v for k, v in layer.config().items() if k != "use_fp8_w8a8"})
    if not layer.block:
        return config.FUSED_MOE_UNQUANTIZED_CONFIG
    return config.fp8_w8a8_moe_quant_config(layer.w1_scale, layer.w2_scale, block_shape=list(layer.block))


def site_fused_experts():
    from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

    layer = Layer()
    out = fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids, quant_config=quant_config(layer))
    yield out, layer.expected()


def experts_layer(layer):
    from vllm.model_executor.layers.fused_moe import config
    from vllm.model_executor.layers.fused_moe.activation import MoEActivation
    from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts, TritonWNA16Experts
    from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
    from vllm.model_executor.layers.fused_moe.prepare_finalize import MoEPrepareAndFinalizeNoDPEPModular
    from vllm.v1.worker.workspace import init_workspace_manager

    torch.accelerator.empty_cache = lambda: None
    init_workspace_manager(torch.device("cpu"))
    sizes = (layer.experts, layer.top_k, layer.hidden, layer.inter, layer.experts, layer.experts)
    parallel = config.FusedMoEParallelConfig.make_no_parallel()
    moe = config.FusedMoEConfig(
        *sizes, MoEActivation.SILU, "cpu", config.RoutingMethodType.Default, parallel, layer.dtype
    )
    experts = TritonWNA16Experts if isinstance(layer, PackedLayer) else TritonExperts
    kernel = FusedMoEKernel(MoEPrepareAndFinalizeNoDPEPModular(), experts(moe, quant_config(layer)))
    tensors = (layer.x.contiguous(), layer.w1, layer.w2, layer.weights, layer.ids.int())
    out = kernel.apply(*tensors, MoEActivation.SILU, layer.experts, None, layer.top_k == 1)
    return out, layer.expected(weigh_input=layer.top_k == 1)


def site_experts_layer():
    yield experts_layer(Layer())
    yield experts_layer(Layer(top_k=1))


def site_fp8_experts_layer():
    yield experts_layer(Layer(block=(128, 128)))


def site_int4_experts_layer():
    yield experts_layer(PackedLayer("int4", zeros=True))


def site_configs():
    """The drop-in reads vLLM's own configs, also those that its Triton kernels don't take."""
    from vllm.model_executor.layers.fused_moe import config

    from tilewright.compat.vllm import fused_experts

    mxfp4, nvfp4 = PackedLayer("mxfp4"), PackedLayer("nvfp4")
    alphas = [matrix.global_scale for matrix in nvfp4.matrices]
    for layer, given in (
        (mxfp4, config.mxfp4_w4a16_moe_quant_config(mxfp4.w1_scale, mxfp4.w2_scale)),
        (nvfp4, config.nvfp4_w4a16_moe_quant_config(*alphas, nvfp4.w1_scale, nvfp4.w2_scale)),
        *[
            (layer, quant_config(layer))
            for layer in (Fp8Layer(activations="static"), Fp8Layer(by_channel=True, activations="token"))
        ],
    ):
        yield fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids, quant_config=given), layer.expected()


def site_deep_gemm():
    from vllm.model_executor.layers.fused_moe.experts.batched_deep_gemm_moe import fp8_m_grouped_gemm_nt_masked
    from vllm.model_executor.layers.fused_moe.experts.deep_gemm_moe import m_grouped_fp8_gemm_nt_contiguous

    groups = Groups(masked=False)
    m_grouped_fp8_gemm_nt_contiguous(groups.a, groups.b, groups.out, groups.index)
    yield groups.out[groups.used], groups.product[groups.used]
    groups = Groups(masked=True)
    fp8_m_grouped_gemm_nt_masked(groups.a, groups.b, groups.out, groups.index, 4)
    yield groups.out[groups.used], groups.product[groups.used]
