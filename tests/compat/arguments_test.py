"""No argument of a drop-in is lost, a wrong one is named, and no call looks at a tensor's values."""

import inspect
import math
import re

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tilewright = require_module("tilewright")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from tests.compat.calls import CALLS, DEEP_GEMM_HELPERS, PER_HEAD, TWO  # noqa: E402
from tests.compat.cases import FP8  # noqa: E402
from tilewright import compat  # noqa: E402
from tilewright.compat import deep_gemm, sglang, vllm  # noqa: E402

pytestmark = pytest.mark.usefixtures("on_cpu")

HINTS = "Hints and scratch, which change no result"
DEPENDENT = "Only for an argument that is (?:refused|absent)"
OUTPUTS = {"out", "o", "o_extend", "d", "lse", "lse_out", "lse_extend", "out_q", "output_q", "output_s"}


def name_of(function):
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


every_drop_in = pytest.mark.parametrize("function", CALLS, ids=name_of)


def documented(function, heading):
    found = re.search(rf"{heading}: ([^.]*)\.", function.__doc__)
    return re.findall(r"\w+", found[1]) if found else []


def other_value(value):
    if isinstance(value, tuple):
        return tuple(map(other_value, value))
    if isinstance(value, torch.Tensor):
        return value.float().roll(1, 0).to(value.dtype)
    if isinstance(value, bool):
        return not value
    return TWO if value is None else abs(value) + 2


def outputs_of(arguments):
    return [value for name, value in arguments.items() if name in OUTPUTS and value is not None]


def snapshot(tensors):
    return [(tensor.dtype, tensor.stride(), tensor.double().tolist()) for tensor in tensors]


def outcome(function, arguments):
    result = function(**arguments)
    return snapshot(outputs_of(arguments) if result is None else result if isinstance(result, tuple) else [result])


def test_every_drop_in_is_covered():
    exported = {getattr(module, name) for module in (vllm, sglang, deep_gemm) for name in module.__all__}
    assert set(CALLS) == exported - DEEP_GEMM_HELPERS


@every_drop_in
def test_every_parameter_is_honoured_or_refused_or_documented_as_idle(function):
    usual = outcome(function, CALLS[function]().arguments)
    idle = documented(function, HINTS) + documented(function, DEPENDENT)
    for name, parameter in inspect.signature(function).parameters.items():
        call = CALLS[function]()
        if name in idle:
            assert outcome(function, {**call.arguments, name: object()}) == usual, name
            continue
        value = call.others[name] if name in call.others else other_value(call.arguments.get(name, parameter.default))
        arguments = {**call.arguments, name: value}
        before = snapshot(outputs_of(arguments))
        try:
            assert has_effect(function, arguments, name, usual), f"{name} was ignored"
        except (tilewright.UnsupportedError, tilewright.ArgumentError) as error:
            refusal = error
        else:
            continue
        assert is_refusal_of(name, refusal), f"{name}: {refusal!r}"
        assert snapshot(outputs_of(arguments)) == before


def has_effect(function, arguments, name, usual):
    if name in OUTPUTS:
        before = snapshot([arguments[name]])
        function(**arguments)
        return snapshot([arguments[name]]) != before
    result = outcome(function, arguments)
    if name == "stop_at_request_splits":
        return any("deterministic=1" in plan.problem for plan in tilewright.plans())
    if name == "page_size" and function.__module__.endswith("sglang_attention"):
        # A slot of a flat cache is the same in pages of any size.
        return result == usual
    return result != usual


def is_refusal_of(name, error):
    # These are supported, but their other values contradict the call's tensors.
    if name in ("page_size", "use_fp8_w8a8", "use_psum_layout"):
        return True
    return name in str(error) and isinstance(error, tilewright.UnsupportedError)


def spoilt(tensor):
    yield "dtype", torch.zeros(tensor.shape, dtype=torch.int16)
    yield "rank", tensor[None, None, None]
    yield "device", tensor.to("meta")


