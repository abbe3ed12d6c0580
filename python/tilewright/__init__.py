"""Attention, FP8 and 4-bit kernels for LLM engines, on any DLPack tensor. docs/guide/python.md is the manual.

The functions share these rules:

- A tensor is a PyTorch tensor, any object with `__dlpack__`, or a DLPack capsule.
- The first dimension of the tensors that have a row for each token may be several, as in [batch, tokens, hidden].
- A small int32 input may be int64, a small fp32 input 16-bit, and a scale with one value a number. Those are converted
  at each call. Other tensors are used in place, unless an input's batch has strides that `view` could not flatten.
- GPU tensors run on their own GPU. Host tensors run on the device that TILEWRIGHT_DEVICE names, `cpu` by default.
- With PyTorch, outputs that you leave out are allocated, and the work goes on the current stream. Other libraries pass
  `out=`, and on a GPU also `stream=` (an address) and `workspace=` (a tensor, or a function from bytes to one).
- The first call of a kind prepares a plan, which is slow. `warmup` does that ahead, and `tune` improves it.
- There are no gradients: a tensor that requires one is refused, unless gradients are disabled.
"""

from tilewright._libraries import explaining_missing_libraries as _explaining_missing_libraries

with _explaining_missing_libraries():
    from tilewright import _core

from tilewright import _logs, _transformers_hook
from tilewright._any_op import ops, run
from tilewright._attention import append_slots, attention, decode, merge, rope, write_kv
from tilewright._devices import check_indices, devices, fp8_format
from tilewright._elementwise import activation, embedding, scale_add, softcap
from tilewright._errors import (
    ArgumentError,
    ArgumentTypeError,
    CompileError,
    DeviceError,
    Error,
    OutOfMemoryError,
    UnsupportedError,
)
from tilewright._explain import Explanation, SkippedRung, explain
from tilewright._gemm import gemm, grouped_gemm, moe
from tilewright._indexer import indexer, indexer_inputs, indexer_logits
from tilewright._norm import qk_mean_squares, qk_norm, rmsnorm
from tilewright._packed import PackedFormat, PackedWeights
from tilewright._plans import Plan, plans, warmup
from tilewright._quantize import convert_fp8, quantize
from tilewright._recurrent import causal_conv, delta_rule
from tilewright._repack import repack
from tilewright._routing import route
from tilewright._sampling import sample, score_tokens
from tilewright._tune import Tuned, tune
from tilewright._types import Tensor

__version__: str = _core.version()
__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "CompileError",
    "DeviceError",
    "Error",
    "OutOfMemoryError",
    "PackedFormat",
    "PackedWeights",
    "Plan",
    "Tensor",
    "UnsupportedError",
    "append_slots",
    "attention",
    "causal_conv",
    "check_indices",
    "convert_fp8",
    "decode",
    "delta_rule",
    "devices",
    "fp8_format",
    "gemm",
    "grouped_gemm",
    "indexer",
    "indexer_inputs",
    "indexer_logits",
    "merge",
    "moe",
    "ops",
    "plans",
    "quantize",
    "repack",
    "rmsnorm",
    "rope",
    "run",
    "warmup",
    "write_kv",
    "activation",
    "embedding",
    "scale_add",
    "softcap",
    "route",
    "sample",
    "score_tokens",
    "qk_norm",
    "qk_mean_squares",
    "tune",
    "Tuned",
    "explain",
    "Explanation",
    "SkippedRung",
]

_logs.forward_to_logging()
_transformers_hook.register_when_loaded()
