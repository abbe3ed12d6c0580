"""Operands of DeepGEMM's MQA logits, and the logits in plain float64 PyTorch."""

import math

import torch

from tests.compat.cases import FP8


def logits_of(q, keys, scales, weights):
    dots = torch.einsum("mhd,nd->mhn", q.double(), keys.double() * scales.double()[:, None])
    return (dots.relu() * weights.double()[..., None]).sum(1)


class Unpaged:
    ROWS = 22

    def __init__(self, ranges, heads, head_dim, keys=700):
        torch.manual_seed(2)
        self.q, self.weights = torch.randn(self.ROWS, heads, head_dim).to(FP8), torch.randn(self.ROWS, heads)
        self.kv = (64 * torch.randn(keys, head_dim)).to(FP8), (torch.rand(keys) + 0.5) / 64
        rows = torch.arange(self.ROWS, dtype=torch.int32)
        is_late = rows >= self.ROWS // 2
        self.starts, self.ends = {
            "causal": (0 * rows, rows + 1 + keys - self.ROWS),
            # A rank has one early chunk of the rows, whose first has no key, and one late chunk.
            "context parallel": (0 * rows, rows + is_late * (keys - 40)),
            "several sequences": (is_late.int() * 301, torch.where(is_late, keys - self.ROWS + 1, 290) + rows),
        }[ranges]
        self.starts, self.ends = self.starts.int(), self.ends.int()
        self.longest = int((self.ends - self.starts).max())

    def expected(self, compact=False):
        logits = logits_of(self.q, *self.kv, self.weights)
        result = torch.full((self.ROWS, self.longest if compact else logits.shape[1]), -math.inf, dtype=torch.float64)
        for row, (start, end) in enumerate(zip(self.starts.tolist(), self.ends.tolist(), strict=True)):
            first = 0 if compact else start
            result[row, first : first + end - start] = logits[row, start:end]
        return result


class Paged:
    """The pages are shuffled, and the slots that no sequence has hold NaN."""

    def __init__(self, next_n, page, heads=64, head_dim=128, lengths=(590, 0, 64, 131), columns=777):
        torch.manual_seed(3)
        batch, width = len(lengths), math.ceil(max(lengths) / page)
        self.q = torch.randn(batch, next_n, heads, head_dim).to(FP8)
        self.weights, self.columns = torch.randn(batch * next_n, heads), columns
        self.lengths = torch.tensor(lengths, dtype=torch.int32)
        self.row_lengths = (torch.rand(batch, next_n) * (self.lengths[:, None] + 1)).int()
        self.row_lengths[:, -1] = self.lengths
        self.table = torch.randperm(batch * width).view(batch, width).int()
        unused = torch.arange(width * page) >= self.lengths[:, None]
        self.keys = (64 * torch.randn(batch, width * page, head_dim)).masked_fill(unused[..., None], math.nan).to(FP8)
        self.scales = ((torch.rand(batch, width * page) + 0.5) / 64).masked_fill(unused, math.nan)
        pages = torch.cat([each.view(torch.uint8).view(batch * width, -1) for each in (self.keys, self.scales)], 1)
        self.cache = pages[self.table.flatten().argsort()].view(-1, page, 1, head_dim + 4)

    def expected(self, row_lengths):
        operands = zip(self.q, self.keys, self.scales, self.weights.split(self.q.shape[1]), strict=True)
        logits = torch.cat([logits_of(*each) for each in operands])
        logits = torch.nn.functional.pad(logits, (0, self.columns - logits.shape[1]))
        return logits.masked_fill(torch.arange(self.columns) >= row_lengths.reshape(-1, 1), -math.inf)
