#!/usr/bin/env python3
"""Greedy generation for a Llama, with continuous batching over a paged KV cache. Every kernel is Tilewright's."""

import argparse
import json
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

import tilewright as tw

PAGE = 16


@dataclass(eq=False)
class Request:
    tokens: list[int]  # the prompt, and then the output
    max_length: int
    pages: list[int] = field(default_factory=list)
    cached: int = 0  # how many of the tokens have their keys and values in the cache


class Engine:
    def __init__(self, folder: Path, device: str = "cpu", pages: int = 256) -> None:
        config = json.loads((folder / "config.json").read_text())
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        files = [load_file(path, device) for path in folder.glob("*.safetensors")]
        self.weights = {name.removeprefix("model."): each.bfloat16() for file in files for name, each in file.items()}
        has_extras = any(name.endswith("bias") for name in self.weights) or config["hidden_act"] != "silu"
        if (
            config["model_type"] != "llama"
            or rope.get("rope_type", rope.get("type", "default")) != "default"
            or has_extras
        ):
            raise ValueError("this example runs only a Llama with SiLU, no biases and no RoPE scaling")
        self.weights.setdefault("lm_head.weight", self.weights["embed_tokens.weight"])
        self.device, self.pages, self.epsilon = device, pages, config["rms_norm_eps"]
        self.ends = set(torch.tensor(config["eos_token_id"]).view(-1).tolist())
        self.head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        shape = (config["num_hidden_layers"], 2, pages, PAGE, config["num_key_value_heads"], self.head_dim)
        self.cache = torch.empty(shape, dtype=torch.bfloat16, device=device)
        frequencies = (config | rope)["rope_theta"] ** (-torch.arange(0, self.head_dim, 2) / self.head_dim)
        angles = torch.outer(torch.arange(config["max_position_embeddings"]), frequencies)
        self.cos_sin = torch.cat([angles.cos(), angles.sin()], 1).to(device)

    def generate(self, prompts: list[list[int]], max_tokens: int) -> list[list[int]]:
        """Each prompt's next tokens, up to and including an end token."""
        if max_tokens < 1 or not all(0 < len(prompt) <= self.pages * PAGE - max_tokens for prompt in prompts):
            raise ValueError(f"a request needs a prompt and an output, of at most {self.pages * PAGE} tokens together")
        requests = [Request(list(prompt), len(prompt) + max_tokens) for prompt in prompts]
        waiting, free = list(requests), list(range(self.pages))
        running: list[Request] = []
        while waiting or running:
            # A request reserves all its pages at the start, so none is ever preempted.
            while waiting and (needed := -(-waiting[0].max_length // PAGE)) <= len(free):
                waiting[0].pages = [free.pop() for _ in range(needed)]
                running.append(waiting.pop(0))
            for request, token in zip(list(running), self.step(running), strict=True):
                request.cached = len(request.tokens)
                request.tokens.append(token)
                if token in self.ends or len(request.tokens) == request.max_length:
                    running.remove(request)
                    free += request.pages
        return [request.tokens[len(prompt) :] for request, prompt in zip(requests, prompts, strict=True)]

    def step(self, batch: list[Request]) -> list[int]:
        """Runs every token that is not cached, prefills and decodes together, and returns each request's next."""
        new = [(request, position) for request in batch for position in range(request.cached, len(request.tokens))]
        width = max(len(request.pages) for request in batch)
        lists = (
            [request.tokens[position] for request, position in new],
            [position for _, position in new],
            [request.pages[position // PAGE] * PAGE + position % PAGE for request, position in new],
            [0, *accumulate(len(request.tokens) - request.cached for request in batch)],
            [len(request.tokens) for request in batch],
            [request.pages + [0] * (width - len(request.pages)) for request in batch],
        )
        ids, positions, slots, q_starts, kv_lens, table = (
            torch.tensor(each, device=self.device).int() for each in lists
        )

        x = tw.embedding(ids, self.weights["embed_tokens.weight"])
        residual = torch.zeros_like(x)
        for layer, (k_cache, v_cache) in enumerate(self.cache):
            x = tw.rmsnorm(x, self.weight(layer, "input_layernorm"), residual=residual, epsilon=self.epsilon)
            q, k, v = (tw.gemm(x, self.weight(layer, f"self_attn.{name}_proj")) for name in "qkv")
            q, k, v = (each.view(len(new), -1, self.head_dim) for each in (q, k, v))
            tw.rope(q, k, v, positions, self.cos_sin, slots, k_cache, v_cache)
            x = tw.attention(q, k_cache, v_cache, q_starts, kv_lens, table)
            x = tw.gemm(x.flatten(1), self.weight(layer, "self_attn.o_proj"))
            x = tw.rmsnorm(x, self.weight(layer, "post_attention_layernorm"), residual=residual, epsilon=self.epsilon)
            x = tw.gemm(x, self.weight(layer, "mlp.gate_proj"), act="silu", up=self.weight(layer, "mlp.up_proj"))
            x = tw.gemm(x, self.weight(layer, "mlp.down_proj"))
        last = q_starts[1:] - 1
        x = tw.rmsnorm(x[last], self.weights["norm.weight"], residual=residual[last], epsilon=self.epsilon)
        logits = tw.gemm(x, self.weights["lm_head.weight"], out_dtype="fp32")
        return list(tw.sample(logits, temperatures=0, seeds=0, positions=0)[0].tolist())

    def weight(self, layer: int, name: str) -> torch.Tensor:
        return self.weights[f"layers.{layer}.{name}.weight"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with config.json, tokenizer.json and *.safetensors")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--max-tokens", type=int, default=32)
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(arguments.model / "tokenizer.json"))
    engine = Engine(arguments.model, "cuda" if torch.cuda.is_available() else "cpu")
    outputs = engine.generate([tokenizer.encode(text).ids for text in arguments.prompts], arguments.max_tokens)
    for text, output in zip(arguments.prompts, outputs, strict=True):
        print(text + tokenizer.decode(output))
