"""Sends a call straight to the extension, or through PyTorch's custom op while something is tracing."""

import sys
from typing import Any

from tilewright._planner import Op


def is_traced() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(
        torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    )


def call(op: Op, arguments: tuple[object, ...], options: tuple[object, ...], workspace: object, stream: object) -> Any:
    """`arguments` are the tensors and then the scalars."""
    # This is `is_traced`, without the cost of a call.
    torch = sys.modules.get("torch")
    if (
        torch is not None
        and (torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())
        and isinstance(arguments[0], torch.Tensor)
    ):
        # torch.compile runs an import for real, so this registers the ops even if PyTorch was imported after us.
        from tilewright.torch_ops import trace

        return trace(op.signature, arguments, options, stream)
    return op.run(arguments, options, workspace, stream)
