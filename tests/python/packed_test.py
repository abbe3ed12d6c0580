"""`repack`, and the GEMMs on what it returns, against plain PyTorch."""

import pickle
import sys

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tw = require_module("tilewright")

from tests.python.checkpoints import KINDS, Matrix  # noqa: E402
from tests.python.references import FP16, assert_near, integers, normal  # noqa: E402

silu = torch.nn.functional.silu
# Each format's GEMMs are the same binaries whatever it was repacked from.
EMULATED = ["awq", "gptq", "gptq_v2", "compressed_tensors_int4", "gpt_oss", "modelopt_nvfp4"]
every_kind = pytest.mark.parametrize(
    ("device", "kind"),
    [
        *[("cpu", kind) for kind in KINDS],
        ("emu:sm_89", EMULATED[0]),
        *[pytest.param("emu:sm_89", kind, marks=pytest.mark.long) for kind in EMULATED[1:]],
    ],
)


def repacked(kind, *shape):
    container, keywords = KINDS[kind]
    matrix = Matrix(shape, **keywords)
    return tw.repack(**matrix.stored(container)), matrix


@every_kind
def test_gemm(monkeypatch, device, kind):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", device)
    b, matrix = repacked(kind, 44, 192)
    a = normal(1, 192, dtype=matrix.dtype)
    assert_near(tw.gemm(a, b), a.double() @ matrix.exact.T)


@every_kind
def test_grouped_gemm(monkeypatch, device, kind):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", device)
    b, matrix = repacked(kind, 3, 24, 192)
    a, experts = normal(2, 192, dtype=matrix.dtype), integers([2, 0])
    assert_near(
        tw.grouped_gemm(a, b, row_experts=experts), torch.einsum("mk,mnk->mn", a.double(), matrix.exact[experts])
    )


@every_kind
def test_moe(monkeypatch, device, kind):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", device)
    packed, (gate, up, down) = zip(*(repacked(kind, 3, *each) for each in [(320, 192)] * 2 + [(192, 320)]), strict=True)
    x, ids, weights = normal(1, 192, dtype=gate.dtype), integers([[2, 0]]), torch.rand(1, 2)
    row = x[0].double()
    results = [down.exact[e] @ (silu(gate.exact[e] @ row) * (up.exact[e] @ row)) for e in ids[0]]
    assert_near(
        tw.moe(x, *packed, expert_ids=ids, expert_weights=weights), weights.double() @ torch.stack(results), 1e-2
    )


@pytest.mark.parametrize("device", ["emu:sm_89", pytest.param("emu:gfx942", marks=pytest.mark.long)])
def test_every_layout_and_device_gives_the_same_bytes(monkeypatch, device):
    matrix = Matrix((2, 75, 288), group=96, zeros=True)
    expected = tw.repack(**matrix.stored("rows")).data
    monkeypatch.setenv("TILEWRIGHT_DEVICE", device)
    for container in ("compressed-tensors", "awq", "gptq", "gptq_v2"):
        assert torch.equal(tw.repack(**matrix.stored(container)).data, expected), container


@pytest.mark.long
def test_what_compressed_tensors_packs(run_python):
    from tests.plugins import releases
    from tilewright.plugins import _sglang, _vllm

    folder = releases.install({each.package: each.release for each in (_vllm.ENGINE, _sglang.ENGINE)})
    script = f"""
        import sys
        import torch
        import tilewright
        # That folder's torchvision, which transformers would import, doesn't load beside this PyTorch.
        sys.modules["torchvision"] = None
        sys.path.append({str(folder)!r})
        from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8
        from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
        from tests.python.checkpoints import E2M1, Matrix

        def error(matrix, *tensors, **keywords):
            a = torch.eye(matrix.shape[1], dtype=torch.bfloat16)
            out = tilewright.gemm(a, tilewright.repack(*tensors, **keywords), out_dtype="fp32")
            return ((out - matrix.exact.T).norm() / matrix.exact.norm()).item()

        def signed(nibbles):
            return (nibbles - 8).to(torch.int8)

        int4, odd, fp4 = Matrix((44, 96), zeros=True), Matrix((44, 101), group=0), Matrix((44, 96), "nvfp4")
        zero_points = pack_to_int32(signed(int4.zero_points), 4, packed_dim=0)
        print(error(int4, pack_to_int32(signed(int4.nibbles), 4), int4.scales, zero_points))
        print(error(odd, pack_to_int32(signed(odd.nibbles), 4), odd.scales, k=101))
        values = pack_fp4_to_uint8(E2M1[fp4.nibbles].float())
        print(error(fp4, values, fp4.scales, global_divisor=1 / fp4.global_scale[None]))
    """
    errors = [float(line) for line in run_python(script, sys.executable).split()]
    assert len(errors) == 3
    assert max(errors) < 4e-3


