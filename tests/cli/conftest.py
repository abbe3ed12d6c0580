import json

import pytest


@pytest.fixture(scope="session")
def cpu_key(tilewright):
    return next(device["key"] for device in tilewright.json("devices") if device["device"] == "cpu")


@pytest.fixture
def write_configs(config_folder):
    """Writes (problem, kernel, params) entries to a config file, and gives its path."""

    def write(key, *entries, op="gemm", folder=config_folder, time_us=1.0):
        path = folder / key / f"{op}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = [dict(zip(("problem", "kernel", "params"), entry, strict=True), time_us=time_us) for entry in entries]
        path.write_text(json.dumps({"format": 1, "entries": rows}))
        return path

    return write


@pytest.fixture
def model_folder(tmp_path):
    """A small Llama, with nothing but its config.json."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "vocab_size": 304,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "torch_dtype": "bfloat16",
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path