@every_drop_in
def test_a_tensor_of_the_wrong_dtype_rank_or_device_is_named(function):
    arguments = CALLS[function]().arguments
    idle = documented(function, HINTS)
    for name, tensor in arguments.items():
        if isinstance(tensor, torch.Tensor) and name not in idle:
            for fault, wrong in spoilt(tensor):
                if (name, fault) == ("x", "rank"):
                    continue
                with pytest.raises(tilewright.Error) as raised:
                    function(**{**arguments, name: wrong})
                assert re.search(rf"\b{name}\b", str(raised.value)), f"{name} with a wrong {fault}: {raised.value}"


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (vllm.unified_attention, "q"),
        (sglang.decode_attention_fwd, "k_buffer"),
        (sglang.extend_attention_fwd, "v_extend"),
        (vllm.w8a8_triton_block_scaled_mm, "B"),
        (vllm.fused_experts, "w2"),
        (deep_gemm.m_grouped_fp8_gemm_nt_masked, "d"),
    ],
)
def test_a_wrong_stride_or_size_is_named_and_nothing_is_written(function, name):
    arguments = CALLS[function]().arguments
    tensor, before = arguments[name], snapshot(outputs_of(arguments))
    for wrong in (tensor.mT.contiguous().mT, tensor[..., :-8]):
        with pytest.raises(tilewright.ArgumentError, match=rf"\b{name}\b"):
            function(**{**arguments, name: wrong})
        assert snapshot(outputs_of(arguments)) == before


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (vllm.unified_attention, "window_size", 128),
        (vllm.unified_attention, "window_size", (0.5, 0)),
        (vllm.unified_attention, "softcap", math.inf),
        (vllm.unified_attention, "v", None),
        (vllm.unified_attention, "k_descale", torch.ones(2, 2)),
        (vllm.unified_attention, "v_descale", torch.ones((), device="meta")),
        (vllm.decode_attention_fwd, "o", None),
        (vllm.decode_attention_fwd, "lse", torch.ones(3, 5, dtype=torch.bfloat16)),
        (vllm.decode_attention_fwd, "sm_scale", math.nan),
        (vllm.decode_attention_fwd, "sliding_window", 0.5),
        (sglang.decode_attention_fwd, "o", None),
        (sglang.decode_attention_fwd, "sm_scale", math.nan),
        (sglang.decode_attention_fwd, "logit_cap", math.inf),
        (sglang.extend_attention_fwd, "q_extend", torch.ones(28, 4, 32, dtype=torch.float16)),
        (sglang.extend_attention_fwd, "o_extend", torch.ones(28, 5, 32)),
        (sglang.extend_attention_fwd, "lse_extend", torch.ones(28, 5)),
        (sglang.extend_attention_fwd, "sliding_window_size", 0.5),
        (vllm.w8a8_triton_block_scaled_mm, "block_size", 128),
        (vllm.w8a8_triton_block_scaled_mm, "As", torch.ones(3, 3)),
        (vllm.w8a8_triton_block_scaled_mm, "Bs", torch.ones(3, 2)),
        (vllm.fused_experts_impl, "w1_scale", torch.ones(5, 3, 2)),
        (vllm.fused_experts_impl, "w2_scale", torch.ones(5, 3, 1)),
        (vllm.fused_experts_impl, "topk_weights", torch.ones(7, 2)),
        (vllm.fused_experts_impl, "hidden_states", torch.ones(7, 128, dtype=torch.bfloat16)),
    ],
)
def test_a_wrong_value_is_blamed_under_the_drop_ins_name_for_it(function, name, value):
    with pytest.raises(tilewright.Error, match=rf"\b{name}\b"):
        function(**CALLS[function]().arguments | {name: value})


def test_a_dtype_that_contradicts_out_q_is_refused():
    with pytest.raises(tilewright.ArgumentError, match="out_q is torch.float8_e4m3fn, but dtype is"):
        vllm.per_token_group_quant_fp8(
            torch.ones(1, 128), 128, dtype=torch.float8_e4m3fnuz, out_q=torch.zeros(1, 128, dtype=FP8)
        )


class OnlyShapes(TorchDispatchMode):
    """Fails on whatever would make the host wait for a GPU, or make a shape depend on values."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags) or is_gather(
            op, args
        ), op
        assert op is not torch.ops.aten.lift_fresh.default, "a constant would be copied from the host"
        return op(*args, **(kwargs or {}))


def is_gather(op, args):
    return op is torch.ops.aten.index.Tensor and all(index.dtype != torch.bool for index in args[1])


@every_drop_in
def test_no_argument_makes_a_call_read_values_on_the_host(function):
    call = CALLS[function]()
    optional = {"sinks": PER_HEAD, "k_descale": torch.ones(3, 2), "expert_map": torch.arange(5)}
    optional |= {"v_descale": torch.ones(3, 2), "apply_router_weight_on_input": True}
    optional |= {"use_psum_layout": True, "grouped_layout": torch.tensor([2, 2, 7])}
    given = {name: value for name, value in optional.items() if name in inspect.signature(function).parameters}
    with OnlyShapes():
        function(**call.arguments | given)


@pytest.mark.long
@every_drop_in
def test_torch_compile_traces_a_call_whole(function):
    # The function that takes every peer's call, if there is one.
    compiled = torch.compile(getattr(compat, function.__name__, function), backend="aot_eager", fullgraph=True)
    assert outcome(compiled, CALLS[function]().arguments) == outcome(function, CALLS[function]().arguments)
