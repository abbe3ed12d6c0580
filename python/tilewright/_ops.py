"""Each function's order of arguments. That of its PyTorch op follows from it, and is in saved programs."""

from typing import Any

from tilewright._planner import Op
from tilewright._signature import Signature

ALL: list[Op] = []


def _op(name: str, tensors: str, options: str, returns: str, **others: Any) -> Op:
    ALL.append(Op(Signature(name, tensors, options, returns, **others)))
    return ALL[-1]


_INDEX = "kv_lens? block_table? kv_starts? slots? sinks? alibi? k_scale? v_scale? lse? out out_scales? indices?"
_TOKEN_MASK = "mask? mask_starts?"
_LATER = "index? window_right? overhang?"
_MASKS = "causal prefix window? chunk? softcap? v_dim? deterministic out_dtype? block? scales? pow2?"
_APPENDED = "out_scales block scales pow2 indices mask mask_starts index window_right overhang"
ATTENTION = _op(
    "attention",
    f"q k v? q_starts? {_INDEX} {_TOKEN_MASK} k_new? v_new?",
    f"{_MASKS} {_LATER}",
    "out out_scales",
    zeroes=True,
    appended=f"{_APPENDED} k_new v_new",
)
DECODE = _op(
    "decode", f"q k v? {_INDEX} {_TOKEN_MASK}", f"{_MASKS} q_len {_LATER}", "out out_scales", appended=_APPENDED
)
# Not `decode` itself, which would read MLA's [pages, page, head_dim] as slots of that many heads.
SLOT_DECODE = _op(
    "decode_slots",
    "q k v? kv_starts slots sinks? k_scale? v_scale? lse? out",
    "softcap? v_dim? deterministic",
    "",
    function="decode",
    settings={"q_len": 1},
    flat="k v",
)
MERGE = _op("merge", "a a_lse b b_lse out lse", "out_dtype?", "out lse")

INDEXER = _op("indexer", "q weights k k_scales? q_starts kv_lens block_table out:indices", "top?", "out", zeroes=True)
_LOGITS: dict[str, Any] = {"returns": "", "function": "indexer_logits", "op": "indexer"}
PAGED_LOGITS = _op(
    "indexer_logits_paged",
    "q weights k k_scales? key_ends out:logits q_starts block_table",
    "",
    settings={"top": 0},
    **_LOGITS,
)
UNPAGED_LOGITS = _op(
    "indexer_logits",
    "q weights k k_scales? key_ends out:logits key_starts",
    "compact",
    settings={"top": 0, "index": "none"},
    flat="k k_scales",
    **_LOGITS,
)
INDEXER_INPUTS = _op(
    "indexer_inputs",
    "q k weights k_norm k_bias positions? cos_sin? slots k_cache k_scales? q_out weights_out",
    "pairs pow2",
    "q_out weights_out",
)

_STATES = "states q_starts state_in state_out out"
DELTA_RULE = _op("delta_rule", f"q k v a b a_log dt_bias {_STATES}", "deterministic", "out", zeroes=True)
CAUSAL_CONV = _op("causal_conv", f"x weight {_STATES}", "", "out", zeroes=True)

_CACHES = "slots k_cache v_cache? k_scale? v_scale?"
# With v_norm=1, PyTorch's schemas would have to declare that v is written.
ROPE = _op(
    "rope",
    f"k q? v? positions? cos_sin? {_CACHES} q_norm? k_norm?",
    "pairs zero_centered?",
    "",
    settings={"v_norm": 0},
    appended="q_norm k_norm epsilon zero_centered",
)
WRITE_KV = _op(
    "write_kv",
    f"k v? {_CACHES}",
    "",
    "",
    op="rope",
    settings={"rotary_dim": 0, "qk_norm": 0, "v_norm": 0},
    scalars=False,
)
APPEND_SLOTS = _op("append_slots", "kv_lens block_table? slots positions? new_lens", "page", "new_lens", batches=False)
RMSNORM = _op(
    "rmsnorm",
    "x weight residual? out out_scales? given_scale? gate?",
    "out_dtype? block scales? pow2? granularity? zero_centered? heads?",
    "out out_scales",
    broadcast="given_scale",
    appended="given_scale pow2 granularity zero_centered gate heads",
)
_QK = "q k q_weight k_weight"
QK_NORM = _op("qk_norm", _QK, "", "", settings={"stage": "both"})
QK_NORM_SHARD = _op("qk_norm_shard", f"{_QK} mean_squares", "", "", function="qk_norm", settings={"stage": "scale"})
QK_MEAN_SQUARES = _op(
    "qk_mean_squares", "q k out:mean_squares", "", "out", op="qk_norm", settings={"stage": "measure"}, scalars=False
)

