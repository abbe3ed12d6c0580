"""The signatures of the matrix products and of block FP8."""

from tilewright._errors import ArgumentTypeError
from tilewright._signature import (
    FLOATS,
    FP8,
    HALF,
    Bounds,
    Keys,
    Operand,
    Option,
    Signature,
    View,
    Views,
    element_bytes,
)

_BLOCK = Option("block", "int", (32, 64, 128))
_DETERMINISTIC = Option("deterministic", "bool")
_OUT_DTYPE = Option("out_dtype", "str?")


def _order_of(scales: View) -> str:
    return "row" if scales.last_dim_is_dense else "column"


class Quantize(Signature):
    name = function = op = "quantize"
    operands = (
        Operand("x", "dtype", "m k", aligned=True),
        Operand("out", "out_dtype", "m k", "returned", aligned=True, field="codes"),
        Operand("out_scales", "fp32", "m k/block", "returned", field="scales"),
    )
    options = (
        _BLOCK,
        Option("eps", "float"),
        Option("pow2", "bool"),
        Option("scales", "str?", ("row", "column")),
        _OUT_DTYPE,
    )
    dtypes = {"dtype": FLOATS, "out_dtype": FP8}
    rows = "m"
    varying: tuple[str, ...] = ("m",)

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        keys.setdefault("out_dtype", fp8)
        keys.setdefault("scales", _order_of(views["out_scales"]) if "out_scales" in views else "row")
        keys["weights"] = not self.varying

    def alignment_unit(self, operand: Operand, views: Views) -> int:
        return element_bytes(views["x"].dtype) if operand.name == "out" else 1

    def is_column_major(self, operand: Operand, keys: Keys) -> bool:
        return operand.name == "out_scales" and keys["scales"] == "column"


class QuantizeWeights(Quantize):
    name = "quantize_weights"
    operands = (*Quantize.operands[:2], Operand("out_scales", "fp32", "m/block k/block", "returned", field="scales"))
    varying = bounded = ()


class ConvertFp8(Signature):
    name = function = op = "convert_fp8"
    operands = (
        Operand("codes", "dtype", "m k", aligned=True),
        Operand("scales", "fp32", "m k/block"),
        Operand("out", "out_dtype", "m k", "returned", aligned=True, field="out_codes"),
        Operand("out_scales", "fp32", "m k/block", "returned"),
    )
    options = (_BLOCK, _OUT_DTYPE)
    dtypes = {"dtype": FP8, "out_dtype": FP8}
    rows = "m"
    varying: tuple[str, ...] = ("m",)
    is_column_major = Quantize.is_column_major

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        keys.setdefault("out_dtype", fp8)
        keys["scales"] = _order_of(views["scales"])
        keys["weights"] = not self.varying


class ConvertFp8Weights(ConvertFp8):
    name = "convert_fp8_weights"
    operands = (
        ConvertFp8.operands[0],
        Operand("scales", "fp32", "m/block k/block"),
        ConvertFp8.operands[2],
        Operand("out_scales", "fp32", "m/block k/block", "returned"),
    )
    varying = bounded = ()


def _product_operands(rows: str, experts: str, *groups: Operand) -> tuple[Operand, ...]:
    return (
        Operand("a", "dtype", f"{rows} k", aligned=True),
        Operand("b", "dtype", f"{experts} n k", aligned=True),
        Operand("a_scales?", "fp32", f"{rows} k/block"),
        Operand("b_scales?", "fp32", f"{experts} n/block k/block"),
        *groups,
        Operand("out", "out_dtype", f"{rows} n", "returned"),
    )


class Gemm(Signature):
    name = function = op = "gemm"
    operands = _product_operands("m", "")
    options = (_BLOCK, _DETERMINISTIC, _OUT_DTYPE)
    dtypes = {"dtype": (*FP8, *HALF), "out_dtype": FLOATS}
    rows = "m"
    varying = ("m",)

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        scaled = keys["dtype"] in FP8
        if views["b"].dtype == keys["dtype"]:  # or else b is the fault to report
            self.require(views, ["a_scales", "b_scales"], scaled, "with FP8")
        keys.setdefault("out_dtype", "bf16" if scaled else keys["dtype"])
        keys["scales"] = _order_of(views["a_scales"]) if "a_scales" in views else "row"