def test_interleaved_rows_need_no_copy_and_take_every_epilogue():
    matrix = Matrix((2, 80, 64), "mxfp4")
    stored = matrix.stored("gpt-oss")
    gate, up = (tw.repack(stored["values"][:, half::2], stored["scales"][:, half::2]) for half in (0, 1))
    a, bias = normal(2, 3, 64, dtype=FP16), torch.randn(2, 40)
    both = a.double() @ matrix.exact.mT
    expected = silu(both[..., 0::2] + bias[:, None]) * (both[..., 1::2] + bias[:, None])
    out = tw.grouped_gemm(a, gate, row_counts=integers([3, 3]), act="silu", up=up, bias=bias, up_bias=bias)
    assert_near(out, expected)
    codes, scales = tw.gemm(
        a[1], gate[1], act="silu", up=up[1], bias=bias[1], up_bias=bias[1], out_dtype="fp8", pow2=True
    )
    assert_near(codes.double() * scales, expected[1], 0.04)
    assert (scales.frexp().mantissa == 0.5).all()


@pytest.mark.parametrize("container", ["rows", "compressed-tensors", "awq", "gptq"])
def test_a_row_of_odd_length(container):
    matrix, a = Matrix((19, 101), group=0, zeros=True), normal(3, 101)
    assert_near(tw.gemm(a, tw.repack(**matrix.stored(container), k=101)), a.double() @ matrix.exact.T)


def test_stacked_projections_keep_their_own_global_scales():
    parts, a = [Matrix((24, 32), "nvfp4") for _ in range(2)], normal(3, 32)
    values, scales = (torch.cat([part.stored("rows")[name] for part in parts]) for name in ("values", "scales"))
    b = tw.repack(values, scales, global_scale=torch.stack([part.global_scale for part in parts]))
    assert_near(tw.gemm(a, b), a.double() @ torch.cat([part.exact for part in parts]).T)
    first = tw.repack(
        values[:24], scales[:24].view(torch.uint8), weights="nvfp4", global_scale=parts[0].global_scale.item()
    )
    assert_near(tw.gemm(a, first), a.double() @ parts[0].exact.T)


def test_int4_scales_can_take_the_type_of_the_activations():
    matrix, a = Matrix((24, 64), zeros=True, dtype=FP16), normal(3, 64)
    assert_near(tw.gemm(a, tw.repack(**matrix.stored("awq"), dtype=torch.bfloat16)), a.double() @ matrix.exact.T)


def test_packed_weights_can_be_sliced_moved_and_saved():
    b, matrix = repacked("int4", 4, 24, 64)
    assert (b.shape, b[1:3].shape, b[1].shape, b.format) == (
        (4, 24, 64),
        (2, 24, 64),
        (24, 64),
        ("int4", 32, False, "bf16"),
    )
    assert b[0].data.data_ptr() == b.data.data_ptr()
    assert b.to("meta").data.is_meta
    a = normal(3, 64)
    assert_near(tw.gemm(a, pickle.loads(pickle.dumps(b[1:].to("cpu")))[2]), a.double() @ matrix.exact[3].T)
    with pytest.raises(tw.ArgumentTypeError, match="only by expert"):
        b[0][0]


def test_numpy_needs_only_an_output():
    np = require_module("numpy")
    stored = Matrix((24, 64), zeros=True, dtype=FP16).stored("gptq")
    expected = tw.repack(**stored)
    arrays = {name: value.numpy() if name != "layout" else value for name, value in stored.items()}
    packed = tw.repack(**arrays, out=np.empty(expected.data.shape, np.uint8))
    assert packed.format == expected.format
    assert (packed.data == expected.data.numpy()).all()


def test_torch_compile_traces_packed_weights():
    (gate, _), (up, _), (down, _) = (repacked("gpt_oss", 2, *shape) for shape in [(32, 64), (32, 64), (64, 32)])

    def layer(x, logits):
        x = tw.moe(x, gate, up, down, logits=logits, top_k=1)
        return tw.grouped_gemm(tw.gemm(x, gate[0], act="silu", up=up[1]), down, row_experts=logits.argmax(1).int())

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in (3, 5):
        x, logits = normal(tokens, 64), torch.randn(tokens, 2)
        assert torch.equal(compiled(x, logits), layer(x, logits))


