"""Makes our calls of a fetched peer, whose own Python runs as far as it can with no GPU. Usage: real_calls CASE."""

import importlib
import inspect
import logging
import sys
import types
import warnings
from unittest import mock

import torch

from bench.peers.python import attention, gemm
from bench.peers.python.job import Job
from tests.python import references

BF16, FP16, FP8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn


def job_of(op, **operands):
    return Job(op, {}, operands, torch.device("cpu"))


def run_each(calls):
    assert calls
    for call in calls:
        call.run(*call.arguments)


def paged_job(op, queries, head_dim=128, v_dim=128, kv_heads=2):
    operands = {
        "q": torch.zeros(2 * queries, 16, head_dim, dtype=BF16),
        "k": torch.zeros(4, 64, kv_heads, head_dim, dtype=BF16),
        "out": torch.zeros(2 * queries, 16, v_dim, dtype=BF16),
        "kv_lens": torch.tensor([100, 70], dtype=torch.int32),
        "block_table": torch.arange(4, dtype=torch.int32).view(2, 2),
        "q_starts": queries * torch.arange(3, dtype=torch.int32),
    }
    return job_of(op, **operands, **({"v": operands["k"].clone()} if v_dim == head_dim else {}))


MLA = paged_job("decode", 1, head_dim=576, v_dim=512, kv_heads=1)


def deepgemm():
    with mock.patch("tvm_ffi.load_module") as load, mock.patch.dict("os.environ", CUDA_HOME="unused"):
        extension = load.return_value
        extension.get_mk_alignment_for_contiguous_layout.return_value = 128
        library = importlib.import_module("deep_gemm")
    for op, experts in (("gemm", ()), ("grouped_gemm", (1,))):
        for dtype in (BF16, FP8):
            operands = {"a": torch.zeros(128, 256).to(dtype), "b": torch.zeros(*experts, 128, 256).to(dtype)}
            operands |= {"out": torch.zeros(128, 128, dtype=BF16), "row_experts": torch.zeros(128, dtype=torch.int32)}
            if dtype == FP8:
                operands |= {"a_scales": torch.ones(128, 2), "b_scales": torch.ones(*experts, 1, 2)}
            run_each(gemm.deepgemm(library, job_of(op, **operands)))
            name, arguments, _ = extension.method_calls[-1]
            assert [each for each in arguments if isinstance(each, str)] == ["nk"]
            print(name)


def flashmla():
    with mock.patch.object(torch.ops, "load_library"):
        library = importlib.import_module("flash_mla")
    with mock.patch.object(torch.ops, "flash_mla_legacy", create=True) as ops:
        ops.dense_decode_fwd.return_value = (None,) * 4
        run_each(attention.flashmla(library, MLA))
    ((name, (q, cache, v_dim, lengths, table, scale, causal, *_), _),) = ops.method_calls
    assert (q.shape, cache.shape, v_dim, scale, causal) == ((2, 1, 16, 576), (4, 64, 1, 576), 512, 576**-0.5, False)
    assert lengths is MLA["kv_lens"]
    assert table is MLA["block_table"]
    print(name)


def bound_to(real, **forwarded):
    """A class whose calls must suit `real`'s signatures. Those of `forwarded` replace one that takes any keyword."""

    def method(name):
        def call(*arguments, **keywords):
            bound = inspect.signature(getattr(real, forwarded.get(name, name))).bind(*arguments, **keywords)
            assert not {"args", "kwargs"} & set(bound.arguments)
            print(f"{real.__name__}.{name}({', '.join(list(bound.arguments)[1:])})")

        return call

    return type(real.__name__, (), {name: method(name) for name in ("__init__", "plan", "run")})


def flashinfer():
    library = importlib.import_module("flashinfer")
    # Their planning needs a GPU from its first lines.
    wrappers = types.SimpleNamespace(
        BatchDecodeWithPagedKVCacheWrapper=bound_to(library.BatchDecodeWithPagedKVCacheWrapper, plan="_plan_impl"),
        BatchPrefillWithPagedKVCacheWrapper=bound_to(library.BatchPrefillWithPagedKVCacheWrapper),
    )
    run_each(attention.flashinfer(wrappers, paged_job("decode", 1)))
    run_each(attention.flashinfer(wrappers, paged_job("attention", 70)))

    # MLA's wrapper checks its arguments, and warns of deprecated forms, before it calls a back end.
    backends = importlib.import_module("flashinfer.mla._batch_mla._wrapper")._BACKEND_TYPES
    backend = mock.MagicMock()
    backend.plan_from_wrapper.return_value._plan_capabilities.is_experimental = False
    with mock.patch.dict(backends, auto=backend), warnings.catch_warnings():
        warnings.simplefilter("error")
        run_each(attention.flashinfer(library, MLA))
    backend.plan_from_wrapper.call_args.args[0].csr()
    backend.plan_from_wrapper.return_value.run_from_wrapper.assert_called_once()
    print("MLA")


