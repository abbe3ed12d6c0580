"""Small checkpoints that eight ranks can split."""

import functools
import random

from tests.engine.families import write_family, write_fp8

EIGHT_HEADS = {"num_attention_heads": 8, "num_key_value_heads": 8, "n_routed_experts": 16}
# On 8 ranks, FP8 blocks are cut at 192 in the dense MLP, and at 32 in the shared expert and o_proj. A rank's 16 columns
# of an expert lie within a block, and its 40 rows of q_b_proj fit no block at all.
CUT_BLOCKS = {"intermediate_size": 1536, "moe_intermediate_size": 128, "n_shared_experts": 2}
CHANGES = {
    "deepseek v3": EIGHT_HEADS | CUT_BLOCKS | {"max_position_embeddings": 163840},
    "deepseek v2": EIGHT_HEADS,
    "llama4": {"max_position_embeddings": 10485760},
    # With four ranks, two hold each KV head.
    "mixtral": {"num_attention_heads": 8},
}


def write_for_ranks(folder, name):
    """Gives the checkpoint, and the one that transformers should read in its place."""
    source = write_family(folder / "bf16", name, **CHANGES.get(name, {}))
    if name != "deepseek v3":
        return source, source
    return write_fp8(source, folder / "forms", functools.partial(random.Random(0).choice, [1, 2, 4]))
