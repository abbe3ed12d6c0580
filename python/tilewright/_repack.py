"""From a checkpoint's 4-bit tensors to the weights that the GEMMs take."""

import sys
from typing import Any, Literal, NoReturn

from tilewright._any_op import run
from tilewright._call import is_traced
from tilewright._description import DESCRIPTIONS, PACKED_FORMATS
from tilewright._errors import ArgumentError, ArgumentTypeError
from tilewright._packed import PackedFormat, PackedWeights
from tilewright._planner import Op
from tilewright._signature import Signature
from tilewright._types import DType, Tensor, dtype_name, is_torch_type

_LAYOUTS = DESCRIPTIONS["repack"].keys["layout"].choices.split()
_FORMAT_OF_SCALES = {"uint8": "mxfp4", "float8_e8m0fnu": "mxfp4", "e4m3fn": "nvfp4"}
# Those of the formats whose groups are fixed.
_GROUPS = {"mxfp4": 32, "nvfp4": 16}
_NIBBLES_IN_WORD = 8
_AS_GIVEN = Op(
    Signature(
        "repack",
        "values scales zero_points? out",
        "weights group zeros dtype? n k layout",
        "out",
        zeroes=True,
        batches=False,
    )
)
# The format, n and k of the kinds of call whose tensors needed no change.
_settled: dict[object, tuple[PackedFormat, int, int]] = {}


def repack(
    values: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    layout: Literal["rows", "awq", "gptq", "gptq_v2"] = "rows",
    weights: Literal["int4", "mxfp4", "nvfp4"] | None = None,
    global_scale: Tensor | float | None = None,
    global_divisor: Tensor | float | None = None,
    k: int | None = None,
    group: int | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    stream: int | None = None,
) -> PackedWeights:
    """Repacks 4-bit weights for `gemm`, `grouped_gemm` and `moe`. Do it once, at load, and outside torch.compile.

    Every tensor may have a leading [experts], and rows may be strided. Other libraries' tensors must be as the C API
    takes them, with `global_scale` as its `row_scales`.

    Args:
        values: by rows, uint8 or float4_e2m1fn_x2 [n, k / 2], int32 [n, k / 8], or gpt-oss's uint8 [n, k / 32, 16].
            Otherwise the checkpoint's `qweight`.
        scales: by rows [n, groups], and otherwise [groups, n]. INT4's are floats, MXFP4's uint8 or float8_e8m0fnu, and
            NVFP4's float8_e4m3fn.
        zero_points: of INT4, from 0 to 15; without them it is 8. By rows, uint8 [n, groups], or compressed-tensors'
            int32 [n / 8, groups]. Otherwise the checkpoint's `qzeros`.
        layout: "rows" for compressed-tensors, ModelOpt and gpt-oss. "gptq" stores its zero points less one, and
            "gptq_v2" as they are.
        weights: by default it follows from the type of the scales.
        global_scale: NVFP4's second scale, which multiplies, as ModelOpt's `weight_scale_2`. A matrix has one, or one
            for each of its equal parts (stacked projections, or rows).
        global_divisor: in its place, one that divides, as compressed-tensors' `weight_global_scale`.
        k: if the last byte or word of a row is not full.
        group: by default k over the number of groups.
        dtype: of INT4's activations, bf16 or fp16. The scales are rounded to it. By default it is theirs.
        out: uint8 [ceil(n / 16), panel_bytes], such as the `data` of weights that these replace.
    """
    kind = None
    if global_scale is None and global_divisor is None and not is_traced():
        kind = _kind_of(values, scales, zero_points, (layout, weights, k, group, dtype))
    if kind in _settled:
        stored, n, k = _settled[kind]
        data = _AS_GIVEN.run((values, scales, zero_points, out), (*stored, n, k, layout), None, stream)
        return PackedWeights(data, stored, n, k)

    if layout not in _LAYOUTS:
        _refuse(f"layout is {layout!r}; expected {' or '.join(_LAYOUTS)}")
    tensors: dict[str, Any] = {"values": values, "scales": scales, "zero_points": zero_points}
    for name, tensor in tensors.items():
        if (tensor is not None or name != "zero_points") and not hasattr(tensor, "shape"):
            _refuse(f"{name} is of type {type(tensor).__name__}; expected a tensor", ArgumentTypeError)
        if tensor is not None and len(tensor.shape) < 2:
            _refuse(f"{name} has the shape {list(tensor.shape)}; expected a matrix, or one for each expert")
    for name, size in (("k", k), ("group", group)):
        if size is not None and not isinstance(size, int):
            _refuse(f"{name} is of type {type(size).__name__}; expected int", ArgumentTypeError)
    name = weights or _FORMAT_OF_SCALES.get(dtype_name(tensors["scales"].dtype), "int4")
    if name not in PACKED_FORMATS:
        _refuse(f"weights is {name!r}; expected {' or '.join(PACKED_FORMATS)}")
    if (global_scale is not None) + (global_divisor is not None) != (name == "nvfp4"):
        _refuse(f"{name} takes {'exactly one' if name == 'nvfp4' else 'neither'} of global_scale and global_divisor")

    *_, n, groups = tensors["scales"].shape
    if layout != "rows":
        n, groups = groups, n
    if all(is_torch_type(type(each)) for each in tensors.values() if each is not None):
        tensors = _as_operands(tensors, name, layout, n, k, dtype)
        if name == "nvfp4":
            tensors["row_scales"] = _row_scales(global_scale, global_divisor, tensors["scales"])
    elif global_divisor is not None:
        _refuse("global_divisor is only for PyTorch's tensors; give its reciprocal as global_scale")
    else:
        tensors["row_scales"] = global_scale

    if k is None:
        *_, rows, columns = tensors["values"].shape
        k = {"rows": 2 * columns, "awq": rows}.get(layout, _NIBBLES_IN_WORD * rows)
    if group is None:
        group = _GROUPS.get(name) or _group_of(k, groups)
    half = None if name != "int4" else dtype_name(tensors["scales"].dtype if dtype is None else dtype)
    if half not in (None, "bf16", "fp16"):
        _refuse(f"INT4's scales would be {half}; give the dtype of the activations, bf16 or fp16", ArgumentTypeError)
    stored = PackedFormat(name, group, zero_points is not None, half)
    data = run("repack", **tensors, **stored._asdict(), n=n, k=k, layout=layout, out=out, stream=stream)
    if kind and tensors["values"] is values and tensors["scales"] is scales and tensors["zero_points"] is zero_points:
        _settled[kind] = stored, n, k
    return PackedWeights(data, stored, n, k)


