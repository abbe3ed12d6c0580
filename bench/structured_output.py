"""Times constrained streams of `tilewright serve` beside free ones, over loopback. Other flags go to the server."""

import argparse
import http.client
import json
import math
import statistics
import sys
import time
from pathlib import Path

from bench.serving import HOST, Load, running_server

LONG = 1_000_000
RECORD = {
    "id": {"type": "string", "pattern": r"^[A-Z]{2}-\d{4}$"},
    "name": {"type": "string", "maxLength": 24},
    "kind": {"enum": ["person", "place", "thing"]},
    "score": {"type": "integer", "minimum": 0, "maximum": 1000},
    "day": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 8}, "maxItems": 3},
}
# None can be finished, so every stream has all of its tokens whatever the weights are.
SCHEMAS = {
    "records": {"items": {"properties": RECORD, "required": list(RECORD)}, "minItems": LONG},
    "prose": {"type": "string", "minLength": LONG},
    # The worst usual case: each token has a new mask, which takes a walk over most of the vocabulary.
    "pattern": {"items": {"type": "string", "pattern": "^[^<>]{1,200}$"}, "minItems": LONG},
}


def tokens_per_s(port: int, body: dict[str, object], tokens: int) -> float:
    """From sending the request to its last event, so compiling the schema counts."""
    connection = http.client.HTTPConnection(HOST, port)
    start = time.perf_counter()
    connection.request("POST", "/v1/completions", json.dumps(body))
    reply = connection.getresponse().read()
    seconds = time.perf_counter() - start
    connection.close()
    if reply.count(b"data: {") != tokens or b'"finish_reason":"length"' not in reply.replace(b" ", b""):
        sys.exit(f"a request did not get its {tokens} tokens, and ended with {reply[-500:]!r}")
    return tokens / seconds


def interval_of_median(values: list[float]) -> list[float]:
    """Distribution-free, and at least 95% if there are six values or more."""
    count, outside = len(values), 0
    while 2 * sum(math.comb(count, k) for k in range(outside + 2)) <= 0.05 * 2**count:
        outside += 1
    return [round(sorted(values)[place], 3) for place in (outside, -1 - outside)]


def compare(port: int, schema: object, streams: int, tokens: int, pairs: int) -> dict[str, object]:
    asked = {"prompt": "The data:", "max_tokens": tokens, "n": streams, "temperature": 1, "stream": True}
    kinds: dict[str, dict[str, object]] = {
        "free": {"ignore_eos": True},
        "constrained": {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
    }
    rates: dict[str, list[float]] = {kind: [] for kind in kinds}
    # The first pair only warms up. The order alternates, so that a drift of the machine's speed favours neither.
    for pair in range(pairs + 1):
        for kind in sorted(kinds, reverse=pair % 2 == 1):
            rate = tokens_per_s(port, asked | kinds[kind] | {"seed": pair}, streams * tokens)
            rates[kind] += [rate] if pair else []
    ratios = [constrained / free for constrained, free in zip(rates["constrained"], rates["free"], strict=True)]
    medians: dict[str, object] = {f"{kind}_tokens_per_s": round(statistics.median(rates[kind]), 1) for kind in kinds}
    return medians | {"ratio": round(statistics.median(ratios), 3), "ratio_interval": interval_of_median(ratios)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--program", default=str(Path(__file__).resolve().parents[1] / "build/bin/tilewright"))
    parser.add_argument("--model", default="Qwen/Qwen3-0.6B", help="the default has 151,936 tokens")
    parser.add_argument("--schemas", nargs="+", choices=SCHEMAS, default=list(SCHEMAS))
    parser.add_argument("--streams", type=int, default=1, help="how many run at once")
    parser.add_argument("--output-tokens", type=int, default=64)
    parser.add_argument("--pairs", type=int, default=15)
    options, other_flags = parser.parse_known_args()
    if min(options.streams, options.output_tokens, options.pairs) < 1:
        parser.error("every count must be at least 1")

    limits = ["--sequences", str(options.streams), "--context", str(options.output_tokens + 16)]
    flags = ["--model", options.model, *limits, *other_flags]
    with running_server(Load(options.program, flags, options.streams, [], options.output_tokens)) as port:
        for name in options.schemas:
            row = compare(port, SCHEMAS[name], options.streams, options.output_tokens, options.pairs)
            print(json.dumps({"schema": name, **row}), flush=True)


if __name__ == "__main__":
    main()
