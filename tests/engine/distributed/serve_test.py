"""`serve` on several ranks, under the launch commands of the reports that started the project."""

import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.oracle import TINY, load_model, torch
from tests.engine.published import LLAMA4_COMMAND, R1_COMMAND, R1_FLAGS, V2_COMMAND
from tests.server.wire import metrics, streaming, wait_until_idle
from tests.support.ranks import assert_all_end, descendants, ranks_below

LONG = pytest.mark.long
SCORES = ("input_token_logprobs", "output_token_logprobs")
COMMANDS = [
    pytest.param("deepseek v3", R1_COMMAND, 8, id="DeepSeek-V3"),
    pytest.param("deepseek v3", R1_FLAGS, 8, id="DeepSeek-V3 without DP attention", marks=LONG),
    pytest.param("deepseek v2", V2_COMMAND, 8, id="DeepSeek-V2", marks=LONG),
    pytest.param("llama4", LLAMA4_COMMAND, 2, id="Llama-4"),
]
OTHERS = [
    pytest.param("mixtral", "--tp 2 --dp 2 --cache-tokens 96", 4, id="replicas"),
    pytest.param("mixtral", "--tp 4 --dp 2 --enable-dp-attention --cache-tokens 96 --idle-cache-mb 0", 4, id="groups"),
]