ACTIVATION = _op("activation", "gate up out", "act", "out")
SCALE_ADD = _op("scale_add", "x y? scales? out", "scale", "out", by_row="scales")
SCALE_ADD_TABLE = _op(
    "scale_add_table", "x y? scales scale_ids out", "", "out", function="scale_add", settings={"scale": "table"}
)
SOFTCAP = _op("softcap", "logits", "", "")
EMBEDDING = _op("embedding", "ids table table_scale? out", "dtype?", "out")
ROUTE = _op(
    "route",
    "logits bias? expert_scales? expert_ids expert_weights",
    "top_k? router renormalize groups top_groups? group_key",
    "expert_ids expert_weights",
)
SAMPLE = _op(
    "sample",
    "logits temperatures top_k top_p seeds positions min_p? penalties? slots? biases? counts? top_counts? "
    "masks? tokens logprobs top_tokens? top_logprobs?",
    "top spread",
    "tokens logprobs top_tokens top_logprobs",
    settings={"draw": 1},
    by_row="temperatures top_k top_p seeds positions min_p top_counts",
)
SCORE_TOKENS = _op(
    "score_tokens",
    "logits tokens top_counts? logprobs top_tokens? top_logprobs?",
    "top spread",
    "logprobs top_tokens top_logprobs",
    op="sample",
    settings={"draw": 0},
    by_row="top_counts",
)

_QUANTIZE: dict[str, Any] = {
    "tensors": "x out:codes out_scales:scales? given_scale?",
    "options": "block eps pow2 scales? out_dtype? granularity?",
    "returns": "out out_scales",
    "function": "quantize",
    "broadcast": "given_scale",
    "appended": "given_scale granularity",
}
QUANTIZE = _op("quantize", **_QUANTIZE)
QUANTIZE_WEIGHTS = _op("quantize_weights", settings={"weights": 1}, batches=False, **_QUANTIZE)
_CONVERT = ("codes scales out:out_codes out_scales", "block out_dtype?", "out out_scales")
CONVERT_FP8 = _op("convert_fp8", *_CONVERT)
CONVERT_FP8_WEIGHTS = _op(
    "convert_fp8_weights", *_CONVERT, function="convert_fp8", settings={"weights": 1}, batches=False
)

_FACTORS, _EPILOGUE = "a b a_scales? b_scales?", "out up? up_scales? bias? up_bias? out_scales?"
_GEMM: dict[str, Any] = {
    "options": "block deterministic out_dtype? act? scales? pow2? weights? group? zeros? dtype? n? k? activations?",
    "returns": "out out_scales",
    "broadcast": "a_scales b_scales up_scales",
    "appended": "up up_scales bias up_bias out_scales act scales pow2 weights group zeros dtype n k activations",
}
_GROUPED: dict[str, Any] = _GEMM | {"function": "grouped_gemm", "zeroes": True}
GEMM = _op("gemm", f"{_FACTORS} {_EPILOGUE}", **_GEMM)
GROUPED_GEMM = _op("grouped_gemm", f"{_FACTORS} row_experts {_EPILOGUE}", **_GROUPED)
MASKED_GEMM = _op(
    "grouped_gemm_masked",
    f"{_FACTORS} row_counts {_EPILOGUE}",
    settings={"layout": "masked"},
    batches=False,
    **_GROUPED,
)

_LAYER = "x gate up down gate_scales? up_scales? down_scales? gate_bias? up_bias? down_bias?"
_ROUTING = "expert_ids? expert_weights? out x_scale? down_input_scale?"
_EXPERTS = (
    "top_k? experts? first_expert block deterministic act? pow2? activations? "
    "weights? group? zeros? dtype? inter? hidden?"
)
_MOE: dict[str, Any] = {
    "returns": "out",
    "function": "moe",
    "broadcast": "gate_scales up_scales down_scales x_scale down_input_scale",
    "appended": "gate_bias up_bias down_bias act x_scale down_input_scale pow2 activations weights group zeros dtype "
    "inter hidden",
}
MOE = _op(
    "moe",
    f"{_LAYER} logits {_ROUTING}",
    f"{_EXPERTS} router? renormalize?",
    scratch="expert_ids expert_weights",
    **_MOE,
)
ROUTED_MOE = _op("moe_routed", f"{_LAYER} {_ROUTING}", _EXPERTS, settings={"router": "given"}, **_MOE)
