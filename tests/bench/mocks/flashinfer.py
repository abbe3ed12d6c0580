"""FlashInfer's wrappers, with the argument names and defaults of its 0.7.8, computing on the host."""

import types

import torch
from paged import attend, require_int32

__version__ = "mock"


class PagedWrapper:
    def __init__(self, float_workspace_buffer, kv_layout="NHD"):
        assert float_workspace_buffer.dtype == torch.uint8
        assert float_workspace_buffer.numel() >= 128 << 20
        assert not float_workspace_buffer[:1024].any()
        assert kv_layout == "NHD"

    def remember(self, q_starts, starts, indices, last_page_len, sizes, causal, dtypes):
        require_int32(q_starts, starts, indices, last_page_len)
        assert len(indices) == starts[-1]
        assert ((last_page_len >= 1) & (last_page_len <= sizes[3])).all()
        self.lengths = ((starts.diff() - 1) * sizes[3] + last_page_len).tolist()
        self.q_starts, self.starts, self.indices = q_starts.tolist(), starts.tolist(), indices
        self.sizes, self.causal, self.dtypes = sizes, causal, dtypes

    def run(self, q, paged_kv_cache, *, out=None):
        k, v = paged_kv_cache
        assert (q.shape[1], k.shape[2], k.shape[3], k.shape[1]) == self.sizes
        assert (q.dtype, k.dtype) == self.dtypes
        for i, length in enumerate(self.lengths):
            rows, pages = slice(*self.q_starts[i : i + 2]), self.indices[self.starts[i] : self.starts[i + 1]]
            out[rows] = attend(q[rows], k, v, pages, length, q.shape[2] ** -0.5, self.causal)
        return out


class BatchDecodeWithPagedKVCacheWrapper(PagedWrapper):
    def __init__(self, float_workspace_buffer, kv_layout="NHD", use_cuda_graph=False, use_tensor_cores=False):
        assert use_tensor_cores, "without them, it takes few sizes of group"
        super().__init__(float_workspace_buffer, kv_layout)

    def plan(self, indptr, indices, last_page_len, *sizes, q_data_type="float16", kv_data_type=None):
        q_starts = torch.arange(len(indptr), dtype=torch.int32)
        self.remember(q_starts, indptr, indices, last_page_len, sizes, False, (q_data_type, kv_data_type))


class BatchPrefillWithPagedKVCacheWrapper(PagedWrapper):
    def plan(self, qo_indptr, indptr, indices, last, *sizes, causal=False, q_data_type="float16", kv_data_type=None):
        self.remember(qo_indptr, indptr, indices, last, sizes, causal, (q_data_type, kv_data_type))


class BatchMLAPagedAttentionWrapper(PagedWrapper):
    def plan(self, *, metadata, causal, sm_scale, **described):
        qo_indptr, kv_indptr, kv_indices, kv_len_arr = metadata
        require_int32(qo_indptr, kv_indptr, kv_indices, kv_len_arr)
        assert qo_indptr.tolist() == list(range(len(kv_len_arr) + 1))
        self.pages = kv_indices.split(kv_indptr.diff().tolist())
        self.lengths, self.scale, self.causal, self.described = kv_len_arr.tolist(), sm_scale, causal, described

    def run(self, *, query, kv_cache, out=None):
        assert kv_cache.dim() == 3
        assert self.described == {
            "num_heads": query.shape[1],
            "head_dim_ckv": out.shape[2],
            "head_dim_kpe": query.shape[2] - out.shape[2],
            "page_size": kv_cache.shape[1],
            "q_data_type": query.dtype,
            "kv_data_type": kv_cache.dtype,
        }
        k = kv_cache[:, :, None]
        for i, (pages, length) in enumerate(zip(self.pages, self.lengths, strict=True)):
            out[i] = attend(query[i : i + 1], k, k[..., : out.shape[2]], pages, length, self.scale, self.causal)[0]
        return out


mla = types.SimpleNamespace(
    BatchMLAPagedAttentionWrapper=BatchMLAPagedAttentionWrapper,
    MLAPlanMetadata=types.SimpleNamespace(csr=lambda *lists: lists),
)
