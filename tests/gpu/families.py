"""`tilewright generate` on a small checkpoint of each family, against transformers on the host.

The engine lists the likeliest tokens at each position of the prompts and of its answers. Their log-probabilities must
be as near to transformers' in float32 as tests/engine/oracle.py asks of logits.
"""

import json
from functools import partial

from tests.engine import schemes
from tests.engine.families import FAMILIES, write_family, write_fp8
from tests.engine.fp8_oracle import QuantisedInputs
from tests.engine.oracle import (
    CLEAR_MARGIN,
    TINY,
    load_model,
    logits_of,
    random_sequences,
    randomise,
    torch,
    transformers,
)
from tests.engine.quantised import awq, fp8, nvfp4, write_quantised, write_source
from tests.support.program import Program

IN_FP8 = ", block FP8"
# Each has a dense block too. Its scheme, and its packer.
OTHER_FORMATS = {
    "qwen3 moe, AWQ": (schemes.AWQ, awq),
    "qwen3 moe, NVFP4": (schemes.modelopt("NVFP4"), partial(nvfp4, maker="modelopt")),
    "qwen3 moe, channel FP8": (schemes.compressed(schemes.CHANNEL_GROUP), partial(fp8, by="channel")),
}
NAMES = ["llama", *FAMILIES, *(name + IN_FP8 for name in ("qwen3", "qwen3 moe", "deepseek v3")), *OTHER_FORMATS]
PROMPTS = [each["prompt"] for each in random_sequences((37, 0), (1, 0), (17, 0), (150, 0))]
# The longest prompt takes several steps, which it shares with the others' decodes.
FLAGS = ["--step-tokens", 64, "--max-tokens", 16, "--ignore-eos", "--top-logprobs", 20, "--prompt-logprobs"]


def write_checkpoint(name, folder):
    if name != "llama":
        return write_family(folder, name)
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY))
    randomise(model)
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


def generate(program, model, device):
    arguments = ["generate", "--model", model, "--device", device, "--prompts", "-", *FLAGS, "--json"]
    result = Program(program)(*arguments, stdin="\n".join(map(json.dumps, PROMPTS)))
    assert "tilewright: warning" not in result.stderr, (
        f"the ladder may have hidden a kernel's failure:\n{result.stderr}"
    )
    return [json.loads(line) for line in result.stdout.splitlines()]


def oracle_logprobs(folder, answers, in_fp8):
    """In float32, and with the roundings that the engine is allowed."""
    texts = [answer["prompt_ids"] + answer["output_ids"] for answer in answers]
    sequences = [{"prompt": text[:1], "forced": text[1:]} for text in texts]
    model = load_model(folder, torch.float32)
    exact = logits_of(model, sequences)
    if in_fp8:
        with QuantisedInputs(model):
            rounded = logits_of(model, sequences)
    else:
        rounded = logits_of(load_model(folder, torch.bfloat16), sequences)
    return exact.log_softmax(1), rounded.log_softmax(1)


def assert_match(answers, folder, in_fp8=False):
    rows = [row for answer in answers for row in answer["prompt_top_logprobs"][1:] + answer["top_logprobs"]]
    ids, ours = (torch.tensor([[entry[key] for entry in row] for row in rows]) for key in ("id", "logprob"))
    exact, rounded = oracle_logprobs(folder, answers, in_fp8)
    errors, own_errors = ((each - exact.gather(1, ids)).norm(dim=1) for each in (ours, rounded.gather(1, ids)))
    print(f"{len(rows)} rows have a median error of {errors.median():.4f}; transformers has {own_errors.median():.4f}")
    assert errors.median() <= 2 * own_errors.median(), "the median error is too large"
    assert errors.max() <= 4 * own_errors.max(), "the largest error is too large"
    if not in_fp8:
        top = exact.topk(2)
        clear = top.values[:, 0] - top.values[:, 1] > CLEAR_MARGIN
        assert clear.any()
        assert ids[clear, 0].tolist() == top.indices[clear, 0].tolist(), "another token is the likeliest"


def check(name, device, program, folder):
    if name in OTHER_FORMATS:
        source = write_source(folder / "model", "qwen3 moe with a dense block")
        model, exact = write_quantised(source, folder / "quantised", *OTHER_FORMATS[name])
    elif name.endswith(IN_FP8):
        model, exact = write_fp8(write_checkpoint(name.removesuffix(IN_FP8), folder / "model"), folder / "quantised")
    else:
        model = exact = write_checkpoint(name, folder / "model")
    assert_match(generate(program, model, device), exact, name.endswith("FP8"))