class GroupedGemm(Gemm):
    name = function = op = "grouped_gemm"
    operands = _product_operands("rows", "experts", Operand("row_experts", "int32", "rows"))
    rows = "rows"
    varying = ("rows",)
    helpers = ("experts",)
    leaves_rows_alone = True

    def size_keys(self, keys: Keys, bounds: Bounds) -> Keys:
        each, rest = divmod(bounds.tokens, keys["experts"])
        return {"rows": "/".join(str(each + (expert < rest)) for expert in range(keys["experts"]))}


class MaskedGemm(GroupedGemm):
    name = "grouped_gemm_masked"
    operands = _product_operands("experts rows", "experts", Operand("row_counts", "int32", "experts"))

    def size_keys(self, keys: Keys, bounds: Bounds) -> Keys:
        return {"layout": "masked", "rows": f"{keys['experts']}x{bounds.tokens}"}


_LAYER = (
    Operand("x", "out_dtype", "tokens hidden", aligned=True),
    Operand("gate", "dtype", "local_experts inter hidden", aligned=True),
    Operand("up", "dtype", "local_experts inter hidden", aligned=True),
    Operand("down", "dtype", "local_experts hidden inter", aligned=True),
    Operand("gate_scales?", "fp32", "local_experts inter/block hidden/block"),
    Operand("up_scales?", "fp32", "local_experts inter/block hidden/block"),
    Operand("down_scales?", "fp32", "local_experts hidden/block inter/block"),
)
_LAYER_OUT = Operand("out", "out_dtype", "tokens hidden", "returned")


class RoutedMoe(Signature):
    """With the caller's routing."""

    name = "moe_routed"
    function = op = "moe"
    operands: tuple[Operand, ...] = (
        *_LAYER,
        Operand("expert_ids?", "int32", "tokens top_k"),
        Operand("expert_weights?", "fp32", "tokens top_k"),
        _LAYER_OUT,
    )
    options: tuple[Option, ...] = (
        Option("top_k", "int?"),
        Option("experts", "int?"),
        Option("first_expert", "int"),
        _BLOCK,
        _DETERMINISTIC,
    )
    dtypes = {"dtype": (*FP8, *HALF), "out_dtype": HALF}

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        scaled = keys["dtype"] in FP8
        if not scaled and keys["dtype"] != keys["out_dtype"]:
            self.refuse(f"gate is {keys['dtype']}; expected FP8, or {keys['out_dtype']} as x is", ArgumentTypeError)
        self.require(views, ["gate_scales", "up_scales", "down_scales"], scaled, "with FP8")
        self.complete_routing(keys, views)

    def complete_routing(self, keys: Keys, views: Views) -> None:
        self.require(views, ["expert_ids", "expert_weights"], True, "without logits")
        keys.setdefault("experts", max(keys["first_expert"] + keys["local_experts"], keys["top_k"]))
        keys["router"] = "given"


class Moe(RoutedMoe):
    name = "moe"
    operands = (
        *_LAYER,
        Operand("logits", "fp32", "tokens experts"),
        Operand("expert_ids", "int32", "tokens top_k", "reported"),
        Operand("expert_weights", "fp32", "tokens top_k", "reported"),
        _LAYER_OUT,
    )
    options = (*RoutedMoe.options, Option("router", "str?", ("softmax", "sigmoid")), Option("renormalize", "bool?"))

    def complete_routing(self, keys: Keys, views: Views) -> None:
        if "top_k" not in keys:
            self.refuse("top_k is needed with logits", ArgumentTypeError)
        if keys["local_experts"] > keys["experts"]:
            self.refuse(f"logits has {keys['experts']} experts, but gate has {keys['local_experts']}")
        keys.setdefault("router", "softmax")
        keys.setdefault("renormalize", True)
