"""Whatever state a tensor's memory is in, a call gives the right values or refuses that tensor by name."""

import warnings

import numpy as np
import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tw = require_module("tilewright")

from torch.autograd import forward_ad  # noqa: E402

from tests.python.references import FP32, integers, normal, paged_cache  # noqa: E402


class WithoutExchangeApi(torch.Tensor):
    """Is read as the tensors of an earlier PyTorch are."""

    __dlpack_c_exchange_api__ = None
    __torch_function__ = torch._C._disabled_torch_function_impl


def assert_product(out, a, b):
    torch.testing.assert_close(out.double(), a.double() @ b.double().T, rtol=1e-2, atol=1e-3)


def with_storage_of(tensor, share):
    """A view at an offset, whose storage then keeps only this share of its bytes."""
    view = torch.cat([tensor, tensor])[len(tensor) :]
    view.untyped_storage().resize_(int(view.untyped_storage().nbytes() * share))
    return view


def quietly(make):
    def made(tensor):
        with warnings.catch_warnings(action="ignore"):
            return make(tensor)

    return made


UNUSABLE = {
    "released": (lambda x: with_storage_of(x, 0), "lies outside its storage of 0 bytes"),
    "shrunk": (lambda x: with_storage_of(x, 0.999), "lies outside its storage"),
    "negated": (lambda x: torch._neg_view(-x), "is negated lazily"),
    "zero": (lambda x: torch._efficientzerotensor((len(x) + 1, x.shape[1]), dtype=x.dtype)[1:], "has no memory"),
    "meta": (lambda x: x.to("meta"), ""),
    "sparse": (lambda x: x.to_sparse(), "cannot be read"),
    "compressed": (quietly(lambda x: x.to_sparse_csr()), "cannot be read"),
    "nested": (quietly(lambda x: torch.nested.nested_tensor(list(x))), "cannot be read"),
    "jagged": (lambda x: torch.nested.nested_tensor([x, x], layout=torch.jagged), "is of type .* which wraps"),
    "fake": (lambda x: torch._subclasses.FakeTensorMode().from_tensor(x), "is of type .* which wraps"),
}


@pytest.mark.parametrize("name", ["a", "b", "out", "workspace"])
@pytest.mark.parametrize("state", UNUSABLE)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(state, name):
    arguments = {"a": normal(4, 64), "b": normal(8, 64), "out": normal(4, 8), "workspace": torch.zeros(1024, 1024)}
    spoil, cause = UNUSABLE[state]
    spoilt = spoil(arguments[name])
    # Printing the arguments of a failure would read the memory that is gone.
    try:
        tw.gemm(**arguments | {name: spoilt})
    except tw.ArgumentError as error:
        refusal = error
    else:
        refusal = None
    with pytest.raises(tw.ArgumentError, match=f"^gemm: {name} {cause}"):
        raise tw.ArgumentError(str(refusal))


def test_released_storage_is_refused_without_the_exchange_api_and_serves_again_once_it_is_back():
    a, weight = normal(4, 64), normal(16, 64)
    values, half = weight.clone(), weight[8:].as_subclass(WithoutExchangeApi)
    weight.untyped_storage().resize_(0)
    with pytest.raises(tw.ArgumentError, match="b lies outside its storage"):
        tw.gemm(a, half)
    weight.untyped_storage().resize_(values.nbytes)
    weight.copy_(values)
    assert_product(tw.gemm(a, half), a, values[8:])


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.vmap, torch.func.grad])
def test_a_tensor_inside_a_transform_is_refused(transform):
    b = normal(8, 64)
    with pytest.raises(tw.ArgumentError, match="^gemm: a "):
        transform(lambda a: tw.gemm(a.view(-1, 64)[1:], b).sum())(normal(2, 4, 64))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tangent_is_refused_instead_of_dropped():
    a, b = normal(4, 64), normal(8, 64)
    with forward_ad.dual_level():
        assert_product(tw.gemm(a, b), a, b)
        with pytest.raises(tw.ArgumentError, match="b has a tangent"):
            tw.gemm(a, forward_ad.make_dual(b, b))


def test_lazy_clones_shared_memory_and_inference_tensors_give_the_right_values():
    a, b, original = normal(4, 64), normal(8, 64), torch.zeros(4, 8)
    with torch.inference_mode():
        frozen = a.clone()
    out = tw.gemm(frozen, b.clone().share_memory_(), out=original._lazy_clone())
    assert_product(out, a, b)
    assert not original.any()


def test_an_array_that_its_library_takes_for_immutable_is_no_output():
    array = type("ArrayImpl", (np.ndarray,), {"__module__": "jaxlib._jax"})
    a, out = np.ones((2, 64), np.float16).view(array), np.zeros((2, 2), np.float32)
    with pytest.raises(tw.ArgumentError, match="out is read-only"):
        tw.gemm(a, a, out=out.view(array))
    assert (tw.gemm(a, a, out=out) == 64).all()


def test_the_unused_rows_of_an_allocated_output_are_zeros(monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *shape, **options: empty(*shape, **options).fill_(77))
    a, b = normal(3, 72), normal(2, 24, 72)
    assert not tw.grouped_gemm(a, b, row_experts=integers([0, -1, 1]))[1].any()
    assert not tw.grouped_gemm(torch.stack([a, a]), b, row_counts=integers([3, 1]))[1, 1:].any()
    k, v, kv_lens, table = paged_cache([5])
    assert not tw.attention(normal(3, 6, 32), k, v, integers([0, 2]), kv_lens, table, out_dtype=FP32)[2].any()


@pytest.mark.parametrize("device", ["cpu", "emu:sm_80"])
def test_an_output_that_overlaps_an_input_is_refused(monkeypatch, device):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", device)
    rows, b = normal(5, 128), normal(64, 64)
    a, before = rows[:4, :64], rows.clone()
    for out in (a, rows[1:, :64], rows[:4, 63:127]):
        with pytest.raises(tw.ArgumentError, match="^gemm: out is written, but overlaps a"):
            tw.gemm(a, b, out=out)
    with pytest.raises(tw.ArgumentError, match="out is written, but overlaps itself"):
        tw.gemm(a, b, out=torch.zeros(67).unfold(0, 64, 1))
    assert torch.equal(rows, before)
    assert_product(tw.gemm(a, b, out=rows[:4, 64:]), a, b)


def test_slices_of_one_buffer_may_all_be_written():
    qkv, cache = normal(3, 8, 32), torch.zeros(2, 2, 4, 2, 32, dtype=torch.bfloat16)
    expected, slots = qkv.clone(), integers([5, 0, 2])
    expected[:, :6] = torch.cat([-qkv[:, :6, 16:], qkv[:, :6, :16]], 2)
    quarter_turn = torch.tensor([[0.0] * 16 + [1.0] * 16])
    tw.rope(*qkv.split([4, 2, 2], 1), integers([0, 0, 0]), quarter_turn, slots, *cache.unbind(1))
    assert torch.equal(qkv, expected)
    assert torch.equal(cache[slots // 4, :, slots % 4].flatten(1, 2), expected[:, 4:])
    with pytest.raises(tw.ArgumentError, match="k_cache is written, but overlaps v_cache"):
        tw.write_kv(qkv[:, :2], qkv[:, 2:4], slots, cache[:, 0], cache[:, 0])
