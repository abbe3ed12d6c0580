"""The peers of `attention` and `decode`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.peers.python.job import Call, Dropped, Job, require

PLAIN_KEYS = ("heads", "kv_heads", "head_dim", "v_dim", "v_in_k", "page", "dtype", "q_lens", "kv_lens")
FLASHINFER_WORKSPACE_BYTES = 256 << 20


def require_plain(job: Job) -> None:
    job.require_op("attention", "decode")
    job.require_only(*PLAIN_KEYS)
    require(job["kv_lens"].min() > 0, "it is not timed with empty sequences")


def is_mla(job: Job) -> bool:
    return "v" not in job.operands


def unpaged(job: Job) -> tuple[Tensor, Tensor]:
    """The keys and the values, as [sequences, length, kv_heads, values]."""
    length = int(job["kv_lens"][0])
    require((job["kv_lens"] == length).all(), "its sequences must have one length")

    def gather(cache: Tensor) -> Tensor:
        return cache[job["block_table"].long()].flatten(1, 2)[:, :length].contiguous()

    return gather(job["k"]), gather(job["v"])


def sdpa_calls(backend: SDPBackend, job: Job) -> list[Call]:
    require_plain(job)
    if is_mla(job):
        raise Dropped("unsuited")
    keys, values = unpaged(job)
    sequences, length, kv_heads, head_dim = keys.shape
    heads = job["q"].shape[1]
    group = heads // kv_heads

    def attend(**options: bool) -> Callable[..., Tensor]:
        def run(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(backend):
                return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)

        return run

    def call(detail: str, run: Callable[..., Tensor], *tensors: Tensor) -> Call:
        heads_first = tuple(tensor.transpose(1, 2) for tensor in tensors)
        return Call(f"unpaged, {detail}", run, heads_first, lambda out: out.transpose(1, 2))

    if job.op == "decode":
        # The heads that share keys are the queries of one head, so any backend reads the keys once.
        folded = (job["q"].view(sequences, kv_heads, group, head_dim), keys.transpose(1, 2), values.transpose(1, 2))
        q = job["q"].view(sequences, 1, heads, head_dim)
        return [
            Call("unpaged, heads as queries", attend(), folded),
            call("shared KV heads", attend(enable_gqa=True), q, keys, values),
        ]

    # PyTorch's causal mask starts at the first key, and ours ends at the last.
    require((job["q_starts"].diff() == length).all(), "each sequence must have as many queries as keys")
    q = job["q"].view(sequences, length, heads, head_dim)
    if group == 1:
        return [call("a KV head to each head", attend(is_causal=True), q, keys, values)]
    repeated = (tensor.repeat_interleave(group, 2) for tensor in (keys, values))
    return [
        call("shared KV heads", attend(is_causal=True, enable_gqa=True), q, keys, values),
        call("repeated KV heads", attend(is_causal=True), q, *repeated),
    ]


def torch_flash(_: ModuleType, job: Job) -> list[Call]:
    return sdpa_calls(SDPBackend.FLASH_ATTENTION, job)


def torch_cudnn(_: ModuleType, job: Job) -> list[Call]:
    return sdpa_calls(SDPBackend.CUDNN_ATTENTION, job)


def page_lists(job: Job) -> tuple[Tensor, Tensor, Tensor]:
    """Where each sequence's pages start, the pages end to end, and the keys in each sequence's last one."""
    page, lengths, table = job["k"].shape[1], job["kv_lens"], job["block_table"]
    counts = (lengths + page - 1) // page
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    used = torch.arange(table.shape[1], device=table.device) < counts[:, None]
    return starts, table[used], lengths - (counts - 1) * page


def flashinfer(library: ModuleType, job: Job) -> list[Call]:
    require_plain(job)
    if is_mla(job):
        return [flashinfer_mla(library, job)]
    q, k = job["q"], job["k"]
    require(job["v"].shape == k.shape, "its values must be as wide as its keys")
    # The heads, the KV heads, the size of a head, and the size of a page.
    sizes = (q.shape[1], k.shape[2], k.shape[3], k.shape[1])
    types = {"q_data_type": q.dtype, "kv_data_type": k.dtype}
    if job.op == "decode":
        wrapper = library.BatchDecodeWithPagedKVCacheWrapper(flashinfer_workspace(q), "NHD", use_tensor_cores=True)
        wrapper.plan(*page_lists(job), *sizes, **types)
    else:
        wrapper = library.BatchPrefillWithPagedKVCacheWrapper(flashinfer_workspace(q), "NHD")
        wrapper.plan(job["q_starts"], *page_lists(job), *sizes, causal=True, **types)
    return [Call("paged", lambda q, k, v, out: wrapper.run(q, (k, v), out=out), (q, k, job["v"], job["out"]))]


def flashinfer_workspace(like: Tensor) -> Tensor:
    return torch.zeros(FLASHINFER_WORKSPACE_BYTES, dtype=torch.uint8, device=like.device)


def flashinfer_mla(library: ModuleType, job: Job) -> Call:
    q, cache = job["q"], job["k"]
    require(job.op == "decode" and cache.shape[2] == 1, "its MLA is timed in decode, with one KV head")
    tokens, heads, width = q.shape
    latent = job["out"].shape[2]
    starts, pages, _ = page_lists(job)
    q_starts = torch.arange(tokens + 1, dtype=torch.int32, device=q.device)
    wrapper = library.mla.BatchMLAPagedAttentionWrapper(flashinfer_workspace(q))
    wrapper.plan(
        metadata=library.mla.MLAPlanMetadata.csr(q_starts, starts, pages, job["kv_lens"]),
        num_heads=heads,
        head_dim_ckv=latent,
        head_dim_kpe=width - latent,
        page_size=cache.shape[1],
        causal=False,
        sm_scale=width**-0.5,
        q_data_type=q.dtype,
        kv_data_type=cache.dtype,
    )

    def run(q: Tensor, cache: Tensor, out: Tensor) -> Tensor:
        return wrapper.run(query=q, kv_cache=cache, out=out)

    return Call("paged MLA", run, (q, cache.squeeze(2), job["out"]))


def flashmla(library: ModuleType, job: Job) -> list[Call]:
    if job.op != "decode" or not is_mla(job):
        raise Dropped("unsuited")
    require_plain(job)
    q, cache, lengths = job["q"], job["k"], job["kv_lens"]
    sizes = (cache.shape[1], q.shape[2], job["out"].shape[2])
    require(sizes == (64, 576, 512), "it takes page=64, head_dim=576 and v_dim=512")
    kv_heads = cache.shape[2]
    schedule: tuple[Any, Any] = library.get_mla_metadata(lengths, q.shape[1] // kv_heads, kv_heads)
    table = job["block_table"]

    def run(q: Tensor, cache: Tensor) -> Tensor:
        # Dense decode, and all that runs on Hopper, is among its legacy kernels.
        return library.flash_mla_with_kvcache(q, cache, table, lengths, sizes[2], *schedule, use_legacy=True)[0]

    return [Call("paged MLA", run, (q.unsqueeze(1), cache))]