def test_weights_whose_bytes_are_alike_cannot_be_confused():
    def int4(n=32, k=64, **keywords):
        return tw.repack(**Matrix((n, k), **keywords).stored("rows"))

    a, b = normal(3, 64), int4()
    half, fewer_rows, mxfp4 = int4(dtype=FP16), int4(n=30), int4(weights="mxfp4")
    assert b.data.shape == half.data.shape == fewer_rows.data.shape
    calls = {
        "a is bf16; expected fp16, since dtype is fp16": lambda: tw.gemm(a, half),
        r"up holds \[30, 64\] weights; expected \[32, 64\], from b": lambda: tw.gemm(a, b, act="silu", up=fewer_rows),
        "up has .*mxfp4.*, but b has .*int4": lambda: tw.gemm(a, b, act="silu", up=mxfp4),
        "up is of type Tensor; expected PackedWeights": lambda: tw.gemm(a, b, act="silu", up=b.data),
        r"down holds \[32, 64\] weights; expected \[64, 32\]": lambda: tw.moe(a, b, b, b),
        "b is uint8; expected": lambda: tw.gemm(a, b.data),
        r"a has the shape \[3, 63\], but its k must be 64": lambda: tw.gemm(a[:, :63], b),
        "b_scales was given, but applies only with dtype=fp8": lambda: tw.gemm(a, b, None, torch.ones(1)),
        "weights is 'fp8_tensor', but b is int4": lambda: tw.gemm(a, b, weights="fp8_tensor"),
        "its panel_bytes must be 576": lambda: tw.gemm(a, tw.PackedWeights(mxfp4.data[:, :64], b.format, 32, 64)),
    }
    for message, call in calls.items():
        with pytest.raises(tw.ArgumentError, match=message):
            call()


def nibbles(*shape):
    return torch.zeros(shape, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layout": "marlin"}, "layout is 'marlin'; expected rows or awq or gptq or gptq_v2"),
        ({"weights": "int8"}, "weights is 'int8'; expected int4 or mxfp4 or nvfp4"),
        ({"values": None}, "values is of type NoneType"),
        ({"values": normal(24, 32)}, "values is bf16; expected uint8"),
        ({"values": nibbles(23, 32)}, r"values has the shape \[23, 32\], but its n must be 24"),
        ({"values": nibbles(24, 32).view(torch.float4_e2m1fn_x2)}, "but scales is torch.bfloat16, as INT4's are"),
        ({"scales": normal(24)}, r"scales has the shape \[24\]; expected a matrix"),
        ({"scales": normal(24, 3)}, "scales has 3 groups in a row, which don't divide k, 64"),
        ({"scales": normal(24, 8)}, "group is 8; expected a multiple of 16"),
        ({"scales": normal(2, 24, 2)}, r"scales has the shape \[2, 24, 2\]; expected \[n, groups\]"),
        ({"scales": torch.ones(24, 2)}, "give the dtype of the activations"),
        ({"scales": nibbles(24, 4)}, r"scales has the shape \[24, 4\], but its groups must be 2"),
        ({"scales": nibbles(24, 2), "zero_points": nibbles(24, 2)}, "zeros needs weights=int4"),
        ({"scales": normal(24, 4, dtype=torch.float8_e4m3fn)}, "nvfp4 takes exactly one of global_scale and"),
        (
            {"scales": nibbles(24, 4), "weights": "nvfp4", "global_scale": torch.ones(5)},
            r"global_scale has the shape \[5",
        ),
        ({"global_scale": 2.0}, "int4 takes neither"),
        ({"group": 48}, "k is 64, which is not whole groups of 48"),
        ({"k": 32}, r"values has the shape \[24, 32\], but its k/2 must be 16"),
        ({"zero_points": integers([[0, 0]])}, "expected a row of words for every 8 of the 24 rows"),
        ({"zero_points": nibbles(24, 2).char()}, "zero_points is int8; expected uint8"),
        ({"layout": "awq", "scales": normal(1, 24), "values": nibbles(64, 3)}, "values is uint8; expected int32"),
        ({"layout": "awq", "scales": nibbles(2, 24), "values": nibbles(64, 3).int()}, "layout=awq holds INT4"),
        ({"out": nibbles(2, 1024)}, "its panel_bytes must be 576"),
        ({"out": nibbles(2, 592)[:, 8:-8]}, "the address of out is not a multiple of 16 bytes\n"),
    ],
)
def test_a_wrong_argument_is_named(changes, message):
    with pytest.raises(tw.ArgumentError, match=f"(?s)^repack: .*{message}"):
        tw.repack(**{"values": nibbles(24, 32), "scales": normal(24, 2)} | changes)


def test_a_second_repack_of_a_kind_reads_its_own_tensors_and_options():
    x = torch.randn(3, 64).bfloat16()
    for dtype in (None, None, torch.float16, torch.float16):
        nibbles, scales = torch.randint(16, (24, 64), dtype=torch.uint8), torch.rand(24, 2).bfloat16()
        weights = tw.repack(nibbles[:, 0::2] | nibbles[:, 1::2] << 4, scales, dtype=dtype)
        exact = x.double() @ ((nibbles - 8.0).double() * scales.repeat_interleave(32, 1)).T
        assert_near(tw.gemm(x.to(dtype or x.dtype), weights), exact)
