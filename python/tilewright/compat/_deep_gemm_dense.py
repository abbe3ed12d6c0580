"""DeepGEMM's dense GEMMs, d = alpha * a @ b + c. In a name, a's letter is t if it is [K, M], and b's if it is [N, K].

The kernels take the `nt` layout with K contiguous, so any other operand is copied first.
"""

from collections.abc import Sequence

import torch

import tilewright
from tilewright.compat._arguments import (
    FP8,
    REFUSALS,
    WIDE,
    check_device,
    check_shape,
    check_tensor,
    refuse_given,
    renamed,
)
from tilewright.compat._block_fp8 import SCALES_IN_WORD, common_block, scales_at, unpacked_exponents
from tilewright.compat._deep_gemm_layouts import (
    BY_BLOCK,
    BY_TOKEN,
    Granularity,
    Quantized,
    ceil_div,
    granularities,
    pair_of,
)

_FP8_NAMES = {"a": "a[0]", "b": "b[0]", "a_scales": "a[1]", "b_scales": "b[1]", "out": "d"}
_BF16_NAMES = {"out": "d"}
_BF16 = (torch.bfloat16,)


def fp8_gemm_nt(
    a: Quantized,
    b: Quantized,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [M, K] and b [N, K]. Scales are FP32, or UE8M0 packed four to an int32.

    Hints and scratch, which change no result: compiled_dims, disable_ue8m0_cast.
    """
    if epilogue is not None:
        refuse_given(epilogue=epilogue)
    (a_values, a_scales), (b_values, b_scales) = pair_of("a", a), pair_of("b", b)
    a_values, b_values = _k_major("a[0]", a_values, FP8), _k_major("b[0]", b_values, FP8)
    is_b_packed = getattr(b_scales, "dtype", None) is torch.int32
    of_a: Granularity = BY_TOKEN
    of_b: Granularity = BY_BLOCK
    block = BY_BLOCK[0]
    if recipe is not None or recipe_a is not None or recipe_b is not None or is_b_packed:
        of_a, of_b = granularities(recipe, recipe_a, recipe_b, BY_TOKEN if is_b_packed else BY_BLOCK)
        # The kernels have no scale for each row and block of b.
        if len(of_b) == 2 and of_b[0] == 1:
            factors = _dequantized("a[1]", a_values, a_scales, of_a), _dequantized("b[1]", b_values, b_scales, of_b)
            return _multiply(*factors, None, None, block, d, c, alpha, _FP8_NAMES)
        block = min(
            common_block("recipe" if recipe else "recipe_a", (of_a[1], of_a[1])),
            common_block("recipe" if recipe else "recipe_b", of_b),
        )
    a_scales = _scales("a[1]", a_values, a_scales, of_a, (1, block))
    b_scales = _scales("b[1]", b_values, b_scales, of_b, (block, block))
    _multiply(a_values, b_values, a_scales, b_scales, block, d, c, alpha, _FP8_NAMES)


def fp8_gemm_nn(
    a: Quantized,
    b: Quantized,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [M, K] and b [K, N].

    Hints and scratch, which change no result: compiled_dims, disable_ue8m0_cast.
    """
    fp8_gemm_nt(a, _transposed_pair("b", b), d, c, recipe, recipe_a, recipe_b, alpha=alpha, epilogue=epilogue)


def fp8_gemm_tn(
    a: Quantized,
    b: Quantized,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "mn",
    disable_ue8m0_cast: bool = False,
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [K, M] and b [K, N].

    Hints and scratch, which change no result: compiled_dims, disable_ue8m0_cast.
    """
    fp8_gemm_nt(
        _transposed_pair("a", a),
        _transposed_pair("b", b),
        d,
        c,
        recipe,
        recipe_a,
        recipe_b,
        alpha=alpha,
        epilogue=epilogue,
    )


def fp8_gemm_tt(
    a: Quantized,
    b: Quantized,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "mn",
    disable_ue8m0_cast: bool = False,
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [K, M] and b [N, K].

    Hints and scratch, which change no result: compiled_dims, disable_ue8m0_cast.
    """
    fp8_gemm_nt(_transposed_pair("a", a), b, d, c, recipe, recipe_a, recipe_b, alpha=alpha, epilogue=epilogue)


def bf16_gemm_nt(
    a: torch.Tensor,
    b: torch.Tensor,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    compiled_dims: str = "nk",
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [M, K] and b [N, K].

    Hints and scratch, which change no result: compiled_dims.
    """
    refuse_given(epilogue=epilogue)
    _multiply(_k_major("a", a, _BF16), _k_major("b", b, _BF16), None, None, BY_BLOCK[0], d, c, alpha, _BF16_NAMES)


def bf16_gemm_nn(
    a: torch.Tensor,
    b: torch.Tensor,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    compiled_dims: str = "nk",
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [M, K] and b [K, N].

    Hints and scratch, which change no result: compiled_dims.
    """
    bf16_gemm_nt(a, _transposed("b", b), d, c, alpha=alpha, epilogue=epilogue)


def bf16_gemm_tn(
    a: torch.Tensor,
    b: torch.Tensor,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    compiled_dims: str = "mn",
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [K, M] and b [K, N].

    Hints and scratch, which change no result: compiled_dims.
    """
    bf16_gemm_nt(_transposed("a", a), _transposed("b", b), d, c, alpha=alpha, epilogue=epilogue)


def bf16_gemm_tt(
    a: torch.Tensor,
    b: torch.Tensor,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    compiled_dims: str = "mn",
    alpha: float | None = None,
    epilogue: object = None,
) -> None:
    """For a [K, M] and b [N, K].

    Hints and scratch, which change no result: compiled_dims.
    """
    bf16_gemm_nt(_transposed("a", a), b, d, c, alpha=alpha, epilogue=epilogue)


def _transposed(name: str, matrix: torch.Tensor) -> torch.Tensor:
    check_tensor(name, matrix, (2,))
    return matrix.T


def _transposed_pair(name: str, pair: Quantized) -> Quantized:
    values, scales = pair_of(name, pair)
    return _transposed(f"{name}[0]", values), _transposed(f"{name}[1]", scales)


def _k_major(name: str, matrix: torch.Tensor, dtypes: Sequence[torch.dtype]) -> torch.Tensor:
    check_tensor(name, matrix, (2,), dtypes)
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def _scales(
    name: str, values: torch.Tensor, scales: torch.Tensor, given: Granularity, wanted: Granularity
) -> torch.Tensor:
    if getattr(scales, "dtype", None) is torch.int32:
        rows, columns = map(ceil_div, values.shape, given)
        check_shape(name, scales, (rows, ceil_div(columns, SCALES_IN_WORD)), "its codes")
        scales = unpacked_exponents(scales)[:, :columns]
    return scales_at(name, scales, values, given, wanted)


def _dequantized(name: str, values: torch.Tensor, scales: torch.Tensor, given: Granularity) -> torch.Tensor:
    """In bf16, which is exact if the scales are powers of two."""
    common_block("recipe", (given[1], given[1]))
    scales = _scales(name, values, scales, given, (1, 1))
    check_device(name, scales, "its codes", values)
    return (values.float() * scales).to(torch.bfloat16)


def _multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scales: torch.Tensor | None,
    b_scales: torch.Tensor | None,
    block: int,
    d: torch.Tensor,
    c: torch.Tensor | None,
    alpha: float | None,
    names: dict[str, str],
) -> None:
    check_tensor("d", d, (2,), WIDE)
    product = d
    if c is not None or alpha is not None:
        check_shape("d", d, (a.shape[0], b.shape[0]), "a and b")
        check_device("d", d, "a", a)
        # In FP32, so that the sum is rounded once.
        product = d.new_empty(d.shape, dtype=torch.float32)
    if c is not None:
        check_tensor("c", c, dtypes=(d.dtype,))
        check_shape("c", c, d.shape, "d")
        check_device("c", c, "d", d)
    try:
        tilewright.gemm(a, b, a_scales, b_scales, block=block, out=product)
    except REFUSALS as error:
        raise renamed(error, names) from None
    if c is not None:
        torch.add(c, product, alpha=1 if alpha is None else alpha, out=d)
    elif alpha is not None:
        torch.mul(product, alpha, out=d)
