"""What each maker writes as quantization_config."""

BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False}
FP8_CACHE = {"type": "float", "num_bits": 8, "dynamic": False}


def floats(strategy, bits=8, **more):
    return {"type": "float", "num_bits": bits, "strategy": strategy, "symmetric": True, "dynamic": False} | more


def integers(size, **more):
    strategy = {"strategy": "group", "group_size": size} if size else {"strategy": "channel"}
    return {"type": "int", "num_bits": 4, "symmetric": True} | strategy | more


def group(packing, weights, inputs=None, targets=("Linear",)):
    return {"format": packing, "weights": weights, "input_activations": inputs, "targets": list(targets)}


def fp8_group(weights, inputs=None, **more):
    return group("float-quantized", weights, inputs, **more)


def int4_group(size, targets=("Linear",), **more):
    return group("pack-quantized", integers(size, **more), targets=targets)


BY_TOKEN = floats("token", dynamic=True)
CHANNEL_GROUP = fp8_group(floats("channel"), BY_TOKEN)
STATIC_GROUP = fp8_group(floats("tensor"), floats("tensor"))
BLOCK_GROUP = fp8_group(floats("block", block_structure=[128, 128]), floats("group", group_size=128, dynamic=True))
NVFP4_WEIGHTS = floats("tensor_group", 4, group_size=16, scale_dtype="torch.float8_e4m3fn")
NVFP4_GROUP = group("nvfp4-pack-quantized", NVFP4_WEIGHTS, NVFP4_WEIGHTS | {"dynamic": "local"})
MXFP4_GROUP = group("mxfp4-pack-quantized", floats("group", 4, group_size=32, scale_dtype="torch.uint8"))


def compressed(*groups, **more):
    packings = {each["format"] for each in groups} or {"dense"}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": packings.pop() if len(packings) == 1 else "mixed-precision",
        "config_groups": {f"group_{i}": each for i, each in enumerate(groups)},
        "ignore": ["lm_head"],
    } | more


def modelopt(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"]} | more
