"""python -m tests.engine.packers.write FOLDER MAKER:SCHEME:FAMILY...

Has the makers' own code write small checkpoints. FOLDER/<the argument> gets `stored`, `exact`, which has the weights as
the maker's code dequantises them, and the 16-bit `source`.
"""

import copy
import importlib.util
import json
import sys
from pathlib import Path

from tests.engine.families import rewrite, tensors_of
from tests.engine.oracle import MIXED, load_model, logits_of, torch
from tests.engine.quantised import (
    rounded_to_int4,
    with_fused_experts,
    with_separate_experts,
    write_quantised,
    write_source,
)


def import_empty(package, **attributes):
    """Its __init__ would import every model and kernel, and need later or earlier releases of transformers."""
    if package not in sys.modules:
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
        vars(sys.modules[package]).update(attributes)


def linear_of(weight):
    linear = torch.nn.Linear(*weight.shape[::-1], bias=False, device="meta")
    linear.weight = torch.nn.Parameter(weight, requires_grad=False)
    return linear


def autoawq(source, folder, scheme):
    import_empty("awq")
    import_empty("awq.models")
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    group = int(scheme)

    def pack(weight):
        _, zeros, scales, rounded = rounded_to_int4(weight, group, False, torch.float16)
        packed = WQLinear_GEMM.from_linear(linear_of(rounded), 4, group, False, scales.T.float(), zeros.T)
        return packed.state_dict(), dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, group).T

    write_quantised(source, folder, AwqConfig(q_group_size=group).to_transformers_dict(), pack)


def gptqmodel(source, folder, scheme):
    import_empty("gptqmodel", DEBUG_ON=False, DEVICE_THREAD_POOL=None)
    import_empty("gptqmodel.models")
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import FORMAT, QuantizeConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    version, _, symmetry = scheme.partition(" ")
    group, symmetric = 32, not symmetry
    config = QuantizeConfig(bits=4, group_size=group, sym=symmetric, desc_act=False, format=FORMAT(version))

    def pack(weight):
        _, zeros, scales, rounded = rounded_to_int4(weight, group, symmetric, torch.float16)
        packed = TorchLinear(4, group, symmetric, False, *weight.shape[::-1])
        packed.pack_original(linear_of(rounded), scales.float(), zeros, torch.arange(weight.shape[1]).int() // group)
        if version == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
        return {name: getattr(packed, name) for name in ("qweight", "qzeros", "scales", "g_idx")}, rounded

    write_quantised(source, folder, json.loads(json.dumps(config.to_dict())), pack)


def as_modules(tensors):
    """Every matrix but the embedding as a Linear, under its name in the checkpoint."""
    root = torch.nn.Module()
    for name, weight in tensors.items():
        if weight.ndim != 2 or "embed_tokens" in name:
            continue
        *parents, last, _ = name.split(".")
        owner = root
        for part in parents:
            if part not in owner._modules:
                owner.add_module(part, torch.nn.Module())
            owner = owner.get_submodule(part)
        owner.add_module(last, linear_of(weight))
    return root


def calibrate(module):
    """What LLM Compressor's min-max observer does."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    arguments, weight = module.quantization_scheme.weights, module.weight
    shape = module.weight_scale.shape if module.weight_scale.ndim == 2 else (1, 1)
    window = arguments.block_structure or (len(weight) // shape[0], weight.shape[1] // shape[1])
    high, low = (sign * torch.max_pool2d(sign * weight[None], window, ceil_mode=True)[0] for sign in (1, -1))
    whole = generate_gparam(weight.min(), weight.max()) if hasattr(module, "weight_global_scale") else None
    scales, zeros = calculate_qparams(low, high, arguments, whole)
    found = {"weight_scale": scales, "weight_zero_point": zeros, "weight_global_scale": whole}
    for name, value in (found | {"input_scale": torch.tensor(32 / 448), "input_global_scale": torch.ones(1)}).items():
        if hasattr(module, name):
            getattr(module, name).data.copy_(value.reshape(getattr(module, name).shape))


def compressed_tensors(source, folder, scheme):
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme

    usual, *others = scheme.split("+")
    groups = [preset_name_to_scheme(usual, ["Linear"]), *(preset_name_to_scheme(o, ["re:.*attn"]) for o in others)]
    config = QuantizationConfig(
        config_groups={f"group_{i}": group for i, group in enumerate(groups)}, ignore=["lm_head", "re:.*(gate|router)$"]
    )
    original = tensors_of(source)
    separate = with_separate_experts(original)
    model = as_modules(copy.deepcopy(separate))
    others = {name: value for name, value in separate.items() if name not in model.state_dict()}
    apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "quantization_scheme"):
            calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    folder.mkdir()
    save(source, folder / "stored", others | model.state_dict())
    compressor.update_config(folder / "stored")
    compressor.decompress_model(model)
    save(source, folder / "exact", with_fused_experts({**separate, **model.state_dict()}, original))


def modelopt(source, folder, scheme):
    from modelopt.torch import quantization
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    config = copy.deepcopy(getattr(quantization, f"{scheme}_CFG"))
    model = quantization.quantize(load_model(source, torch.bfloat16), config, lambda model: logits_of(model, MIXED))
    export_hf_checkpoint(model, export_dir=folder / "stored")
    stored = tensors_of(folder / "stored")

    def dequantised(name, shape):
        prefix = name if name.endswith("weight") else f"{name}_weight"
        values, scales, whole = stored[name], stored.get(f"{prefix}_scale"), stored.get(f"{prefix}_scale_2")
        if scales is None:
            return values
        if whole is None:
            return values.float() * (scales.reshape(-1, 1) if scales.ndim == 1 else scales)
        sizes = {"scale": scales, "double_scale": whole, "block_sizes": {-1: 16}}
        return NVFP4QTensor(shape, torch.float32, values).dequantize(**sizes)

    save(source, folder / "exact", {name: dequantised(name, each.shape) for name, each in tensors_of(source).items()})


def save(source, folder, tensors):
    rewrite(source, folder, {name: value.contiguous().clone() for name, value in tensors.items()})


MAKERS = {maker.__name__: maker for maker in (autoawq, gptqmodel, compressed_tensors, modelopt)}

if __name__ == "__main__":
    for case in sys.argv[2:]:
        maker, scheme, family = case.split(":")
        folder = Path(sys.argv[1], case)
        MAKERS[maker](write_source(folder / "source", family), folder / "forms", scheme)
