"""Models on several ranks, with real MPI processes, against transformers."""

import json

import pytest

from tests.engine.fp8_oracle import QuantisedInputs, assert_as_near_as_the_oracle
from tests.engine.oracle import CROWDED, MIXED, Oracle, random_sequences, torch

SHORT = random_sequences((7, 3), (2, 3))
FEW = {"step_tokens": 4, "sequences": 2, "context": 16}
ALL_OF_R1 = {"whole_experts": True, "whole_dense": True}


def case(name, count, long=False, **ranks):
    words = " ".join(f"{key}={value:d}" for key, value in ranks.items())
    marks = [pytest.mark.long] if long else []
    return pytest.param(name, {"count": count, **ranks}, id=f"{name} on {count} {words}".strip(), marks=marks)


def assert_matches(engine_logits, folders, sequences, device, limits, ranks):
    folder, exact = folders
    logits = engine_logits(folder, sequences, device, limits, ranks=ranks)
    if folder == exact:
        Oracle(folder, sequences).assert_matched_by(logits)
    else:
        assert_as_near_as_the_oracle(logits, exact, sequences, QuantisedInputs)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        case("deepseek v3", 8, groups=8, **ALL_OF_R1),
        case("deepseek v3", 8),
        case("deepseek v3", 8, whole_experts=True, long=True),
        case("deepseek v3", 4, groups=2, **ALL_OF_R1),
        case("deepseek v3", 2, whole_dense=True, long=True),
        case("deepseek v2", 8, long=True),
        case("deepseek v2", 2),
        case("llama4", 2),
        case("llama4", 4, groups=2, **ALL_OF_R1, long=True),
        case("mixtral", 4),
        case("mixtral", 4, groups=2, whole_experts=True),
        case("qwen3 with biases", 2),
        case("gpt-oss", 2, long=True),
        case("qwen2 with a window", 4, groups=2, long=True),
        case("qwen3", 2, long=True),
        case("mistral", 2, groups=2, long=True),
        case("deepseek v2 lite", 2, groups=2, long=True),
        case("qwen3 moe with a dense block", 2, **ALL_OF_R1, long=True),
    ],
)
def test_matches_on_cpu(engine_logits, split_model, name, ranks):
    assert_matches(engine_logits, split_model(name), MIXED, "cpu", CROWDED, ranks)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        case("deepseek v3", 4, groups=2, **ALL_OF_R1),
        case("deepseek v2", 2),
        case("llama4", 2),
        case("mixtral", 2, groups=2, whole_experts=True),
    ],
)
def test_matches_on_an_emulated_mi300(engine_logits, split_model, name, ranks):
    assert_matches(engine_logits, split_model(name), SHORT, "emu:gfx942", FEW, ranks)


@pytest.mark.parametrize("device", ["cpu", pytest.param("emu:gfx942", marks=pytest.mark.long)])
def test_deterministic_mode_keeps_its_bits_however_rows_fall_among_ranks(engine_logits, split_model, device):
    folder, _ = split_model("mixtral")
    ranks, limits = {"count": 4, "groups": 2}, FEW | {"deterministic": True}
    together = engine_logits(folder, SHORT, device, limits, ranks=ranks)
    turned = engine_logits(folder, SHORT[::-1], device, limits | {"step_tokens": 3}, ranks=ranks)
    assert torch.equal(together, turned.reshape(2, -1).flip(0).flatten())


@pytest.mark.long
def test_graphs_and_overlap_change_no_bit_on_several_ranks(tilewright, split_model):
    folder, _ = split_model("mixtral")
    # Groups run out of work at different steps, and the first prompt's scores take a round of their own.
    requests = [
        {"prompt_ids": [5, 6, 7], "max_tokens": 5, "prompt_logprobs": True},
        {"prompt_ids": [8], "max_tokens": 2},
    ]
    requests += [{"prompt_ids": [9, 3], "max_tokens": 4, "repetition_penalty": 1.5}]
    flags = ["--device", "emu:gfx942", "--tp", 4, "--dp", 2, "--enable-dp-attention", "--deterministic"]

    def answers(*launch_mode):
        arguments = ["generate", "--model", folder, "--prompts", "-", *flags, *launch_mode]
        rows = tilewright.json(*arguments, stdin="\n".join(map(json.dumps, requests)))
        return [(row["output_ids"], row["logprobs"], row.get("prompt_logprobs")) for row in rows]

    assert answers() == answers("--disable-cuda-graph", "--disable-overlap-schedule")
