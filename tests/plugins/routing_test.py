"""The plug-ins' machinery, on small mocks for the engines. releases_test.py runs the real ones."""

import importlib
import inspect
import logging
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

from tests.support.environment import BUILD_FOLDER, require_module

torch = require_module("torch")
plugins = require_module("tilewright.plugins")

from tests.compat.cases import Batch, Layer, assert_close, decode_batch, quantized  # noqa: E402
from tests.compat.quantized_layers import Fp8Layer, PackedLayer  # noqa: E402
from tilewright.plugins import _imports, _sglang, _vllm  # noqa: E402

ATTENTION = "vllm.v1.attention.ops.triton_unified_attention"
FP8_UTILS = "vllm.model_executor.layers.quantization.utils.fp8_utils"
DECODE = "sglang.kernels.ops.attention.decode_attention"


class Mock:
    """Modules with the names that the plug-ins replace, whose functions only say that they ran."""

    def __init__(self, folder):
        self.folder = folder
        for route in (*_vllm.ENGINE.routes, *_sglang.ENGINE.routes):
            self.write(route.module, self.definition(route.name, route.drop_in), append=True)
        self.write(FP8_UTILS, "def is_deep_gemm_e8m0_used(): return True", append=True)

    @staticmethod
    def definition(name, like, more=""):
        parameters = [
            each.name if each.default is each.empty else f"{each.name}={each.default!r}"
            for each in inspect.signature(like).parameters.values()
        ]
        owner, _, name = name.rpartition(".")
        function = f"def {name}({', '.join(parameters)}{more}): return 'engine'"
        return "import torch\n" + (f"class {owner}:\n    {function}" if owner else function)

    def path(self, module):
        return self.folder / f"{module.replace('.', '/')}.py"

    def write(self, module, source, append=False):
        path = self.path(module)
        path.parent.mkdir(parents=True, exist_ok=True)
        for package in path.relative_to(self.folder).parents[:-1]:
            (self.folder / package / "__init__.py").touch()
        with path.open("a" if append else "w") as file:
            print(textwrap.dedent(source), file=file)
        importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def engines(tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(_imports._watcher, "actions", {})
    for module in (_vllm, _sglang):
        monkeypatch.setattr(module, "ENGINE", replace(module.ENGINE, _kinds=set(), _started=set(), _said=set()))
    for name in ("VLLM_PLUGINS", "SGLANG_PLUGINS", "TILEWRIGHT_DEVICE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TILEWRIGHT_ROUTE", "all")
    caplog.set_level(logging.INFO)
    yield Mock(tmp_path)
    for name in [name for name in sys.modules if name.partition(".")[0] in ("vllm", "sglang")]:
        del sys.modules[name]


def lines_with(text, caplog):
    return [message for message in caplog.messages if text in message]


def is_routed(module, name):
    return hasattr(getattr(importlib.import_module(module), name), "__wrapped__")


def test_without_opting_in_nothing_is_imported_or_hooked(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_ROUTE")
    script = """
import sys
from tilewright import plugins
before = set(sys.modules), list(sys.meta_path)
plugins.register_vllm()
plugins.register_sglang()
assert (set(sys.modules), sys.meta_path) == before and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=BUILD_FOLDER / "python", check=True)


@pytest.mark.parametrize(
    ("route", "engine_list", "expected"),
    [
        ("", "other", (False, False)),
        ("", "other, tilewright", (True, True)),
        ("none", "tilewright", (False, False)),
        ("moe, quantize", "", (False, True)),
    ],
)
def test_the_user_chooses_what_is_routed(monkeypatch, route, engine_list, expected):
    monkeypatch.setenv("TILEWRIGHT_ROUTE", route)
    monkeypatch.setenv("VLLM_PLUGINS", engine_list)
    plugins.register_vllm()
    assert (is_routed(ATTENTION, "unified_attention"), is_routed(FP8_UTILS, "per_token_group_quant_fp8")) == expected


def test_a_misspelt_kind_gets_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("TILEWRIGHT_ROUTE", "atention")
    plugins.register_sglang()
    assert lines_with("TILEWRIGHT_ROUTE has 'atention'", caplog)
    assert not is_routed(DECODE, "decode_attention_fwd")


def test_each_name_is_replaced_and_logged_once_when_the_engine_imports_it(monkeypatch, caplog):
    monkeypatch.setenv("TILEWRIGHT_ROUTE", "all,moe_4bit")
    for _ in range(2):
        plugins.register_vllm()
        plugins.register_sglang()
    assert not {"vllm", "sglang"} & set(sys.modules)
    for route in (*_vllm.ENGINE.routes, *_sglang.ENGINE.routes):
        importlib.import_module(route.module)
        assert caplog.messages.count(f"Tilewright: replaced {route}") == 1


@pytest.mark.parametrize("imported_first", [False, True])
def test_a_copy_of_a_name_reaches_the_drop_in(engines, imported_first):
    engines.write("vllm.backend", f"from {ATTENTION} import unified_attention as attend")
    if imported_first:
        importlib.import_module("vllm.backend")
    plugins.register_vllm()
    batch = Batch()
    assert importlib.import_module("vllm.backend").attend(**batch.unified()) is None
    assert_close(batch.out, batch.expected()[0])


def test_a_refused_call_goes_to_the_engine_unwritten_with_one_line_for_each_reason(caplog):
    plugins.register_vllm()
    attend, batch = importlib.import_module(ATTENTION).unified_attention, Batch()
    for size in (1, 2):
        assert attend(**batch.unified(), qq_bias=torch.ones(size)) == "engine"
        assert attend(**{**batch.unified(), "q": batch.q.float()}) == "engine"
        assert attend(**{**batch.unified(), "out": batch.out[size:]}) == "engine"
    assert (batch.out == 7).all()
    reasons = lines_with("leaving unified_attention to the engine", caplog)
    assert len(reasons) == 3
    assert reasons[0].endswith("qq_bias is not supported")


def test_a_failure_of_the_device_is_not_hidden(monkeypatch):
    import tilewright
    from tilewright.plugins._routing import Route

    def fail(x, group_size):
        raise tilewright.DeviceError("the driver failed")

    replace(_vllm.ENGINE, routes=[Route("quantize", FP8_UTILS, "per_token_group_quant_fp8", fail)]).route(["quantize"])
    with pytest.raises(tilewright.DeviceError):
        importlib.import_module(FP8_UTILS).per_token_group_quant_fp8(None, 128)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "there is no such module"),
        ("def renamed(): pass", "there is no such function"),
        ("def unified_attention(k, q): pass", "its parameters have changed"),
    ],
)
def test_a_release_that_moved_a_name_gets_a_warning_and_the_other_routes(engines, caplog, source, reason):
    engines.path(ATTENTION).unlink()
    if source:
        engines.write(ATTENTION, source)
    plugins.register_vllm()
    if source:
        importlib.import_module(ATTENTION)
    (record,) = [record for record in caplog.records if "cannot replace" in record.message]
    assert record.levelno == logging.WARNING
    assert f"{ATTENTION}.unified_attention: {reason}; vllm 0.36.0" in record.message
    assert is_routed(FP8_UTILS, "per_token_group_quant_fp8")


def test_a_later_releases_new_argument_is_routed_only_at_its_default(engines, caplog):
    from tilewright.compat import unified_attention

    engines.write(ATTENTION, engines.definition("unified_attention", unified_attention, ", novelty=None"))
    plugins.register_vllm()
    attend = importlib.import_module(ATTENTION).unified_attention
    assert attend(**Batch().unified(), novelty=None) is None
    assert attend(**Batch().unified(), novelty=1) == "engine"
    assert lines_with("novelty is not supported", caplog)


def test_batch_invariant_modes_keep_the_engines_kernels(engines):
    engines.write("vllm.envs", "VLLM_BATCH_INVARIANT = True")
    engines.write("sglang.srt.batch_invariant_ops", "def is_batch_invariant_mode_enabled(): return True")
    plugins.register_vllm()
    plugins.register_sglang()
    importlib.import_module("vllm.envs")
    importlib.import_module("sglang.srt.batch_invariant_ops")
    assert importlib.import_module(ATTENTION).unified_attention(**Batch().unified()) == "engine"
    assert importlib.import_module(DECODE).decode_attention_fwd(**decode_batch().sglang_decode()) == "engine"


def test_sglang_keeps_the_decode_whose_scratch_it_reads():
    plugins.register_sglang()
    decode, batch = importlib.import_module(DECODE).decode_attention_fwd, decode_batch()
    assert decode(**{**batch.sglang_decode(), "o": batch.out.float()}) == "engine"
    assert decode(*batch.sglang_decode().values()) is None
    assert_close(batch.out, batch.expected()[0])


def test_vllm_decides_whether_scales_are_powers_of_two():
    plugins.register_vllm()
    quantize, x = importlib.import_module(FP8_UTILS).per_token_group_quant_fp8, Layer().x
    assert torch.equal(quantize(x, 128)[1], quantized(x, 128, powers_of_two=True)[1])
    assert torch.equal(quantize(x, 128, use_ue8m0=False)[1], quantized(x, 128)[1])


def test_vllms_experts_take_its_quantised_input_and_leave_it_lora():
    from types import SimpleNamespace

    plugins.register_vllm()
    layer = Layer(block=(128, 128))
    experts = importlib.import_module("vllm.model_executor.layers.fused_moe.experts.triton_moe").TritonExperts()
    experts.quant_config = SimpleNamespace(**layer.quantisation())
    experts.activation_config, experts._lora_context = SimpleNamespace(clamp_limit=None), None
    (codes, scales), out = quantized(layer.x, 128), torch.zeros_like(layer.x)
    arguments = (out, codes, layer.w1, layer.w2, layer.weights, layer.ids, "silu", 5, None, scales, *[None] * 4, False)
    assert experts.apply(*arguments) is None
    assert_close(out, layer.expected(), layer.limit)
    experts.defer_finalize = True
    assert experts.apply(*arguments) == "engine"
    experts.defer_finalize, experts._lora_context = False, object()
    assert experts.apply(*arguments) == "engine"


def vllms_experts(kind, **quantization):
    from types import SimpleNamespace

    experts = getattr(importlib.import_module("vllm.model_executor.layers.fused_moe.experts.triton_moe"), kind)()
    experts.quant_config = SimpleNamespace(**quantization)
    experts.activation_config, experts._lora_context = SimpleNamespace(clamp_limit=None), None
    return experts


@pytest.mark.parametrize("activations", ["token", "tensor", "static"])
def test_vllms_experts_take_an_input_that_is_quantised_by_rows_or_as_a_whole(activations):
    plugins.register_vllm()
    layer = Fp8Layer(by_channel=True, activations=activations)
    experts = vllms_experts("TritonExperts", **layer.config())
    (codes, scales), out = layer.quantized(layer.x, layer.a1_scale), torch.zeros_like(layer.x)
    tensors = (out, codes, layer.w1, layer.w2, layer.weights, layer.ids)
    assert experts.apply(*tensors, "silu", 5, None, scales, layer.a2_scale, None, None, None, False) is None
    assert_close(out, layer.expected(), layer.limit)


@pytest.mark.parametrize("route", ["all", "moe_4bit"])
def test_4_bit_experts_are_copied_only_if_the_user_asks(monkeypatch, caplog, route):
    monkeypatch.setenv("TILEWRIGHT_ROUTE", route)
    plugins.register_vllm()
    plugins.register_sglang()
    layer = PackedLayer("int4", zeros=True)
    tensors, out = (layer.x.clone(), layer.w1, layer.w2), torch.zeros_like(layer.x)
    functional = importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe").fused_experts_impl
    experts = vllms_experts("TritonWNA16Experts", **layer.config())
    results = [
        functional(*tensors, layer.weights, layer.ids, **layer.quantisation()),
        experts.apply(out, *tensors, layer.weights, layer.ids, "silu", 5, *[None] * 6, False) or out,
        importlib.import_module(_sglang._FUSED_MOE).fused_experts(
            *tensors, (layer.weights, layer.ids), None, **layer.quantisation()
        ),
    ]
    if route == "all":
        assert results == ["engine"] * 3
        assert len(lines_with("moe_4bit in TILEWRIGHT_ROUTE allows that", caplog)) == 2
    else:
        for result in results:
            assert_close(result, layer.expected(), layer.limit)


def test_vllms_experts_clamp_only_as_gpt_oss_does():
    from types import SimpleNamespace

    plugins.register_vllm()
    experts = importlib.import_module("vllm.model_executor.layers.fused_moe.experts.triton_moe").TritonExperts()
    experts.activation_config, experts._lora_context = SimpleNamespace(clamp_limit=7.0, alpha=1.702, beta=1.0), None

    def apply(layer, activation):
        experts.quant_config = SimpleNamespace(w1_bias=layer.w1_bias, w2_bias=layer.w2_bias, gemm1_clamp_limit=7.0)
        out = torch.zeros_like(layer.x)
        tensors = (out, layer.x, layer.w1, layer.w2, layer.weights, layer.ids)
        return experts.apply(*tensors, activation, 5, *[None] * 6, False) or out

    for activation, interleaved in (("swigluoai", True), ("swigluoai_uninterleave", False)):
        layer = Layer(act="swiglu_oai", interleaved=interleaved, biased=True)
        assert_close(apply(layer, activation), layer.expected())
    assert apply(layer, "silu") == "engine"
    experts.activation_config.alpha = 1.0
    assert apply(layer, "swigluoai_uninterleave") == "engine"


def test_a_traced_call_is_left_to_the_engine_without_breaking_its_graph(engines, caplog):
    engines.write(FP8_UTILS, "def per_token_group_quant_fp8(x, group_size): return x + group_size")
    plugins.register_vllm()
    module = importlib.import_module(FP8_UTILS)
    compiled = torch.compile(lambda x: module.per_token_group_quant_fp8(x, 128), backend="eager", fullgraph=True)
    assert compiled(torch.ones(1)) == 129
    assert lines_with("torch.compile is tracing it", caplog)
