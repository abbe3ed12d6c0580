"""Random 4-bit matrices as each kind of checkpoint stores them, with their exact values. It uses no code of ours."""

from dataclasses import dataclass

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)
AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)


def in_bytes(nibbles):
    """The even one is the low nibble."""
    nibbles = torch.nn.functional.pad(nibbles, (0, nibbles.shape[-1] % 2))
    return (nibbles[..., 0::2] | nibbles[..., 1::2] << 4).to(torch.uint8)


def in_words(nibbles, places=range(8)):
    """Along the last dimension, where value j of eight goes to the nibble places[j]."""
    nibbles = torch.nn.functional.pad(nibbles, (0, -nibbles.shape[-1] % 8))
    return sum(nibbles[..., j::8] << 4 * place for j, place in enumerate(places)).to(torch.int32).contiguous()


@dataclass
class Matrix:
    """`shape` is [n, k], perhaps after [experts]. `exact` has a deviation of about 1 / sqrt(k)."""

    shape: tuple
    weights: str = "int4"
    group: int = 32
    zeros: bool = False
    dtype: torch.dtype = torch.bfloat16

    def __post_init__(self):
        *batch, n, k = self.shape
        span = {"mxfp4": 32, "nvfp4": 16}.get(self.weights, self.group or k)
        grid = (*batch, n, k // span)
        self.nibbles = torch.randint(16, self.shape)
        self.zero_points = torch.randint(16, grid) if self.zeros else None
        self.global_scale = None
        spread = (0.5 + torch.rand(grid)) / (4 * k**0.5)
        if self.weights == "int4":
            self.scales = (spread * (2 * torch.randint(2, grid) - 1)).to(self.dtype)
            elements = self.nibbles - (self.zero_points.repeat_interleave(span, -1) if self.zeros else 8)
            factors = self.scales.double()
        elif self.weights == "mxfp4":
            self.scales = (spread.log2().round() + 127).to(torch.uint8)
            elements, factors = E2M1[self.nibbles], 2 ** (self.scales.double() - 127)
        else:
            self.global_scale = (1 + torch.rand(batch)) / 1024
            self.scales = (spread * 1024).to(torch.float8_e4m3fn)
            elements, factors = E2M1[self.nibbles], self.scales.double() * self.global_scale[..., None, None]
        self.exact = elements * factors.repeat_interleave(span, -1)

    def stored(self, container):
        """The keywords of `repack`."""
        scales, zeros = self.scales, self.zero_points
        if container in ("awq", "gptq", "gptq_v2"):
            places = AWQ_NIBBLES if container == "awq" else range(8)
            values = in_words(self.nibbles.mT, places) if container == "awq" else in_words(self.nibbles).mT.contiguous()
            zeros = in_words(zeros.mT, places) - 0x11111111 * (container == "gptq") if self.zeros else None
            return {"values": values, "scales": scales.mT.contiguous(), "zero_points": zeros, "layout": container}
        values, more = in_bytes(self.nibbles), {"global_scale": self.global_scale}
        if container == "compressed-tensors" and self.weights == "int4":
            values, zeros = in_words(self.nibbles), in_words(zeros.mT).mT if self.zeros else None
        elif self.zeros:
            zeros = zeros.to(torch.uint8)
        if container == "compressed-tensors" and self.weights == "nvfp4":
            more = {"global_divisor": 1 / self.global_scale}
        if container == "gpt-oss":
            values = values.unflatten(-1, (-1, 16))
        if container == "torch":
            values, scales = values.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e8m0fnu)
        return {"values": values, "scales": scales, "zero_points": zeros, **more}


# A container, and the keywords of a Matrix.
KINDS = {
    "int4": ("rows", {}),
    "int4_zeros_fp16": ("rows", {"zeros": True, "group": 64, "dtype": torch.float16}),
    "int4_by_channel": ("rows", {"group": 0}),
    "compressed_tensors_int4": ("compressed-tensors", {"zeros": True}),
    "awq": ("awq", {"zeros": True}),
    "gptq": ("gptq", {"zeros": True}),
    "gptq_v2": ("gptq_v2", {"zeros": True}),
    "gptq_symmetric": ("gptq", {}),
    "gpt_oss": ("gpt-oss", {"weights": "mxfp4"}),
    "torch_mxfp4": ("torch", {"weights": "mxfp4"}),
    "modelopt_nvfp4": ("rows", {"weights": "nvfp4"}),
    "compressed_tensors_nvfp4": ("compressed-tensors", {"weights": "nvfp4"}),
}
