"""Lets Inductor pass our ops an output such as `buffer[1]`, whose offset depends on a dynamic size.

PyTorch 2.13 has no lowering for a view's symbolic offset, and takes it to be 0. An op would then write the wrong rows.
"""

from typing import Any

import torch
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import V


def _traced_offset(_: object) -> Any:
    offset = V.graph.current_node.meta["val"]
    return offset.node.expr if isinstance(offset, torch.SymInt) else offset


def lower_symbolic_offsets() -> None:
    register_lowering(torch.ops.aten.sym_storage_offset.default, type_promotion_kind=None)(_traced_offset)