def _kind_of(values: Any, scales: Any, zero_points: Any, options: tuple[object, ...]) -> object:
    """All that decides what `repack` does to PyTorch's tensors. It is None for anything else."""
    try:
        kind = options, _layout_of(values), _layout_of(scales), zero_points is None or _layout_of(zero_points)
        hash(options)
    except (AttributeError, TypeError, RuntimeError):
        return None
    return kind


def _layout_of(tensor: Any) -> object:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad


def _refuse(fault: str, error: type[Exception] = ArgumentError) -> NoReturn:
    raise error(f"repack: {fault}")


def _group_of(k: int, groups: int) -> int:
    if groups < 1 or k % groups != 0:
        _refuse(f"scales has {groups} groups in a row, which don't divide k, {k}")
    # A short row is as likely to be one group of a model's usual size.
    return 0 if groups == 1 and k not in (16, 32, 64, 128) else k // groups


def _as_operands(
    given: dict[str, Any], weights: str, layout: str, n: int, k: int | None, dtype: DType | None
) -> dict[str, Any]:
    """PyTorch's tensors, in the op's types. What has another is left for the library to refuse."""
    from tilewright._torch import DTYPES

    values, scales, zero_points = (None if each is None else _with_dense_rows(each) for each in given.values())
    assert values is not None
    assert scales is not None
    if dtype_name(values.dtype) == "float4_e2m1fn_x2" and weights == "int4":
        _refuse(f"values is {values.dtype}, but scales is {scales.dtype}, as INT4's are", ArgumentTypeError)
    if layout == "rows":
        in_words = values.dtype == DTYPES["int32"]
        if in_words or dtype_name(values.dtype) == "float4_e2m1fn_x2":
            values = values.view(DTYPES["uint8"])
        if values.dim() == scales.dim() + 1 and values.shape[:-1] == scales.shape:
            values = values.flatten(-2)
        if in_words and k is not None and 0 <= 2 * values.shape[-1] - k < _NIBBLES_IN_WORD:
            values = values[..., : (k + 1) // 2]
        if zero_points is not None and zero_points.dtype == DTYPES["int32"]:
            zero_points = _unpacked_rows(zero_points, n)
    match weights, dtype_name(scales.dtype):
        case "int4", "bf16" | "fp16" | "fp32" if dtype_name(dtype) in ("bf16", "fp16"):
            scales = scales.to(DTYPES[dtype_name(dtype)])
        case "mxfp4", "float8_e8m0fnu":
            scales = scales.view(DTYPES["uint8"])
        case "nvfp4", "uint8":
            scales = scales.view(DTYPES["e4m3fn"])
    return {"values": values, "scales": scales, "zero_points": zero_points}


def _with_dense_rows(tensor: Any) -> Any:
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor if tensor.stride(-1) == 1 else tensor.clone(memory_format=sys.modules["torch"].contiguous_format)


def _unpacked_rows(words: Any, n: int) -> Any:
    """Each word has the nibbles of eight rows, lowest first."""
    torch = sys.modules["torch"]
    if words.shape[-2] != -(-n // _NIBBLES_IN_WORD):
        _refuse(f"zero_points is int32 {list(words.shape)}; expected a row of words for every 8 of the {n} rows")
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=words.device)
    return (words.unsqueeze(-2) >> shifts[:, None] & 0xF).flatten(-3, -2)[..., :n, :].to(torch.uint8)


def _row_scales(factor: Any, divisor: Any, scales: Any) -> Any:
    torch = sys.modules["torch"]
    name, given = ("global_scale", factor) if divisor is None else ("global_divisor", divisor)
    if not isinstance(given, int | float | torch.Tensor):
        _refuse(f"{name} is of type {type(given).__name__}; expected a tensor or a number", ArgumentTypeError)
    parts = torch.as_tensor(given, dtype=torch.float32, device=scales.device).detach()
    parts = parts if divisor is None else parts.reciprocal()
    *experts, n, _ = scales.shape
    if parts.numel() == 1:
        return parts.reshape(()).expand(*experts, n, 1)
    if list(parts.shape[: len(experts)]) == experts and parts.numel() > 0:
        by_matrix = parts.reshape(*experts, -1, 1)
        if n % by_matrix.shape[-2] == 0:
            return by_matrix.repeat_interleave(n // by_matrix.shape[-2], -2)
    each = f"for each of {experts[0]} experts, " if experts else ""
    _refuse(
        f"{name} has the shape {list(parts.shape)}; expected, {each}one value, or one for each equal part of {n} rows"
    )
