"""Layers of experts in the formats other than block FP8, as the engines hold them."""

from dataclasses import dataclass

import torch

from tests.compat.cases import ACTIVATIONS, FP8, Layer
from tests.python.checkpoints import Matrix, in_bytes


@dataclass
class Fp8Layer(Layer):
    by_channel: bool = False
    activations: str = "tensor"

    def __post_init__(self):
        super().__post_init__()
        for name in ("w1", "w2"):
            matrices = getattr(self, name).float()
            matrices *= 0.5 + torch.rand(*matrices.shape[:2], 1)
            scales = matrices.abs().amax(2 if self.by_channel else (1, 2), keepdim=True) / 448
            codes = (matrices / scales).to(FP8)
            vars(self).update({name: codes, f"exact_{name}": codes.double() * scales})
            setattr(self, f"{name}_scale", scales if self.by_channel else scales.flatten())
        # Small enough that many values saturate.
        static = self.activations == "static"
        self.a1_scale, self.a2_scale = (torch.tensor(0.004), torch.tensor([0.01])) if static else (None, None)
        self.limit = 2e-2

    def quantized(self, rows, given):
        dims = -1 if self.activations == "token" else tuple(range(rows.dim()))
        scales = rows.float().abs().amax(dims, keepdim=True) / 448 if given is None else given
        return (rows.float() / scales).clamp(-448, 448).to(FP8), scales

    def config(self):
        """The fields of vLLM's FusedMoEQuantConfig."""
        fields = self.quantisation()
        return {"per_act_token_quant": fields.pop("per_channel_quant"), "per_out_ch_quant": self.by_channel, **fields}

    def quantisation(self):
        scales = {name: getattr(self, name) for name in ("w1_scale", "w2_scale", "a1_scale", "a2_scale")}
        by_token = self.activations == "token" or (self.activations == "static" and self.by_channel)
        return {"use_fp8_w8a8": True, "per_channel_quant": by_token, **scales}

    def expected(self):
        def rounded(rows, given):
            codes, scales = self.quantized(rows, given)
            return codes.double() * scales

        both = torch.einsum("tenk,tk->ten", self.exact_w1[self.ids], rounded(self.x, self.a1_scale))
        gate, up = (both[..., 0::2], both[..., 1::2]) if self.interleaved else both.chunk(2, -1)
        inner = rounded(ACTIVATIONS[self.act](gate, up), self.a2_scale)
        return torch.einsum("tenk,tek,te->tn", self.exact_w2[self.ids], inner, self.weights.double())


class PackedLayer(Layer):
    def __init__(self, weights, group=64, zeros=False, **others):
        super().__init__(**others)
        self.scheme, self.group, self.matrices = weights, group, []
        for name in ("w1", "w2"):
            matrix = Matrix(getattr(self, name).shape, weights, group, zeros, self.dtype)
            zero_points = in_bytes(matrix.zero_points.mT).mT.contiguous() if zeros else None
            vars(self).update({name: in_bytes(matrix.nibbles), f"exact_{name}": matrix.exact})
            vars(self).update({f"{name}_scale": matrix.scales, f"{name}_zp": zero_points})
            self.matrices.append(matrix)

    def config(self):
        if self.scheme != "nvfp4":
            return self.quantisation()
        alphas = {f"g{i}_alphas": matrix.global_scale for i, matrix in enumerate(self.matrices, 1)}
        return {"use_nvfp4_w4a16": True, "w1_scale": self.w1_scale, "w2_scale": self.w2_scale, **alphas}

    def quantisation(self):
        tensors = {name: getattr(self, name) for name in ("w1_scale", "w2_scale", "w1_zp", "w2_zp")}
        if self.scheme == "mxfp4":
            return {"ocp_mx_scheme": "w_mxfp4", **tensors}
        return {"use_int4_w4a16": True, "block_shape": [0, self.group or -1], **tensors}
