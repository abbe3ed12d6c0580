"""generate's sampling, against transformers' logits processors and the formulas that OpenAI documents.

In deterministic mode, forcing an answer back through the engine gives the very logits that it was drawn from.
"""

import json
from collections import Counter

import pytest

from tests.engine.families import write_family
from tests.engine.oracle import TINY, Oracle, random_sequences, torch, transformers

VOCAB = TINY["vocab_size"]
PROMPT = random_sequences((70, 0))[0]["prompt"]
# In the order that transformers applies them.
WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}
BIASES = {str(token): (-1) ** token * 3.0 for token in range(1, VOCAB, 3)}
PENALTIES = {"repetition_penalty": 1.4, "presence_penalty": -0.8, "frequency_penalty": 0.5, "logit_bias": BIASES}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_family(tmp_path_factory.mktemp("sampling"), "qwen2", max_position_embeddings=16384)


@pytest.fixture
def answers(tilewright, folder):
    def run(lines, *flags, device="cpu"):
        arguments = ["--model", folder, "--device", device, "--deterministic", "--ignore-eos", "--seed", 1, *flags]
        text = "".join(json.dumps({"prompt_ids": PROMPT} | line) + "\n" for line in lines)
        return tilewright.json("generate", *arguments, "--prompts", "-", stdin=text)

    return run


@pytest.fixture
def logits_behind(engine_logits, folder):
    def run(prompt, tokens, device="cpu"):
        limits = {"context": len(prompt) + len(tokens), "sequences": 1, "deterministic": True}
        return engine_logits(folder, [{"prompt": prompt, "forced": tokens}], device, limits).reshape(-1, VOCAB)

    return run


def processed(logits, prompt, output, settings):
    ids, scores = torch.tensor([prompt + output]), logits[None]
    if biases := settings.get("logit_bias"):
        scores = transformers.SequenceBiasLogitsProcessor({(int(i),): bias for i, bias in biases.items()})(ids, scores)
    scores = transformers.RepetitionPenaltyLogitsProcessor(settings.get("repetition_penalty", 1.0))(ids, scores)
    counts = torch.bincount(torch.tensor(output, dtype=torch.long), minlength=VOCAB)
    scores = scores - counts * settings.get("frequency_penalty", 0) - (counts > 0) * settings.get("presence_penalty", 0)
    for name, warper in WARPERS.items():
        if name in settings:
            scores = warper(settings[name])(ids, scores)
    return scores[0]


def assert_greedy(answer, logits, settings):
    prompt, output = answer["prompt_ids"], answer["output_ids"]
    assert output
    for i, token in enumerate(output):
        scores = processed(logits[i], prompt, output[:i], settings)
        assert scores[token] >= scores.max() - 1e-5, f"token {i}"


def assert_scores(logprobs, top, logits, tokens, count):
    expected = logits.double().log_softmax(-1)
    assert logprobs == pytest.approx(expected[range(len(tokens)), tokens].tolist(), abs=1e-5)
    best = expected.topk(count)
    assert [[entry["id"] for entry in row] for row in top] == best.indices.tolist()
    assert [entry["logprob"] for row in top for entry in row] == pytest.approx(best.values.flatten().tolist(), abs=1e-5)


def test_greedy_answers_follow_each_penalty_and_bias(answers, logits_behind):
    lines = [
        {},
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.1},
        {"presence_penalty": 1.5},
        {"presence_penalty": -2},
        {"frequency_penalty": 0.4},
        {"frequency_penalty": -0.4},
        {"logit_bias": BIASES},
        PENALTIES,
    ]
    # Fewer sequences than lines, so that slots are used again.
    results = answers(lines, "--max-tokens", 60, "--sequences", 4, "--step-tokens", 32)
    assert len({tuple(answer["output_ids"]) for answer in results}) == len(lines)
    for settings, answer in zip(lines, results, strict=True):
        assert_greedy(answer, logits_behind(PROMPT, answer["output_ids"]), settings)


@pytest.mark.long
@pytest.mark.parametrize("device", ["emu:sm_80", "emu:gfx942"])
def test_an_emulated_gpu_penalises_and_scores(answers, logits_behind, device):
    prompt = PROMPT[:4]
    settings = PENALTIES | {"presence_penalty": -2, "prompt_ids": prompt, "top_logprobs": 3, "prompt_logprobs": True}
    (answer,) = answers([settings], "--max-tokens", 5, device=device)
    tokens = prompt[1:] + answer["output_ids"]
    logits = logits_behind(prompt[:1], tokens, device)
    assert_greedy(answer, logits[len(prompt) - 1 :], settings)
    top = answer["prompt_top_logprobs"][1:] + answer["top_logprobs"]
    assert_scores(answer["prompt_logprobs"][1:] + answer["logprobs"], top, logits, tokens, 3)


