"""transformers, rounding to FP8 what the engine rounds."""

from tests.engine.families import PROJECTION, quantised
from tests.engine.oracle import load_model, logits_of, torch


def by_block(values):
    return quantised(values.unsqueeze(-2))[2].squeeze(-2)


def saturated(values, largest):
    scale = largest / 448
    return (values / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def by_token(values):
    return saturated(values, values.abs().amax(-1, True).clamp(min=1e-30))


class QuantisedInputs(torch.overrides.TorchFunctionMode):
    """Rounds to FP8 whatever meets one of these weights."""

    def __init__(self, model, rounding=by_block, weights=PROJECTION):
        super().__init__()
        self.rounding = rounding
        found = (weight for name, weight in model.named_parameters() if weights.search(name))
        self.storages = {weight.untyped_storage().data_ptr() for weight in found}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if (
            function in (torch.nn.functional.linear, torch.bmm)
            and args[1].untyped_storage().data_ptr() in self.storages
        ):
            args = (self.rounding(args[0]), *args[1:])
        return function(*args, **(kwargs or {}))


class QuantisedCache(torch.overrides.TorchFunctionMode):
    """Rounds to FP8 what a cache would hold: keys and values, or a latent and the rotated part of the keys."""

    def __init__(self, model, largest_key=448, largest_value=448):
        super().__init__()
        self.largest_key, self.largest_value = largest_key, largest_value
        self.rotated = getattr(model.config, "qk_rope_head_dim", None)
        self.latents = {id(weight) for name, weight in model.named_parameters() if "kv_b_proj" in name}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def rounded(values):
            return saturated(values, self.largest_key)

        if function is torch.nn.functional.linear and id(args[1]) in self.latents:
            args = (rounded(args[0]), *args[1:])
        elif function is torch.nn.functional.scaled_dot_product_attention:
            q, k, v = args
            if self.rotated:
                args = (q, torch.cat([k[..., : -self.rotated], rounded(k[..., -self.rotated :])], -1), v)
            else:
                args = (q, rounded(k), saturated(v, self.largest_value))
        return function(*args, **(kwargs or {}))


def assert_as_near_as_the_oracle(logits, folder, sequences, rounding):
    model = load_model(folder, torch.float32)
    exact = logits_of(model, sequences)
    with rounding(model):
        oracle = logits_of(model, sequences)
    error, own_error = ((each.reshape(exact.shape) - exact).norm() / exact.norm() for each in (logits, oracle))
    print(f"error {error:.4f}; the oracle has {own_error:.4f}")
    assert 0 < own_error < 0.25
    # The lower bound shows that the engine did round.
    assert 0.5 * own_error <= error <= 1.5 * own_error
