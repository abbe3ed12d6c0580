"""What the kernels aim for on an H100 or H200. targets.txt and moe.txt in ../problems list the same problems."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.peers.report.results import SELECTED, Figure, Problem, Results, geometric_mean

TARGET_ARCH = "sm_90a"
R1_WEIGHTS = [(2112, 7168), (24576, 1536), (32768, 512), (7168, 16384), (4096, 7168), (7168, 2048)]
R1_GEMMS = [f"gemm:m={m},n={n},k={k}" for m in (1, 16, 128, 1024, 4096) for n, k in R1_WEIGHTS]
FP8_MOES = [
    f"moe:tokens={tokens},experts={experts},top_k=8,hidden={hidden},inter={inter},router=given"
    for experts, hidden, inter in [(128, 2048, 768), (256, 7168, 256)]
    for tokens in (1, 64, 1024, 4096)
]
FOUR_BITS = ["int4", "int4,zeros=1", "mxfp4", "nvfp4"]
# Llama-3.1-70B's gate projection, and half of it.
FOUR_BIT_DECODES = [f"gemm:m={m},n=28672,k=8192,weights={weights}" for weights in FOUR_BITS for m in (1, 16)]
FOUR_BIT_PREFILLS = [f"gemm:m=1024,n=14336,k=8192,weights={weights}" for weights in FOUR_BITS] + [
    "gemm:m=4096,n=14336,k=8192,weights=int4"
]
FP8_CACHE = "kv_dtype=fp8,"

# Of one implementation on one problem.
Measure = Callable[[Problem, str], Figure | None]


def decode(heads: int, kv_heads: int, cache: str = "") -> str:
    return f"decode:heads={heads},kv_heads={kv_heads},head_dim=128,{cache}kv_lens=64x4096"


def mla(heads: int, cache: str = "") -> str:
    return f"decode:heads={heads},kv_heads=1,head_dim=576,v_dim=512,v_in_k=1,page=64,{cache}kv_lens=128x4096"


def prefill(heads: int, kv_heads: int) -> str:
    return f"attention:heads={heads},kv_heads={kv_heads},head_dim=128,q_lens=4x4096,kv_lens=4x4096"


def against(*peers: str) -> Measure:
    """The fastest of them on each problem, if all were timed."""

    def measure(problem: Problem, ours: str) -> Figure | None:
        speedups = [speedup for peer in peers if (speedup := problem.speedup(ours, peer))]
        return min(speedups, key=lambda speedup: speedup.median) if len(speedups) == len(peers) else None

    return measure


@dataclass(frozen=True)
class Target:
    name: str
    goal: float
    unit: str
    measure: Measure
    problems: list[str]  # the figure is their geometric mean
    baseline: str = ""  # a problem whose own figure divides it

    def figures(self, results: Results, ours: str) -> list[Figure]:
        """Of those problems that were measured."""

        def measured(line: str) -> Figure | None:
            return self.measure(results.problems[line], ours) if line in results.problems else None

        figures = [figure for figure in map(measured, self.problems) if figure]
        if not self.baseline:
            return figures
        baseline = measured(self.baseline)
        return [figure.over(baseline) for figure in figures] if baseline else []

    def figure(self, results: Results, ours: str = SELECTED) -> Figure | None:
        figures = [] if results.dry_run else self.figures(results, ours)
        return geometric_mean(figures) if figures else None

    def verdict(self, results: Results) -> str:
        figure = self.figure(results)
        if not figure:
            return "not measured"
        if results.device["arch"] != TARGET_ARCH:
            return "not for this card"
        if (count := len(self.figures(results, SELECTED))) < len(self.problems):
            return f"incomplete: {count} of {len(self.problems)}"
        verdict = "met" if figure.median >= self.goal else "missed"
        return f"{verdict}, within noise" if figure.low < self.goal <= figure.high else verdict


OF_COPY = "of the copy's bandwidth"
TARGETS = [
    Target("Decode, batch 64, 4k", 0.97, OF_COPY, Problem.fraction_of_copy, [decode(32, 8)]),
    Target("Decode, FP8 cache", 0.97, OF_COPY, Problem.fraction_of_copy, [decode(32, 8, FP8_CACHE)]),
    Target("MLA, 16 heads, batch 128, 4k", 0.97, OF_COPY, Problem.fraction_of_copy, [mla(16)]),
    Target("MLA, 16 heads, FP8 cache", 0.97, OF_COPY, Problem.fraction_of_copy, [mla(16, FP8_CACHE)]),
    Target("MLA, 128 heads, batch 128, 4k", 1.05, "times FlashMLA", against("flashmla"), [mla(128)]),
    Target("Paged causal prefill, 4k", 1.05, "times FlashInfer", against("flashinfer"), [prefill(32, 8)]),
    Target("Paged causal prefill, 4k", 0.9, "of unpaged cuDNN", against("torch-cudnn"), [prefill(32, 8)]),
    Target("Paged causal prefill, 4k", 1.5, "times PyTorch's flash", against("torch-flash"), [prefill(32, 8)]),
    Target("Block FP8, R1's shapes", 1.1, "times cuBLASLt", against("cublaslt"), R1_GEMMS),
    Target("Block FP8, R1's shapes", 1.1, "times the better peer", against("cublaslt", "deepgemm"), R1_GEMMS),
    Target("FP8 MoE, R1 and Qwen3", 1.3, "times the engines' kernels", against("vllm-moe", "sglang-moe"), FP8_MOES),
    Target("Decode, 40/8 heads", 0.95, "of the bandwidth of 32/8", Problem.bandwidth, [decode(40, 8)], decode(32, 8)),
    Target("Decode, 28/4 heads", 0.95, "of the bandwidth of 32/8", Problem.bandwidth, [decode(28, 4)], decode(32, 8)),
    Target("Prefill, 40/8 heads", 0.95, "of the rate of 32/8", Problem.teraflops, [prefill(40, 8)], prefill(32, 8)),
    Target("Prefill, 28/4 heads", 0.95, "of the rate of 32/8", Problem.teraflops, [prefill(28, 4)], prefill(32, 8)),
    Target("4-bit GEMM, M up to 16", 0.9, OF_COPY, Problem.fraction_of_copy, FOUR_BIT_DECODES),
    Target("4-bit GEMM, M from 1,024", 0.9, "of cuBLASLt in bf16", against("cublaslt"), FOUR_BIT_PREFILLS),
]