def request(seed, longest):
    generator = random.Random(seed)
    settings = {"max_new_tokens": generator.randint(2, longest // 2), "ignore_eos": True, "temperature": seed % 2}
    # A bias shows that the slot of whichever rank draws has been filled.
    if seed % 4 == 3:
        settings |= {"logit_bias": {"7": 100}, "repetition_penalty": 1.2}
    prompt = generator.choices(range(TINY["vocab_size"]), k=generator.randint(2, longest))
    scores = {"return_logprob": True, "logprob_start_len": 0 if seed % 3 == 0 else -1}
    return {"input_ids": prompt, "sampling_params": settings, **scores}


def errors_of(oracle, asked, answer):
    """Of each log-probability that the answer has, against transformers on the same tokens."""
    output = answer["output_ids"]
    assert len(output) == asked["sampling_params"]["max_new_tokens"]
    assert "logit_bias" not in asked["sampling_params"] or set(output) == {7}
    ids = torch.tensor(asked["input_ids"] + output)
    with torch.no_grad():
        expected = oracle(ids[None]).logits[0, :-1].log_softmax(1).gather(1, ids[1:, None])[:, 0]
    scores = answer["meta_info"]["input_token_logprobs"][1:] + answer["meta_info"]["output_token_logprobs"]
    assert len(scores) == (len(ids) - 1 if asked["logprob_start_len"] == 0 else len(output))
    return (torch.tensor([score for score, _, _ in scores]) - expected[-len(scores) :]).abs()


def assert_serves(server, folders, clients, longest):
    oracle = load_model(folders[1], torch.float32)
    # A token's log-probability varies by about 1.3 between contexts, so a mix-up of rows would be far outside these.
    tolerance = 0.05 if folders[0] == folders[1] else 0.3
    alone = request(0, longest)
    assert errors_of(oracle, alone, server.post("/generate", alone)).mean() < tolerance
    requests = [request(seed, longest) for seed in range(1, clients + 1)]
    with ThreadPoolExecutor(clients) as pool:
        answers = pool.map(lambda body: server.post("/generate", body), requests)
        for _ in range(2):
            streaming(server, longest, prompt=[1, 2, 3]).close()
        errors = [errors_of(oracle, *pair) for pair in zip(requests, answers, strict=True)]
    assert torch.cat(errors).mean() < tolerance
    assert max(each.mean() for each in errors) < 3 * tolerance
    wait_until_idle(server)


def assert_listed(tilewright, model, flags, misses):
    listed = set(tilewright("tune", "--list", "--model", model, *flags).stdout.split())
    prepared = set(misses.read_text().split())
    assert {line.split(":")[0] for line in prepared} >= {"attention", "decode", "gemm", "moe"}
    assert prepared <= listed


@pytest.mark.parametrize(("name", "command", "count"), COMMANDS + OTHERS)
def test_one_request_and_then_a_mixed_load(tilewright, serve, split_model, tmp_path, name, command, count):
    model, flags, misses = split_model(name)[0], [*command.split(), "--device", "cpu"], tmp_path / "misses.txt"
    with serve(model, *flags, env={"TILEWRIGHT_RECORD_MISSES": str(misses)}) as server:
        processes = descendants(server.process.pid)
        assert len(ranks_below(server.process.pid)) == count
        assert_serves(server, split_model(name), clients=20, longest=48)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait() == 0
        assert_all_end(processes, 0)
        assert "error" not in server.log()
        assert server.log().count("Ready on") == 1
        hint = re.search(r"To tune the rest: tilewright tune --model \S+ (.*)", server.log())[1]
    assert_listed(tilewright, model, flags, misses)
    assert_listed(tilewright, model, hint.split(), misses)


@LONG
@pytest.mark.parametrize(("name", "command", "count"), COMMANDS)
def test_the_commands_in_a_short_form_on_an_emulated_mi300(
    tilewright, serve, split_model, tmp_path, name, command, count
):
    # Every size up to a limit has its kernels compiled and checked.
    short = command.replace("--max-model-len 10000", "") + f" --context 20 --sequences {count}"
    model, flags, misses = split_model(name)[0], [*short.split(), "--device", "emu:gfx942"], tmp_path / "misses.txt"
    with serve(model, *flags, env={"TILEWRIGHT_RECORD_MISSES": str(misses)}) as server:
        assert_serves(server, split_model(name), clients=3, longest=5)
    assert_listed(tilewright, model, flags, misses)


@pytest.mark.parametrize("flags", ["--tp 2 --dp 2 --enable-dp-attention", "--dp 2"], ids=["groups", "replicas"])
def test_preemption_and_prefix_hits_change_no_bit_of_a_deterministic_answer(serve, split_model, flags):
    def answers(seed):
        body = request(seed, 40)
        body["input_ids"] = [seed % 2] * 24 + body["input_ids"]
        body["sampling_params"] |= {"sampling_seed": seed, "n": 2}
        return [(each["output_ids"], *map(each["meta_info"].get, SCORES)) for each in server.post("/generate", body)]

    limits = ["--device", "cpu", "--deterministic", "--cache-tokens", 96, "--step-tokens", 24, "--page-size", 8]
    with serve(split_model("mixtral")[0], *flags.split(), *limits) as server, ThreadPoolExecutor(16) as pool:
        alone = list(map(answers, range(16)))
        assert list(pool.map(answers, range(16))) == alone
        assert metrics(server)["preemptions_total"] > 0
        assert metrics(server)["cached_tokens_total"] > 0


def traffic_of(server, prompt_tokens, new_tokens):
    settings = {"max_new_tokens": new_tokens, "ignore_eos": True}
    server.post("/generate", {"input_ids": [3] * prompt_tokens, "sampling_params": settings})
    now = metrics(server)
    assert now["steps_total"] == new_tokens
    kinds = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all")
    pairs = {kind: [now[f'collective{word}_total{{kind="{kind}"}}'] for word in ("s", "_bytes")] for kind in kinds}
    return {kind: tuple(pair) for kind, pair in pairs.items() if pair[0]}


# docs/guide/parallel.md has these figures. The model has one block with a dense MLP, and one with experts.
@pytest.mark.parametrize(
    ("flags", "per_step"),
    [
        ("--tp 2", {"all_reduce": 4}),
        ("--tp 2 --enable-ep-moe", {"all_reduce": 4}),
        ("--tp 2 --moe-dense-tp-size 1", {"all_reduce": 3, "all_gather": 1}),
        ("--tp 2 --dp 2 --enable-dp-attention", {"all_gather": 2, "reduce_scatter": 2}),
        ("--tp 2 --dp 2 --enable-dp-attention --moe-dense-tp-size 1", {"all_gather": 1, "reduce_scatter": 1}),
        ("--tp 4 --dp 2 --enable-dp-attention", {"all_reduce": 2, "all_gather": 4, "reduce_scatter": 2}),
    ],
)
def test_a_steps_collectives_and_bytes_are_the_documented_ones(serve, split_model, flags, per_step):
    prompt_tokens, steps, row_bytes = 9, 3, 168 * 2
    tokens, ranks = prompt_tokens + steps - 1, int(flags.split()[1])
    expected = {kind: (calls * steps, calls * tokens * row_bytes) for kind, calls in per_step.items()}
    expected["all_to_all"] = (steps, steps * 4 * ranks * -(-TINY["vocab_size"] // ranks))
    if "--enable-dp-attention" in flags:
        calls, size = expected["all_gather"]
        expected["all_gather"] = (calls + steps, size + steps * row_bytes)
    limits = ["--device", "cpu", "--context", 16, "--sequences", 2]
    with serve(split_model("deepseek v2")[0], *flags.split(), *limits) as server:
        assert traffic_of(server, prompt_tokens, steps) == expected