@pytest.mark.parametrize(
    "filters", [{"temperature": 1.5, "min_p": 0.1}, {"temperature": 2.0, "top_k": 40, "top_p": 0.8, "min_p": 0.25}]
)
def test_draws_follow_the_processed_distribution(answers, logits_behind, filters):
    """Of the second token, after a first that a bias all but forces."""
    prompt, favourite, draws = PROMPT[:3], 4, 3000
    settings = filters | PENALTIES | {"presence_penalty": 2, "frequency_penalty": 2, "prompt_ids": prompt}
    settings["logit_bias"] = BIASES | {str(favourite): 8.0}
    outputs = [answer["output_ids"] for answer in answers([settings] * draws, "--max-tokens", 2)]
    counts = Counter(second for first, second in outputs if first == favourite)
    assert counts.total() > draws / 5

    scores = processed(logits_behind(prompt, [favourite, 0])[1], prompt, [favourite], settings)
    expected = counts.total() * scores.double().softmax(-1)
    possible = expected.nonzero().flatten().tolist()
    assert 5 < len(possible) < VOCAB / 2
    assert set(counts) <= set(possible)
    chi_squared = sum((counts[token] - expected[token]) ** 2 / expected[token] for token in possible)
    freedom = len(possible) - 1
    assert chi_squared < freedom + 5 * (2 * freedom) ** 0.5


def test_a_bias_of_100_forces_a_token_and_its_opposite_bans_one(answers):
    (free,) = answers([{}], "--max-tokens", 1)
    banned, forced = answers([{}, {"logit_bias": {"9": 100}}], "--logit-bias", f"{free['output_ids'][0]}=-100")
    assert free["output_ids"][0] not in banned["output_ids"]
    assert set(forced["output_ids"]) == {9}


def test_flags_and_keys_mean_the_same(answers):
    settings = PENALTIES | {"temperature": 2, "min_p": 0.2, "top_logprobs": 2}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items() if key != "logit_bias"]
    pairs = [f"{token}={bias}" for token, bias in BIASES.items()]
    flags += ["--logit-bias", pairs[0], "--logit-bias", ", ".join(pairs[1:]), "--prompt-logprobs"]
    (by_flags,), (by_keys,) = answers([{}], *flags), answers([settings | {"prompt_logprobs": True}])
    for field in ("output_ids", "top_logprobs", "prompt_logprobs"):
        assert by_flags[field] == by_keys[field]


def test_log_probabilities_are_those_of_the_model_itself(answers, logits_behind):
    hot = PENALTIES | {"temperature": 3, "top_k": 30}
    plain, *listed = answers([hot, hot | {"top_logprobs": 1}, hot | {"top_logprobs": 20}], "--max-tokens", 12)
    assert not {"top_logprobs", "prompt_logprobs", "prompt_top_logprobs"} & set(plain)
    for answer, count in zip(listed, (1, 20), strict=True):
        tokens = answer["output_ids"]
        assert_scores(answer["logprobs"], answer["top_logprobs"], logits_behind(PROMPT, tokens), tokens, count)


@pytest.mark.parametrize("flags", [["--sequences", 1], ["--step-tokens", 23], ["--step-tokens", 1]])
def test_every_token_of_a_prompt_is_scored_whatever_the_cache_holds(answers, logits_behind, flags):
    scored = {"prompt_logprobs": True, "top_logprobs": 2}
    lines = [{}, scored, {}, {"prompt_logprobs": True}, scored | {"prompt_ids": [5]}]
    _, answer, later, unlisted, single = answers(lines, "--max-tokens", 1, *flags)
    assert (answer["cached_tokens"], later["cached_tokens"]) == (0, 64)
    assert answer["prompt_logprobs"][0] is answer["prompt_top_logprobs"][0] is None
    logits = logits_behind(PROMPT[:1], PROMPT[1:])
    assert_scores(answer["prompt_logprobs"][1:], answer["prompt_top_logprobs"][1:], logits, PROMPT[1:], 2)
    assert unlisted["prompt_logprobs"] == answer["prompt_logprobs"]
    assert "prompt_top_logprobs" not in unlisted
    assert single["prompt_logprobs"] == single["prompt_top_logprobs"] == [None]


def test_a_prompts_scores_match_transformers(answers, folder):
    (answer,) = answers([{"prompt_logprobs": True}], "--max-tokens", 1)
    oracle = Oracle(folder, [{"prompt": PROMPT[:1], "forced": PROMPT[1:]}])
    expected = oracle.exact.log_softmax(-1)[range(len(PROMPT) - 1), PROMPT[1:]]
    errors = (torch.tensor(answer["prompt_logprobs"][1:]) - expected).abs()
    assert errors.median() <= 2 * oracle.own_error.median() * oracle.exact.std()


@pytest.mark.long
def test_penalties_still_count_after_16000_tokens(answers, logits_behind):
    settings = {"temperature": 0.8, "repetition_penalty": 0.1, "frequency_penalty": 2}
    (answer,) = answers([settings], "--max-tokens", 16000)
    *earlier, last = answer["output_ids"]
    assert len(earlier) == 15999
    scores = processed(logits_behind(PROMPT + earlier, [last])[0], PROMPT, earlier, settings)
    assert scores.log_softmax(-1)[last] > -10
    # The frequency penalty has no ceiling, so in the end it evens out the counts.
    counts = Counter(earlier)
    assert min(counts[token] for token in range(VOCAB)) > len(earlier) / VOCAB / 2
