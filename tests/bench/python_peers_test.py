"""The branches of the Python peers that only a GPU takes, over mocks for the parts of PyTorch that need one."""

import importlib
import types

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
attention, job, peers, gemm, session = (
    importlib.import_module(f"bench.peers.python.{name}") for name in ("attention", "job", "peers", "gemm", "session")
)


def job_of(op, keys=(), **operands):
    return job.Job(op, dict(keys), operands, torch.device("cpu"))


def expanded(scales, rows):
    return scales.repeat_interleave(rows, 0).repeat_interleave(128, 1)


def fp8_gemm(dtype, k):
    a, b = (torch.randn(rows, k).to(dtype) for rows in (3, 256))
    a_scales, b_scales = (torch.rand(rows, k // 128) + 0.5 for rows in (3, 2))
    expected = (a.float() * expanded(a_scales, 1)) @ (b.float() * expanded(b_scales, 128)).t()
    return job_of("gemm", a=a, b=b, a_scales=a_scales, b_scales=b_scales), expected


def error_of(call, expected):
    result = call.restore(call.run(*map(job.duplicate, call.arguments))).reshape(expected.shape)
    return (result.float() - expected).norm() / expected.norm()


def test_scaled_mm_gets_block_scales_as_pytorch_wants_them_on_cuda(monkeypatch):
    def scaled_mm(a, b, *, scale_a, scale_b, out_dtype):
        (m, k), n = a.shape, b.shape[1]
        assert (m % 4, a.stride(), b.stride()) == (0, (k, 1), (1, k))
        assert (scale_a.shape, scale_a.stride()) == ((m, k // 128), (1, m))
        assert (scale_b.shape, scale_b.stride()) == ((k // 128, n // 128), (1, k // 128))
        return ((a.float() * expanded(scale_a, 1)) @ (b.float() * expanded(scale_b, 128))).to(out_dtype)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "_scaled_mm", scaled_mm)
    case, expected = fp8_gemm(torch.float8_e4m3fn, 1024)
    assert error_of(*gemm.torch_scaled_mm(torch, case), expected) < 6e-3
    with pytest.raises(job.Dropped, match="multiple of 512"):
        gemm.torch_scaled_mm(torch, fp8_gemm(torch.float8_e4m3fn, 256)[0])


def test_scaled_mm_gets_a_scale_to_each_row_on_rocm(monkeypatch):
    def scaled_mm(a, b, *, scale_a, scale_b, out_dtype):
        assert (a.dtype, b.dtype) == (torch.float8_e4m3fnuz,) * 2
        assert (scale_a.shape, scale_b.shape, b.stride(0)) == ((len(a), 1), (1, b.shape[1]), 1)
        assert scale_a.is_contiguous()
        assert scale_b.is_contiguous()
        return (a.float() @ b.float() * scale_a * scale_b).to(out_dtype)

    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch, "_scaled_mm", scaled_mm)
    case, expected = fp8_gemm(torch.float8_e4m3fnuz, 256)
    (call,) = gemm.torch_scaled_mm(torch, case)
    assert error_of(call, expected) < call.tolerance < 0.1


def attention_job(op, queries, kv_lens=(6, 6), keys=()):
    k, v = torch.randn(2, 4, 4, 2, 8)
    indices = {
        "kv_lens": torch.tensor(kv_lens),
        "block_table": torch.tensor([[3, 0], [1, 2]]),
        "q_starts": queries * torch.arange(3),
    }
    return job_of(op, keys, q=3 * torch.randn(2 * queries, 6, 8), k=k, v=v, **indices)


@pytest.mark.parametrize(("op", "queries"), [("attention", 6), ("decode", 1)])
def test_each_way_of_calling_cudnn_is_right_and_allows_no_other_backend(monkeypatch, op, queries):
    real = torch.nn.functional.scaled_dot_product_attention

    def cudnn_only(*tensors, **options):
        names = ("cudnn", "flash", "mem_efficient", "math")
        assert [getattr(torch.backends.cuda, f"{name}_sdp_enabled")() for name in names] == [True, False, False, False]
        with attention.sdpa_kernel(attention.SDPBackend.MATH):
            return real(*tensors, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", cudnn_only)
    given = attention_job(op, queries)
    attend = importlib.import_module("tests.bench.mocks.paged").attend
    sequences = zip(given["q"].chunk(2), given["block_table"], strict=True)
    expected = torch.cat([attend(q, given["k"], given["v"], pages, 6, 8**-0.5, True) for q, pages in sequences])
    errors = [error_of(call, expected) for call in attention.torch_cudnn(torch, given)]
    assert len(errors) == 2
    assert max(errors) < 1e-5


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (attention_job("decode", 1, keys={"window": "4"}), "not timed with window=4"),
        (attention_job("decode", 1, kv_lens=(6, 5)), "one length"),
        (attention_job("attention", 2), "as many queries as keys"),
    ],
)
def test_a_problem_that_the_call_would_not_compute_is_skipped(given, reason):
    with pytest.raises(job.Dropped, match=reason):
        attention.torch_flash(torch, given)


def test_on_a_gpu_the_events_enclose_only_the_timed_launches_and_the_copies_take_turns():
    work = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.place = len(work)

        def synchronize(self):
            self.complete = True

        def elapsed_time(self, later):
            return later.place - self.place

    timer = object.__new__(session.GpuTimer)
    timer.filled = types.SimpleNamespace(fill_=work.append)
    rotation = session.Rotation(job.Call("", lambda x: work.append(x.data_ptr()), (torch.ones(4),)), copies=3)
    work.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "Event", Event)
        timing = timer.time(rotation, {"fills": 2, "warm_launches": 3, "timed_launches": 6})
    assert (timing["prelude_us"], timing["device_us"]) == (5000, 6000)
    assert work[2:] == 3 * work[2:5]
    assert len(set(work[2:])) == 3


def test_a_pytorch_for_another_platform_is_absent(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", None)
    answer = importlib.import_module("bench.peers.python.worker").start(peers.PEERS["torch-flash"], "hip:0")
    assert answer({}) == {"status": "absent", "reason": f"RuntimeError: PyTorch {torch.__version__} can't use hip:0"}