def moe_job(tokens, count, inter, dtype, draw):
    """`count` experts, of which a token chooses three. `draw` makes 16-bit weights, or FP8 ones and their scales."""
    expert_weights, expert_ids = torch.rand(tokens, count).topk(3)
    expert_ids[0, 1] = -1
    operands = {"x": references.normal(tokens, 256, dtype=dtype), "out": torch.empty(tokens, 256, dtype=dtype)}
    operands |= {"expert_ids": expert_ids.int(), "expert_weights": expert_weights}
    for name, shape in {"gate": (inter, 256), "up": (inter, 256), "down": (256, inter)}.items():
        operands |= dict(zip((name, f"{name}_scales"), draw(count, *shape), strict=False))
    return job_of("moe", **operands)


def interpreted_moe():
    """In Triton's interpreter, which has no bf16, against float64."""
    from triton.runtime import interpreter

    from bench.peers.python import experts

    convert = interpreter._convert_float

    def convert_exactly(values, source, target, rounding):
        """The interpreter's own rounding to FP8 loses a carry into the exponent."""
        if not target.is_fp8():
            return convert(values, source, target, rounding)
        return torch.from_numpy(values).to(FP8).view(torch.uint8).numpy()

    interpreter._convert_float = convert_exactly

    def assert_right(peer, job, limit):
        weights = [
            references.dequantize(job[name], job[f"{name}_scales"], weights=True) if limit > 0.01 else job[name]
            for name in ("gate", "up", "down")
        ]
        (call,) = peer(None, job)
        expected = references.moe(job["x"], *weights, job["expert_ids"], job["expert_weights"])
        references.assert_near(call.run(*call.arguments), expected, limit)
        print(peer.__name__)

    torch.manual_seed(0)
    fp8 = moe_job(6, 4, 128, FP16, lambda *shape: references.block_fp8(*shape, weights=True))
    for peer in (experts.vllm, experts.sglang):
        assert_right(peer, fp8, experts.FP8_TOLERANCE)
        # With so few tokens, vLLM doesn't sort them.
        for tokens, count in ((6, 4), (1, 12)):
            assert_right(peer, moe_job(tokens, count, 128, FP16, lambda *shape: [torch.randn(shape).half() / 16]), 2e-3)
    config = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "USE_TMA": True}
    with mock.patch.object(experts.import_sglang(fp8.device)[2], "get_moe_configs", return_value={1: config}):
        assert_right(experts.sglang, fp8, experts.FP8_TOLERANCE)


def compiled_moe():
    """Triton compiles every launch for an H100, with the configs that the engines look up, and runs none."""
    import triton
    from triton.backends.compiler import GPUTarget

    from bench.peers.python import experts

    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    launch = triton.JITFunction.run

    def only_compile(kernel, *arguments, warmup, **keywords):
        assert launch(kernel, *arguments, warmup=True, **keywords).asm["cubin"]

    names = ["NVIDIA H100 80GB HBM3", experts.BEST_TUNED_HOPPER]
    h100 = types.SimpleNamespace(is_amd=False, is_nvidia=True, capability=(9, 0), names=names, name=names[0])
    fp8 = moe_job(64, 256, 256, BF16, lambda n, *shape: [torch.empty(n, *shape, dtype=FP8), torch.empty(n, 2, 2)])
    bf16 = moe_job(4096, 128, 768, BF16, lambda *shape: [torch.empty(shape, dtype=BF16)])
    logging.basicConfig(level=logging.INFO, stream=sys.stdout)
    with (
        mock.patch.object(triton.JITFunction, "run", only_compile),
        mock.patch.object(experts, "Card", return_value=h100),
    ):
        for peer in (experts.vllm, experts.sglang):
            run_each(peer(None, fp8))
            run_each(peer(None, bf16)[:1])


if __name__ == "__main__":
    cases = (deepgemm, flashmla, flashinfer, interpreted_moe, compiled_moe)
    {case.__name__: case for case in cases}[sys.argv[1]]()
